//! Atomics and fences, contended or not.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::Instruction;
use whyslow_profile::{AccessKind, DataRange, Limit, LocationId};

use crate::Selection;
use crate::findings::evidence::Evidence;
use crate::findings::{Draft, Gain, words};
use crate::traces::Cost;

/// With this much of a function's time at contended atomics, its other findings are not to be trusted.
const LEAST_CLAIMED_SHARE: f64 = 0.25;

/// The variable that atomics update most often, of those that two threads of one process both do.
fn shared_variable<'a>(selection: &Selection<'a>, locked: &FxHashSet<LocationId>) -> Option<&'a DataRange> {
    let (mut first_threads, mut shared) = (FxHashMap::default(), Vec::new());
    for burst in selection.bursts() {
        let pid = selection.thread(burst.thread).pid;
        let updates = burst
            .accesses
            .iter()
            .filter(|own| own.kind() != AccessKind::Load && locked.contains(&own.location));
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

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    // The model knows what a lock costs a thread alone. The samples also show what other threads add.
    let stacks = evidence.stacks.iter().filter(|stack| evidence.is_near(stack, Instruction::is_atomic));
    let Some((mut draft, share)) = evidence.draft_for(stacks.clone()) else { return Vec::new() };
    let sampled_ns: f64 = stacks.clone().map(|stack| stack.ns).sum();
    let alone: Cost = evidence.spots.iter().map(|spot| spot.cost(&[Limit::Locked])).sum();
    let functions: FxHashSet<_> = stacks.clone().filter_map(|stack| stack.function).collect();
    let missing: Cost = evidence
        .spots
        .iter()
        .filter(|spot| functions.contains(&spot.function))
        .map(|spot| spot.cost(&[Limit::L3, Limit::Dram, Limit::Tlb]))
        .sum();
    // An atomic that misses the cache is slow for that reason.
    if missing.ns > sampled_ns / 2.0 {
        return Vec::new();
    }
    let locked = evidence.spots.iter().filter(|spot| spot.cost(&[Limit::Locked]).ns > 0.0);
    let contention = match shared_variable(evidence.selection, &locked.map(|spot| spot.location).collect()) {
        _ if evidence.summary.cores_used() <= 1.2 => None,
        Some(range) => Some(format!("Several threads update {:#x} in {}, so they take its cache line from each other.", range.start, range.name)),
        None => (sampled_ns > 1.5 * alone.ns).then(|| "That is far more than they take in one thread alone, so threads are taking the line from each other.".into()),
    };
    let is_contended = contention.is_some();
    if !is_contended && alone.saved_ns > 0.0 {
        // A timer's sample lands exactly after an atomic, so the model only says how much of that would remain.
        let cost = Cost { ns: sampled_ns, saved_ns: sampled_ns * (alone.saved_ns / alone.ns).min(1.0) };
        draft = evidence.draft(draft.place, cost, Gain::About);
    }
    let facts = [
        Some(format!(
            "{} of CPU time is spent at atomic instructions and fences.",
            words::seconds(sampled_ns)
        )),
        contention,
    ];
    let advice = match is_contended {
        true => "Let each thread count or gather on its own, and combine the results rarely.",
        false => {
            "Do fewer of them: add up in a local and publish once, lock once for a batch, or borrow rather than copy a shared_ptr or Arc."
        }
    };
    // Contention distorts all that is measured in such a function, and lets one thread end long before another.
    let mut excess_ns = FxHashMap::<_, f64>::default();
    for stack in evidence.stacks.iter().filter(|stack| is_contended && stack.entry.is_none()) {
        let at_atomic = f64::from(evidence.is_near(stack, Instruction::is_atomic));
        *excess_ns.entry(stack.function).or_default() += stack.ns * (at_atomic - LEAST_CLAIMED_SHARE);
    }
    let claimed = stacks.filter(|stack| excess_ns.get(&stack.function).is_some_and(|ns| *ns > 0.0));
    vec![
        draft
            .claiming(claimed)
            .saying("waits for atomic operations", facts.into_iter().flatten(), advice)
            .pooled(share),
    ]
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
