//! Stops a thread for a moment, and never in a system call.
//!
//! To a system call, ptrace's own way of stopping a thread looks like a signal: the call fails, or returns with part of
//! its work done. So whyslow has the kernel raise a real signal at a moment when the thread is on its way to user code,
//! and takes the stop that comes with it. The signal goes no further, and would do nothing if it did.
//!
//! - [`Requests`] stops any thread when asked, by a perf event that counts only in user mode.
//! - [`Follower`] needs no perf_event. It stops the threads of a launched command at each scheduler tick.
//!
//! Both hand a [`Stopped`] to an [`Inbox`]. Nothing is ever half done to a thread, so whyslow may be killed at any moment.
//! A running tracee cannot be detached from, but it is let go when its tracer ends. So tracers are threads of their own.
#![forbid(unsafe_code)]

mod follow;
mod foreign_signals;
mod inbox;
mod request;
mod stopped;

pub use follow::{Follower, can_follow};
pub use inbox::{Arrival, Inbox};
pub use request::{Method, Requests};
pub use stopped::Stopped;

/// Why a thread is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Refusal {
    #[error("it blocks or handles each signal that could stop it")]
    NoSignal,
    #[error("it has child processes and no handler for SIGCHLD, which would then interrupt its system calls")]
    Children,
    #[error("it uses ptrace itself, as debuggers and LeakSanitizer do")]
    UsesPtrace,
    #[error("it would not get its privileges under ptrace")]
    Privileged,
    #[error("its seccomp filter may forbid the timer that would stop it")]
    Sandboxed,
}

impl Refusal {
    fn needs_detaching(self) -> bool {
        matches!(self, Self::UsesPtrace | Self::Privileged)
    }
}
