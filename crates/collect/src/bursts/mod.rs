//! Lookahead's part in a recording: when to take a burst, and what to keep of it.
//!
//! A burst keeps a thread busy for several times its pause, so it has one of its own. The session *lends* it a
//! watched thread, and until that is given back must neither stop that thread nor wait for it.

mod budget;
mod data_names;
mod denormals;
mod keep;
mod machine;
mod modelling;
mod runner;

use std::sync::atomic::Ordering;

use budget::Budget;
use keep::Keeper;
pub(crate) use machine::core;
use runner::{Job, Message, Runner};
use whyslow_model::core::Core;
use whyslow_sys::own_process::{self, Placement};
use whyslow_sys::wait::Change;
use whyslow_sys::{Pid, clock, procfs};

use crate::stacks::Recorder;
use crate::watch::Watcher;

/// Stops land in the kernel more often than time is spent there, so a few are passed over in the hope of user code.
const KERNEL_STOPS_PASSED_OVER: u32 = 4;
/// The sampler cannot stop a thread while we try for a burst, and would miss the very time that it is in the kernel.
const POLLS_BETWEEN_TRIES: u32 = 4;

pub(crate) struct Bursts {
    runner: Runner,
    budget: Budget,
    keeper: Keeper,
    /// The thread of the burst under way, and the serial of its process when that began.
    current: Option<(Job, u64)>,
    /// The CPU that we keep off.
    avoided: Option<(u32, Vec<Placement>)>,
    kernel_stops: u32,
    /// The polls still to be left to the sampler.
    rest: u32,
    /// The threads' CPU time that went into following them through system calls.
    pub overhead_ns: u64,
    /// Why no more bursts are taken.
    pub failure: Option<String>,
}

impl Bursts {
    /// `percent` is how much longer the program may take.
    pub fn start(percent: f64, is_launched: bool, has_timer: bool, core: Core) -> std::io::Result<Self> {
        Ok(Self {
            runner: Runner::start(has_timer, core)?,
            budget: Budget::new(percent, is_launched),
            keeper: Keeper::default(),
            current: None,
            avoided: None,
            kernel_stops: 0,
            rest: 0,
            overhead_ns: 0,
            failure: None,
        })
    }

    /// The thread that nobody else may stop or wait for.
    pub fn lent(&self) -> Option<Pid> {
        self.current
            .filter(|_| self.runner.shared.is_attached.load(Ordering::Acquire))
            .map(|(job, _)| job.tid)
    }

    /// For how long bursts have held the program up, by pausing it or by competing with it. `None` while one does.
    pub fn held_up_ns(&self) -> Option<u64> {
        let shared = &self.runner.shared;
        (!shared.is_held_up.load(Ordering::Acquire)).then(|| shared.held_up_ns.load(Ordering::Acquire))
    }

    pub fn worker(&self) -> Option<Pid> {
        Some(self.runner.shared.worker_pid.load(Ordering::Acquire)).filter(|pid| *pid != 0)
    }

    pub fn is_busy(&self) -> bool {
        self.current.is_some()
    }

    /// Starts a burst if the budget has room for one.
    pub fn consider(&mut self, watcher: &mut Watcher, recorder: &mut Recorder) {
        recorder
            .sampled_code
            .drain(..)
            .for_each(|location| self.budget.count_sample(self.keeper.has_traced(location)));
        self.budget.advance(clock::now_ns(), watcher.delay_ns(), watcher.any_running());
        self.make_way();
        self.rest = self.rest.saturating_sub(1);
        if self.current.is_none()
            && self.rest == 0
            && self.failure.is_none()
            && let Some(pause_ns) = self.budget.next_pause_ns()
            && let Some((pid, tid)) = watcher.next_for_burst().filter(|(pid, _)| recorder.tasks.knows(*pid))
        {
            let job = Job {
                pid,
                tid,
                pause_ns,
                instructions: self.budget.instructions(),
                wants_user_code: self.kernel_stops < KERNEL_STOPS_PASSED_OVER,
                is_crowded: watcher.leaves_no_cpu_free(),
            };
            self.current = Some((job, recorder.tasks.process(pid, &mut recorder.interner).serial));
            self.runner.send(job);
        }
    }

    /// While a released thread is timed and its trace digested, keeps all our work off the CPU that it is on. The
    /// scheduler would often leave us to share one for tens of milliseconds.
    fn make_way(&mut self) {
        let released = self.current.filter(|(job, _)| !job.is_crowded && self.lent().is_none());
        let Some(cpu) = released.and_then(|(job, _)| procfs::stat(job.tid).ok()).map(|stat| stat.cpu) else {
            return;
        };
        if self.avoided.as_ref().is_none_or(|(avoided, _)| *avoided != cpu) {
            self.avoided = None;
            let ours =
                procfs::threads(own_process::pid()).unwrap_or_default().into_iter().chain(self.worker());
            self.avoided = Some((cpu, ours.filter_map(|thread| Placement::avoiding(thread, cpu)).collect()));
        }
    }

    /// Records what has come in. Returns a change of the lent thread that the burst took from the kernel.
    pub fn receive(&mut self, watcher: &mut Watcher, recorder: &mut Recorder) -> Option<(Pid, Change)> {
        let (job, serial) = self.current?;
        match self.runner.try_receive()? {
            Message::Exited(change) => return Some((job.tid, change)),
            Message::NoBurst => (self.kernel_stops, self.rest) = (self.kernel_stops + 1, POLLS_BETWEEN_TRIES),
            Message::Failed(why) => self.failure = Some(why),
            Message::Taken(taken) => {
                self.kernel_stops = 0;
                self.overhead_ns += taken.overhead_ns;
                self.budget.count_burst(taken.burst.rate.map(|rate| rate.per_ns));
                self.budget.count_pages(taken.burst.pages_copied);
                watcher.had_burst(job.tid, taken.overhead_ns);
                // After an exec the addresses mean something else.
                let is_same_program =
                    recorder.tasks.process(job.pid, &mut recorder.interner).serial == serial;
                self.keeper.keep(job.pid, job.tid, *taken, is_same_program, recorder);
            }
        }
        (self.current, self.avoided) = (None, None);
        None
    }
}
