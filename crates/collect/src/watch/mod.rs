//! Watches threads through /proc, and stops one for a moment when only its registers will do.
//!
//! In every mode this measures waiting. With perf_event it stops threads only for whole deep stacks and for bursts;
//! without it, the stops are the samples.

mod cpu_ledger;
mod discovery;
mod goroutines;
mod hold_ups;
mod kernel_entries;
mod own_load;
mod probe;
mod stops;
mod syscalls;
mod thread;
mod vetting;
mod waits;

use cpu_ledger::TickCheck;
pub(crate) use discovery::{Discovery, Roots};
use hold_ups::HoldUps;
use kernel_entries::EntryProber;
use own_load::OwnLoad;
use rustc_hash::FxHashMap;
pub(crate) use stops::{StopMethod, Stops};
use thread::{Context, Shared, WatchedThread};
use whyslow_profile::Sampler;
use whyslow_stops::{Arrival, Stopped};
use whyslow_sys::procfs::{self, Load, ThreadFiles};
use whyslow_sys::wait::Usage;
use whyslow_sys::{Pid, clock};

use crate::MILLISECOND_NS;
use crate::stacks::Recorder;
use crate::timer::Timer;

/// How often threads are looked at, unless each look is to bring a sample.
const WAIT_POLL_NS: u64 = 4 * MILLISECOND_NS;
/// While no CPU is free, each look takes time from the program, so they become rarer: one part in this many of
/// the recording so far, up to a limit.
const CROWDED_AGE_RATIO: u64 = 64;
const LONGEST_CROWDED_POLL_NS: u64 = 50 * MILLISECOND_NS;
/// Polls are spaced so that looking takes at most one part in this many of a CPU.
const POLL_COST_RATIO: u64 = 8;
/// A thread that is not found within this time of a sample has exited.
const UNCLAIMED_SAMPLE_NS: u64 = 1000 * MILLISECOND_NS;

