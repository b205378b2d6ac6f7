//! Lets the real thread run a little, and gets it back in a stop that is safe to detach from.

use std::io;
use std::time::{Duration, Instant};

use whyslow_sys::procfs::{BlockedCall, RunState, ThreadFiles};
use whyslow_sys::regs::Regs;
use whyslow_sys::wait::{self, Change, Stop};
use whyslow_sys::{Pid, ptrace};

use super::calls;
use crate::Handback;

/// Most stops come within microseconds, and sleeping would take longer than that.
const EAGER_WAIT: Duration = Duration::from_micros(200);
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// `Err` means that the burst cannot go on with this thread.
pub type Followed<T> = Result<T, Handback>;

/// Every request on a stopped tracee succeeds, unless it has been killed.
pub fn alive<T>(result: io::Result<T>) -> Followed<T> {
    result.map_err(|_| Handback::Gone)
}

/// Waits for the thread's next change, and interrupts it at the deadline. Says whether it had to.
pub fn await_change(tid: Pid, deadline: Instant) -> Followed<(Change, bool)> {
    let start = Instant::now();
    let mut interrupted = false;
    loop {
        if let Some(change) = alive(wait::poll(tid))? {
            return Ok((change, interrupted));
        }
        let now = Instant::now();
        if now >= deadline && !interrupted {
            await_interruptible(tid);
            alive(ptrace::interrupt(tid))?;
            interrupted = true;
        } else if now - start < EAGER_WAIT {
            std::thread::yield_now();
        } else if interrupted && has_exited(tid) {
            return Err(Handback::Gone);
        } else {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

/// A main thread that exits before the others reports nothing until they do.
fn has_exited(tid: Pid) -> bool {
    ThreadFiles::new(tid, tid, false).stat().is_ok_and(|stat| stat.is_dead())
}

/// Whether a signal or a stop cut short the system call that the thread is leaving.
pub fn call_is_broken(regs: &Regs) -> bool {
    regs.syscall.is_some() && regs.result_is_interruption()
}

/// Runs the thread into its next system call, and returns its registers on entry.
pub fn run_to_call_entry(tid: Pid, deadline: Instant) -> Followed<Regs> {
    alive(ptrace::run_to_syscall(tid, 0))?;
    match await_change(tid, deadline)?.0 {
        Change::Stopped(Stop::Syscall) => alive(ptrace::registers(tid)),
        change => Err(Handback::Consumed(change)),
    }
}

/// Runs the thread from a call's entry to its exit. It is never left at the entry: detaching marks a signal
/// as pending, which would break the call with nobody there to repair it.
pub fn run_to_call_exit(tid: Pid, deadline: Instant) -> Followed<()> {
    alive(ptrace::run_to_syscall(tid, 0))?;
    match await_change(tid, deadline)? {
        (Change::Stopped(Stop::Syscall), false) if !call_is_broken(&alive(ptrace::registers(tid))?) => Ok(()),
        (change, _) => Err(Handback::Consumed(change)),
    }
}

/// Gives a thread that is blocked in a call that cannot be made again some time to finish it.
fn await_interruptible(tid: Pid) {
    const PATIENCE: Duration = Duration::from_millis(100);
    let (mut files, start) = (ThreadFiles::new(tid, tid, true), Instant::now());
    while let Ok(RunState::Blocked(BlockedCall { number: Some(number), args, .. })) = files.run_state()
        && calls::transfers_data(number)
        && !calls::may_follow(tid, number, args)
        && files.stat().is_ok_and(|stat| stat.state == b'S')
        && start.elapsed() < PATIENCE
    {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Lets the thread run for a while, and returns its registers if it then stops in user code.
pub fn run_for(tid: Pid, duration: Duration) -> Followed<Regs> {
    if duration.is_zero() {
        alive(ptrace::interrupt(tid))?;
    }
    // SAFETY: this request takes no pointers.
    let resumed =
        unsafe { libc::syscall(libc::SYS_ptrace, i64::from(libc::PTRACE_CONT), i64::from(tid), 0i64, 0i64) };
    if resumed < 0 {
        return Err(Handback::Gone);
    }
    std::thread::sleep(duration);
    let deadline = Instant::now() + if duration.is_zero() { Duration::from_secs(1) } else { Duration::ZERO };
    let (change, _) = await_change(tid, deadline)?;
    match (change, ptrace::registers(tid)) {
        (Change::Stopped(Stop::Interrupted), Ok(regs)) if regs.syscall.is_none() || duration.is_zero() => {
            Ok(regs)
        }
        _ => Err(Handback::Consumed(change)),
    }
}
