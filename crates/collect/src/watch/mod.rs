//! Watches threads through /proc, and stops one for a moment when only its registers will do.
//!
//! In every mode this measures waiting. With perf_event it stops threads only to complete deep stacks or to place
//! kernel time that cannot be sampled; without it, the stops are the samples.

mod cpu_ledger;
mod discovery;
mod exec_rescue;
mod hold_ups;
mod probe;
mod repair;
mod stops;
mod syscalls;
mod thread;
mod waits;

use cpu_ledger::TickCheck;
pub(crate) use discovery::{Discovery, Roots};
use hold_ups::HoldUps;
use probe::{Probe, State};
use rustc_hash::FxHashMap;
pub(crate) use stops::{Stopped, Stops};
use thread::{Context, Shared, WatchedThread};
use whyslow_profile::Sampler;
use whyslow_sys::procfs::ThreadFiles;
use whyslow_sys::wait::{Stop, Usage};
use whyslow_sys::{Pid, clock};

use crate::MILLISECOND_NS;
use crate::stacks::Recorder;
use crate::timer::Timer;

/// How often threads are looked at when the stops are not the samples.
const WAIT_POLL_NS: u64 = 4 * MILLISECOND_NS;
/// Polls are spaced so that stops take at most one part in this many of a thread's time,
const PAUSE_RATIO: u64 = 16;
/// and so that looking takes at most one part in this many of a CPU.
const POLL_COST_RATIO: u64 = 8;
/// A thread that is not found within this time of a sample has exited.
const UNCLAIMED_SAMPLE_NS: u64 = 1000 * MILLISECOND_NS;

/// What the watcher must know of lookahead.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pauses {
    /// For how long bursts have held the program up.
    pub total_ns: u64,
    /// A thread that must not be stopped.
    pub reserved: Option<Pid>,
}

pub(crate) struct Watcher {
    pub discovery: Discovery,
    threads: FxHashMap<Pid, WatchedThread>,
    shared: Shared,
    hold_ups: HoldUps,
    base_interval_ns: u64,
    /// A moving average.
    poll_cost_ns: u64,
    /// How many threads may keep their /proc files open.
    open_file_threads: usize,
    cpus: usize,
    running_threads: usize,
    has_begun: bool,
    /// Threads found since recording began, and when, until it is known whether they inherited the timer.
    newcomers: Vec<(Pid, u64)>,
}

