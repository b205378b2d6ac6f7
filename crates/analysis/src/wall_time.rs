//! Divides the wall time among threads.
//!
//! One rule holds throughout. Each moment is shared equally by the threads that run, and by those that a free CPU could
//! have run but for a lock or the scheduler. A moment in which no thread runs goes to the threads that are ready, as far
//! as something else has the CPUs, or else to those that wait for a lock or for something outside the program, or else to
//! any that wait. A thread that
//! only waits for work therefore has no time while others run.

use rustc_hash::FxHashMap;
use whyslow_profile::{Awaited, Event, Sample, StackId, Wait, WaitKind};

use crate::Selection;
use crate::libraries::Role;
use crate::stacks::ByStack;
use crate::timebase::{Timebase, cpu_time};
use crate::wait_bins::{Bin, Bins, Class, Time};
use crate::weights::fraction;
use crate::windows::Spans;

/// Threads that both ran within this span of time are taken to have run side by side.
const OVERLAP_BIN_NS: u64 = 10_000_000;
/// A thread is busy if it has this share of the busiest one's CPU time.
pub(crate) const BUSY_SHARE: f64 = 0.1;

#[derive(Clone, Copy)]
pub(crate) struct Running {
    pub stack: StackId,
    pub is_cut: bool,
    pub is_inferred: bool,
}

pub(crate) struct WallTime<'a> {
    /// Without the pauses.
    pub wall_ns: u64,
    pub paused_ns: u64,
    /// The time in which no thread ran, if that is known.
    pub idle_ns: Option<u64>,
    /// The part of that in which some thread was ready to.
    pub starved_ns: f64,
    pub running: Vec<(Running, Time)>,
    /// Those with one stack and reason are one.
    pub waiting: Vec<(&'a Wait, Time)>,
    /// The time in user code and in the kernel that no sample shows, and the time that no wait does.
    pub unseen_running_ns: [f64; 2],
    pub unseen_idle_ns: f64,
}

fn classify<'a>(selection: &Selection<'a>) -> Vec<(&'a Wait, f64, Class)> {
    let of_stack = |stack: StackId| {
        let roles = selection.library_frames(stack).filter_map(|frame| selection.role(frame.function));
        if selection.is_idling(stack) {
            Some(Class::Idling)
        } else {
            (roles.last() == Some(Role::Locks) || selection.task_of(stack).is_some()).then_some(Class::Lock)
        }
    };
    let mut known = FxHashMap::default();
    let class = |(wait, ns): (&'a Wait, u64)| {
        let class = match *known.entry(wait.stack).or_insert_with(|| of_stack(wait.stack)) {
            _ if wait.kind() == WaitKind::Runnable => Class::Ready,
            _ if wait.awaited() == Awaited::InterpreterLock => Class::Lock,
            Some(class) => class,
            // A library's goroutines wait on every open connection, whether or not a reply is due.
            None if wait.waiters > 0
                && selection.own_frames(selection.locations(wait.stack)).next().is_none() =>
            {
                Class::Other
            }
            None if wait.awaited().is_in_program() => Class::Other,
            None => Class::Outside,
        };
        (wait, ns as f64, class)
    };
    let mut waits: Vec<_> = selection.waits().map(class).collect();
    // A helper that sleeps all along does not share the blame with a thread that does the work.
    let cpu_ns = |wait: &Wait| selection.thread_times()[wait.thread as usize].cpu_ns as f64;
    let busiest_ns = waits
        .iter()
        .filter(|(.., class)| *class == Class::Outside)
        .map(|(wait, ..)| cpu_ns(wait))
        .fold(0.0, f64::max);
    for (wait, _, class) in &mut waits {
        if *class == Class::Outside && wait.waiters == 0 && cpu_ns(wait) < BUSY_SHARE * busiest_ns {
            *class = Class::Other;
        }
    }
    waits
}

/// For each short bin: its CPU time, and the time in which some thread ran. A thread that lookahead has paused keeps
/// its share of each moment, and that goes to nobody.
fn overlap<'s>(
    samples: impl Iterator<Item = &'s Sample>,
    bin_ns: u64,
    ns_per_weight: f64,
    pauses: &Spans,
) -> FxHashMap<u64, (f64, f64)> {
    let mut by_thread = FxHashMap::<_, f64>::default();
    for sample in samples {
        *by_thread.entry((sample.time_ns / bin_ns, sample.thread)).or_default() +=
            sample.weight_ns as f64 * ns_per_weight;
    }
    // A sample can weigh more than its bin is long, and one thread never overlaps itself.
    let mut bins = FxHashMap::<u64, (f64, f64)>::default();
    for ((bin, _), ns) in by_thread {
        let (cpu_ns, longest_ns) = bins.entry(bin).or_insert((0.0, bin_ns as f64));
        (*cpu_ns, *longest_ns) = (*cpu_ns + ns, longest_ns.max(ns));
    }
    for (bin, (cpu_ns, longest_ns)) in &mut bins {
        let paused_ns = pauses.overlap_ns(&(bin * bin_ns..(bin + 1) * bin_ns)) as f64;
        *longest_ns = *cpu_ns * fraction(*longest_ns, *cpu_ns + paused_ns);
    }
    bins
}

