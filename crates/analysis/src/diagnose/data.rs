//! The data that a finding's misses are on, and what another layout of them would save.

use std::collections::BTreeSet;

use whyslow_profile::{DataAccess, Field, LocationId};

use super::cost::Cost;
use super::evidence::Evidence;
use super::words;
use crate::objects::{self, ObjectRow, bytes_of, data_name};

/// Of a cost.
const LEAST_SHARE: f64 = 0.1;
const SHOWN: usize = 3;
const LINE_BYTES: u64 = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Data<'a> {
    pub type_name: &'a str,
    pub variable: Option<&'a str>,
    /// Those that missed, the costliest first.
    pub fields: Vec<&'a str>,
}

pub struct Described<'a> {
    pub data: Data<'a>,
    pub evidence: Vec<String>,
    pub advice: Option<String>,
}

fn list(mut items: Vec<String>) -> String {
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// The accesses to fields of an object in the functions with the misses, whether or not they miss.
fn accesses<'a>(
    evidence: &Evidence<'_, 'a>,
    cost: &Cost,
    object: &ObjectRow<'a>,
) -> Vec<(&'a Field, LocationId)> {
    let selection = evidence.selection;
    let functions =
        BTreeSet::from_iter(cost.instructions().into_iter().map(|location| selection.function_at(location)));
    let is_wanted = |access: &&DataAccess| {
        object.data.is_some_and(|data| data.type_name == access.type_name)
            && functions.contains(&selection.function_at(access.location))
    };
    let wanted = selection.profile.data_accesses.iter().filter(is_wanted);
    let mut all = Vec::from_iter(wanted.filter_map(|access| Some((access.field.as_ref()?, access.location))));
    all.sort_by_key(|(field, _)| (field.offset, &field.name));
    all
}

fn used_fields<'a>(evidence: &Evidence<'_, 'a>, cost: &Cost, object: &ObjectRow<'a>) -> Vec<&'a Field> {
    let mut used = Vec::from_iter(accesses(evidence, cost, object).into_iter().map(|(field, _)| field));
    used.dedup();
    used
}

/// Those that mostly miss, but have none of the time, since the core waits for another at that moment.
fn hidden_fields<'a>(evidence: &Evidence<'_, 'a>, cost: &Cost, object: &ObjectRow<'a>) -> Vec<&'a str> {
    let misses =
        |location| evidence.modelled(location).is_some_and(|load| load.misses.all() > load.executions / 2.0);
    let is_charged = |field: &Field| object.fields.iter().any(|(other, _)| other.name == field.name);
    let hidden = accesses(evidence, cost, object)
        .into_iter()
        .filter(|(field, location)| misses(*location) && !is_charged(field));
    let mut names = Vec::from_iter(hidden.map(|(field, _)| field.name.as_str()));
    names.dedup();
    names
}

/// A fact and advice, if the code uses little of each object.
fn layout(name: &str, bytes: u64, used: &[&Field]) -> Option<(String, String)> {
    let used_bytes = Some(bytes_of(used.iter().copied())).filter(|used| (1..=bytes / 2).contains(used))?;
    let names = list(used.iter().map(|field| field.name.clone()).collect());
    let span = u64::from(
        used.iter().map(|field| field.offset.saturating_add(field.bytes)).max()? - used.first()?.offset,
    );
    let together = if span > LINE_BYTES && used_bytes <= LINE_BYTES / 2 {
        " Or move them side by side, so that they share a cache line."
    } else {
        ""
    };
    Some((
        format!("It uses {used_bytes} of the {bytes} bytes of each {name}."),
        format!(
            "Keep {name}'s {names} in an array of {} own, which is {:.0} times smaller.{together}",
            if used.len() > 1 { "their" } else { "its" },
            bytes as f64 / used_bytes as f64
        ),
    ))
}

pub fn describe<'a>(evidence: &Evidence<'_, 'a>, cost: &Cost) -> Option<Described<'a>> {
    let waits = cost.columns().map(|(column, ns)| (column, ns / cost.wall_ns()));
    let mut objects = objects::of_columns(evidence.selection, waits);
    objects.retain(|object| object.share >= LEAST_SHARE && object.data.is_some());
    objects.truncate(SHOWN);
    let (first, mut names) = (objects.first()?, Vec::new());
    for (object, data) in objects.iter().filter_map(|object| Some((object, object.data?))) {
        let fields = object.fields.iter().filter(|(_, share)| *share >= LEAST_SHARE / 2.0).take(SHOWN);
        let count = names.len();
        names.extend(fields.map(|(field, share)| {
            format!("{}::{} ({})", data.type_name, field.name, words::percent(*share))
        }));
        if names.len() == count {
            names.push(format!("{} ({})", data_name(data), words::percent(object.share)));
        }
    }
    let layouts = objects.iter().filter_map(|object| {
        layout(&object.data?.type_name, object.data?.type_bytes.into(), &used_fields(evidence, cost, object))
    });
    let (facts, advice): (Vec<_>, Vec<_>) = layouts.take(2).unzip();
    let (data, hidden) = (first.data?, hidden_fields(evidence, cost, first));
    let beside =
        Vec::from_iter(hidden.iter().take(SHOWN).map(|field| format!("{}::{field}", data.type_name)));
    let beside =
        if beside.is_empty() { String::new() } else { format!(", and at the same time on {}", list(beside)) };
    Some(Described {
        data: Data {
            type_name: &data.type_name,
            variable: Some(data.variable.as_str()).filter(|name| !name.is_empty()),
            fields: first.fields.iter().map(|(field, _)| field.name.as_str()).chain(hidden).collect(),
        },
        evidence: [vec![format!("The misses are on {}{beside}.", list(names))], facts].concat(),
        advice: (!advice.is_empty()).then(|| advice.join(" ")),
    })
}

#[test]
fn a_layout_is_advised_only_where_most_of_an_object_is_unused() {
    let [customer, amount] = [("customer", 8), ("amount", 192)].map(|(name, offset)| Field {
        name: name.into(),
        offset,
        bytes: 8,
    });
    let (fact, advice) = layout("Order", 256, &[&customer, &amount]).unwrap();
    assert_eq!(fact, "It uses 16 of the 256 bytes of each Order.");
    assert!(advice.starts_with(
        "Keep Order's customer and amount in an array of their own, which is 16 times smaller. Or move"
    ));
    assert_eq!(layout("Pair", 12, &[&customer]), None);
}
