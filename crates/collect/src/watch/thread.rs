//! One watched thread: what a look at it, or a stop of it, adds to the profile.

use whyslow_profile::{EMPTY_STACK, KERNEL_NAME, LocationId, Sample, SampleMode, Sampler, ThreadId};
use whyslow_symbols::Arch;
use whyslow_symbols::unwind::{Ending, Registers};
use whyslow_sys::procfs::{BlockedCall, SchedStat, Stat};
use whyslow_sys::regs::Regs;
use whyslow_sys::{Pid, clock};

use super::cpu_ledger::{KernelLedger, Payment, StopLedger, WINDOW_NS};
use super::probe::{Probe, State};
use super::stops::{Stopped, Stops};
use super::syscalls;
use super::waits::{Place, WaitLedger};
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
    pub stops: &'a mut Stops,
    pub sampler: Sampler,
    pub unseen_user_ns: &'a mut u64,
}

/// The wait that the thread was in at the last look.
struct CurrentWait {
    call: Option<BlockedCall>,
    turns: u64,
    since_ns: u64,
    place: Place,
    /// How the walk of its stack ended.
    ending: Ending,
}

pub(super) struct WatchedThread {
    pid: Pid,
    tid: Pid,
    probe: Probe,
    stat: Stat,
    /// The readings when watching began, which the others are counted from.
    first: (SchedStat, u64, u64),
    times: SchedStat,
    looked_ns: u64,
    settled_ns: u64,
    wait: Option<CurrentWait>,
    /// It was woken, and has not yet run.
    is_waking: bool,
    waits: WaitLedger,
    /// The kernel calls whatever it resumes after a stop `restart_syscall`.
    interrupted_call: Option<u64>,
    /// The weight of the stop under way: its own poll, and those that it has made the thread miss.
    stop_weight_ns: (u64, u64),
    on_cpu_at_stop_ns: u64,
    observations: Vec<Sample>,
    stop_ledger: StopLedger,
    kernel_ledger: KernelLedger,
}

