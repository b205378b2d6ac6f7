//! A thread that is standing still, for any thread of ours to use.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use whyslow_sys::regs::Regs;
use whyslow_sys::{Pid, clock, ptrace};

/// Most answers come within this time, and sleeping would add as much again.
pub(crate) const EAGER_WAIT: Duration = Duration::from_micros(200);
/// About how long a tick takes to reach us, and a thread to get going again.
const WAKING: Duration = Duration::from_micros(100);
/// How long a tracer may take beyond the time that it was given.
const LATENESS: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    Address { address: u64, patience: Duration },
    Time(Duration),
}

/// Asks for the thread's next stop. The tracer drops `reply` if there is none.
pub(crate) struct Step {
    pub goal: Goal,
    pub reply: Sender<Box<Stopped>>,
}

/// Tells the tracer to let the thread run: freely, or for one step.
pub(crate) type Resume = Box<dyn FnOnce(Option<Step>) + Send>;

/// What the thread's further stops can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    AnyAddress,
    AnyTime,
    Ticks { tick_ns: u64 },
}

/// The thread runs on when this is dropped.
pub struct Stopped {
    pub pid: Pid,
    pub tid: Pid,
    pub regs: Regs,
    /// As `xsave` stores it.
    pub vector_state: Vec<u8>,
    pub since_ns: u64,
    reach: Reach,
    resume: Option<Resume>,
}

impl Stopped {
    /// Fails for a thread that has been killed, or that runs 32-bit code.
    pub(crate) fn read(pid: Pid, tid: Pid, reach: Reach, resume: Resume) -> io::Result<Box<Self>> {
        let (since_ns, regs) = (clock::now_ns(), ptrace::registers(tid)?);
        if !regs.is_native() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let vector_state = ptrace::vector_state(tid)?;
        Ok(Box::new(Self { pid, tid, regs, vector_state, since_ns, reach, resume: Some(resume) }))
    }

    pub fn can_run_to_addresses(&self) -> bool {
        self.reach == Reach::AnyAddress
    }

    /// If the thread stops only at scheduler ticks, the time between them.
    pub fn tick(&self) -> Option<Duration> {
        match self.reach {
            Reach::Ticks { tick_ns } => Some(Duration::from_nanos(tick_ns)),
            _ => None,
        }
    }

    /// Lets the thread run until it is about to execute `address`. `None` if it takes longer, and then it runs on.
    pub fn run_to(self: Box<Self>, address: u64, patience: Duration) -> Option<Box<Self>> {
        self.can_run_to_addresses().then(|| self.step(Goal::Address { address, patience }, patience))?
    }

    /// Lets the thread run for about this much CPU time, or to the next tick. `None` if it blocks, and then it runs on.
    pub fn run_for(self: Box<Self>, duration: Duration) -> Option<Box<Self>> {
        let longest = self.tick().unwrap_or(duration);
        self.step(Goal::Time(duration), longest)
    }

    /// Waits for the moment from which `run_for(duration)` would last that long, or until the deadline.
    pub fn await_start_of(&self, duration: Duration, deadline: Instant) {
        if let Reach::Ticks { tick_ns } = self.reach {
            let end_ns = clock::now_ns() + (duration + WAKING).as_nanos() as u64;
            let wait = Duration::from_nanos(tick_ns - (end_ns - self.since_ns) % tick_ns);
            std::thread::sleep(wait.min(deadline.saturating_duration_since(Instant::now())));
        }
    }

    fn step(mut self, goal: Goal, longest: Duration) -> Option<Box<Self>> {
        let (reply, replies) = mpsc::channel();
        self.resume.take()?(Some(Step { goal, reply }));
        receive_soon(&replies, longest + LATENESS)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        if let Some(resume) = self.resume.take() {
            resume(None);
        }
    }
}

pub(crate) fn receive_soon<T>(messages: &Receiver<T>, timeout: Duration) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < EAGER_WAIT {
        match messages.try_recv() {
            Err(TryRecvError::Empty) => std::thread::yield_now(),
            message => return message.ok(),
        }
    }
    messages.recv_timeout(timeout).ok()
}
