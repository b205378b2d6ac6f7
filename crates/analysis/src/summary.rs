//! The figures for the whole run, and for each thread.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{Event, Run, Totals};

use crate::selection::ThreadTimes;
use crate::timebase::{Timebase, cpu_time};
use crate::wall_time::WallTime;
use crate::weights::fraction;
use crate::{Selection, Throughput, heaviest_first, share};

const PROBED_NS_A_SAMPLE: f64 = 1000.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Summary<'a> {
    pub run: &'a Run,
    pub totals: &'a Totals,
    /// The event that shares and `samples` are of, unless they are the timer's.
    pub primary_event: Option<&'a Event>,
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
    /// The wall time of user code and of the kernel, as the account has them.
    running_ns: [f64; 2],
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
        let [user, kernel] = self.running_ns.map(|ns| fraction(ns, self.wall_ns as f64));
        self.idle_ns.map(|_| {
            [
                user,
                kernel,
                fraction(self.wall_ns as f64 - self.running_ns.iter().sum::<f64>(), self.wall_ns as f64),
            ]
        })
    }
}

pub(crate) fn summary<'a>(selection: &Selection<'a>) -> Summary<'a> {
    summary_of(selection, &WallTime::new(selection, Timebase::new(selection)))
}

pub(crate) fn summary_of<'a>(selection: &Selection<'a>, wall: &WallTime) -> Summary<'a> {
    let (profile, (user_ns, system_ns)) = (selection.profile, cpu_time(selection));
    let mut running_ns = wall.unseen_running_ns;
    for (running, time) in &wall.running {
        let is_kernel =
            selection.compiled(running.stack).next().is_some_and(|leaf| selection.is_kernel(leaf));
        running_ns[usize::from(is_kernel)] += time.wall_ns;
    }
    let (mut samples, mut truncated_stacks, mut sum, mut squares) = (0, 0, 0.0, 0.0);
    for (sample, count) in selection.counted_samples().filter(|(sample, _)| !sample.inferred) {
        let weight = sample.weight_ns as f64;
        samples += count;
        truncated_stacks += if sample.truncated { count } else { 0 };
        (sum, squares) = (sum + weight, squares + weight * weight / count as f64);
    }
    Summary {
        run: &profile.run,
        totals: &profile.totals,
        primary_event: selection.primary_event,
        weighs_time: selection.weighs_time(),
        wall_ns: wall.wall_ns,
        paused_ns: wall.paused_ns,
        user_ns,
        system_ns,
        idle_ns: wall.idle_ns,
        starved_ns: (wall.starved_ns as u64).min(wall.idle_ns.unwrap_or(0)),
        running_ns,
        samples,
        truncated_stacks,
        // Probes miss nothing, so only the clock limits them.
        effective_samples: if profile.probes.is_some() {
            sum / PROBED_NS_A_SAMPLE
        } else {
            sum * sum / f64::max(squares, 1.0)
        },
        selected_share: (!selection.is_everything()).then(|| share(selection.total_ns, selection.all_ns)),
    }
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

/// The processes of one program that were given the same source files, as a compiler is in a build.
#[derive(Clone, Debug, PartialEq)]
pub struct CommandRow<'a> {
    pub program: &'a str,
    pub sources: &'a str,
    pub cpu_ns: u64,
    pub share: f64,
}

pub(crate) fn commands<'a>(selection: &Selection<'a>) -> Vec<CommandRow<'a>> {
    let mut weights = FxHashMap::<_, u64>::default();
    for (thread, times) in selection
        .profile
        .threads
        .iter()
        .zip(selection.thread_times())
        .filter(|(thread, times)| !thread.sources.is_empty() && times.cpu_ns > 0)
    {
        *weights.entry((thread.process_name.as_str(), thread.sources.as_str())).or_default() += times.cpu_ns;
    }
    let row = |((program, sources), cpu_ns)| CommandRow {
        program,
        sources,
        cpu_ns,
        share: share(cpu_ns, selection.total_ns),
    };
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
