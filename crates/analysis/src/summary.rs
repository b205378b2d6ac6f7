//! The figures for the whole run, and for each thread.

use rustc_hash::FxHashMap;
use whyslow_profile::{Event, Run, SampleMode, Totals, WaitKind};

use crate::{Selection, Throughput, share};

/// Threads that both ran within this span of time are taken to have run side by side.
const OVERLAP_BIN_NS: u64 = 10_000_000;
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

impl Summary<'_> {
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
    Summary {
        run: &profile.run,
        totals,
        lead: selection.lead,
        weighs_time,
        wall_ns,
        paused_ns,
        user_ns,
        system_ns,
        idle_ns: (selection.has_all_code() && selection.lead.is_none_or(sees_all_time)).then(|| {
            wall_ns.saturating_sub(
                (busy_ns * serial_share(selection).max(share(1, profile.run.cpus.into()))) as u64,
            )
        }),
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

/// By CPU time. A thread that ran several programs has one row, with the name of the last.
pub(crate) fn threads<'a>(selection: &Selection<'a>) -> Vec<ThreadRow<'a>> {
    let mut times = vec![[0; 3]; selection.profile.threads.len()];
    selection.samples.iter().for_each(|sample| times[sample.thread as usize][0] += sample.weight_ns);
    selection.waits().for_each(|(wait, waited_ns)| {
        times[wait.thread as usize][1 + usize::from(wait.kind() == WaitKind::Runnable)] += waited_ns
    });
    let mut rows = FxHashMap::<_, ThreadRow>::default();
    for (thread, [cpu_ns, blocked_ns, runnable_ns]) in selection.profile.threads.iter().zip(times) {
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
