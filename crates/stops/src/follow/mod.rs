//! Stops at each scheduler tick, where there is no perf_event.
//!
//! Each thread gets a timer on its own CPU time. The kernel looks at those at its ticks, and raises their signals only
//! once the thread is on its way back to user code. So a stop comes in user code, or after a finished system call or
//! page fault, each in proportion to its time. A thread can be given a timer only at its birth or at an exec, so this
//! works for a launched command alone, and we stay attached throughout. Afterwards the timers' signals are ignored.
//!
//! Being attached has one effect that needs care. Most programs leave `SIGCHLD` ignored, but a traced thread is woken by
//! it all the same, and its system call cut short. That signal is sent only when the child's tracer takes note of the
//! exit, so `exits` has this happen while the parent is in a stop of ours, or else is not traced. For that a parent and
//! its child have different tracers, one for each *level*, and the parent's can be ended for a moment. `suspensions`
//! does the like for a child's stop and continuation.

mod births;
mod exits;
mod suspensions;
mod team;
mod tracer;

use std::io;
use std::sync::Arc;

use team::Team;
use whyslow_sys::access::{self, Policy};
use whyslow_sys::{Pid, Sysno, clock, procfs};

use crate::Inbox;

/// Says whether a process that has just called exec may be traced.
pub(crate) type Vetting = fn(Pid) -> bool;

/// Fails, with the reason, on a machine where the timers would land in system calls or could not be made.
pub fn can_follow() -> Result<(), &'static str> {
    // `CONFIG_POSIX_CPU_TIMERS_TASK_WORK`, which cannot be turned off where it exists.
    let (since, too_old) = if cfg!(target_arch = "aarch64") {
        ([5, 16], "this kernel is older than Linux 5.16")
    } else {
        ([5, 10], "this kernel is older than Linux 5.10")
    };
    let release: String = procfs::kernel_setting("osrelease").unwrap_or_default();
    if release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).lt(since) {
        return Err(too_old);
    }
    let calls = [Sysno::timer_create, Sysno::timer_settime, Sysno::timer_delete, Sysno::nanosleep];
    if Policy::read().seccomp_filter && calls.into_iter().any(access::filter_kills) {
        return Err("a seccomp filter forbids timers");
    }
    Ok(())
}

/// Nothing else in the process may watch for `SIGCHLD`. The inbox's bell rings when a child of ours exits.
pub struct Follower(Arc<Team>);

impl Follower {
    /// `child` has yet to call exec.
    pub fn start(child: Pid, period_ns: u64, may_trace: Vetting, inbox: &Inbox) -> io::Result<Self> {
        Team::start(child, births::Births::new(period_ns, may_trace)?, inbox.0.post.clone()).map(Self)
    }

    /// The CPU time between two stops of a thread, for which `period_ns` was asked.
    pub fn period_ns(period_ns: u64) -> u64 {
        period_ns.max(clock::scheduler_tick_ns())
    }

    /// Whether job control has stopped every thread, so that none waits for us.
    pub fn are_all_suspended(&self) -> bool {
        let books = self.0.books();
        let spared = books.spared();
        books.threads.iter().all(|(tid, thread)| thread.is_suspended || spared.contains(tid))
    }

    /// Leaves every thread to run untraced, even one of which a `Stopped` is still held.
    pub fn let_go(&mut self) {
        self.0.let_go();
    }

    /// Undoes `let_go` for those of its threads that are among these processes and threads. On Linux 6.13 and later,
    /// a timer whose signal was ignored meanwhile fires no more.
    pub fn take_up(&mut self, living: &[(Pid, Pid)]) {
        self.0.books().threads.retain(|tid, thread| living.contains(&(thread.pid, *tid)));
        self.0.take_up();
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.let_go();
    }
}
