//! A threaded program spends its time on one core.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::findings::evidence::{Evidence, heaviest, heaviest_place};
use crate::findings::libraries::Role;
use crate::findings::{Draft, Gain, words};
use crate::traces::Cost;

const BIN_NS: u64 = 20_000_000;
/// A bin is serial if one thread has this much of its samples.
const ALONE: f64 = 0.85;
/// The program is meant to be parallel if this much of its own code's time is.
const LEAST_PARALLEL: f64 = 0.04;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let selection = evidence.selection;
    let places: FxHashMap<_, _> =
        evidence.stacks.iter().filter_map(|stack| Some((stack.id, stack.place.as_ref()?))).collect();
    let mut bins = BTreeMap::<_, Vec<_>>::new();
    for sample in selection.samples.iter().filter(|sample| sample.weight_ns > 0 && !sample.inferred) {
        bins.entry((selection.thread(sample.thread).pid, sample.time_ns / BIN_NS)).or_default().push(sample);
    }
    let (mut serial, mut parallel_ns, mut most_threads) = (Vec::new(), 0.0, 0);
    for samples in bins.values() {
        // A runtime's own threads, such as a collector's, do not make a program parallel.
        let own = samples.iter().filter(|sample| {
            selection.locations(sample.stack).flatten().any(|frame| selection.has_own_source(frame))
        });
        if heaviest(samples.iter().map(|sample| (sample.thread, 1.0)))
            .is_some_and(|(_, share)| share >= ALONE)
        {
            serial.extend(
                samples
                    .iter()
                    .filter_map(|sample| Some((*places.get(&sample.stack)?, sample.weight_ns as f64))),
            );
        } else if heaviest(own.clone().map(|sample| (sample.thread, 1.0)))
            .is_some_and(|(_, share)| share < ALONE)
        {
            parallel_ns += own.clone().map(|sample| sample.weight_ns as f64).sum::<f64>();
            most_threads = most_threads.max(own.map(|sample| sample.thread).collect::<FxHashSet<_>>().len());
        }
    }
    let serial_ns: f64 = serial.iter().map(|(_, ns)| ns).sum();
    let mut roles = FxHashMap::default();
    let locked =
        selection.waits().filter(|(wait, _)| evidence.role_of(wait.stack, &mut roles) == Some(Role::Locks));
    let cpus = f64::from(evidence.summary.run.cpus).min(most_threads as f64);
    let is_parallel = parallel_ns >= LEAST_PARALLEL * (serial_ns + parallel_ns) && cpus >= 2.0;
    if !is_parallel
        || locked.map(|(_, ns)| ns as f64).sum::<f64>() > serial_ns / 2.0
        || serial_ns < evidence.span_ns / 3.0
    {
        return Vec::new();
    }
    let Some((place, share)) = heaviest_place(serial.iter().copied()) else { return Vec::new() };
    let facts = [format!(
        "Up to {most_threads} threads work together, but for {} only one runs; {} of that is in this function.",
        words::seconds(serial_ns),
        words::percent(share)
    )];
    let advice = "Split this step between the threads too, even out their shares, or overlap it with the parallel part.";
    let cost = Cost { ns: serial_ns, saved_ns: serial_ns * (1.0 - 1.0 / cpus) };
    vec![Draft { cost, source: "timer", ..evidence.draft(Some(place), cost, Gain::AtMost) }.saying(
        "runs on one core while the other threads have nothing to do",
        facts,
        advice,
    )]
}
