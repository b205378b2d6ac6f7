//! Drives one `stat`: starts the command, reads the counters on time, and ends when the target does.

use std::collections::BTreeSet;

use whyslow_pmu::{Count, Label, Plan, Run, Times, Vetter};
use whyslow_profile::Interval;
use whyslow_sys::counting::CounterTarget;
use whyslow_sys::launch::HeldChild;
use whyslow_sys::signals::{self, Signals};
use whyslow_sys::wait::{self, Change, Exit, Tallies};
use whyslow_sys::{Pid, clock, own_process, procfs};

use super::access::{Access, Manner};
use super::counters::Counters;
use super::{Job, SHARE_READ_NS, Split, Target, totals};
use crate::command::grace_ns;
use crate::monitor::Monitor;
use crate::{Error, MILLISECOND_NS, RunningCommand};

/// How often we look for new threads, and for the end of processes that are not our children.
const THREAD_SEARCH_NS: u64 = 2 * MILLISECOND_NS;
const LIFE_CHECK_NS: u64 = 10 * MILLISECOND_NS;
/// The usual limit on open files, of which the monitor takes a small part.
const MONITOR_FILE_LIMIT: u64 = 1024;

pub struct Outcome {
    /// Empty with intervals, which have been handed over as they ended.
    pub runs: Vec<Run>,
    pub command: Option<RunningCommand>,
    /// Whether the user asked for an end, or the command was killed.
    pub was_cut_short: bool,
}

/// One run of the command.
struct Pass {
    scopes: Vec<(Option<String>, Vec<Count>)>,
    times: Times,
    command: Option<RunningCommand>,
    was_cut_short: bool,
}

/// Counting ends early if `on_interval` returns false.
pub fn count(
    access: &Access,
    plan: &Plan,
    job: &Job,
    on_interval: &mut dyn FnMut(Vec<Run>) -> bool,
) -> Result<Outcome, Error> {
    count_and_monitor(access, plan, job, &mut |runs, _| on_interval(runs))
}

/// As `count`, with what the system monitor saw in each interval.
pub fn count_and_monitor(
    access: &Access,
    plan: &Plan,
    job: &Job,
    on_interval: &mut dyn FnMut(Vec<Run>, Vec<Interval>) -> bool,
) -> Result<Outcome, Error> {
    let label = Label { title: title(job), ..Label::default() };
    let mut vetter = Vetter::default();
    let mut passes =
        if job.reruns { plan.passes() } else { vec![(0..plan.groups.len()).collect()] }.into_iter();
    let mut run_pass = |groups: Vec<usize>| {
        let counters = Counters::new(groups.into_iter().map(|index| (index, plan.groups[index].clone())));
        Driver { access, job, counters, covered: BTreeSet::new(), monitor: None }.run(
            &mut |scopes, time_s, times, monitored| {
                on_interval(
                    totals::runs(
                        plan,
                        &mut vetter,
                        scopes,
                        &Label { time_s: Some(time_s), ..label.clone() },
                        times,
                    ),
                    monitored,
                )
            },
        )
    };
    let mut whole = run_pass(passes.next().unwrap_or_default())?;
    let mut elapsed_s = Vec::from_iter(whole.times.elapsed_s);
    while !whole.was_cut_short
        && let Some(groups) = passes.next()
    {
        let pass = run_pass(groups)?;
        for (scope, counts) in pass.scopes {
            match whole.scopes.iter_mut().find(|(other, _)| *other == scope) {
                Some((_, earlier)) => earlier.extend(counts),
                None => whole.scopes.push((scope, counts)),
            }
        }
        elapsed_s.extend(pass.times.elapsed_s);
        (whole.command, whole.was_cut_short) = (pass.command, pass.was_cut_short);
    }
    let mut runs = totals::runs(plan, &mut vetter, whole.scopes, &label, whole.times);
    runs.iter_mut().for_each(|run| run.warnings.extend(rerun_warning(&elapsed_s)));
    Ok(Outcome { runs, command: whole.command, was_cut_short: whole.was_cut_short })
}

fn rerun_warning(elapsed_s: &[f64]) -> Option<String> {
    let (least, most) =
        (elapsed_s.iter().copied().reduce(f64::min)?, elapsed_s.iter().copied().reduce(f64::max)?);
    let doubt = if most > 1.1 * least { ", so counts from different runs may not agree" } else { "" };
    (elapsed_s.len() > 1)
        .then(|| format!("The command ran {} times, for {least:.3} to {most:.3} s{doubt}.", elapsed_s.len()))
}

