//! Where the data that misses was allocated.
//!
//! With `--heap`, the blocks that the traced addresses lay in say so. Otherwise the types do, if the code that ran has just
//! one line that allocates this type.

use std::collections::BTreeSet;

use whyslow_profile::{AllocatorCall, DataAccess, DataOrigin, EMPTY_STACK, LocationId};

use crate::weights::{fraction, heaviest, sums};
use crate::{Place, Selection, stacks};

#[derive(Clone, Debug, PartialEq)]
pub struct Allocated<'a> {
    pub place: Place<'a>,
    /// It was found by its type, rather than seen.
    pub is_inferred: bool,
    /// If all that were seen are alike.
    pub block_bytes: Option<u64>,
    pub offset: Option<u64>,
    /// What that line had live at the peak.
    pub peak_bytes: Option<u64>,
}

fn alike(mut values: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)?
}

/// The line that allocated most of what these instructions wait for.
pub(super) fn seen<'a>(selection: &Selection<'a>, waits: &[(LocationId, f64)]) -> Option<Allocated<'a>> {
    let mut origins = Vec::<(&DataOrigin, Option<Place>, f64)>::new();
    for (location, share) in waits {
        let here = selection.profile.data_origins.iter().filter(|origin| origin.location == *location);
        let all: f64 = here.clone().map(|origin| f64::from(origin.addresses)).sum();
        origins.extend(here.map(|origin| {
            (origin, selection.allocation_site(origin.stack), share * fraction(origin.addresses.into(), all))
        }));
    }
    let (place, _) = heaviest(origins.iter().map(|(_, place, share)| (place.clone(), *share)))
        .filter(|(_, share)| *share > 0.5)?;
    let there = || origins.iter().filter(|(_, other, _)| *other == place).map(|(origin, ..)| origin);
    let stacks = BTreeSet::from_iter(there().map(|origin| origin.stack));
    let of_stacks = selection
        .profile
        .heap
        .iter()
        .flat_map(|heap| &heap.allocations)
        .filter(|sum| stacks.contains(&sum.stack));
    Some(Allocated {
        is_inferred: false,
        block_bytes: alike(there().map(|origin| origin.block_bytes)),
        offset: alike(there().map(|origin| origin.offset)),
        peak_bytes: Some(of_stacks.map(|sum| sum.peak_bytes).sum()).filter(|bytes| *bytes > 0),
        place: place.clone()?,
    })
}

/// The user's lines that make a call: its own, or in a library those that the samples came through.
fn lines_of<'a>(selection: &Selection<'a>, call: &AllocatorCall) -> Vec<Place<'a>> {
    let (profile, function) = (selection.profile, selection.function_at(call.location));
    if let Some(frame) = profile.frames[call.location as usize].iter().find(|frame| selection.is_own(frame)) {
        return vec![selection.place(frame)];
    }
    let nodes = stacks::with_callers(profile, profile.samples.iter().map(|sample| sample.stack));
    let callers = nodes
        .filter(|(_, node)| selection.function_at(node.location) == function && node.caller != EMPTY_STACK);
    callers.filter_map(|(_, node)| selection.own_place(node.caller)).collect()
}

pub(super) fn inferred<'a>(
    selection: &Selection<'a>,
    data: &DataAccess,
    waits: &[(LocationId, f64)],
) -> Option<Allocated<'a>> {
    // A global or the stack may hold a type that is allocated too.
    let ranges = selection
        .bursts()
        .flat_map(|burst| &burst.accesses)
        .filter(|access| waits.iter().any(|(location, _)| *location == access.location));
    let is_heap = |name: &str| matches!(name, "[heap]" | "[anonymous]") || name.starts_with("[anon:");
    let in_heap = sums(
        ranges.flat_map(|access| &access.ranges).map(|range| (is_heap(&range.name), range.count as f64)),
    );
    heaviest(in_heap).filter(|(is_heap, _)| *is_heap)?;
    let of_type =
        || selection.profile.allocator_calls.iter().filter(|call| call.type_names.contains(&data.type_name));
    let only_line = |calls: &mut dyn Iterator<Item = &AllocatorCall>| {
        let mut lines = BTreeSet::from_iter(calls.flat_map(|call| lines_of(selection, call)));
        lines.pop_first().filter(|_| lines.is_empty())
    };
    let by_variable = only_line(&mut of_type().filter(|call| call.variables.contains(&data.variable)));
    // Numbers and a library's nodes are too common for their type to tell.
    let place = if data.field.is_some() { only_line(&mut of_type()) } else { by_variable }?;
    Some(Allocated { place, is_inferred: true, block_bytes: None, offset: None, peak_bytes: None })
}
