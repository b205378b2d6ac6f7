//! Stops a thread for a moment, in a way that it cannot notice.
//!
//! We are attached only from the request to the release. In between we pass on any signal; at other times signals,
//! job control, fork and exec never involve us, and a debugger is free to attach.

use rustc_hash::FxHashMap;
use whyslow_sys::regs::Regs;
use whyslow_sys::wait::Stop;
use whyslow_sys::{Pid, clock, procfs, ptrace};

use super::exec_rescue::ExecRescue;
use super::repair::{self, Remainder, Repair};
use crate::MILLISECOND_NS;

/// A stop that takes longer than this to come is waiting for a CPU or a long system call.
const PROMPT_STOP_NS: u64 = MILLISECOND_NS / 10;
const VANISHED_CHECK_NS: u64 = 50 * MILLISECOND_NS;

enum Pending {
    Interrupt,
    Remainder(Box<Remainder>),
}

/// A thread that is standing still. It must be given back to `release`.
#[must_use]
pub(crate) struct Stopped {
    tid: Pid,
    signal: i32,
    since_ns: u64,
    /// `None` if it stopped for a reason of its own, which says nothing about where its time goes.
    pub regs: Option<Regs>,
}

pub(crate) struct Stops {
    allowed: bool,
    pending: FxHashMap<Pid, Pending>,
    requested_ns: u64,
    checked_ns: u64,
    /// Started by the first request.
    rescue: Option<ExecRescue>,
    /// How long we hold a thread, as a moving average.
    pub pause_ns: u64,
    pub unrepaired: u64,
}

impl Stops {
    pub fn new(allowed: bool) -> Self {
        Self {
            allowed,
            pending: FxHashMap::default(),
            requested_ns: 0,
            checked_ns: 0,
            rescue: None,
            pause_ns: 0,
            unrepaired: 0,
        }
    }

    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    pub fn is_pending(&self, tid: Pid) -> bool {
        self.pending.contains_key(&tid)
    }

    /// Whether the thread may be in our stop now, rather than blocked on its own account.
    pub fn may_be_holding(&self, tid: Pid) -> bool {
        matches!(self.pending.get(&tid), Some(Pending::Interrupt))
    }

    pub fn pending_threads(&self) -> impl Iterator<Item = Pid> {
        self.pending.keys().copied()
    }

    pub fn any_expected(&self) -> bool {
        !self.pending.is_empty() && clock::now_ns() - self.requested_ns < PROMPT_STOP_NS
    }

    /// Returns whether a stop will come. It will not if the thread is gone, or someone else is tracing it.
    pub fn request(&mut self, pid: Pid, tid: Pid) -> bool {
        if self.rescue.is_none() {
            self.rescue = ExecRescue::start().ok();
        }
        // If the thread was in an exec, it now has its process's id, and will stop under that.
        let is_requested = self.rescue.as_ref().is_some_and(|rescue| rescue.seize(pid, tid).is_ok())
            && ptrace::interrupt(tid).or_else(|_| ptrace::interrupt(pid)).is_ok();
        if is_requested {
            self.pending.insert(tid, Pending::Interrupt);
            self.requested_ns = clock::now_ns();
        }
        is_requested
    }

    /// Repairs whatever the stop broke. `None` if the thread was resumed to finish a system call, and will stop again.
    pub fn arrived(&mut self, tid: Pid, stop: Stop) -> Option<Stopped> {
        let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
        let mut stopped = Stopped { tid, signal, since_ns: clock::now_ns(), regs: None };
        let (mut remainder, stop) = match self.pending.remove(&tid) {
            Some(Pending::Remainder(remainder)) if remainder.is_still_of(tid) => (remainder, stop),
            _ => {
                let Some(mut regs) = ptrace::registers(tid).ok().filter(Regs::is_native) else {
                    return Some(stopped);
                };
                let repair = repair::inspect(tid, &mut regs);
                self.unrepaired += u64::from(matches!(repair, Repair::Impossible));
                let Repair::Finish(remainder) = repair else {
                    stopped.regs = (stop == Stop::Interrupted).then_some(regs);
                    return Some(stopped);
                };
                // A burst can hand a thread back at the exit from the program's own call, which is not one of ours.
                (remainder, if stop == Stop::Syscall { Stop::Interrupted } else { stop })
            }
        };
        if remainder.advance(tid, stop) && self.allowed && ptrace::run_to_syscall(tid, signal).is_ok() {
            self.pending.insert(tid, Pending::Remainder(remainder));
            self.requested_ns = clock::now_ns();
            return None;
        }
        stopped.regs = remainder.conclude(tid);
        Some(stopped)
    }

    pub fn release(&mut self, stopped: Stopped) {
        // This fails only if the thread was killed meanwhile, and then its exit is reported to us.
        let _ = ptrace::detach(stopped.tid, stopped.signal);
        // One slow stop, as when a binary is first opened, says little about the next.
        let pause_ns = (clock::now_ns() - stopped.since_ns).min(2 * self.pause_ns + PROMPT_STOP_NS);
        self.pause_ns = (self.pause_ns * 15 + pause_ns) / 16;
    }

    /// Lets the pace recover while there are no stops.
    pub fn forget_pauses_slowly(&mut self) {
        self.pause_ns -= self.pause_ns / 256;
    }

    /// The thread's exit was reported. Returns whether we were attached to it.
    pub fn forget(&mut self, tid: Pid) -> bool {
        self.pending.remove(&tid).is_some()
    }

    /// Forgets the threads that an exec has killed or renamed, of which no report comes.
    pub fn forget_vanished(&mut self, now_ns: u64) {
        if now_ns - self.checked_ns < VANISHED_CHECK_NS {
            return;
        }
        self.checked_ns = now_ns;
        self.pending.retain(|tid, pending| match pending {
            Pending::Interrupt => ptrace::interrupt(*tid).is_ok(),
            // An interrupt would start the call's time-out again.
            Pending::Remainder(_) => {
                procfs::status_field(*tid, "TracerPid").is_ok_and(|tracer| tracer != "0")
            }
        });
    }

    /// Returns whether any thread is still attached.
    pub fn wind_down(&mut self) -> bool {
        self.allowed = false;
        self.pending.retain(|tid, _| ptrace::interrupt(*tid).is_ok());
        !self.pending.is_empty()
    }
}
