//! State changes of children and of traced threads.

use std::io;

use crate::{Pid, check};

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// Why a traced thread stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// About to receive this signal, which is lost unless it is passed on.
    Signal(i32),
    /// By job control. The thread stays stopped after a detach.
    Group,
    /// By `ptrace::interrupt`, at its birth, or at the end of a stop by job control.
    Trap,
    /// It has started a thread or process.
    Cloned,
    /// It has loaded another program.
    Executed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Stopped(Stop),
    Exited { exit: Exit, usage: Usage, tallies: Tallies },
}

/// Of a process and the children that it waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tallies {
    pub minor_faults: u64,
    pub major_faults: u64,
    pub context_switches: u64,
    /// Of the largest one.
    pub peak_memory_bytes: u64,
}

/// CPU time. On an exit it includes that of the children that were waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub user_ns: u64,
    pub system_ns: u64,
}

impl Usage {
    pub fn total_ns(self) -> u64 {
        self.user_ns + self.system_ns
    }

    pub fn plus(self, other: Self) -> Self {
        Self { user_ns: self.user_ns + other.user_ns, system_ns: self.system_ns + other.system_ns }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            user_ns: self.user_ns.saturating_sub(earlier.user_ns),
            system_ns: self.system_ns.saturating_sub(earlier.system_ns),
        }
    }
}

/// A change that is left for the next look to find too. A signal that a thread has stopped for then survives us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peeked {
    Stopped(Stop),
    Exited,
}

/// Fails if `tid` is neither a child nor a tracee.
pub fn peek(tid: Pid) -> io::Result<Option<Peeked>> {
    Ok(look(Some(tid), libc::WEXITED | libc::WNOWAIT)?.map(|(_, peeked)| peeked))
}

/// Among the children and tracees of the calling thread. One that has exited hides the rest until it is reaped.
pub fn peek_any() -> Option<(Pid, Peeked)> {
    look(None, libc::WEXITED | libc::WNOWAIT).ok()?
}

/// As `peek_any`, for stops alone.
pub fn peek_any_stop() -> Option<(Pid, Stop)> {
    match look(None, libc::WSTOPPED | libc::WNOWAIT).ok()?? {
        (tid, Peeked::Stopped(stop)) => Some((tid, stop)),
        (_, Peeked::Exited) => None,
    }
}

/// Has a stop reported no more. Its signal is discarded, even if we die.
pub fn acknowledge(tid: Pid) {
    // This fails only if the thread has been killed.
    let _ = look(Some(tid), libc::WSTOPPED);
}

fn look(tid: Option<Pid>, flags: i32) -> io::Result<Option<(Pid, Peeked)>> {
    let (kind, id) = tid.map_or((libc::P_ALL, 0), |tid| (libc::P_PID, tid as libc::id_t));
    // SAFETY: all zeros is a valid siginfo_t, the call writes one, and these are the fields that it sets.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        check(libc::waitid(kind, id, &mut info, flags | libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD))?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    let is_stop = matches!(code, libc::CLD_TRAPPED | libc::CLD_STOPPED);
    Ok((tid != 0).then(|| (tid, if is_stop { Peeked::Stopped(decode_stop(status)) } else { Peeked::Exited })))
}

/// Reaps a child of the calling thread's, without blocking. Stops are left to whichever thread traces the child.
pub fn poll_any() -> Option<(Pid, Change)> {
    let (pid, _) = peek_any().filter(|(_, peeked)| *peeked == Peeked::Exited)?;
    wait(pid, libc::WNOHANG).ok()?
}

/// The next change of `tid`, if there is one already.
pub fn poll(tid: Pid) -> io::Result<Option<Change>> {
    Ok(wait(tid, libc::WNOHANG)?.map(|(_, change)| change))
}

/// Blocks until `tid` changes.
pub fn block_on(tid: Pid) -> io::Result<Change> {
    loop {
        match wait(tid, 0) {
            Ok(Some((_, change))) => return Ok(change),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

fn wait(target: Pid, flags: i32) -> io::Result<Option<(Pid, Change)>> {
    let mut status = 0;
    // SAFETY: all zeros is a valid rusage.
    let mut rusage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are valid places to write to.
    let tid = check(unsafe { libc::wait4(target, &mut status, flags | libc::__WALL, &mut rusage) })?;
    let ns = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
    let usage = Usage { user_ns: ns(rusage.ru_utime), system_ns: ns(rusage.ru_stime) };
    let tallies = Tallies {
        minor_faults: rusage.ru_minflt as u64,
        major_faults: rusage.ru_majflt as u64,
        context_switches: (rusage.ru_nvcsw + rusage.ru_nivcsw) as u64,
        peak_memory_bytes: rusage.ru_maxrss as u64 * 1024,
    };
    Ok((tid != 0).then(|| (tid, decode(status, usage, tallies))))
}

fn decode(status: i32, usage: Usage, tallies: Tallies) -> Change {
    if libc::WIFEXITED(status) {
        return Change::Exited { exit: Exit::Code(libc::WEXITSTATUS(status)), usage, tallies };
    }
    if libc::WIFSIGNALED(status) {
        return Change::Exited { exit: Exit::Signal(libc::WTERMSIG(status)), usage, tallies };
    }
    Change::Stopped(decode_stop(status >> 8))
}

fn decode_stop(code: i32) -> Stop {
    match (code >> 8, code & 0xff) {
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE, _) => Stop::Cloned,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (_, libc::SIGTRAP) => Stop::Trap,
        _ => Stop::Group,
    }
}
