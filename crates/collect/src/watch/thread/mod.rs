//! One watched thread: its readings, and the books that they go into.

mod blocked;
mod stopped;

use blocked::CurrentWait;
use whyslow_profile::{Awaited, NEAR_KERNEL_NAME, Sample, Sampler, ThreadId};
use whyslow_symbols::unwind::{Ending, Registers};
use whyslow_sys::procfs::{SchedStat, Stat};
use whyslow_sys::wait::Usage;
use whyslow_sys::{Pid, clock};

use super::cpu_ledger::{KernelLedger, Observation, Payment, StopLedger, TickCheck, WINDOW_NS};
use super::hold_ups::Correction;
use super::own_load::OwnLoad;
use super::probe::{Probe, State};
use super::stops::Stops;
use super::waits::WaitLedger;
use crate::MILLISECOND_NS;
use crate::stacks::{LiveMemory, Recorder, Walk};
use crate::timer::Timer;

/// Without perf_event nothing announces a new library, or one that replaces another at the same address.
const MAPS_MAX_AGE_NS: u64 = 200 * MILLISECOND_NS;
const MAPS_MIN_AGE_NS: u64 = 2 * MILLISECOND_NS;
/// Among many threads, one that has been in the same wait for a while is looked at this much less often.
const DORMANCY_RATIO: u64 = 20;
const MAX_DORMANCY_NS: u64 = 50 * MILLISECOND_NS;

pub(super) struct Context<'a> {
    pub recorder: &'a mut Recorder,
    pub timer: Option<&'a mut Timer>,
    pub shared: &'a mut Shared,
}

/// What the watcher keeps for all its threads together.
pub(super) struct Shared {
    pub stops: Stops,
    pub sampler: Sampler,
    pub all_ticks: TickCheck,
    /// The CPU time that a stop stands for, if the stops are the samples.
    pub period_ns: u64,
    pub own_load: OwnLoad,
}

pub(super) struct WatchedThread {
    pid: Pid,
    tid: Pid,
    probe: Probe,
    stat: Stat,
    /// The readings when watching began, which the others are counted from.
    first_times: SchedStat,
    first_ticked: Usage,
    times: SchedStat,
    looked_ns: u64,
    /// The total of lookahead's hold-ups at the last look.
    paused_ns: u64,
    on_cpu_at_burst_ns: u64,
    settled_ns: u64,
    wait: Option<CurrentWait>,
    /// It was woken, and has not yet run.
    is_waking: bool,
    waits: WaitLedger,
    /// It may still be standing where a burst left it.
    was_held_up: bool,
    on_cpu_at_stop_ns: u64,
    /// Its CPU time and page faults when its last entry probe ended.
    at_probe: (u64, u64),
    /// After a refusal, it is not asked to stop before this.
    rests_until_ns: u64,
    observations: Vec<Observation>,
    stop_ledger: StopLedger,
    kernel_ledger: KernelLedger,
}

impl WatchedThread {
    /// A newborn's time counts from its birth. `None` if it is gone.
    pub fn new(pid: Pid, tid: Pid, keep_open: bool, is_newborn: bool, paused_ns: u64) -> Option<Self> {
        let mut probe = Probe::new(pid, tid, keep_open);
        let (stat, times) = (probe.stat()?, probe.times()?);
        let ((first_times, first_ticked), age_ns) = if is_newborn {
            (Default::default(), times.on_cpu_ns + times.runnable_ns)
        } else {
            ((times, stat.own), 0)
        };
        let now_ns = clock::now_ns();
        Some(Self {
            pid,
            tid,
            probe,
            at_probe: (0, if is_newborn { 0 } else { stat.minor_faults }),
            stat,
            first_times,
            first_ticked,
            times: SchedStat::default(),
            looked_ns: now_ns,
            paused_ns,
            on_cpu_at_burst_ns: 0,
            settled_ns: now_ns,
            wait: None,
            is_waking: false,
            waits: WaitLedger::new(now_ns.saturating_sub(age_ns)),
            was_held_up: false,
            on_cpu_at_stop_ns: 0,
            rests_until_ns: 0,
            observations: Vec::new(),
            stop_ledger: StopLedger::default(),
            kernel_ledger: KernelLedger::default(),
        })
    }

    pub fn is_running(&self) -> bool {
        self.wait.is_none() || self.is_waking
    }

