//! The time that misses cost, by the type and the field that missed.

use std::collections::BTreeMap;

use whyslow_profile::{DataAccess, Field, Limit, LocationId};

use crate::account::{Account, Column};
use crate::traces::modelling::{LEVELS, MISSES};
use crate::weights::{fraction, heaviest, sums};
use crate::{Place, Selection};

const LEVEL_NAMES: [&str; 3] = ["L2", "L3", "DRAM"];

/// All objects of one type, one array of plain elements, or all that has no name in one function.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectRow<'a> {
    /// Of the access that waits most. `None` if the type is not known.
    pub data: Option<&'a DataAccess>,
    pub place: Place<'a>,
    /// Of the wall time.
    pub share: f64,
    /// Those that missed, each with its share of the wall time, largest first.
    pub fields: Vec<(&'a Field, f64)>,
    /// Of its own time.
    pub tlb_share: f64,
    /// The one that it waits for most.
    pub level: Option<&'static str>,
}

impl<'a> Selection<'a> {
    pub(crate) fn data_at(&self, location: LocationId) -> Option<&'a DataAccess> {
        self.profile.data_accesses.iter().find(|access| access.location == location)
    }
}

/// Such as "Order::amount", or "the double values in prices".
pub fn data_name(data: &DataAccess) -> String {
    match (&data.field, data.variable.as_str()) {
        (Some(field), _) => format!("{}::{}", data.type_name, field.name),
        (None, "") => data.type_name.clone(),
        (None, variable) => format!("the {} values in {variable}", data.type_name),
    }
}

/// The bytes that some fields have between them.
pub fn bytes_of<'a>(fields: impl Iterator<Item = &'a Field>) -> u64 {
    let mut ranges = Vec::from_iter(
        fields.map(|field| (u64::from(field.offset), u64::from(field.offset) + u64::from(field.bytes))),
    );
    ranges.sort_unstable();
    ranges
        .into_iter()
        .fold((0, 0), |(sum, end), (start, stop)| (sum + stop.saturating_sub(start.max(end)), end.max(stop)))
        .0
}

/// Largest first. `waits` are columns with their share of the time.
pub(crate) fn of_columns<'a, 'c>(
    selection: &Selection<'a>,
    waits: impl Iterator<Item = (&'c Column, f64)>,
) -> Vec<ObjectRow<'a>> {
    let waits = waits.filter(|(column, _)| column.is_any_of(&MISSES));
    let waits = sums(
        waits.filter_map(|(column, share)| Some(((column.instruction?, column.limit? as usize), share))),
    );
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    for ((location, limit), share) in waits {
        let data = selection.data_at(location);
        let key = match data {
            Some(data) => (data.type_name.as_str(), if data.field.is_some() { "" } else { &data.variable }),
            None => ("", selection.place_name(selection.function_at(location))),
        };
        objects.entry(key).or_default().push((location, limit, data, share));
    }
    let row = |waits: Vec<(LocationId, usize, Option<&'a DataAccess>, f64)>| {
        let share_of = |wanted: Limit| {
            waits
                .iter()
                .filter(|(_, limit, ..)| *limit == wanted as usize)
                .map(|(.., share)| share)
                .sum::<f64>()
        };
        let (location, _) = heaviest(waits.iter().map(|(location, .., share)| (*location, *share)))?;
        let mut fields = Vec::<(&Field, f64)>::new();
        for (field, share) in
            waits.iter().filter_map(|(_, _, data, share)| Some(((*data)?.field.as_ref()?, *share)))
        {
            match fields.iter_mut().find(|(known, _)| known.name == field.name) {
                Some((_, sum)) => *sum += share,
                None => fields.push((field, share)),
            }
        }
        fields.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (share, levels) =
            (waits.iter().map(|(.., share)| share).sum(), LEVEL_NAMES.into_iter().zip(LEVELS.map(share_of)));
        Some(ObjectRow {
            data: selection.data_at(location),
            place: selection.site(location).place,
            share,
            fields,
            tlb_share: fraction(share_of(Limit::Tlb), share),
            level: heaviest(levels.filter(|(_, share)| *share > 0.0)).map(|(name, _)| name),
        })
    };
    let mut rows = Vec::from_iter(objects.into_values().filter_map(row));
    rows.sort_by(|a, b| b.share.total_cmp(&a.share));
    rows
}

pub(crate) fn objects<'a>(account: &Account<'_, 'a>) -> Vec<ObjectRow<'a>> {
    /// Of the wall time.
    const LEAST_SHARE: f64 = 0.002;
    let (cells, all_ns) = (&account.cells, account.cells.wall_ns(|_| true));
    let waits = cells.tables.iter().flat_map(|table| {
        let share = fraction(table.rows.iter().map(|row| cells.rows[*row].time.wall_ns).sum(), all_ns);
        table.columns.iter().map(move |column| (column, share * column.share))
    });
    let mut rows = of_columns(account.selection, waits);
    rows.retain(|row| row.share >= LEAST_SHARE);
    rows
}

#[test]
fn bytes_that_fields_share_count_once() {
    let fields =
        [(8, 8), (0, 4), (8, 4), (12, 8)].map(|(offset, bytes)| Field { name: String::new(), offset, bytes });
    assert_eq!(bytes_of(fields.iter()), 16);
}