impl WatchedThread {
    /// A newborn's time counts from its birth. `None` if it is gone.
    pub fn new(pid: Pid, tid: Pid, keep_open: bool, is_newborn: bool) -> Option<Self> {
        let mut probe = Probe::new(pid, tid, keep_open);
        let (stat, times) = (probe.stat()?, probe.times()?);
        let (first, age_ns) = match is_newborn {
            true => (Default::default(), times.on_cpu_ns + times.runnable_ns),
            false => ((times, stat.user_ns, stat.system_ns), 0),
        };
        let now_ns = clock::now_ns();
        Some(Self {
            pid,
            tid,
            probe,
            stat,
            first,
            times: SchedStat::default(),
            looked_ns: now_ns,
            settled_ns: now_ns,
            wait: None,
            is_waking: false,
            waits: WaitLedger::new(now_ns.saturating_sub(age_ns)),
            interrupted_call: None,
            stop_weight_ns: (0, 0),
            on_cpu_at_stop_ns: 0,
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

    pub fn count_user_sample(&mut self, time_ns: u64, weight_ns: u64) {
        self.kernel_ledger.count_user_sample(time_ns, weight_ns);
    }

    fn read_times(&mut self) -> Option<SchedStat> {
        let (now, (first, ..)) = (self.probe.times()?, self.first);
        self.times = SchedStat {
            on_cpu_ns: now.on_cpu_ns.saturating_sub(first.on_cpu_ns),
            runnable_ns: now.runnable_ns.saturating_sub(first.runnable_ns),
            turns: now.turns,
        };
        Some(self.times)
    }

    /// Returns false if the thread has exited.
    pub fn look(&mut self, interval_ns: u64, context: &mut Context) -> bool {
        let Some((times, state)) = self.read_times().zip(self.probe.state()) else { return false };
        let now_ns = clock::now_ns();
        let has_not_run =
            self.wait.as_ref().is_some_and(|wait| wait.turns == times.turns && times.turns != 0);
        self.is_waking = state == State::Running && has_not_run;
        match state {
            State::Running => {
                self.wait.take_if(|_| !has_not_run);
                self.stop_weight_ns.1 += interval_ns;
            }
            State::Blocked(_)
                if context.stops.may_be_holding(self.tid)
                    && self.probe.stat().is_none_or(|stat| stat.state == b't') => {}
            State::Blocked(call) => {
                let is_same = |wait: &CurrentWait| {
                    has_not_run && wait.call == call && wait.ending != Ending::UnknownCode
                };
                let wait = self
                    .wait
                    .take()
                    .filter(is_same)
                    .unwrap_or_else(|| self.describe_wait(call, now_ns, context));
                self.waits.credit(&wait.place, self.looked_ns, now_ns, times);
                self.wait = Some(wait);
            }
        }
        self.looked_ns = now_ns;
        if let Some(timer) = context.timer.as_ref().filter(|_| context.sampler == Sampler::PerfUser) {
            self.kernel_ledger.read(now_ns, times.on_cpu_ns, timer.handled_until_ns);
        }
        if now_ns - self.settled_ns >= WINDOW_NS {
            self.settle(now_ns, context.stops.is_allowed(), context);
        }
        true
    }

    fn refresh_stat(&mut self, context: &mut Context) {
        let Some(stat) = self.probe.stat() else { return };
        let Recorder { tasks, interner, .. } = context.recorder;
        if context.sampler == Sampler::Ptrace {
            tasks.compare(self.pid, self.tid, &stat, interner);
            tasks.refresh_maps(self.pid, self.tid, MAPS_MAX_AGE_NS, interner);
        }
        self.stat = stat;
    }

    /// Walks the stack of a thread that is standing still.
    fn walk(&self, registers: Registers, context: &mut Context) -> Walk {
        let recorder = &mut *context.recorder;
        // With a timer, a process is unknown only until its records arrive.
        if context.timer.as_ref().is_some_and(|timer| timer.announces_processes())
            && !recorder.tasks.knows(self.pid)
        {
            return Walk { frames: Vec::new(), ending: Ending::UnknownCode };
        }
        let mut memory = LiveMemory::new(self.tid);
        let walk = recorder.walk(self.pid, registers, &mut memory);
        let may_be_new_code = walk.ending == Ending::UnknownCode && context.sampler == Sampler::Ptrace;
        let max_age_ns = if walk.frames.len() == 1 { 0 } else { MAPS_MIN_AGE_NS };
        if may_be_new_code
            && recorder.tasks.refresh_maps(self.pid, self.tid, max_age_ns, &mut recorder.interner)
        {
            return recorder.walk(self.pid, registers, &mut memory);
        }
        walk
    }

    fn call_number(&self, number: u64) -> u64 {
        self.interrupted_call.filter(|_| syscalls::name(number) == "restart_syscall").unwrap_or(number)
    }

    fn describe_wait(
        &mut self,
        call: Option<BlockedCall>,
        now_ns: u64,
        context: &mut Context,
    ) -> CurrentWait {
        self.refresh_stat(context);
        let mut place =
            Place { stack: EMPTY_STACK, truncated: true, reason: "something that is hidden from us".into() };
        let (turns, mut ending) = (self.times.turns, Ending::NoRule);
        if let Some(call) = call {
            let mut walk = self.walk(Registers::sp_and_pc(Arch::HOST, call.sp, call.pc), context);
            let number = call.number.map(|number| self.call_number(number));
            let (label, reason) = match number {
                _ if matches!(self.stat.state, b'T' | b't') => {
                    ("stopped".into(), "a signal or a debugger to let it continue".into())
                }
                Some(number) => (syscalls::label(number), syscalls::reason(self.tid, number, &call.args)),
                None => (syscalls::PAGE_FAULT_LABEL.into(), "a page from disk or swap".into()),
            };
            // If it has run since, what we read may be a mix of two stacks.
            if self.probe.state() != Some(State::Blocked(Some(call)))
                || self.probe.times().is_none_or(|times| times.turns != turns)
            {
                walk.frames.truncate(1);
                walk.ending = Ending::NoRule;
            }
            if walk.ending == Ending::UnknownCode && walk.frames.len() == 1 {
                walk.frames.clear();
            }
            let entry = context.recorder.interner.kernel_entry(&label);
            place = Place {
                stack: context.recorder.stack(self.pid, &walk, &[entry], now_ns),
                truncated: walk.is_cut(),
                reason,
            };
            ending = walk.ending;
        }
        CurrentWait { call, turns, since_ns: now_ns, place, ending }
    }

    /// `is_crowded` says that there are more running threads than CPUs.
    pub fn wants_stop(&self, is_crowded: bool, context: &Context) -> bool {
        if !context.stops.is_allowed() || context.stops.is_pending(self.tid) || self.is_waking {
            return false;
        }
        if let Some(wait) = &self.wait {
            // Only a wait that has lasted is likely to be there still when the stop arrives.
            return wait.ending == Ending::MissingRegister && self.looked_ns > wait.since_ns;
        }
        let wants_witness =
            || context.timer.as_ref().is_some_and(|timer| timer.deep.wants_witness(self.tid, self.looked_ns));
        // A thread that has only stood in the queue since its last stop is still in the same place.
        let has_moved = !is_crowded
            || self.times.turns == 0
            || self.times.on_cpu_ns > self.on_cpu_at_stop_ns + MILLISECOND_NS / 2;
        has_moved
            && (context.sampler == Sampler::Ptrace || self.kernel_ledger.wants_stops() || wants_witness())
    }

    pub fn request_stop(&mut self, interval_ns: u64, context: &mut Context) {
        self.refresh_stat(context);
        // Look again at the last moment: a thread that has blocked since may be in a call with a time-out.
        let is_safe = match (self.probe.state(), &mut self.wait) {
            (Some(State::Running), None) => true,
            (Some(State::Blocked(Some(call))), Some(wait)) => {
                wait.ending = Ending::NoRule;
                wait.call == Some(call) && syscalls::survives_stop(self.tid, &call)
            }
            _ => false,
        };
        if is_safe && context.stops.request(self.tid) {
            self.stop_weight_ns = (interval_ns, 0);
        }
    }

    /// Reads the stack of the stopped thread, lets it go, and then records what was seen.
    pub fn observe(&mut self, stopped: Stopped, context: &mut Context) {
        let Some(regs) = stopped.regs else { return context.stops.release(stopped) };
        let name = regs.syscall.map(syscalls::name);
        if name.is_some_and(|name| name.starts_with("execve")) {
            self.refresh_stat(context);
        }
        let walk = self.walk(Registers::all(Arch::HOST, &regs.dwarf()), context);
        let in_fault = name.is_none() && regs.returns_from_fault(self.tid);
        context.stops.release(stopped);

        let now_ns = clock::now_ns();
        self.interrupted_call = regs.syscall.map(|number| self.call_number(number));
        if self.complete_wait(&regs, &walk, now_ns, context) {
            return;
        }
        if let Some(timer) = context.timer.as_mut().filter(|_| !walk.is_cut()) {
            timer.deep.add_witness(self.pid, self.tid, &walk.frames, now_ns, context.recorder);
        }
        let ran_ns = self.read_times().map_or(0, |times| {
            times.on_cpu_ns
                - std::mem::replace(&mut self.on_cpu_at_stop_ns, times.on_cpu_ns).min(times.on_cpu_ns)
        });
        let label = self
            .interrupted_call
            .map(syscalls::label)
            .or(in_fault.then(|| syscalls::PAGE_FAULT_LABEL.into()));
        if context.sampler == Sampler::Ptrace || (context.sampler == Sampler::PerfUser && label.is_some()) {
            let entry = |label: &str| context.recorder.interner.kernel_entry(label);
            let kernel: Vec<LocationId> =
                label.iter().flat_map(|label| [KERNEL_NAME, label]).map(entry).collect();
            self.observations.push(Sample {
                time_ns: now_ns,
                weight_ns: self.stop_weight_ns.0 + self.stop_weight_ns.1.min(ran_ns),
                thread: self.id(context.recorder),
                stack: context.recorder.stack(self.pid, &walk, &kernel, now_ns),
                cpu: self.stat.cpu,
                mode: if label.is_some() { SampleMode::Kernel } else { SampleMode::User },
                truncated: walk.is_cut(),
                inferred: false,
            });
        }
    }

    /// If this stop found the thread in its current wait, gives that the whole stack.
    fn complete_wait(&mut self, regs: &Regs, walk: &Walk, now_ns: u64, context: &mut Context) -> bool {
        let sp = regs.dwarf()[whyslow_sys::regs::DWARF_SP];
        let is_ours =
            |wait: &&mut CurrentWait| wait.place.truncated && wait.call.is_some_and(|call| call.sp == sp);
        let Some(wait) = self.wait.as_mut().filter(is_ours) else { return false };
        self.interrupted_call = self.interrupted_call.or(wait.call.and_then(|call| call.number));
        let entry = self
            .interrupted_call
            .map(|number| context.recorder.interner.kernel_entry(&syscalls::label(number)));
        let stack = context.recorder.stack(self.pid, walk, entry.as_slice(), now_ns);
        let place = Place { stack, truncated: walk.is_cut(), reason: wait.place.reason.clone() };
        self.waits.correct(&wait.place, &place);
        wait.place = place;
        true
    }

    fn id(&self, recorder: &mut Recorder) -> ThreadId {
        recorder.tasks.thread_id(self.pid, self.tid, &mut recorder.interner)
    }

    fn settle(&mut self, now_ns: u64, can_wait: bool, context: &mut Context) {
        self.settled_ns = now_ns;
        let observations = std::mem::take(&mut self.observations);
        let payment = match context.sampler {
            Sampler::Perf => Payment::default(),
            Sampler::PerfUser => self.kernel_ledger.settle(&observations, can_wait),
            Sampler::Ptrace => {
                let ticked = (
                    self.stat.user_ns.saturating_sub(self.first.1),
                    self.stat.system_ns.saturating_sub(self.first.2),
                );
                self.stop_ledger.settle(&observations, self.times.on_cpu_ns, ticked)
            }
        };
        let recorder = &mut *context.recorder;
        payment.samples.into_iter().for_each(|sample| recorder.add(sample));
        *context.unseen_user_ns += payment.unseen_user_ns;
        for (mode, weight_ns) in
            [(SampleMode::User, payment.unseen_user_ns), (SampleMode::Kernel, payment.unseen_kernel_ns)]
        {
            if weight_ns > 0 {
                let id = self.id(recorder);
                recorder.add_inferred(id, mode, weight_ns, now_ns);
            }
        }
        if self.waits.has_news(self.times) {
            let id = self.id(recorder);
            self.waits.write(id, now_ns, self.times, recorder);
        }
    }

    /// The thread has exited, or the recording has ended.
    pub fn finish(&mut self, context: &mut Context) {
        self.settle(self.looked_ns, false, context);
        if context.sampler == Sampler::Ptrace {
            context.recorder.tasks.exited(self.tid, self.looked_ns);
        }
    }
}