impl Watcher {
    pub fn new(
        discovery: Discovery,
        sampler: Sampler,
        period_ns: u64,
        may_stop: bool,
        file_limit: u64,
    ) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            discovery,
            threads: FxHashMap::default(),
            shared: Shared {
                stops: Stops::new(may_stop),
                sampler,
                all_ticks: TickCheck::default(),
                reserved: None,
            },
            base_interval_ns: if sampler == Sampler::Ptrace { period_ns } else { WAIT_POLL_NS },
            hold_ups: HoldUps::default(),
            poll_cost_ns: 0,
            open_file_threads: (file_limit / 4 / ThreadFiles::DESCRIPTORS) as usize,
            cpus,
            running_threads: 0,
            has_begun: false,
            newcomers: Vec::new(),
        }
    }

    pub fn interval_ns(&self) -> u64 {
        self.base_interval_ns
            .max(self.shared.stops.pause_ns * PAUSE_RATIO)
            .max(self.poll_cost_ns * POLL_COST_RATIO)
    }

    /// Whether a stop is on its way, and we hold up no thread by spinning until it comes.
    pub fn is_worth_spinning(&self) -> bool {
        self.shared.stops.any_expected() && self.running_threads < self.cpus
    }

    /// Takes the kernel's count of the CPU time of everything that is watched.
    pub fn set_ticked(&mut self, ticked: Usage) {
        self.shared.all_ticks.ticked = ticked;
    }

    pub fn any_running(&self) -> bool {
        self.running_threads > 0
    }

    pub fn leaves_no_cpu_free(&self) -> bool {
        self.running_threads >= self.cpus || self.hold_ups.usually_running > self.cpus as f64 - 0.8
    }

    /// By how much bursts have delayed the program.
    pub fn delay_ns(&self) -> u64 {
        self.hold_ups.delay_ns
    }

    /// The threads that we are attached to.
    pub fn attached_threads(&self) -> Vec<Pid> {
        self.shared.stops.pending_threads().collect()
    }

    /// The process and id of the running thread that has done the most work since its last burst.
    pub fn next_for_burst(&self) -> Option<(Pid, Pid)> {
        // The sampler needs what little CPU we get.
        if self.shared.sampler == Sampler::Ptrace && self.running_threads > 2 * self.cpus {
            return None;
        }
        let free = self.threads.iter().filter(|(tid, _)| !self.shared.stops.is_pending(**tid));
        free.filter_map(|(_, thread)| thread.claim_to_burst()).max().map(|(_, pid, tid)| (pid, tid))
    }

    /// `overhead_ns` of the thread's CPU time were the burst's doing.
    pub fn had_burst(&mut self, tid: Pid, overhead_ns: u64) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.had_burst(overhead_ns);
        }
    }

    /// How many system calls a stop broke beyond repair.
    pub fn unrepaired_calls(&self) -> u64 {
        self.shared.stops.unrepaired
    }

    /// Looks at every thread once. `counts_from_birth` says that those found first were started for this recording.
    pub fn poll(
        &mut self,
        recorder: &mut Recorder,
        timer: Option<&mut Timer>,
        counts_from_birth: bool,
        pauses: Pauses,
    ) {
        let interval_ns = self.interval_ns();
        let mut context = Context { recorder, timer, shared: &mut self.shared };
        context.shared.stops.forget_vanished(clock::now_ns());
        let found = self.discovery.new_threads();
        if context.shared.sampler == Sampler::Ptrace && found.len() > 2 * self.cpus {
            // Among many busy threads we get too little CPU even to meet them all, until they stand still.
            let running = found
                .iter()
                .filter(|(pid, tid)| Probe::new(*pid, *tid, false).state() == Some(State::Running));
            running.for_each(|(pid, tid)| _ = context.shared.stops.request(*pid, *tid));
        }
        for (pid, tid) in found {
            let keep_open = self.threads.len() < self.open_file_threads;
            let is_newborn = counts_from_birth || (self.has_begun && self.discovery.finds_only_newborns());
            let Some(thread) = WatchedThread::new(pid, tid, keep_open, is_newborn, pauses.total_ns) else {
                self.discovery.forget(tid);
                continue;
            };
            self.threads.insert(tid, thread);
            self.newcomers.push((tid, clock::now_ns()));
        }
        self.has_begun = true;
        context.shared.reserved = pauses.reserved;
        let (start_ns, cpu_before_ns) = (clock::now_ns(), clock::own_cpu_ns());
        let is_crowded = self.running_threads > self.cpus;
        let is_numerous = self.threads.len() > 4 * self.cpus.max(8);
        let (mut wanted, mut worked_ns) = (Vec::new(), 0);
        let correction = self.hold_ups.correction(pauses.total_ns, interval_ns);
        self.running_threads = 0;
        self.threads.retain(|tid, thread| {
            let is_alive = (is_numerous && thread.is_dormant(start_ns))
                || thread.look(correction, &mut context).map(|own_ns| worked_ns += own_ns).is_some();
            self.running_threads += usize::from(is_alive && thread.is_running());
            if !is_alive {
                thread.finish(&mut context);
                self.discovery.forget(*tid);
            } else if thread.wants_stop(is_crowded, &context) {
                // On a crowded machine we get little CPU, unless those who compete for it stand still until we are done.
                if self.running_threads > 2 * self.cpus {
                    thread.request_stop(&mut context);
                } else {
                    wanted.push(*tid);
                }
            }
            is_alive
        });
        self.poll_cost_ns =
            (self.poll_cost_ns * 7 + (clock::own_cpu_ns() - cpu_before_ns).min(2 * interval_ns)) / 8;
        let time_ns = start_ns.saturating_sub(context.recorder.origin_ns);
        let delay =
            self.hold_ups.settle(pauses.total_ns, worked_ns, self.running_threads.min(self.cpus), time_ns);
        context.recorder.store.pending().facts.delays.extend(delay);
        // Last, so that no thread stands still while we look at the others.
        for tid in wanted {
            if let Some(thread) = self.threads.get_mut(&tid) {
                thread.request_stop(&mut context);
            }
        }
        context.shared.stops.forget_pauses_slowly();
    }

    /// Gives the timer to threads that were born as we attached, or that moved into the cgroup.
    pub fn cover_newcomers(&mut self, timer: Option<&mut Timer>) {
        let Some(timer) = timer else { return self.newcomers.clear() };
        let handled_until_ns = timer.handled_until_ns;
        for (tid, _) in
            self.newcomers.extract_if(.., |(_, found_ns)| *found_ns + 10 * MILLISECOND_NS < handled_until_ns)
        {
            // It has most likely exited. If not, its time is reported as unsampled.
            let _ = timer.cover(tid);
        }
    }

    /// Tells each thread of its user samples: the rest of its CPU time is the kernel's.
    pub fn count_user_samples(&mut self, timer: &mut Timer) {
        let period_ns = timer.period_ns();
        let oldest_ns = clock::now_ns().saturating_sub(UNCLAIMED_SAMPLE_NS);
        // A sample can come before its thread is found.
        timer.user_samples.retain(|(tid, time_ns)| {
            let thread = self.threads.get_mut(tid);
            thread.map(|thread| thread.count_user_sample(*time_ns, period_ns)).is_none()
                && *time_ns > oldest_ns
        });
    }

    /// Handles a stop, and lets the thread go on.
    pub fn stopped(&mut self, tid: Pid, stop: Stop, recorder: &mut Recorder, timer: Option<&mut Timer>) {
        let Some(stopped) = self.shared.stops.arrived(tid, stop) else { return };
        let mut context = Context { recorder, timer, shared: &mut self.shared };
        match self.threads.get_mut(&tid) {
            Some(thread) => thread.observe(stopped, &mut context),
            None => context.shared.stops.release(stopped),
        }
    }

    /// Returns whether we were attached to the thread.
    pub fn exited(&mut self, tid: Pid) -> bool {
        self.shared.stops.forget(tid)
    }

    /// Stops asking for stops, and hurries those under way. Returns whether any still is.
    pub fn wind_down(&mut self) -> bool {
        self.shared.stops.wind_down()
    }

    pub fn finish(&mut self, recorder: &mut Recorder, timer: Option<&mut Timer>) {
        let mut context = Context { recorder, timer, shared: &mut self.shared };
        self.threads.drain().for_each(|(_, mut thread)| thread.finish(&mut context));
    }
}
