//! Takes lookahead's pauses out of the samples.
//!
//! While one thread is paused the others are not themselves: they may spin on its lock, or have a cache line to
//! themselves. The paused thread is cold afterwards, and slowed while it is timed. Samples from those times say
//! nothing true about where time goes, but the work was done, so their weight passes to the same thread's next samples.

use rustc_hash::FxHashMap;
use whyslow_profile::{Profile, Sample, SampleMode, ThreadId, TimeRange};

use crate::Selection;

/// No sample stands for more than this many, which keeps a phase's time in that phase.
const MAX_WEIGHT_RATIO: usize = 4;

/// The burst whose range holds `time_ns`. The ranges are sorted and disjoint.
fn holder(ranges: &[(TimeRange, usize)], time_ns: u64) -> Option<usize> {
    let (range, burst) = ranges[..ranges.partition_point(|(range, _)| range.start_ns <= time_ns)].last()?;
    (time_ns < range.end_ns).then_some(*burst)
}

/// The samples in order of time, with their weights moved.
pub(crate) fn discount(profile: &Profile) -> Vec<Sample> {
    let mut samples = profile.samples.clone();
    samples.sort_by_key(|sample| sample.time_ns);
    let bursts = || profile.bursts.iter().zip(0..);
    let pauses: Vec<_> = bursts().map(|(burst, index)| (burst.paused, index)).collect();
    let competed: Vec<_> = bursts().filter_map(|(burst, index)| Some((burst.competed?, index))).collect();
    let disturbed: Vec<_> = bursts()
        .flat_map(|(burst, index)| burst.disturbed.iter().map(move |range| (*range, index)))
        .collect();
    // One burst's overhead is often less than a sample, so what it does not use goes on to the next few.
    let (mut overhead_ns, mut bursts_passed) = (0u64, 0);
    // For each thread, the samples whose weight is still to be passed on.
    let mut owed = FxHashMap::<ThreadId, Vec<usize>>::default();
    for index in 0..samples.len() {
        let Sample { time_ns, thread, weight_ns, mode, inferred, .. } = samples[index];
        let is_own = |burst: &usize| profile.bursts[*burst].thread == thread;
        let (paused, owed) = (holder(&pauses, time_ns), owed.entry(thread).or_default());
        if inferred {
            continue;
        } else if let Some(burst) = paused.filter(is_own) {
            // A thread that is followed through system calls does its own work in between.
            for passed in profile.bursts.get(bursts_passed..=burst).unwrap_or_default() {
                overhead_ns =
                    overhead_ns.min(MAX_WEIGHT_RATIO as u64 * weight_ns).saturating_add(passed.overhead_ns);
            }
            bursts_passed = burst + 1;
            let ours_ns = if mode == SampleMode::Kernel { overhead_ns.min(weight_ns) } else { 0 };
            overhead_ns -= ours_ns;
            samples[index].weight_ns -= ours_ns;
        } else if paused
            .or(holder(&competed, time_ns))
            .or(holder(&disturbed, time_ns).filter(is_own))
            .is_some()
        {
            owed.push(index);
        } else {
            // Only part of what is owed, so that it is spread over several samples.
            let count = owed.len().div_ceil(8).min(MAX_WEIGHT_RATIO - 1);
            for earlier in owed.drain(owed.len() - count..) {
                samples[index].weight_ns += std::mem::take(&mut samples[earlier].weight_ns);
            }
        }
    }
    // A sample that nothing followed keeps its own weight.
    samples
}

/// A thread that was paused while others ran has that much left to do when they finish.
pub(crate) fn imbalance_ns(selection: &Selection) -> f64 {
    let samples = &selection.samples;
    let mut lags = FxHashMap::<_, u64>::default();
    for burst in selection.bursts() {
        let TimeRange { start_ns, end_ns } = burst.paused;
        let later = &samples[samples.partition_point(|sample| sample.time_ns < start_ns)..];
        if later
            .iter()
            .take_while(|sample| sample.time_ns < end_ns)
            .any(|sample| sample.thread != burst.thread)
        {
            *lags.entry(burst.thread).or_default() += end_ns.saturating_sub(start_ns);
        }
    }
    let (most_ns, all_ns) = (lags.values().copied().max().unwrap_or(0), lags.values().sum::<u64>());
    most_ns as f64 - (all_ns - most_ns) as f64 / (lags.len().max(2) - 1) as f64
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
    assert_eq!(weights(&profile), [80, 20], "what the paused thread itself runs is its own work");
    profile.bursts[0].overhead_ns = 15_000_000;
    profile.samples.iter_mut().for_each(|sample| sample.mode = SampleMode::Kernel);
    assert_eq!(weights(&profile), [80, 5]);
}