    pub fn is_dormant(&self, now_ns: u64) -> bool {
        let rest_ns =
            |wait: &CurrentWait| ((self.looked_ns - wait.since_ns) / DORMANCY_RATIO).min(MAX_DORMANCY_NS);
        !self.is_waking && self.wait.as_ref().is_some_and(|wait| now_ns < self.looked_ns + rest_ns(wait))
    }

    /// Its CPU time since its last burst, and its ids. `None` unless it can be stopped now.
    pub fn claim_to_burst(&self) -> Option<(u64, Pid, Pid)> {
        self.can_be_stopped()
            .then(|| (self.times.on_cpu_ns.saturating_sub(self.on_cpu_at_burst_ns), self.pid, self.tid))
    }

    /// If it is running, and enough of its time is the kernel's to ask where: its ids, and whether much is unexplained.
    pub fn claim_to_entry_probe(&self) -> Option<(Pid, Pid, bool)> {
        let is_wanted = self.wait.is_none() && !self.was_held_up && self.kernel_ledger.wants_observations();
        is_wanted.then(|| (self.pid, self.tid, self.kernel_ledger.is_unexplained()))
    }

    pub fn had_burst(&mut self, overhead_ns: u64) {
        self.first_times.on_cpu_ns += overhead_ns;
        self.first_ticked.system_ns += overhead_ns;
        self.on_cpu_at_burst_ns = self.times.on_cpu_ns.saturating_sub(overhead_ns);
    }

    pub fn count_user_sample(&mut self, time_ns: u64, weight_ns: u64) {
        self.kernel_ledger.count_user_sample(time_ns, weight_ns);
    }

    fn read_times(&mut self) -> Option<SchedStat> {
        let (now, first) = (self.probe.times()?, self.first_times);
        self.times = SchedStat {
            on_cpu_ns: now.on_cpu_ns.saturating_sub(first.on_cpu_ns),
            runnable_ns: now.runnable_ns.saturating_sub(first.runnable_ns),
            turns: now.turns,
        };
        Some(self.times)
    }

    /// Returns the CPU time that it used during hold-ups since the last look. `None` if it has exited.
    pub fn look(&mut self, correction: Correction, context: &mut Context) -> Option<u64> {
        let before = self.times;
        let (times, state) = self.read_times().zip(self.probe.state())?;
        let now_ns = clock::now_ns();
        // What a thread waits for during a hold-up is not the program's doing.
        let elapsed_ns = now_ns - self.looked_ns;
        let skipped_ns = (correction.held_up_ns
            - std::mem::replace(&mut self.paused_ns, correction.held_up_ns))
        .min(elapsed_ns);
        let mut worked_ns = 0;
        if skipped_ns > 0 {
            self.waits.skip_runnable(times.runnable_ns.saturating_sub(before.runnable_ns));
            worked_ns = times.on_cpu_ns.saturating_sub(before.on_cpu_ns + elapsed_ns - skipped_ns);
        }
        self.was_held_up = skipped_ns > 0;
        self.waits.allow(correction.made_up_ns);
        let has_not_run =
            self.wait.as_ref().is_some_and(|wait| wait.turns == times.turns && times.turns != 0);
        self.is_waking = state == State::Running && has_not_run;
        match state {
            State::Running => drop(self.wait.take_if(|_| !has_not_run)),
            State::Blocked(_)
                if context.shared.stops.may_hold(self.tid)
                    && self.probe.stat().is_none_or(|stat| stat.state == b't') => {}
            State::Blocked(call) => {
                let is_same = |wait: &CurrentWait| {
                    has_not_run && wait.call == call && wait.ending != Ending::UnknownCode
                };
                let mut wait = self
                    .wait
                    .take()
                    .filter(is_same)
                    .unwrap_or_else(|| self.describe_wait(call, now_ns, context));
                wait.place.owner = self.owner(&wait, context.recorder);
                // A sleep ends when it would have, whatever is held up meanwhile.
                let is_sleep = wait.place.reason.0 == Awaited::Timer;
                let waited_ns =
                    if is_sleep { elapsed_ns } else { elapsed_ns - skipped_ns + correction.made_up_ns };
                self.waits.credit(&wait.place, waited_ns, now_ns, times);
                self.wait = Some(wait);
            }
        }
        self.looked_ns = now_ns;
        // It may have called exec since.
        if self.stat.is_fork && self.pid == self.tid && self.wait.is_none() {
            self.refresh_stat(context);
        }
        if let Some(timer) = context.timer.as_ref().filter(|_| context.shared.sampler == Sampler::PerfUser) {
            self.kernel_ledger.read(now_ns, times.on_cpu_ns, timer.handled_until_ns);
        }
        if now_ns - self.settled_ns >= WINDOW_NS {
            self.settle(now_ns, false, context);
        }
        Some(worked_ns)
    }

