//! Lets the real thread run a little, and gets it back in a stop that is safe to detach from.

use std::io;
use std::time::{Duration, Instant};

use whyslow_sys::procfs::{self, BlockedCall, RunState, ThreadFiles};
use whyslow_sys::regs::Regs;
use whyslow_sys::wait::{self, Change, Stop};
use whyslow_sys::{Pid, ptrace};

use super::calls;
use crate::Handback;

/// Most stops come within microseconds, and sleeping would take longer than that.
const EAGER_WAIT: Duration = Duration::from_micros(200);
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// A call that blocks for longer ends the burst: waiting for it traces nothing, and would count as a pause.
const LONGEST_CALL: Duration = Duration::from_millis(1);

/// `Err` means that the burst cannot go on with this thread.
pub type Followed<T> = Result<T, Handback>;

/// Every request on a stopped tracee succeeds, unless it has been killed.
pub fn alive<T>(result: io::Result<T>) -> Followed<T> {
    result.map_err(|_| Handback::Gone)
}

/// Waits for the thread's next change, and interrupts it at the deadline. Says whether it had to.
fn await_change(tid: Pid, deadline: Instant) -> Followed<(Change, bool)> {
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
        } else if interrupted && will_never_report(tid) {
            return Err(Handback::Gone);
        } else {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

/// Whether waiting for a seized thread is in vain, though `wait` does not say so.
///
/// A main thread that exits before the others reports nothing until they do. One that another thread's exec has
/// ended reports nothing at all, and its id passes to that thread, which nobody is tracing.
pub fn will_never_report(tid: Pid) -> bool {
    procfs::stat(tid).is_ok_and(|stat| stat.is_dead())
        || procfs::status_field(tid, "TracerPid").is_ok_and(|tracer| tracer == "0")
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

/// Runs the thread from a call's `entry` to its exit. It is not left at the entry: detaching marks a signal as
/// pending, which would break the call with nobody there to repair it.
///
/// An exec is the exception. It takes no notice of that mark, and under ptrace it would not get the privileges of
/// a set-user-ID program.
pub fn run_to_call_exit(tid: Pid, entry: &Regs, deadline: Instant) -> Followed<()> {
    if calls::is_exec(entry.raw.orig_rax) {
        return Err(Handback::Clean);
    }
    alive(ptrace::run_to_syscall(tid, 0))?;
    match await_change(tid, deadline.min(Instant::now() + LONGEST_CALL))? {
        (Change::Stopped(Stop::Syscall), false) if !call_is_broken(&alive(ptrace::registers(tid))?) => Ok(()),
        (change, _) => Err(Handback::Consumed(change)),
    }
}

/// Sees the thread through a call that a burst does not follow. Even a signal that the program ignores can have cut
/// it short, since a traced thread is sent those too, so the caller is to look at the result.
pub fn give_up_after_call(tid: Pid, entry: &Regs) -> Handback {
    let finished = run_to_call_exit(tid, entry, Instant::now() + LONGEST_CALL);
    finished.err().unwrap_or(Handback::Consumed(Change::Stopped(Stop::Syscall)))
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

/// Lets the thread run for a while, and returns its registers unless it comes to a system call, where its trace ends.
pub fn run_for(tid: Pid, duration: Duration) -> Followed<Regs> {
    if duration.is_zero() {
        alive(ptrace::interrupt(tid))?;
    }
    alive(ptrace::run_to_syscall(tid, 0))?;
    std::thread::sleep(duration);
    let deadline = Instant::now() + if duration.is_zero() { Duration::from_secs(1) } else { Duration::ZERO };
    let (change, _) = await_change(tid, deadline)?;
    match (change, ptrace::registers(tid)) {
        (Change::Stopped(Stop::Interrupted), Ok(regs)) if regs.syscall.is_none() || duration.is_zero() => {
            Ok(regs)
        }
        (Change::Stopped(Stop::Syscall), Ok(entry)) => Err(give_up_after_call(tid, &entry)),
        _ => Err(Handback::Consumed(change)),
    }
}