impl<'a> WallTime<'a> {
    pub fn new(selection: &Selection<'a>, Timebase { cpu_ns, ns_per_weight, .. }: Timebase) -> Self {
        let profile = selection.profile;
        let range = selection.filter.time_ns.clone().unwrap_or(0..u64::MAX);
        let (wall_ns, paused_ns) =
            selection.windows.wall_and_paused_ns(profile, &range, selection.tid_test());
        let (wall_ns, cpus) = (wall_ns.saturating_sub(paused_ns), f64::from(profile.run.cpus.max(1)));
        let is_busy = |sample: &&Sample| !selection.is_idle(sample) && ns_per_weight > 0.0;
        let pauses = selection.bursts().map(|burst| burst.paused.start_ns..burst.paused.end_ns).collect();
        let activity = selection.activity();
        let (moments, bin_ns) = match &activity {
            Some((samples, bin_ns)) => (samples, OVERLAP_BIN_NS.max(*bin_ns)),
            None => (&*selection.samples, OVERLAP_BIN_NS),
        };
        let overlap = overlap(
            moments.iter().filter(is_busy).filter(|sample| !sample.inferred),
            bin_ns,
            ns_per_weight,
            &pauses,
        );

        let mut bins = Bins::new(profile.totals.wall_ns, bin_ns);
        for (short, (cpu_ns, running_ns)) in &overlap {
            let index = bins.index(short * bin_ns);
            bins.all[index].cpu_ns += cpu_ns;
            bins.all[index].running_ns += running_ns;
        }
        for held_up in profile.bursts.iter().filter_map(|burst| burst.competed) {
            bins.span(held_up.start_ns, held_up.end_ns).for_each(|index| bins.all[index].is_disturbed = true);
        }
        let sum = |bins: &Bins, part: fn(&Bin) -> f64| bins.all.iter().map(part).sum::<f64>();
        let (seen_cpu_ns, seen_running_ns) = (sum(&bins, |bin| bin.cpu_ns), sum(&bins, |bin| bin.running_ns));
        let serial_share = if seen_cpu_ns > 0.0 { seen_running_ns / seen_cpu_ns } else { 1.0 };
        let least_share = if profile.run.cpus > 0 { 1.0 / cpus } else { 0.0 };
        let running_ns = (cpu_ns * serial_share.max(least_share)).min(wall_ns as f64);
        let sees_all_time = |event: &Event| {
            selection.weighs_time() && !event.excludes_kernel && !event.excludes_user && profile.run.cpus > 0
        };
        let idle_ns = (selection.has_all_code() && selection.primary_event.is_none_or(sees_all_time))
            .then(|| wall_ns.saturating_sub(running_ns as u64));

        let waits = if idle_ns.is_some() { classify(selection) } else { Vec::new() };
        bins.add_waits(&waits);
        // Threads that queue behind each other do so while some run, and explain no gap.
        let withheld_ns =
            crate::monitor::cpus_withheld(selection).map_or(f64::MAX, |cpus| cpus * wall_ns as f64);
        let turns: [(&[Class], f64); 5] = [
            (&[Class::Ready], withheld_ns),
            (&[Class::Lock, Class::Outside], f64::MAX),
            (&[Class::Ready], f64::MAX),
            (&[Class::Other], f64::MAX),
            (&[Class::Idling], f64::MAX),
        ];
        let unseen_idle_ns = turns.iter().fold(idle_ns.unwrap_or(0) as f64, |left_ns, (classes, most_ns)| {
            left_ns - bins.share_gaps(classes, left_ns.min(*most_ns))
        });
        bins.share_running_time(cpus);

        // A sample that was inferred has no moment of its own, and gets the mean.
        let mean =
            if seen_cpu_ns > 0.0 { sum(&bins, |bin| bin.running_ns * bin.kept) / seen_cpu_ns } else { 1.0 };
        let mut running = ByStack::<Time, 2>::new(profile);
        for sample in selection.samples.iter().filter(is_busy).filter(|sample| sample.weight_ns > 0) {
            let moment = overlap.get(&(sample.time_ns / bin_ns)).filter(|_| !sample.inferred);
            let kept = bins.all[bins.index(sample.time_ns)].kept;
            let time = running.entry(sample.stack, [sample.truncated, sample.inferred]);
            let ns = sample.weight_ns as f64 * ns_per_weight;
            time.thread_ns += ns;
            time.wall_ns +=
                ns * moment.map_or(mean, |(cpu_ns, running_ns)| kept * fraction(*running_ns, *cpu_ns));
        }
        let row = |(stack, [is_cut, is_inferred], time): (_, [bool; 2], _)| {
            (Running { stack, is_cut, is_inferred }, time)
        };
        let mut running: Vec<_> = running.iter().map(row).collect();
        let given_ns = running.iter().map(|(_, time)| time.wall_ns).sum::<f64>()
            + sum(&bins, |bin| bin.held_ns.iter().sum());
        let scale = if given_ns > 0.0 { running_ns / given_ns } else { 0.0 };
        let mut unseen_running_ns = if given_ns > 0.0 { 0.0 } else { running_ns };
        running.iter_mut().for_each(|(_, time)| time.wall_ns *= scale);
        let mut waiting = bins.wall_of(&waits, scale);
        for time in running.iter_mut().map(|(_, time)| time).chain(waiting.iter_mut().map(|(_, time)| time)) {
            // Where the samples, the waits and the count of CPUs disagree, no stack is given more time than it took.
            unseen_running_ns += (time.wall_ns - time.thread_ns).max(0.0);
            time.wall_ns = time.thread_ns.min(time.wall_ns);
        }
        let (user_ns, system_ns) = cpu_time(selection);
        let in_kernel = crate::share(system_ns, user_ns + system_ns);
        WallTime {
            wall_ns,
            paused_ns,
            idle_ns,
            starved_ns: sum(&bins, |bin| bin.idle_ns[Class::Ready as usize]),
            running,
            waiting,
            unseen_running_ns: [1.0 - in_kernel, in_kernel].map(|share| share * unseen_running_ns),
            unseen_idle_ns,
        }
    }
}
