//! Takes lookahead's pauses out of the samples.
//!
//! While one thread is paused the others are not themselves: they may spin on its lock, or have a cache line to
//! themselves. The paused thread is cold afterwards, and slowed while it is timed. Samples from those times say
//! nothing true about where time goes, but the work was done, so their weight passes to the same thread's next samples.

use rustc_hash::FxHashMap;
use whyslow_profile::{Profile, Sample, ThreadId, TimeRange};

/// No sample stands for more than this many, which keeps a phase's time in that phase.
const MAX_WEIGHT_RATIO: u64 = 4;

/// The range among sorted, disjoint `ranges` that holds `time_ns`, with its thread.
fn holder(ranges: &[(TimeRange, ThreadId)], time_ns: u64) -> Option<ThreadId> {
    let (range, thread) = ranges[..ranges.partition_point(|(range, _)| range.start_ns <= time_ns)].last()?;
    (time_ns < range.end_ns).then_some(*thread)
}

/// The samples in order of time, with their weights moved.
pub(crate) fn discount(profile: &Profile) -> Vec<Sample> {
    let mut samples = profile.samples.clone();
    samples.sort_by_key(|sample| sample.time_ns);
    let pauses: Vec<_> = profile.bursts.iter().map(|burst| (burst.paused, burst.thread)).collect();
    let disturbed: Vec<_> = profile
        .bursts
        .iter()
        .flat_map(|burst| burst.disturbed.iter().map(|range| (*range, burst.thread)))
        .collect();
    let competed: Vec<_> =
        profile.bursts.iter().filter_map(|burst| Some((burst.competed?, burst.thread))).collect();
    // For each thread, the samples whose weight is still to be passed on.
    let mut owed = FxHashMap::<ThreadId, Vec<(usize, u64)>>::default();
    for index in 0..samples.len() {
        let Sample { time_ns, thread, weight_ns, inferred, .. } = samples[index];
        let (paused, owed) = (holder(&pauses, time_ns), owed.entry(thread).or_default());
        if inferred {
            continue;
        } else if paused == Some(thread) {
            samples[index].weight_ns = 0;
        } else if paused.is_some()
            || holder(&competed, time_ns).is_some()
            || holder(&disturbed, time_ns) == Some(thread)
        {
            owed.push((index, weight_ns));
        } else {
            // Only part of what is owed, so that it is spread over several samples.
            let count = owed.len().div_ceil(8).min(MAX_WEIGHT_RATIO as usize - 1);
            for (earlier, owed_ns) in owed.drain(owed.len() - count..) {
                samples[earlier].weight_ns = 0;
                samples[index].weight_ns += owed_ns;
            }
        }
    }
    // A sample that nothing followed keeps its own weight.
    samples
}

#[test]
fn spinning_on_a_paused_thread_leaves_no_trace() {
    let mut profile = crate::test_profile::profile(&[("work", 40), ("spin", 20), ("work", 40)]);
    let paused = TimeRange { start_ns: 40_000_000, end_ns: 60_000_000 };
    let weights = |profile: &Profile| {
        let samples = discount(profile);
        [1, 2].map(|stack| {
            samples
                .iter()
                .filter(|sample| sample.stack == stack)
                .map(|sample| sample.weight_ns / 1_000_000)
                .sum::<u64>()
        })
    };
    assert_eq!(weights(&profile), [80, 20]);
    profile.bursts = vec![whyslow_profile::Burst { thread: 1, paused, ..Default::default() }];
    assert_eq!(weights(&profile), [100, 0]);
    profile.bursts[0].thread = 0;
    assert_eq!(weights(&profile), [80, 0], "the paused thread did no work");
}