pub(crate) struct Watcher {
    pub discovery: Discovery,
    threads: FxHashMap<Pid, WatchedThread>,
    shared: Shared,
    hold_ups: HoldUps,
    goroutines: goroutines::Goroutines,
    /// The total of those at the latest poll.
    paused_ns: u64,
    entries: EntryProber,
    base_interval_ns: u64,
    /// A moving average.
    poll_cost_ns: u64,
    /// The share of the latest polls that found no CPU free, and had only waits to measure.
    crowded_share: f64,
    /// Of the recording, at the latest poll.
    age_ns: u64,
    /// How many threads may keep their /proc files open.
    open_file_threads: usize,
    /// Those that we may use, and all of the machine's.
    cpus: usize,
    online_cpus: usize,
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
        stops: Stops,
        file_limit: u64,
    ) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let asks_for_samples = sampler == Sampler::Ptrace && !stops.is_following();
        Self {
            discovery,
            threads: FxHashMap::default(),
            shared: Shared {
                stops,
                sampler,
                all_ticks: TickCheck::default(),
                period_ns,
                own_load: OwnLoad::starting_now(),
            },
            base_interval_ns: if asks_for_samples { period_ns } else { WAIT_POLL_NS },
            paused_ns: 0,
            entries: EntryProber::default(),
            hold_ups: HoldUps::default(),
            goroutines: Default::default(),
            poll_cost_ns: 0,
            crowded_share: 0.0,
            age_ns: 0,
            open_file_threads: (file_limit / 4 / ThreadFiles::DESCRIPTORS) as usize,
            cpus,
            online_cpus: procfs::online_cpus().len(),
            running_threads: 0,
            has_begun: false,
            newcomers: Vec::new(),
        }
    }

    pub fn interval_ns(&self) -> u64 {
        let crowded_ns = (self.age_ns / CROWDED_AGE_RATIO).min(LONGEST_CROWDED_POLL_NS);
        let crowded_ns = (crowded_ns as f64 * self.crowded_share) as u64;
        self.base_interval_ns.max(crowded_ns).max(self.poll_cost_ns * POLL_COST_RATIO)
    }

    pub fn stops(&mut self) -> &mut Stops {
        &mut self.shared.stops
    }

    /// Takes the kernel's count of the CPU time of everything that is watched.
    pub fn set_ticked(&mut self, ticked: Usage) {
        self.shared.all_ticks.ticked = ticked;
    }

    /// Takes the other process whose CPU time is whyslow's.
    pub fn set_worker(&mut self, worker: Option<Pid>) {
        self.shared.own_load.worker = worker;
    }

    /// Whether the stops, which are the samples, need what little CPU we get.
    pub fn is_overwhelmed(&self) -> bool {
        self.shared.sampler == Sampler::Ptrace && self.running_threads > 2 * self.cpus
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

    /// Asks for a stop of the running thread that has done the most work since its last burst.
    pub fn request_for_burst(&mut self, recorder: &mut Recorder) {
        if let Some((_, pid, tid)) = self.threads.values().filter_map(WatchedThread::claim_to_burst).max() {
            self.request_stop(pid, tid, recorder);
        }
    }

    fn request_stop(&mut self, pid: Pid, tid: Pid, recorder: &mut Recorder) {
        if !self.shared.stops.request(pid, tid, recorder) {
            self.threads.get_mut(&tid).into_iter().for_each(WatchedThread::was_refused);
        }
    }

    /// A trace has shown that the process makes this system call.
    pub fn expect_call(&mut self, pid: Pid, number: u64) {
        self.entries.expect_call(pid, number);
    }

    /// `overhead_ns` of the thread's CPU time were the burst's doing.
    pub fn had_burst(&mut self, tid: Pid, overhead_ns: u64) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.had_burst(overhead_ns);
        }
    }

    /// Looks at every thread once. `counts_from_birth` says that those found first were started for this recording.
    /// `paused_ns` is for how long bursts have held the program up.
    pub fn poll(
        &mut self,
        recorder: &mut Recorder,
        timer: Option<&mut Timer>,
        counts_from_birth: bool,
        paused_ns: u64,
    ) {
        let interval_ns = self.interval_ns();
        self.paused_ns = paused_ns;
        let load = Load::read();
        for (pid, tid) in self.discovery.new_threads(load.newest_pid) {
            self.add(pid, tid, counts_from_birth);
        }
        self.has_begun = true;
        let mut context = Context { recorder: &mut *recorder, timer, shared: &mut self.shared };
        if let Some((tid, entry)) = self.entries.collect(context.recorder)
            && let Some(thread) = self.threads.get_mut(&tid)
        {
            thread.observe_entry(entry, &mut context);
        }
        let (start_ns, cpu_before_ns) = (clock::now_ns(), clock::own_cpu_ns());
        let is_crowded = self.running_threads > self.cpus;
        let is_numerous = self.threads.len() > 4 * self.cpus.max(8);
        let (mut wanted, mut worked_ns) = (Vec::new(), 0);
        let correction = self.hold_ups.correction(paused_ns, interval_ns);
        self.running_threads = 0;
        self.threads.retain(|tid, thread| {
            let is_alive = (is_numerous && thread.is_dormant(start_ns))
                || thread.look(correction, &mut context).map(|own_ns| worked_ns += own_ns).is_some();
            self.running_threads += usize::from(is_alive && thread.is_running());
            if !is_alive {
                thread.finish(&mut context);
                self.discovery.forget(*tid);
                self.entries.forget(*tid);
            } else if let Some(pid) = thread.wants_stop(is_crowded, &context) {
                wanted.push((pid, *tid));
            }
            is_alive
        });
        self.poll_cost_ns =
            (self.poll_cost_ns * 7 + (clock::own_cpu_ns() - cpu_before_ns).min(2 * interval_ns)) / 8;
        let time_ns = start_ns.saturating_sub(context.recorder.origin_ns);
        let delay = self.hold_ups.settle(paused_ns, worked_ns, self.running_threads.min(self.cpus), time_ns);
        context.recorder.store.pending().facts.delays.extend(delay);
        self.goroutines.look(context.recorder);
        let may_slow_down = load.running > self.online_cpus && wanted.is_empty();
        self.age_ns = time_ns;
        self.crowded_share += (f64::from(may_slow_down) - self.crowded_share) / 16.0;
        // Last, so that no thread stands still while we look at the others.
        fastrand::shuffle(&mut wanted);
        wanted.into_iter().take(self.cpus).for_each(|(pid, tid)| self.request_stop(pid, tid, recorder));
        if self.shared.sampler == Sampler::PerfUser && self.entries.is_ready() {
            let claims: Vec<_> =
                self.threads.values().filter_map(WatchedThread::claim_to_entry_probe).collect();
            if let Some((pid, tid, is_searching)) = fastrand::choice(claims) {
                self.entries.start(pid, tid, is_searching, recorder);
            }
        }
    }

    fn add(&mut self, pid: Pid, tid: Pid, counts_from_birth: bool) {
        let keep_open = self.threads.len() < self.open_file_threads;
        let is_newborn = counts_from_birth || (self.has_begun && self.discovery.finds_only_newborns());
        let Some(thread) = WatchedThread::new(pid, tid, keep_open, is_newborn, self.paused_ns) else {
            return self.discovery.forget(tid);
        };
        self.discovery.add(pid, tid);
        self.threads.insert(tid, thread);
        self.newcomers.push((tid, clock::now_ns()));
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
        let oldest_ns = clock::now_ns().saturating_sub(UNCLAIMED_SAMPLE_NS);
        // A sample can come before its thread is found.
        timer.user_samples.retain(|sample| {
            self.entries.look_for_sites(sample.pid, sample.addresses);
            let thread = self.threads.get_mut(&sample.tid);
            thread.map(|thread| thread.count_user_sample(sample.time_ns, sample.weight_ns)).is_none()
                && sample.time_ns > oldest_ns
        });
    }

    /// Handles the stops that have come. Each thread is given to `pass_on`, and runs on once that drops it.
    pub fn handle_stops(
        &mut self,
        recorder: &mut Recorder,
        mut timer: Option<&mut Timer>,
        mut pass_on: impl FnMut(Box<Stopped>, bool, &mut Recorder),
    ) {
        // More may come as fast as we handle them.
        for _ in 0..self.threads.len() + self.cpus {
            let stopped = match self.shared.stops.try_receive() {
                Some(Arrival::Stopped(stopped)) if self.has_begun => stopped,
                Some(Arrival::Refused { tid, .. }) => {
                    self.threads.get_mut(&tid).into_iter().for_each(WatchedThread::was_refused);
                    continue;
                }
                Some(Arrival::Stopped(_)) => continue,
                None => return,
            };
            if !self.threads.contains_key(&stopped.tid) && self.shared.stops.is_following() {
                self.add(stopped.pid, stopped.tid, false);
            }
            let is_crowded = self.leaves_no_cpu_free();
            let mut context = Context { recorder, timer: timer.as_deref_mut(), shared: &mut self.shared };
            if let Some(thread) = self.threads.get_mut(&stopped.tid) {
                thread.observe(stopped, &mut context, |stopped, context| {
                    pass_on(stopped, is_crowded, context.recorder)
                });
            }
        }
    }

    pub fn finish(&mut self, recorder: &mut Recorder, timer: Option<&mut Timer>) {
        self.goroutines.write(recorder);
        let mut context = Context { recorder, timer, shared: &mut self.shared };
        self.threads.drain().for_each(|(_, mut thread)| thread.finish(&mut context));
    }
}
