//! The figures for the whole run, and for each thread.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{Event, Run, SampleMode, Totals, WaitKind};

use crate::waits::ThreadTimes;
use crate::{Selection, Throughput, heaviest_first, share};

/// Threads that both ran within this span of time are taken to have run side by side.
const OVERLAP_BIN_NS: u64 = 10_000_000;
const QUEUE_BIN_NS: u64 = 100_000_000;
const MOST_QUEUE_BINS: u64 = 10_000;
const PROBED_NS_A_SAMPLE: f64 = 1000.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Summary<'a> {
    pub run: &'a Run,
    pub totals: &'a Totals,
    /// The event that shares and `samples` are of, unless they are the timer's.
    pub lead: Option<&'a Event>,
    /// Whether the samples tell CPU time. If not, the times below are the kernel's count of it, or 0.
    pub weighs_time: bool,
    /// Without the pauses.
    pub wall_ns: u64,
    /// By how much lookahead delayed the program.
    pub paused_ns: u64,
    pub user_ns: u64,
    pub system_ns: u64,
    /// The wall time in which no thread was on a CPU. `None` if only some code is selected.
    pub idle_ns: Option<u64>,
    /// The part of that in which some thread was ready to run, and got no CPU.
    pub starved_ns: u64,
    pub samples: u64,
    pub truncated_stacks: u64,
    /// The number of equal samples that would be as precise as these.
    pub effective_samples: f64,
    /// The selection's share of all CPU time. `None` if there is no filter.
    pub selected_share: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadRow<'a> {
    pub pid: i32,
    pub tid: i32,
    pub name: &'a str,
    pub cpu_ns: u64,
    pub blocked_ns: u64,
    pub runnable_ns: u64,
    pub throughput: Option<Throughput>,
}

/// The processes that have one name.
#[derive(Clone, Debug, PartialEq)]
pub struct ProgramRow<'a> {
    pub name: &'a str,
    pub processes: usize,
    pub share: f64,
}

impl Summary<'_> {
    /// The wall time in which every thread chose to wait.
    pub fn blocked_ns(&self) -> u64 {
        self.idle_ns.unwrap_or(0) - self.starved_ns
    }

    pub fn cores_used(&self) -> f64 {
        share(self.user_ns + self.system_ns, self.wall_ns).min(self.run.cpus.max(1).into())
    }

    /// The shares of wall time in user code, in the kernel, and waiting.
    pub fn wall_split(&self) -> Option<[f64; 3]> {
        let waiting = share(self.idle_ns?, self.wall_ns);
        let running = |part_ns: u64| (1.0 - waiting) * share(part_ns, self.user_ns + self.system_ns);
        Some([running(self.user_ns), running(self.system_ns), waiting])
    }
}

