//! Takes lookahead's pauses out of the samples.
//!
//! While one thread is held up, another may spin on its lock, and the held thread enters the kernel to be timed.
//! Such a sample says nothing true about where time goes. It keeps its time and weight, so that no time moves from
//! one phase to another, and takes the stack of one of its thread's last undisturbed samples. A sample in code that the
//! held thread runs too is not waiting for that thread, and stays as it is.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{Burst, Profile, Sample, SampleMode, ThreadId, TimeRange};

/// The undisturbed samples that stand in, by turns.
const STAND_INS: usize = 16;
/// The sampling periods after a hold-up that show what the held thread was about to run.
const FOLLOWING_PERIODS: u64 = 8;
/// Addresses within this many bytes are the same code.
const CODE_BYTES: u64 = 64;
/// The overhead of following a thread is carried over for no more than this many samples.
const MOST_CARRIED_SAMPLES: u64 = 4;

/// The burst whose range holds `time_ns`. The ranges are sorted and disjoint.
fn holder(ranges: &[(TimeRange, usize)], time_ns: u64) -> Option<usize> {
    let (range, burst) = ranges[..ranges.partition_point(|(range, _)| range.start_ns <= time_ns)].last()?;
    (time_ns < range.end_ns).then_some(*burst)
}

fn code_of(profile: &Profile, sample: &Sample) -> Option<(u32, u64)> {
    let leaf = profile.stack(sample.stack).next().filter(|_| sample.mode == SampleMode::User)?;
    let location = profile.locations[leaf as usize];
    Some((location.module, location.address / CODE_BYTES))
}

/// What a burst's own thread did from the start of its pause until just after the hold-up.
#[derive(Default)]
struct Held {
    code: FxHashSet<(u32, u64)>,
    /// Its last sample. Nothing waits for it after that, since it has nothing more to do.
    until_ns: u64,
}

fn held_threads(profile: &Profile, samples: &[Sample]) -> Vec<Held> {
    let mut by_thread = FxHashMap::<ThreadId, Vec<&Sample>>::default();
    samples.iter().for_each(|sample| by_thread.entry(sample.thread).or_default().push(sample));
    let held = |burst: &Burst| {
        let all = by_thread.get(&burst.thread)?;
        let end_ns = burst
            .competed
            .unwrap_or(burst.paused)
            .end_ns
            .saturating_add(FOLLOWING_PERIODS * profile.run.period_ns.max(1));
        let [first, last] = [burst.paused.start_ns, end_ns]
            .map(|time_ns| all.partition_point(|sample| sample.time_ns < time_ns));
        let around = all.get(first..last)?;
        Some(Held {
            code: around.iter().filter_map(|sample| code_of(profile, sample)).collect(),
            until_ns: around.last()?.time_ns,
        })
    };
    profile.bursts.iter().map(|burst| held(burst).unwrap_or_default()).collect()
}

