//! The data that a finding's misses are on, in words.

use super::cost::Cost;
use super::evidence::Evidence;
use super::words;
use crate::objects::{self, Allocated, ObjectRow, data_name};
use crate::{Place, format};

/// Of a cost.
const LEAST_SHARE: f64 = 0.1;
const SHOWN: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Data<'a> {
    pub type_name: Option<&'a str>,
    pub variable: Option<&'a str>,
    /// Those that missed, the costliest first.
    pub fields: Vec<&'a str>,
    pub allocated_at: Option<Place<'a>>,
}

pub struct Described<'a> {
    /// The costliest first.
    pub data: Vec<Data<'a>>,
    pub evidence: Vec<String>,
    pub advice: Option<String>,
}

/// Those that mostly miss, but have none of the time, since the core waits for another at that moment.
fn hidden_fields<'a>(evidence: &Evidence<'_, 'a>, object: &ObjectRow<'a>) -> Vec<&'a str> {
    let misses =
        |location| evidence.modelled(location).is_some_and(|load| load.misses.all() > load.executions / 2.0);
    let is_charged = |name: &str| object.fields.iter().any(|(other, _)| other.name == name);
    let hidden =
        object.accesses.iter().filter(|(field, location)| misses(*location) && !is_charged(&field.name));
    let mut names = Vec::from_iter(hidden.map(|(field, _)| field.name.as_str()));
    names.dedup();
    names
}

fn names(object: &ObjectRow) -> Vec<String> {
    let with_share = |name: String, share: f64| format!("{name} ({})", words::percent(share));
    let fields = object.fields.iter().filter(|(_, share)| *share >= LEAST_SHARE / 2.0).take(SHOWN);
    let fields = Vec::from_iter(object.data.iter().flat_map(|data| {
        fields.clone().map(|(field, share)| with_share(format!("{}::{}", data.type_name, field.name), *share))
    }));
    let whole = match (object.data, &object.allocated) {
        _ if !fields.is_empty() => return fields,
        (Some(data), _) => data_name(data),
        (_, Some(Allocated { block_bytes: Some(bytes), offset: Some(offset), .. })) => {
            format!("offset {offset} in blocks of {bytes} bytes")
        }
        _ => "blocks of no known type".into(),
    };
    vec![with_share(whole, object.share)]
}

fn origin(object: &ObjectRow) -> Option<String> {
    let allocated = object.allocated.as_ref()?;
    let subject = match (object.layout.as_ref(), object.data) {
        (Some(objects::Layout { count: Some(count @ 2..), name, .. }), _) => {
            format!("The {} {name} objects are", format::count(*count))
        }
        (Some(layout), _) => format!("Each {} is", layout.name),
        (_, Some(data)) if !data.variable.is_empty() => format!("The data of {} is", data.variable),
        _ => "Those are".into(),
    };
    let basis = if allocated.is_inferred { ", going by the type" } else { "" };
    Some(format!("{subject} allocated in {}{basis}.", words::place(&allocated.place)))
}

pub fn describe<'a>(evidence: &Evidence<'_, 'a>, cost: &Cost) -> Option<Described<'a>> {
    let waits = cost.columns().map(|(column, ns)| (column, ns / cost.wall_ns()));
    let mut objects = objects::of_columns(evidence.selection, waits, LEAST_SHARE);
    objects.retain(|object| object.data.is_some() || object.allocated.is_some());
    objects.truncate(SHOWN);
    objects.first()?;
    let data = |object: &ObjectRow<'a>| Data {
        type_name: object.data.map(|data| data.type_name.as_str()),
        variable: object.data.map(|data| data.variable.as_str()).filter(|name| !name.is_empty()),
        fields: object
            .fields
            .iter()
            .map(|(field, _)| field.name.as_str())
            .chain(hidden_fields(evidence, object))
            .collect(),
        allocated_at: object.allocated.as_ref().map(|allocated| allocated.place.clone()),
    };
    let beside = objects.iter().flat_map(|object| {
        hidden_fields(evidence, object)
            .into_iter()
            .filter_map(|field| Some(format!("{}::{field}", object.data?.type_name)))
    });
    let beside = Some(format::list(beside.take(SHOWN).collect())).filter(|list| !list.is_empty());
    let beside = beside.map(|list| format!(", and at the same time on {list}")).unwrap_or_default();
    let layouts = || objects.iter().filter_map(|object| object.layout.as_ref()).take(2);
    let mut facts = vec![format!(
        "The misses are on {}{beside}.",
        format::list(objects.iter().flat_map(names).collect())
    )];
    facts.extend(objects.iter().filter_map(origin).chain(layouts().filter_map(objects::Layout::fact)));
    let advice = Vec::from_iter(layouts().flat_map(|layout| layout.advice().into_iter().take(2)));
    Some(Described {
        data: objects.iter().map(data).collect(),
        evidence: facts,
        advice: (!advice.is_empty()).then(|| advice.join(" ")),
    })
}