pub(crate) fn summary<'a>(selection: &Selection<'a>) -> Summary<'a> {
    let profile = selection.profile;
    let totals = &profile.totals;
    let range = selection.filter.time_ns.clone().unwrap_or(0..u64::MAX);
    let (wall_ns, paused_ns) = selection.windows.wall_and_paused_ns(profile, &range, selection.tid_test());
    let wall_ns = wall_ns.saturating_sub(paused_ns);
    let [user_ns, kernel_ns] = [SampleMode::User, SampleMode::Kernel].map(|mode| {
        let busy =
            selection.samples.iter().filter(|sample| sample.mode == mode && !selection.is_idle(sample));
        busy.map(|sample| sample.weight_ns).sum::<u64>()
    });
    let weighs_time = selection.weighs_time();
    // The kernel's count is exact, but misses processes that nobody waited for.
    let counted = totals.user_ns.zip(totals.system_ns).filter(|(user_ns, system_ns)| {
        selection.is_everything()
            && profile.unrecorded.is_empty()
            && (!weighs_time || (user_ns + system_ns) as f64 >= selection.total_ns as f64 * 0.95)
    });
    let sampled = weighs_time.then_some((user_ns, kernel_ns));
    let (user_ns, system_ns) = counted.or(sampled).unwrap_or_default();
    let sees_all_time =
        |lead: &Event| weighs_time && !lead.excludes_kernel && !lead.excludes_user && profile.run.cpus > 0;
    let busy_ns = (user_ns + system_ns) as f64;
    let observed = || selection.samples.iter().filter(|sample| !sample.inferred);
    let (sum, squares) = observed()
        .map(|sample| sample.weight_ns as f64)
        .fold((0.0, 0.0), |(sum, squares), weight| (sum + weight, squares + weight * weight));
    let idle_ns = (selection.has_all_code() && selection.lead.is_none_or(sees_all_time)).then(|| {
        wall_ns
            .saturating_sub((busy_ns * serial_share(selection).max(share(1, profile.run.cpus.into()))) as u64)
    });
    Summary {
        run: &profile.run,
        totals,
        lead: selection.lead,
        weighs_time,
        wall_ns,
        paused_ns,
        user_ns,
        system_ns,
        idle_ns,
        starved_ns: idle_ns.map_or(0, |idle_ns| starved_ns(selection).min(idle_ns)),
        samples: observed().count() as u64,
        truncated_stacks: observed().filter(|sample| sample.truncated).count() as u64,
        effective_samples: match () {
            // Probes miss nothing, so only the clock limits them.
            () if profile.probes.is_some() => sum / PROBED_NS_A_SAMPLE,
            () if squares > 0.0 => sum * sum / squares,
            () => 0.0,
        },
        selected_share: (!selection.is_everything()).then(|| share(selection.total_ns, selection.all_ns)),
    }
}

/// The wall time in which some thread ran, as a share of the CPU time: 1 for a single thread.
fn serial_share(selection: &Selection) -> f64 {
    let mut by_thread = FxHashMap::<_, u64>::default();
    for sample in selection.samples.iter().filter(|sample| !sample.inferred && !selection.is_idle(sample)) {
        *by_thread.entry((sample.time_ns / OVERLAP_BIN_NS, sample.thread)).or_default() += sample.weight_ns;
    }
    let mut bins = FxHashMap::<u64, (u64, u64)>::default();
    for ((bin, _), weight_ns) in by_thread {
        let (all_ns, busiest_ns) = bins.entry(bin).or_default();
        (*all_ns, *busiest_ns) = (*all_ns + weight_ns, weight_ns.max(*busiest_ns));
    }
    // A sample can weigh more than its bin is long, and one thread never overlaps itself.
    let running_ns =
        bins.values().map(|(all_ns, busiest_ns)| *all_ns.min(busiest_ns.max(&OVERLAP_BIN_NS))).sum();
    if bins.is_empty() { 1.0 } else { share(running_ns, bins.values().map(|(all_ns, _)| all_ns).sum()) }
}

/// Time in the queue counts only where the program leaves gaps: its own threads also queue behind each other.
fn starved_ns(selection: &Selection) -> u64 {
    let wall_ns = selection.profile.totals.wall_ns;
    let bin_ns = (wall_ns / MOST_QUEUE_BINS).max(QUEUE_BIN_NS);
    let index = |time_ns: u64| (time_ns.min(wall_ns) / bin_ns) as usize;
    // For each bin: the CPU time, and the change in the queued time from the bin before.
    let mut bins = vec![(0.0, 0.0); index(wall_ns) + 2];
    for (wait, ns) in selection.waits().filter(|(wait, _)| wait.kind() == WaitKind::Runnable) {
        let (first, last) = (index(wait.start_ns.min(wait.end_ns)), index(wait.end_ns));
        let each_ns = ns as f64 / (last - first + 1) as f64;
        bins[first].1 += each_ns;
        bins[last + 1].1 -= each_ns;
    }
    selection.samples.iter().for_each(|sample| bins[index(sample.time_ns)].0 += sample.weight_ns as f64);
    let mut queued_ns = 0.0;
    let starved = |(cpu_ns, change_ns): (f64, f64)| {
        queued_ns += change_ns;
        (bin_ns as f64 - cpu_ns).min(queued_ns).max(0.0)
    };
    bins.into_iter().map(starved).sum::<f64>() as u64
}

