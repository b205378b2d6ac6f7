//! The time that misses cost, by the type and the field that missed.

mod layout;
mod origin;

use std::collections::{BTreeMap, BTreeSet};

pub use layout::Layout;
pub use origin::Allocated;
use whyslow_profile::{DataAccess, Field, Limit, LocationId};

use crate::account::{Account, Column};
use crate::traces::modelling::{LEVELS, MISSES};
use crate::weights::{fraction, heaviest, sums};
use crate::{Place, Selection};

const LEVEL_NAMES: [&str; 3] = ["L2", "L3", "DRAM"];

/// All objects of one type, one array of plain elements, or all that has no name from one site or in one function.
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
    pub allocated: Option<Allocated<'a>>,
    pub layout: Option<Layout<'a>>,
    /// To its fields, in the functions with the misses, whether or not they miss. In order of offset.
    pub(crate) accesses: Vec<(&'a Field, LocationId)>,
}

/// Whether `part` is `field` or one of its own fields.
fn is_within(part: &Field, field: &Field) -> bool {
    part.name.split('.').next() == Some(&field.name)
}

impl ObjectRow<'_> {
    /// Of one object.
    pub fn bytes(&self) -> Option<u64> {
        self.data.map(|data| data.type_bytes.into()).or_else(|| self.allocated.as_ref()?.block_bytes)
    }

    /// Of the wall time, for a field of its type's that misses.
    pub fn share_of(&self, field: &Field) -> Option<f64> {
        self.fields
            .iter()
            .filter(|(part, _)| is_within(part, field))
            .map(|(_, share)| *share)
            .reduce(|a, b| a + b)
    }

    pub fn uses(&self, field: &Field) -> bool {
        self.accesses.iter().any(|(part, _)| is_within(part, field))
    }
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

fn accesses<'a>(
    selection: &Selection<'a>,
    data: &DataAccess,
    waits: &[(LocationId, f64)],
) -> Vec<(&'a Field, LocationId)> {
    let functions = BTreeSet::from_iter(waits.iter().map(|(location, _)| selection.function_at(*location)));
    let is_wanted = |access: &&DataAccess| {
        access.type_name == data.type_name && functions.contains(&selection.function_at(access.location))
    };
    let wanted = selection.profile.data_accesses.iter().filter(is_wanted);
    let mut all = Vec::from_iter(wanted.filter_map(|access| Some((access.field.as_ref()?, access.location))));
    all.sort_by_key(|(field, _)| (field.offset, &field.name));
    all
}

fn layout<'a>(
    data: &'a DataAccess,
    accesses: &[(&'a Field, LocationId)],
    allocated: Option<&Allocated>,
) -> Option<Layout<'a>> {
    let (mut hot, bytes) =
        (Vec::from_iter(accesses.iter().map(|(field, _)| *field)), u64::from(data.type_bytes));
    hot.dedup();
    // A block is an array of them, or a node that holds one.
    let count = allocated.and_then(|allocated| {
        let each = allocated.block_bytes?;
        allocated
            .peak_bytes?
            .checked_div(if each >= bytes.saturating_mul(2) && each.checked_rem(bytes)? == 0 {
                bytes
            } else {
                each
            })
            .filter(|_| each < 2 * bytes || each % bytes == 0)
    });
    (!data.fields.is_empty()).then_some(Layout {
        name: &data.type_name,
        bytes,
        fields: &data.fields,
        hot,
        count,
    })
}

/// Those with `least_share` or more, largest first. `waits` are columns with their share of the time.
pub(crate) fn of_columns<'a, 'c>(
    selection: &Selection<'a>,
    waits: impl Iterator<Item = (&'c Column, f64)>,
    least_share: f64,
) -> Vec<ObjectRow<'a>> {
    let waits = waits.filter(|(column, _)| column.is_any_of(&MISSES));
    let waits = sums(
        waits.filter_map(|(column, share)| Some(((column.instruction?, column.limit? as usize), share))),
    );
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    for ((location, limit), share) in waits {
        let data = selection.data_at(location);
        let key = match data {
            Some(data) => {
                (data.type_name.as_str(), if data.field.is_some() { "" } else { &data.variable }, None)
            }
            None => match origin::seen(selection, &[(location, share)]) {
                Some(allocated) => ("", "", Some(allocated.place)),
                None => ("", selection.place_name(selection.function_at(location)), None),
            },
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
        let tlb_share = fraction(share_of(Limit::Tlb), share);
        (share >= least_share).then_some(())?;
        let (data, waits) = (
            selection.data_at(location),
            Vec::from_iter(waits.iter().map(|(location, .., share)| (*location, *share))),
        );
        let is_seen = selection
            .profile
            .data_origins
            .iter()
            .any(|origin| origin.location == location && origin.stack != 0);
        let allocated = if is_seen {
            origin::seen(selection, &waits)
        } else {
            data.and_then(|data| origin::inferred(selection, data, &waits))
        };
        let accesses = data.map(|data| accesses(selection, data, &waits)).unwrap_or_default();
        Some(ObjectRow {
            data,
            layout: data.and_then(|data| layout(data, &accesses, allocated.as_ref())),
            allocated,
            accesses,
            place: selection.site(location).place,
            share,
            fields,
            tlb_share,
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
    of_columns(account.selection, waits, LEAST_SHARE)
}
