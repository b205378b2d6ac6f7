//! The program's own signals, while we are attached.
//!
//! The kernel drops a signal that a program ignores, unless the thread is traced. Then it wakes the thread, and so
//! interrupts its system call. The two kinds of tracer each keep the common one, `SIGCHLD`, from doing that. For any
//! other, most calls start again by themselves; this does the same for those that would not.

use whyslow_sys::procfs::Status;
use whyslow_sys::{Pid, Sysno, own_process, ptrace, regs};

/// The kernel's own results for "start again unless a handler runs", and for "go on through `restart_syscall`".
const ERESTARTNOHAND: i64 = -514;
const ERESTART_RESTARTBLOCK: i64 = -516;

/// Whether the thread has limits that we do not share, and so cannot test.
pub(crate) fn is_sandboxed(status: &Status) -> bool {
    status.seccomp != (0, 0)
        && Status::read(own_process::pid()).is_ok_and(|ours| ours.seccomp != status.seccomp)
}

/// Lets a thread that has stopped for `signal` receive it, and stays attached.
pub(crate) fn pass_on(tid: Pid, signal: i32) {
    restart_if(tid, |status| status.ignores(signal));
    // This fails only if the thread has been killed.
    let _ = ptrace::resume(tid, signal);
}

/// Has an interrupted call start again, if the signal that the thread has stopped for is not to interrupt it.
pub(crate) fn restart_if(tid: Pid, is_void: impl Fn(&Status) -> bool) {
    let Ok(mut regs) = ptrace::registers(tid) else { return };
    // An interrupted close has closed the descriptor all the same.
    let may_restart = regs::FIRST_ARG_SURVIVES
        && regs.is_native()
        && regs.syscall.is_some_and(|number| number != Sysno::close.id() as u64);
    let has_failed = regs.result() == -i64::from(libc::EINTR);
    if may_restart
        && (has_failed || regs.result() == ERESTART_RESTARTBLOCK)
        && Status::read(tid).is_ok_and(|status| is_void(&status) && (has_failed || is_sandboxed(&status)))
    {
        regs.set_result(ERESTARTNOHAND);
        let _ = ptrace::set_registers(tid, &regs);
    }
}