    fn refresh_stat(&mut self, context: &mut Context) {
        let Some(stat) = self.probe.stat() else { return };
        let Recorder { tasks, interner, .. } = context.recorder;
        if context.shared.sampler == Sampler::Ptrace {
            tasks.compare(self.pid, self.tid, &stat, interner);
            tasks.refresh_maps(self.pid, self.tid, MAPS_MAX_AGE_NS, interner);
        }
        self.stat = stat;
    }

    /// Walks the stack of a thread that is standing still.
    fn walk(&self, registers: Registers, memory: &mut LiveMemory, context: &mut Context) -> Walk {
        let recorder = &mut *context.recorder;
        // With a timer, a process is unknown only until its records arrive.
        if context.timer.as_ref().is_some_and(|timer| timer.announces_processes())
            && !recorder.tasks.knows(self.pid)
        {
            return Walk { frames: Vec::new(), ending: Ending::UnknownCode };
        }
        let walk = recorder.walk(self.pid, registers, memory);
        let has_no_records = context.shared.sampler == Sampler::Ptrace;
        let is_stale = has_no_records && recorder.tasks.has_replaced_code(self.pid, self.tid, &walk.frames);
        let may_be_new_code = is_stale || has_no_records && walk.ending == Ending::UnknownCode;
        let max_age_ns = if is_stale || walk.frames.len() == 1 { 0 } else { MAPS_MIN_AGE_NS };
        if may_be_new_code
            && recorder.tasks.refresh_maps(self.pid, self.tid, max_age_ns, &mut recorder.interner)
        {
            return recorder.walk(self.pid, registers, memory);
        }
        walk
    }

    fn id(&self, recorder: &mut Recorder) -> ThreadId {
        recorder.tasks.thread_id(self.pid, self.tid, &mut recorder.interner)
    }

    fn settle(&mut self, now_ns: u64, is_last: bool, context: &mut Context) {
        self.settled_ns = now_ns;
        let observations = std::mem::take(&mut self.observations);
        let payment = match context.shared.sampler {
            Sampler::Perf | Sampler::PerfData | Sampler::Probes => Payment::default(),
            Sampler::PerfUser => self.kernel_ledger.settle(&observations, now_ns, !is_last),
            Sampler::Ptrace => {
                self.stop_ledger.own.ticked = self.stat.own.since(self.first_ticked);
                self.stop_ledger.settle(
                    &observations,
                    self.times.on_cpu_ns,
                    &mut context.shared.all_ticks,
                    is_last,
                )
            }
        };
        let recorder = &mut *context.recorder;
        payment.samples.into_iter().for_each(|sample| recorder.add(sample));
        for sample in payment.near_kernel {
            let leaf = recorder.interner.unsampled(NEAR_KERNEL_NAME);
            let stack = recorder.interner.push(sample.stack, &[leaf]);
            recorder.add(Sample { stack, ..sample });
        }
        for (mode, weight_ns, time_ns) in payment.unseen {
            let id = self.id(recorder);
            recorder.add_inferred(id, mode, weight_ns, time_ns.unwrap_or(now_ns));
        }
        if self.waits.has_news(self.times) {
            let queued_ns = self.waits.unwritten_runnable_ns(self.times);
            self.waits.skip_runnable(context.shared.own_load.excuse(queued_ns, clock::now_ns()));
            let id = self.id(recorder);
            self.waits.write(id, now_ns, self.times, recorder);
        }
    }

    /// The thread has exited, or the recording has ended.
    pub fn finish(&mut self, context: &mut Context) {
        self.settle(self.looked_ns, true, context);
        if context.shared.sampler == Sampler::Ptrace {
            context.recorder.tasks.exited(self.tid, self.looked_ns);
        }
    }
}