fn title(job: &Job) -> String {
    let list = |numbers: Vec<String>| numbers.join(",");
    match &job.target {
        Target::Command => {
            job.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
        }
        Target::Processes(pids) => format!("process {}", list(pids.iter().map(Pid::to_string).collect())),
        Target::Cpus(cpus) if *cpus == procfs::online_cpus() => "the whole system".into(),
        Target::Cpus(cpus) => format!("CPU {}", list(cpus.iter().map(u32::to_string).collect())),
    }
}

type OnInterval<'a> = &'a mut dyn FnMut(Vec<(Option<String>, Vec<Count>)>, f64, Times, Vec<Interval>) -> bool;

struct Driver<'a> {
    access: &'a Access<'a>,
    job: &'a Job,
    counters: Counters,
    covered: BTreeSet<Pid>,
    /// With intervals. It has the processes that make the program, with their descendants.
    monitor: Option<(Monitor, Vec<Pid>)>,
}

impl Driver<'_> {
    fn run(mut self, on_interval: OnInterval) -> Result<Pass, Error> {
        let job = self.job;
        // First, so that it inherits nothing that we change below.
        let child = (!job.command.is_empty()).then(|| HeldChild::fork(&job.command)).transpose()?;
        let signals = Signals::watch()?;
        if job.target != Target::Command || job.split == Split::Thread {
            own_process::raise_file_limit();
        }
        let roots = self.cover(child.as_ref().map(HeldChild::pid));
        self.monitor = job.interval_ns.map(|_| (Monitor::new(MONITOR_FILE_LIMIT), roots.clone()));
        self.read_monitor();
        let start_ns = clock::now_ns();
        let pid =
            child.map(HeldChild::release).transpose().map_err(|error| Error::exec(&job.command, error))?;
        let mut deadline_ns =
            job.duration_ns.map_or(u64::MAX, |duration_ns| start_ns.saturating_add(duration_ns));
        let (mut interval_start_ns, mut read_ns, mut was_cut_short) = (start_ns, start_ns, false);
        let (end_ns, ending) = loop {
            let ending = pid.and_then(|pid| wait::poll(pid).ok().flatten());
            let now_ns = clock::now_ns();
            let are_gone = matches!(&job.target, Target::Processes(pids) if !pids.iter().any(|pid| procfs::is_alive(*pid)));
            if ending.is_some() || are_gone || now_ns >= deadline_ns {
                break (now_ns, ending);
            }
            let next_interval_ns = |from_ns: u64| {
                job.interval_ns
                    .map_or(u64::MAX, |length| start_ns + ((from_ns - start_ns) / length + 1) * length)
            };
            if now_ns >= next_interval_ns(interval_start_ns) {
                if !self.hand_over(
                    start_ns,
                    std::mem::replace(&mut interval_start_ns, now_ns),
                    now_ns,
                    on_interval,
                ) {
                    break (now_ns, None);
                }
            } else if self.counters.has_shares_of_slots() && now_ns >= read_ns + SHARE_READ_NS {
                read_ns = now_ns;
                self.counters.refresh();
            }
            let pause_ns = match (job.split, &job.target) {
                (Split::Thread, _) => {
                    self.cover_threads(&roots);
                    THREAD_SEARCH_NS
                }
                (_, Target::Processes(_)) => LIFE_CHECK_NS,
                _ => SHARE_READ_NS,
            };
            let wake_ns = (now_ns + pause_ns).min(deadline_ns).min(next_interval_ns(interval_start_ns));
            if let Some(request) = signals.sleep(wake_ns.saturating_sub(clock::now_ns())) {
                was_cut_short = true;
                deadline_ns =
                    deadline_ns.min(clock::now_ns().saturating_add(pid.map_or(0, |_| grace_ns(request))));
                // It is our unreaped child, so the id is still its own.
                pid.filter(|_| !request.from_terminal).map(|pid| signals::send(pid, request.signal));
            }
        };
        let (exit, mut times, tallies) = summary(ending, job.target == Target::Command);
        times.elapsed_s = Some((end_ns - start_ns) as f64 / 1e9);
        if job.interval_ns.is_some() {
            self.hand_over(start_ns, interval_start_ns, end_ns, on_interval);
        }
        let mut scopes = if job.interval_ns.is_some() { Vec::new() } else { self.take() };
        scopes
            .iter_mut()
            .filter(|(scope, _)| scope.is_none())
            .for_each(|(_, counts)| totals::fill_in(counts, times, tallies));
        was_cut_short |= matches!(exit, Some(Exit::Signal(_)));
        Ok(Pass {
            scopes,
            times,
            command: pid.map(|pid| RunningCommand::new(pid, exit).outliving(signals)),
            was_cut_short,
        })
    }

    fn hand_over(&mut self, origin_ns: u64, from_ns: u64, to_ns: u64, on_interval: OnInterval) -> bool {
        let times = Times { elapsed_s: Some((to_ns - from_ns) as f64 / 1e9), ..Times::default() };
        on_interval(self.take(), (to_ns - origin_ns) as f64 / 1e9, times, self.read_monitor())
    }

    fn read_monitor(&mut self) -> Vec<Interval> {
        let Some((monitor, roots)) = &mut self.monitor else { return Vec::new() };
        monitor.read(0, &|| {
            procfs::threads_of(roots.clone(), true)
                .into_iter()
                .map(|(pid, _)| pid)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect()
        })
    }

    fn take(&mut self) -> Vec<(Option<String>, Vec<Count>)> {
        let mut scopes = self.counters.take();
        if self.job.split == Split::Thread {
            scopes.retain(|(_, counts)| counts.iter().any(|count| count.seconds != Some(0.0)));
        }
        scopes
    }

    /// Returns the processes whose new threads are to be looked for.
    fn cover(&mut self, child: Option<Pid>) -> Vec<Pid> {
        let (access, job) = (self.access, self.job);
        let label_of = |cpu: u32| {
            let seat = access.machine().cpus.get(&cpu)?;
            match job.split {
                Split::Cpu => Some(format!("CPU{cpu}")),
                Split::Core => Some(format!("S{}-D{}-C{}", seat.socket, seat.die, seat.core)),
                Split::Socket => Some(format!("S{}", seat.socket)),
                Split::Nothing | Split::Thread => None,
            }
        };
        let mut roots = Vec::new();
        match (&job.target, child) {
            (Target::Cpus(cpus), _) => cpus.iter().for_each(|cpu| {
                self.counters.cover(access, label_of(*cpu), CounterTarget::Cpu(*cpu), Manner::default())
            }),
            (Target::Processes(pids), _) => {
                roots.extend(pids);
                self.cover_threads(pids);
            }
            (Target::Command, Some(pid)) => {
                roots.push(pid);
                let name =
                    std::path::Path::new(&job.command[0]).file_name().unwrap_or_default().to_string_lossy();
                self.cover_thread(pid, &name, true);
            }
            (Target::Command, None) => {}
        }
        self.counters.cover_machine(access, label_of);
        self.counters.enable();
        roots
    }

    fn cover_threads(&mut self, roots: &[Pid]) {
        for (pid, tid) in procfs::threads_of(roots.to_vec(), true) {
            if !self.covered.contains(&tid) {
                let name = procfs::ThreadFiles::new(pid, tid, false)
                    .stat()
                    .map(|stat| stat.name)
                    .unwrap_or_default();
                self.cover_thread(tid, &name, false);
            }
        }
        self.counters.enable();
    }

    fn cover_thread(&mut self, tid: Pid, name: &str, starts_at_exec: bool) {
        let is_apart = self.job.split == Split::Thread;
        let manner = Manner { inherits: !is_apart, starts_at_exec };
        self.counters.cover(
            self.access,
            is_apart.then(|| format!("{name}-{tid}")),
            CounterTarget::Thread(tid),
            manner,
        );
        self.covered.insert(tid);
    }
}

/// What the command's end says, which about times and tallies matters only if it is what was counted.
fn summary(ending: Option<Change>, is_target: bool) -> (Option<Exit>, Times, Option<Tallies>) {
    let Some(Change::Exited { exit, usage, tallies }) = ending else { return Default::default() };
    let seconds = |ns: u64| is_target.then_some(ns as f64 / 1e9);
    (
        Some(exit),
        Times { elapsed_s: None, user_s: seconds(usage.user_ns), system_s: seconds(usage.system_ns) },
        is_target.then_some(tallies),
    )
}
