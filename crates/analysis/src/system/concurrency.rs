//! For how long 0, 1, 2… threads were on a CPU at once.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{Selection, Summary};

/// A thread is taken to have run for a sample's weight just before it, which is true of any thread that runs for
/// longer than a sampling period at a time. Threads that take quicker turns seem to overlap by chance.
pub(super) fn running_threads_ns(selection: &Selection, summary: &Summary, range: &Range<u64>) -> Vec<u64> {
    let activity = selection.activity();
    let all = match &activity {
        Some((samples, _)) => samples,
        None if selection.primary_event.is_some() => &*selection.samples,
        None => &selection.profile.samples,
    };
    let mut samples: Vec<_> = all
        .iter()
        .filter(|sample| {
            selection.has_moment(sample.thread, sample.time_ns) && selection.thread(sample.thread).tid != 0
        })
        .collect();
    samples.sort_by_key(|sample| sample.time_ns);
    // Each has a time, and the changes in the numbers of threads and of pauses.
    let (mut changes, mut ends) = (vec![(range.end, 0i32, 0i32)], FxHashMap::default());
    for sample in samples {
        // The position of the change at which the thread last stopped running.
        let last: &mut Option<usize> = ends.entry(sample.thread).or_default();
        let end_ns = last.map_or(0, |last| changes[last].0);
        let start_ns = sample.time_ns.saturating_sub(sample.weight_ns).max(end_ns);
        let end = (start_ns.saturating_add(sample.weight_ns), -1, 0);
        if let Some(last) = last.filter(|_| start_ns == end_ns) {
            changes[last] = end;
        } else {
            changes.extend([(start_ns, 1, 0), end]);
            *last = Some(changes.len() - 1);
        }
    }
    let bursts = selection.profile.bursts.iter();
    let disturbed = bursts.flat_map(|burst| std::iter::once(&burst.paused).chain(&burst.competed));
    for pause in disturbed.chain(&selection.profile.unrecorded) {
        changes.extend([(pause.start_ns, 0, 1), (pause.end_ns, 0, -1)]);
    }
    changes.sort_by_key(|(time_ns, ..)| *time_ns);
    let (mut times, mut since_ns, mut running, mut pauses) = (Vec::new(), range.start, 0i64, 0);
    for (time_ns, threads, paused) in changes {
        let time_ns = time_ns.clamp(range.start, range.end.max(range.start));
        let count = running.clamp(0, summary.run.cpus.max(1).into()) as usize;
        if pauses == 0 && time_ns > since_ns {
            times.resize(times.len().max(count + 1), 0);
            times[count] += time_ns - since_ns;
        }
        (since_ns, running, pauses) = (time_ns, running + i64::from(threads), pauses + paused);
    }
    // Such threads leave gaps by chance too, so the time with none running is the summary's.
    let (idle_ns, busy) = (summary.idle_ns.unwrap_or(0), times.get(1..).unwrap_or_default());
    let (all_ns, running_ns) = (busy.iter().sum(), summary.wall_ns - idle_ns);
    let scaled = busy.iter().map(|ns| (crate::share(*ns, all_ns) * running_ns as f64).round() as u64);
    std::iter::once(idle_ns).chain(scaled).collect()
}

#[test]
fn a_second_thread_joins_for_a_while() {
    use whyslow_profile::{Sample, Thread};
    let mut profile = crate::test_profile::profile(&[("main", 300)]);
    (profile.totals.wall_ns, profile.run.cpus) = (400_000_000, 4);
    profile.threads.push(Thread { id: 1, tid: 8, ..Thread::default() });
    let second: Vec<_> =
        profile.samples[100..150].iter().map(|sample| Sample { thread: 1, ..*sample }).collect();
    profile.samples.extend(second);
    let filter = crate::Filter::default();
    let selection = Selection::new(&profile, &filter);
    let times = running_threads_ns(&selection, &crate::summary::summary(&selection), &(0..400_000_000));
    assert_eq!(times, [100_000_000, 250_000_000, 50_000_000]);
}
