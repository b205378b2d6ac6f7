//! Atomics and fences, contended or not.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::Instruction;
use whyslow_profile::{AccessKind, DataRange, LocationId};

use crate::Selection;
use crate::diagnose::prelude::*;

/// The variable that atomics update most often, of those that two threads of one process both do.
fn shared_variable<'a>(selection: &Selection<'a>, locked: &FxHashSet<LocationId>) -> Option<&'a DataRange> {
    let (mut first_threads, mut shared) = (FxHashMap::default(), Vec::new());
    for burst in selection.bursts() {
        let pid = selection.thread(burst.thread).pid;
        let updates = burst
            .accesses
            .iter()
            .filter(|access| access.kind() != AccessKind::Load && locked.contains(&access.location));
        for access in updates {
            let is_main_target = |range: &&DataRange| {
                range.end.saturating_sub(range.start) <= access.size.into() && range.count >= access.count / 2
            };
            shared.extend(access.ranges.iter().filter(is_main_target).filter(|range| {
                *first_threads.entry((pid, range.start)).or_insert(burst.thread) != burst.thread
            }));
        }
    }
    shared.into_iter().max_by_key(|range| range.count)
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    // The model knows what a lock costs a thread alone. The samples also show what other threads add.
    let draft = |mut cost: Cost<'e, 'a>| {
        let sampled_ns = cost.thread_ns(|_| true);
        let tables = BTreeMap::from_iter(
            cost.pieces().iter().filter_map(|piece| Some((piece.row.table?, evidence.table(piece.row)?))),
        );
        let modelled = |limits: &'static [Limit]| {
            let columns =
                tables.values().flat_map(|table| table.columns.iter().map(|column| (table.cpu_ns, column)));
            columns
                .filter(move |(_, column)| column.is_any_of(limits))
                .map(|(ns, column)| (ns * column.share * (1.0 - column.unexplained), column))
        };
        // An atomic that misses the cache is slow for that reason.
        if modelled(&[Limit::L3, Limit::Dram, Limit::Tlb]).map(|(ns, _)| ns).sum::<f64>() > sampled_ns / 2.0 {
            return None;
        }
        let locks = || modelled(&[Limit::Locked]);
        let (alone_ns, saved_ns) =
            locks().fold((0.0, 0.0), |sums, (ns, column)| (sums.0 + ns, sums.1 + ns * column.saving));
        let contention = || {
            match shared_variable(evidence.selection, &locks().filter_map(|(_, column)| column.instruction).collect()) {
            Some(range) => Some(format!("Several threads update {:#x} in {}, so they take its cache line from each other.", range.start, range.name)),
            None => (sampled_ns > 1.5 * alone_ns).then(|| "That is far more than they take in one thread alone, so threads are taking the line from each other.".into()),
        }
        };
        let contention = (evidence.summary.cores_used() > 1.2).then(contention).flatten();
        // A timer's sample lands exactly after an atomic, so the model only says how much of that would remain.
        let is_modelled = contention.is_none() && saved_ns > 0.0;
        cost.saved_ns *= if is_modelled { saved_ns / alone_ns } else { 1.0 };
        let advice = if contention.is_some() {
            "Let each thread count or gather on its own, and combine the results rarely."
        } else {
            "Do fewer of them: add up in a local and publish once, lock once for a batch, or borrow rather than copy a shared_ptr or Arc."
        };
        let facts = [
            Some(format!(
                "{} of CPU time is spent at atomic instructions and fences.",
                words::seconds(sampled_ns)
            )),
            contention,
        ];
        Some(cost.explain(
            if is_modelled { Gain::Stall } else { Gain::Work },
            "waits for atomic operations",
            facts,
            advice,
        ))
    };
    let sharers = super::false_sharing::writers(evidence).into_iter();
    let sharers = FxHashSet::from_iter(sharers.map(|location| evidence.selection.function_at(location)));
    let is_alone =
        |row: &crate::account::Row| row.function.is_none_or(|function| !sharers.contains(&function));
    evidence
        .rows(|row| evidence.is_near(row, Instruction::is_atomic) && is_alone(row))
        .into_iter()
        .filter_map(draft)
        .collect()
}

#[test]
fn a_variable_is_shared_only_by_atomics_of_one_process() {
    use whyslow_profile::{AccessCount, Burst, Thread};
    let shared = |pid: i32, start: u64, location: LocationId| {
        let mut profile = crate::test_profile::profile(&[("main", 10)]);
        profile.threads.push(Thread { id: 1, pid, tid: 8, ..Thread::default() });
        let burst = |thread, start| {
            let ranges = vec![DataRange { start, end: start + 4, count: 100, name: String::new() }];
            let kind = AccessKind::Modify.into();
            let access = AccessCount { kind, size: 4, count: 100, ranges, ..AccessCount::default() };
            Burst { thread, accesses: vec![access], ..Burst::default() }
        };
        profile.bursts = vec![burst(0, 0x1000), burst(0, 0x1000), burst(1, start)];
        let filter = crate::Filter::default();
        shared_variable(&Selection::new(&profile, &filter), &FxHashSet::from_iter([location]))
            .map(|range| range.start)
    };
    assert_eq!(shared(7, 0x1000, 0), Some(0x1000));
    assert_eq!([shared(7, 0x2000, 0), shared(8, 0x1000, 0), shared(7, 0x1000, 1)], [None; 3]);
}