/// The samples in order of time.
pub(crate) fn discount(profile: &Profile) -> Vec<Sample> {
    let mut samples = profile.samples.clone();
    samples.sort_by_key(|sample| sample.time_ns);
    let bursts = || profile.bursts.iter().zip(0..);
    let pauses: Vec<_> = bursts().map(|(burst, index)| (burst.paused, index)).collect();
    let competed: Vec<_> = bursts().filter_map(|(burst, index)| Some((burst.competed?, index))).collect();
    let disturbed: Vec<_> = bursts()
        .flat_map(|(burst, index)| burst.disturbed.iter().map(move |range| (*range, index)))
        .collect();
    let held = held_threads(profile, &samples);
    let (mut overhead_ns, mut bursts_passed) = (0u64, 0);
    let mut undisturbed = FxHashMap::<ThreadId, VecDeque<Sample>>::default();
    for sample in samples.iter_mut().filter(|sample| !sample.inferred) {
        let pid = |thread: ThreadId| profile.threads[thread as usize].pid;
        let is_held = |burst: &usize| profile.bursts[*burst].thread == sample.thread;
        let is_beside = |burst: &usize| pid(profile.bursts[*burst].thread) == pid(sample.thread);
        let paused = holder(&pauses, sample.time_ns);
        let held_up = paused.or(holder(&competed, sample.time_ns).filter(is_beside));
        let is_biased = if let Some(burst) = paused.filter(is_held) {
            // A thread that is followed through system calls does its own work in between. One burst's overhead is
            // often less than a sample, so what it does not use goes on to the next few.
            for passed in profile.bursts.get(bursts_passed..=burst).unwrap_or_default() {
                overhead_ns = overhead_ns
                    .min(MOST_CARRIED_SAMPLES * sample.weight_ns)
                    .saturating_add(passed.overhead_ns);
            }
            bursts_passed = burst + 1;
            let ours_ns =
                if sample.mode == SampleMode::Kernel { overhead_ns.min(sample.weight_ns) } else { 0 };
            overhead_ns -= ours_ns;
            sample.weight_ns -= ours_ns;
            continue;
        } else if let Some(burst) = held_up.filter(|burst| !is_held(burst)) {
            sample.time_ns < held[burst].until_ns
                && code_of(profile, sample).is_none_or(|code| !held[burst].code.contains(&code))
        } else {
            holder(&disturbed, sample.time_ns).filter(is_held).is_some() && sample.mode == SampleMode::Kernel
        };
        let recent = undisturbed.entry(sample.thread).or_default();
        if !is_biased {
            recent.truncate(STAND_INS - 1);
            recent.push_front(*sample);
        } else if let Some(&Sample { stack, mode, truncated, .. }) = recent.front() {
            *sample = Sample { stack, mode, truncated, ..*sample };
            recent.rotate_left(1);
        }
    }
    samples
}

#[cfg(test)]
mod tests {
    use whyslow_profile::Thread;

    use super::*;

    /// Thread 1 is paused from 40 to 60 ms, and then runs `held`. Returns thread 0's milliseconds in each function.
    fn check(held: &str, change: impl Fn(&mut Profile)) -> [u64; 2] {
        let mut profile =
            crate::test_profile::profile(&[("work", 40), ("next", 20), ("work", 40), (held, 1)]);
        profile.threads.push(Thread { id: 1, pid: 7, tid: 8, ..Thread::default() });
        profile.locations[1].address = 4096;
        (profile.samples[100].thread, profile.samples[100].time_ns) = (1, 60_000_000);
        let paused = TimeRange { start_ns: 40_000_000, end_ns: 60_000_000 };
        profile.bursts = vec![Burst { thread: 1, paused, ..Burst::default() }];
        change(&mut profile);
        let samples = discount(&profile);
        [1, 2].map(|stack| {
            let chosen = samples.iter().filter(|sample| sample.stack == stack && sample.thread == 0);
            chosen.map(|sample| sample.weight_ns / 1_000_000).sum()
        })
    }

    #[test]
    fn spinning_on_a_paused_thread_leaves_no_trace() {
        assert_eq!(check("work", |_| {}), [100, 0]);
    }

    #[test]
    fn a_short_step_that_both_threads_take_keeps_its_time() {
        assert_eq!(check("next", |_| {}), [80, 20]);
    }

    #[test]
    fn nothing_waits_for_a_thread_that_has_finished() {
        assert_eq!(check("work", |profile| profile.samples[100].time_ns = 39_000_000), [80, 20]);
    }

    #[test]
    fn what_the_paused_thread_runs_is_its_own_work_less_our_overhead() {
        assert_eq!(check("work", |profile| profile.bursts[0].thread = 0), [80, 20]);
        let followed = |profile: &mut Profile| {
            (profile.bursts[0].thread, profile.bursts[0].overhead_ns) = (0, 15_000_000);
            profile.samples.iter_mut().for_each(|sample| sample.mode = SampleMode::Kernel);
        };
        assert_eq!(check("work", followed), [80, 5]);
    }
}