pub(crate) fn programs<'a>(selection: &Selection<'a>) -> Vec<ProgramRow<'a>> {
    let (mut weights, mut pids) = (FxHashMap::<_, u64>::default(), FxHashMap::<_, FxHashSet<_>>::default());
    for (thread, times) in selection.profile.threads.iter().zip(selection.thread_times()) {
        if thread.tid != 0 && times.cpu_ns > 0 {
            *weights.entry(thread.process_name.as_str()).or_default() += times.cpu_ns;
            pids.entry(thread.process_name.as_str()).or_default().insert(thread.pid);
        }
    }
    let row =
        |(name, ns)| ProgramRow { name, processes: pids[name].len(), share: share(ns, selection.total_ns) };
    heaviest_first(weights).into_iter().map(row).collect()
}

/// By CPU time. A thread that ran several programs has one row, with the name of the last.
pub(crate) fn threads<'a>(selection: &Selection<'a>) -> Vec<ThreadRow<'a>> {
    let mut rows = FxHashMap::<_, ThreadRow>::default();
    for (thread, times) in selection.profile.threads.iter().zip(selection.thread_times()) {
        let ThreadTimes { cpu_ns, blocked_ns, runnable_ns } = *times;
        if thread.tid != 0 && cpu_ns + blocked_ns + runnable_ns > 0 {
            let row = rows.entry((thread.pid, thread.tid)).or_default();
            (row.pid, row.tid, row.name) = (thread.pid, thread.tid, &thread.name);
            row.cpu_ns += cpu_ns;
            row.blocked_ns += blocked_ns;
            row.runnable_ns += runnable_ns;
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| (std::cmp::Reverse(row.cpu_ns), row.tid));
    rows
}

#[cfg(test)]
mod tests {
    use whyslow_profile::{Sample, Thread};

    use super::*;
    use crate::Filter;
    use crate::test_profile::profile;

    #[test]
    fn only_queueing_that_leaves_a_gap_is_starving() {
        let check = |queued: std::ops::Range<u64>, expected_ms: [u64; 2]| {
            let mut profile = profile(&[("main", 400)]);
            profile.totals.wall_ns = 1_000_000_000;
            profile.waits = vec![crate::test_profile::wait(0, "a free CPU", queued)];
            let filter = Filter::default();
            let summary = summary(&Selection::new(&profile, &filter));
            assert_eq!(
                [summary.starved_ns, summary.blocked_ns()].map(|ns| (ns + 500) / 1_000_000),
                expected_ms
            );
        };
        check(0..399, [0, 600]);
        check(400..899, [499, 101]);
    }

    #[test]
    fn processes_of_one_name_are_one_program() {
        let mut profile = profile(&[("main", 100)]);
        for (id, pid) in [(1, 8), (2, 9)] {
            profile.threads.push(Thread {
                id,
                pid,
                tid: pid,
                process_name: "cc1".into(),
                ..Thread::default()
            });
            profile.samples[40 * (id as usize - 1)..][..40].iter_mut().for_each(|sample| sample.thread = id);
        }
        let filter = Filter::default();
        let row = |name, processes, share| ProgramRow { name, processes, share };
        assert_eq!(programs(&Selection::new(&profile, &filter)), [row("cc1", 2, 0.8), row("app", 1, 0.2)]);
    }

    #[test]
    fn waiting_is_the_time_in_which_no_thread_runs() {
        let mut profile = profile(&[("main", 300), ("main [kernel]:copy", 100)]);
        (profile.totals.wall_ns, profile.run.cpus) = (800_000_000, 4);
        let filter = Filter::default();
        let alone = summary(&Selection::new(&profile, &filter));
        assert_eq!((alone.wall_split(), alone.cores_used()), (Some([0.375, 0.125, 0.5]), 0.5));

        profile.threads.push(Thread { id: 1, tid: 8, ..Thread::default() });
        profile
            .samples
            .extend(profile.samples.clone().into_iter().map(|sample| Sample { thread: 1, ..sample }));
        let together = summary(&Selection::new(&profile, &filter));
        assert_eq!((together.wall_split(), together.cores_used()), (Some([0.375, 0.125, 0.5]), 1.0));
    }
}
