//! A threaded program spends its time on one core.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{Sample, ThreadId, Wait, WaitKind};

use crate::findings::evidence::{Evidence, heaviest, heaviest_place};
use crate::findings::{Draft, Gain, words};
use crate::libraries::Role;
use crate::traces::Cost;
use crate::{Selection, pauses};

/// The length of a bin, in sampling periods: short, since serial and parallel steps may take turns quickly.
const BIN_PERIODS: u64 = 4;
/// A bin is serial if one thread has this much of its running and queueing.
const ALONE: f64 = 0.85;
/// The program is meant to be parallel if this much of its own code's time is.
const LEAST_PARALLEL: f64 = 0.04;

#[derive(Default)]
struct Bin<'s> {
    samples: Vec<&'s Sample>,
    /// Time in the queue for a CPU: threads that take turns on one are not a serial section.
    queued: Vec<(ThreadId, f64)>,
    queued_ns: f64,
    sampled_ns: f64,
}

/// By process and time. Only bins with samples are there.
fn bins<'s>(selection: &'s Selection) -> BTreeMap<(i32, u64), Bin<'s>> {
    let samples = selection.samples.iter().filter(|sample| sample.weight_ns > 0 && !sample.inferred);
    let period_ns =
        samples.clone().map(|sample| sample.weight_ns).sum::<u64>() / samples.clone().count().max(1) as u64;
    let bin_ns = BIN_PERIODS * period_ns.max(1);
    let key = |thread: ThreadId, time_ns: u64| (selection.thread(thread).pid, time_ns / bin_ns);
    let mut bins = BTreeMap::<_, Bin>::new();
    for sample in samples {
        let bin = bins.entry(key(sample.thread, sample.time_ns)).or_default();
        bin.samples.push(sample);
        bin.sampled_ns += sample.weight_ns as f64;
    }
    // Bins in which no thread can be alone any more are set aside, or each of thousands would visit them all.
    let mut crowded = BTreeMap::new();
    let is_queued = |wait: &Wait| wait.kind() == WaitKind::Runnable && wait.start_ns < wait.end_ns;
    for (wait, _) in selection.waits().filter(|(wait, _)| is_queued(wait)) {
        let density = wait.waited_ns as f64 / (wait.end_ns - wait.start_ns) as f64;
        let add_wait = |(_, index): &(i32, u64), bin: &mut Bin| {
            let start_ns = index * bin_ns;
            let overlap_ns = wait.end_ns.min(start_ns.saturating_add(bin_ns)) - wait.start_ns.max(start_ns);
            bin.queued.push((wait.thread, density * overlap_ns as f64));
            bin.queued_ns += density * overlap_ns as f64;
            ALONE * bin.queued_ns > bin.sampled_ns + bin_ns as f64
        };
        crowded.extend(
            bins.extract_if(key(wait.thread, wait.start_ns)..=key(wait.thread, wait.end_ns), add_wait),
        );
    }
    bins.append(&mut crowded);
    bins
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let selection = evidence.selection;
    let places: FxHashMap<_, _> =
        evidence.stacks.iter().filter_map(|stack| Some((stack.id, stack.place.as_ref()?))).collect();
    let is_own = |id| selection.locations(id).flatten().any(|frame| selection.is_own(frame));
    let has_own_code: FxHashMap<_, _> =
        selection.stacks.iter().map(|((id, _), _)| (*id, is_own(*id))).collect();
    let (mut serial, mut parallel_ns, mut most_threads) = (Vec::new(), 0.0, 0);
    for Bin { samples, queued, .. } in bins(selection).values() {
        let weighed = |sample: &&Sample| (sample.thread, sample.weight_ns as f64);
        // A runtime's own threads, such as a collector's, do not make a program parallel.
        let own = samples.iter().filter(|sample| has_own_code[&sample.stack]);
        if heaviest(samples.iter().map(weighed).chain(queued.iter().copied()))
            .is_some_and(|(_, share)| share >= ALONE)
        {
            serial.extend(
                samples
                    .iter()
                    .filter_map(|sample| Some((*places.get(&sample.stack)?, sample.weight_ns as f64))),
            );
        } else if heaviest(own.clone().map(weighed)).is_some_and(|(_, share)| share < ALONE) {
            parallel_ns += own.clone().map(|sample| sample.weight_ns as f64).sum::<f64>();
            most_threads = most_threads.max(own.map(|sample| sample.thread).collect::<FxHashSet<_>>().len());
        }
    }
    let serial_ns: f64 = serial.iter().map(|(_, ns)| ns).sum();
    let mut roles = FxHashMap::default();
    let locked =
        selection.waits().filter(|(wait, _)| evidence.role_of(wait.stack, &mut roles) == Some(Role::Locks));
    let cpus = f64::from(evidence.summary.run.cpus).min(most_threads as f64);
    // Around a pause, one thread's samples stand for others that were dropped. The CPU time tells what can be true.
    let cpu_ns = (evidence.summary.user_ns + evidence.summary.system_ns) as f64;
    let serial_ns = serial_ns.min((cpus * evidence.span_ns - cpu_ns) / (cpus - 1.0).max(1.0));
    let serial_ns = serial_ns - pauses::imbalance_ns(selection);
    // A thread that waits for a lock leaves another alone, and at the end is alone for as long while it catches up.
    let locked_ns: f64 = locked.map(|(_, ns)| ns as f64).sum();
    let is_due_to_locks = locked_ns > serial_ns / 2.0;
    let serial_ns = serial_ns - 2.0 * locked_ns / (most_threads as f64 - 1.0).max(1.0);
    let is_parallel = parallel_ns >= LEAST_PARALLEL * (serial_ns + parallel_ns) && cpus >= 2.0;
    if !is_parallel || is_due_to_locks || serial_ns < evidence.span_ns / 3.0 {
        return Vec::new();
    }
    let Some((place, share)) = heaviest_place(serial.iter().copied()) else { return Vec::new() };
    let facts = [format!(
        "Up to {most_threads} threads work together, but for {} only one runs.",
        words::seconds(serial_ns)
    )];
    let advice = "Split this step between the threads too, even out their shares, or overlap it with the parallel part.";
    let cost = Cost { ns: serial_ns, saved_ns: serial_ns * (1.0 - 1.0 / cpus) };
    vec![
        Draft { cost, source: "timer", ..evidence.draft(Some(place), cost, Gain::AtMost) }
            .saying("runs on one core while the other threads have nothing to do", facts, advice)
            .pooled(share),
    ]
}
