//! Lookahead's part in a recording: when to take a burst, and what to keep of it.
//!
//! A burst keeps a thread of ours busy for several times its pause, so it has one of its own. When one is due, the next
//! of the program's threads to stop in user code is handed to it.

mod budget;
mod data;
mod denormals;
mod keep;
mod machine;
mod modelling;
mod runner;

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use budget::Budget;
pub use budget::longest_attached_pause;
use keep::Keeper;
pub(crate) use machine::{core, measure_machine_if_due};
use runner::{Job, Message, Runner};
use whyslow_lookahead::{BurstLimits, End};
use whyslow_model::core::Core;
use whyslow_profile::Location;
use whyslow_stops::Stopped;
use whyslow_sys::own_process::{self, Placement};
use whyslow_sys::{Pid, clock, procfs};

use crate::stacks::Recorder;
use crate::watch::Watcher;

const LATEST_SAMPLES: usize = 8;
const HOT_CODE_BYTES: u64 = 256;

#[derive(Default)]
pub(crate) struct Bursts {
    /// Started when the first burst is near, so that a run too short for one pays nothing.
    runner: Option<Runner>,
    core: Option<Core>,
    has_timer: bool,
    is_ready: bool,
    /// The burst that is due, if one is.
    due: Option<BurstLimits>,
    budget: Budget,
    /// Where the latest samples fell, in units of `HOT_CODE_BYTES`.
    latest_code: VecDeque<Location>,
    keeper: Keeper,
    /// The thread of the burst under way, and the serial of its process when that began.
    current: Option<(Job, u64)>,
    /// The CPU that our other threads keep off.
    avoided: Option<(u32, Vec<Placement>)>,
    /// The threads' CPU time that went into following them through system calls.
    pub overhead_ns: u64,
    /// Why no more bursts are taken.
    pub failure: Option<String>,
}

impl Bursts {
    /// `percent` is how much longer the program may take.
    pub fn new(percent: f64, is_launched: bool, has_timer: bool, core: Core) -> Self {
        Self { core: Some(core), has_timer, budget: Budget::new(percent, is_launched), ..Self::default() }
    }

    /// Whether a burst keeps one of the program's threads from running freely.
    pub fn holds_a_thread(&self) -> bool {
        self.runner.as_ref().is_some_and(|runner| runner.shared.is_attached.load(Ordering::Acquire))
    }

    /// For how long bursts have held the program up, by pausing it or by competing with it. `None` while one does.
    pub fn held_up_ns(&self) -> Option<u64> {
        let Some(Runner { shared, .. }) = &self.runner else { return Some(0) };
        (!shared.is_held_up.load(Ordering::Acquire)).then(|| shared.held_up_ns.load(Ordering::Acquire))
    }

    pub fn worker(&self) -> Option<Pid> {
        Some(self.runner.as_ref()?.shared.worker_pid.load(Ordering::Acquire)).filter(|pid| *pid != 0)
    }

    /// Asks for a stop if the budget has room for a burst.
    pub fn consider(&mut self, watcher: &mut Watcher, recorder: &mut Recorder) {
        for location in recorder.sampled_code.drain(..) {
            let code = Location { address: location.address / HOT_CODE_BYTES, ..location };
            self.budget.count_sample(self.keeper.has_traced(location), self.latest_code.contains(&code));
            self.latest_code.truncate(LATEST_SAMPLES - 1);
            self.latest_code.push_front(code);
        }
        self.budget.advance(clock::now_ns(), watcher.delay_ns(), watcher.any_running());
        self.make_way();
        let is_free = self.current.is_none() && self.failure.is_none() && !watcher.is_overwhelmed();
        let due = self.budget.next_burst().filter(|_| is_free);
        if let Some(core) = self.core.take_if(|_| due.is_some()) {
            self.runner = Runner::start(self.has_timer, core)
                .inspect_err(|error| self.failure = Some(error.to_string()))
                .ok();
        }
        self.due = due.filter(|_| self.is_ready);
        if self.due.is_some() {
            watcher.request_for_burst(recorder);
        }
    }

    /// Takes no burst until the next `consider`.
    pub fn put_off(&mut self) {
        self.due = None;
    }

    /// Starts a burst on the thread if one is due. Otherwise the thread runs on.
    pub fn offer(&mut self, thread: Box<Stopped>, is_crowded: bool, recorder: &mut Recorder) {
        let (pid, tid) = (thread.pid, thread.tid);
        if let Some(runner) = &self.runner
            && let Some(limits) =
                self.due.take_if(|_| thread.regs.syscall.is_none() && recorder.tasks.knows(pid))
        {
            // Only the traces of two threads show that they share a line.
            if self.keeper.is_second_to_a_writer(pid, tid) {
                self.budget.pardon();
            }
            let limits = self.budget.next_burst().unwrap_or(limits);
            let is_traced = || {
                let location = recorder.locate_address(pid, thread.regs.pc(), thread.since_ns);
                self.keeper.has_traced(recorder.interner.location(location))
            };
            if self.budget.passes_over(is_traced) {
                return;
            }
            let job = Job { pid, tid, limits, wants_details: self.budget.allows_details(), is_crowded };
            self.current = Some((job, recorder.tasks.process(pid, &mut recorder.interner).serial));
            runner.send(job, thread);
        }
    }

    /// While a released thread is timed and its trace digested, keeps our other threads off the CPU that it is on. The
    /// scheduler would put them there, to get them away from the burst.
    fn make_way(&mut self) {
        let released = self.current.filter(|(job, _)| !job.is_crowded && !self.holds_a_thread());
        let Some(cpu) = released.and_then(|(job, _)| procfs::stat(job.tid).ok()).map(|stat| stat.cpu) else {
            return;
        };
        if self.avoided.as_ref().is_none_or(|(avoided, _)| *avoided != cpu) {
            self.avoided = None;
            let taker = self.runner.as_ref().map(|runner| runner.shared.tid.load(Ordering::Acquire));
            let ours = procfs::threads(own_process::pid()).unwrap_or_default().into_iter();
            let placed = ours
                .filter(|thread| Some(*thread) != taker)
                .filter_map(|thread| Placement::avoiding(thread, cpu));
            self.avoided = Some((cpu, placed.collect()));
        }
    }

    /// Records what has come in.
    pub fn receive(&mut self, watcher: &mut Watcher, recorder: &mut Recorder) {
        let Some(message) =
            self.runner.as_ref().filter(|_| self.failure.is_none()).and_then(Runner::try_receive)
        else {
            return;
        };
        self.avoided = None;
        match (message, self.current.take()) {
            (Message::Failed(why), _) => self.failure = Some(why),
            (Message::Taken(taken), Some((job, serial))) => {
                self.overhead_ns += taken.overhead_ns;
                self.budget.count_burst(taken.cpu_ns, job.wants_details);
                watcher.had_burst(job.tid, taken.overhead_ns);
                if let End::SystemCall(number) = taken.burst.end {
                    watcher.expect_call(job.pid, number);
                }
                // After an exec the addresses mean something else.
                let is_same_program =
                    recorder.tasks.process(job.pid, &mut recorder.interner).serial == serial;
                self.keeper.keep(job.pid, job.tid, *taken, is_same_program, recorder);
            }
            _ => self.is_ready = true,
        }
    }
}
