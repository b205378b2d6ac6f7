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
    /// By `ptrace::interrupt`.
    Interrupted,
    /// At the entry to or exit from a system call.
    Syscall,
    /// About to receive this signal, which is lost unless it is passed on.
    Signal(i32),
    /// By job control. The thread stays stopped after a detach.
    Group,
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

/// The next change of any child or traced thread, without blocking.
pub fn poll_any() -> Option<(Pid, Change)> {
    wait(-1, libc::WNOHANG).ok().flatten()
}

/// The next change of `tid`, if there is one already.
pub fn poll(tid: Pid) -> io::Result<Option<Change>> {
    Ok(wait(tid, libc::WNOHANG)?.map(|(_, change)| change))
}

/// Blocks until `tid` changes.
pub fn block_on(tid: Pid) -> io::Result<Change> {
    Ok(block(tid)?.1)
}

/// Blocks until any child or traced thread changes.
pub fn block_on_any() -> io::Result<(Pid, Change)> {
    block(-1)
}

fn block(target: Pid) -> io::Result<(Pid, Change)> {
    loop {
        match wait(target, 0) {
            Ok(Some(change)) => return Ok(change),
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
    Change::Stopped(match (status >> 16, libc::WSTOPSIG(status)) {
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
        (0, signal) => Stop::Signal(signal),
        (_, libc::SIGTRAP) => Stop::Interrupted,
        _ => Stop::Group,
    })
}
