//! Where the processor's own measurements take the model's place.
//!
//! Mispredicts are counted exactly, so their samples overrule the model. The cost of a sampled miss is only an estimate,
//! and the model knows why an access misses, so there the samples prevail only where the model has far too little.
//! A counted top-down tree then fixes the size of each of its nodes.

use std::collections::BTreeMap;

use whyslow_profile::Limit;

use super::cells::{Column, Table};
use crate::sampled::{CodeUnit, EventSource, SampledStalls};
use crate::traces::modelling::{LEVELS, MISPREDICTS};
use crate::weights::fraction;
use crate::{Breakdown, Node, Selection, Source};

/// Fewer samples of a miss say too little about a function.
const FEWEST_SAMPLES: u64 = 5;
/// With fewer in all, finding no mispredicts in a function does not show that there are none.
const FEWEST_TO_REFUTE: u64 = 100;
/// By how much the model may be out before it is taken not to have seen a stall at all.
const MOST_MODEL_ERROR: f64 = 2.0;

/// For each function with enough samples, its columns. Their shares are still in nanoseconds.
pub(super) fn sampled_columns(
    selection: &Selection,
    stalls: &SampledStalls,
) -> BTreeMap<CodeUnit, Vec<Column>> {
    let mut units = BTreeMap::<_, (u64, Vec<_>)>::new();
    for (location, samples) in &stalls.instructions {
        let (count, columns) = units.entry(selection.unit_at(*location)).or_default();
        *count += samples.samples;
        columns.extend(Limit::all().filter(|limit| samples.ns[*limit as usize] > 0.0).map(|limit| Column {
            instruction: Some(*location),
            saving: 1.0,
            ..Column::of_limit(limit, samples.ns[limit as usize], Source::Counters)
        }));
    }
    let enough = units.into_iter().filter(|(_, (count, _))| *count >= FEWEST_SAMPLES);
    enough.map(|(unit, (_, columns))| (unit, columns)).collect()
}

/// Whether the samples are enough to say that a function without any has no such stalls.
pub(super) fn refutes(stalls: &SampledStalls) -> bool {
    let count: u64 = stalls.instructions.values().map(|samples| samples.samples).sum();
    stalls.source == EventSource::Mispredicts && count >= FEWEST_TO_REFUTE
}

/// `sampled` are the columns of the table's function, which took `function_ns`.
pub(super) fn add_samples(table: &mut Table, source: EventSource, sampled: &[Column], function_ns: f64) {
    let limits: &[Limit] = match source {
        EventSource::Mispredicts | EventSource::BranchRecords => &MISPREDICTS,
        EventSource::Loads => {
            &[Limit::L1, Limit::L2, Limit::L3, Limit::Dram, Limit::Tlb, Limit::BlockedForward, Limit::Locked]
        }
        EventSource::CacheMisses => &LEVELS,
        EventSource::PageWalks => &[Limit::Tlb],
        EventSource::CodeMisses => &[Limit::CodeMiss],
    };
    let sampled_ns: f64 = sampled.iter().map(|column| column.share).sum();
    let share = fraction(sampled_ns, function_ns);
    if source != EventSource::Mispredicts
        && share <= MOST_MODEL_ERROR * table.share_of(|column| column.is_any_of(limits))
    {
        return;
    }
    table.columns.retain(|column| !column.is_any_of(limits) && column.node != Node::Unexplained);
    let room = fraction(1.0 - share, table.share_of(|_| true));
    table.columns.iter_mut().for_each(|column| column.share *= room);
    table
        .columns
        .extend(sampled.iter().map(|column| Column { share: share * column.share / sampled_ns, ..*column }));
    table.settle();
}

/// The counters book the fetch after a mispredict to the front end. So sampled mispredicts that do not fit under bad
/// speculation go there, as far as it has room, and keep their cause.
fn book_refetching(tables: &mut [&mut Table], counted: &Breakdown, all_ns: f64) {
    let ns_of = |is_wanted: &dyn Fn(&Column) -> bool| -> f64 {
        tables.iter().map(|table| table.cpu_ns * table.share_of(is_wanted)).sum()
    };
    let is_sampled = |column: &Column| {
        column.node == Node::BadSpeculation
            && column.source == Source::Counters
            && column.is_any_of(&MISPREDICTS)
    };
    let node =
        if counted.measured(Node::FetchLatency).is_some() { Node::FetchLatency } else { Node::Frontend };
    let room_ns = all_ns * counted.share(node)
        - ns_of(&|column| column.node.and_ancestors().any(|above| above == node));
    let sampled_ns = ns_of(&is_sampled);
    let moved = fraction(
        (sampled_ns - all_ns * counted.share(Node::BadSpeculation)).min(room_ns).max(0.0),
        sampled_ns,
    );
    for table in tables.iter_mut().filter(|_| moved > 0.0) {
        let mut refetching = Vec::new();
        for column in table.columns.iter_mut().filter(|column| is_sampled(column)) {
            refetching.push(Column { node: Node::FetchLatency, share: column.share * moved, ..*column });
            column.share *= 1.0 - moved;
        }
        table.columns.extend(refetching);
    }
}

/// Makes the tables add up to `counted`. A node that has too much shrinks everywhere, and the time that is then free
/// goes to those with too little.
pub(super) fn fit_to_tree(tables: &mut [&mut Table], counted: &Breakdown) {
    let is_known = |node: Node| counted.measured(node).is_some();
    let leaves = Vec::from_iter(
        Node::all().filter(|node| is_known(*node) && !Node::children(Some(*node)).any(is_known)),
    );
    let is_under = |column: &Column, leaf: Node| column.node.and_ancestors().any(|node| node == leaf);
    let all_ns: f64 = tables.iter().map(|table| table.cpu_ns).sum();
    book_refetching(tables, counted, all_ns);
    let mut lacking = Vec::new();
    for table in tables.iter_mut() {
        table.columns.retain(|column| leaves.iter().any(|leaf| is_under(column, *leaf)));
    }
    for leaf in &leaves {
        let ns: f64 =
            tables.iter().map(|table| table.cpu_ns * table.share_of(|column| is_under(column, *leaf))).sum();
        let wanted_ns = all_ns * counted.share(*leaf);
        let columns = tables.iter_mut().flat_map(|table| &mut table.columns);
        columns
            .filter(|column| is_under(column, *leaf))
            .for_each(|column| column.share *= fraction(wanted_ns, ns));
        lacking.push((wanted_ns - ns).max(0.0));
    }
    let free_ns: f64 = tables.iter().map(|table| table.cpu_ns * (1.0 - table.share_of(|_| true))).sum();
    for table in tables {
        let free = 1.0 - table.share_of(|_| true);
        for (leaf, lacking_ns) in leaves.iter().zip(&lacking) {
            let (added, known) =
                (free * fraction(*lacking_ns, free_ns), table.share_of(|column| is_under(column, *leaf)));
            let growth = fraction(added, known).min(MOST_MODEL_ERROR - 1.0);
            table
                .columns
                .iter_mut()
                .filter(|column| is_under(column, *leaf))
                .for_each(|column| column.share *= 1.0 + growth);
            table.columns.push(Column::of_node(*leaf, added - known * growth, Source::Counters));
        }
        table.settle();
    }
}
