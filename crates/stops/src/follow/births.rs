//! Gives new threads and programs their timers, or decides to leave them alone.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use memchr::memmem;
use rustc_hash::FxHashMap;
use whyslow_sys::cpu_timer::{self, CANCEL_SIGNAL, Errand, RESERVED_SIGNAL, Stub};
use whyslow_sys::procfs::{self, Disposition, Status};
use whyslow_sys::regs::Regs;
use whyslow_sys::{Pid, access, clock, ptrace};

use super::Vetting;
use crate::Refusal;
use crate::foreign_signals::is_sandboxed;

/// Far less than a tick, so that a thread stops at each tick that finds it running, however briefly it runs.
const EVERY_TICK_NS: u64 = 100_000;
/// Each timer takes one of its user's queued signals. This many are left for the program.
const SPARE_SIGNALS: u64 = 1024;
/// The timers of threads that have exited are looked up once there are this many,
const STALE_TIMERS: usize = 32;
/// and where they cannot be, new threads get none from this many on.
const MOST_STALE_TIMERS: usize = 1024;

pub(super) type Welcome = Result<(), Refusal>;

/// The timers that a process's exited threads have left. Only one of its own threads can delete them.
#[derive(Default)]
struct StaleTimers {
    unlisted: usize,
    ids: Vec<i32>,
}

pub(super) struct Births {
    stub: Stub,
    may_trace: Vetting,
    stale: FxHashMap<Pid, StaleTimers>,
    /// By the inode and path of a program's loader.
    signals: FxHashMap<(u64, PathBuf), i32>,
}

impl Births {
    pub fn new(period_ns: u64, may_trace: Vetting) -> io::Result<Self> {
        let period_ns = if period_ns <= clock::scheduler_tick_ns() { EVERY_TICK_NS } else { period_ns };
        let stub =
            Stub::new(period_ns).ok_or_else(|| io::Error::other("this kernel gives programs no vDSO"))?;
        Ok(Self { stub, may_trace, stale: FxHashMap::default(), signals: FxHashMap::default() })
    }

    pub fn executed(&mut self, pid: Pid) -> Welcome {
        self.stale.remove(&pid);
        let Ok(status) = Status::read(pid) else { return Ok(()) };
        if lacks_its_privileges(pid, &status) {
            // It has run nothing yet, so nobody can tell.
            let _ = self.stub.send(pid, Errand::ExecAgain);
            return Err(Refusal::Privileged);
        }
        if !(self.may_trace)(pid) {
            return Err(Refusal::UsesPtrace);
        }
        let signal = self.timer_signal(pid);
        self.send(pid, &status, Errand::MakeFirstTimer { signal })
    }

    pub fn born(&mut self, tid: Pid, status: &Status, is_alive: impl Fn(Pid) -> bool) -> Welcome {
        let mut delete = None;
        if let Some(stale) = self.stale.get_mut(&status.pid) {
            if stale.ids.is_empty()
                && stale.unlisted >= STALE_TIMERS
                && let Some(timers) = cpu_timer::timers(status.pid)
            {
                let ids =
                    timers.into_iter().filter(|(_, owner)| !is_alive(*owner)).map(|(id, _)| id).collect();
                *stale = StaleTimers { unlisted: 0, ids };
            }
            if stale.unlisted >= MOST_STALE_TIMERS {
                return Ok(());
            }
            delete = stale.ids.pop();
        }
        // The signal would kill a program that has reset it, once we were gone. An exec sets it again.
        if !matches!(self.stub.signal(tid), signal @ (CANCEL_SIGNAL | RESERVED_SIGNAL) if status.disposition(signal) != Disposition::Default)
        {
            return Ok(());
        }
        self.send(tid, status, Errand::MakeTimer { delete })
    }

    /// Timers outlive us, and should then not even run a handler, whose return a seccomp filter may forbid. From 2.34 on,
    /// glibc leaves the first of its signals alone until a thread is cancelled. But musl, and glibc from 2.42 on, may
    /// take it for the expiry of one of the program's timers.
    fn timer_signal(&mut self, pid: Pid) -> i32 {
        let base = procfs::auxiliary_value(pid, libc::AT_BASE);
        let loader =
            procfs::mappings(pid).unwrap_or_default().into_iter().find(|mapping| Some(mapping.start) == base);
        let Some(loader) = loader else { return RESERVED_SIGNAL };
        *self.signals.entry((loader.inode, loader.path.clone())).or_insert_with(|| {
            let code = fs::read(format!("/proc/{pid}/root{}", loader.path.display())).unwrap_or_default();
            let is_release =
                |minor: u32| memmem::find(&code, format!("release version 2.{minor}.").as_bytes()).is_some();
            if (34..42).any(is_release) { CANCEL_SIGNAL } else { RESERVED_SIGNAL }
        })
    }

    fn send(&self, tid: Pid, status: &Status, errand: Errand) -> Welcome {
        if is_sandboxed(status) {
            return Err(Refusal::Sandboxed);
        }
        // Without a timer, as in 32-bit code, its time is reported as unsampled.
        let _ = (status.signal_queue_room >= SPARE_SIGNALS).then(|| self.stub.send(tid, errand));
        Ok(())
    }

    /// For a process that has been running untraced. A privileged one refuses us by itself.
    pub fn may_adopt(&self, pid: Pid) -> bool {
        (self.may_trace)(pid)
    }

    /// For a process at its birth. Returns the registers that it had.
    pub fn put_to_sleep(&self, pid: Pid, status: &Status) -> Option<Regs> {
        let regs = ptrace::registers(pid).ok().filter(|_| !is_sandboxed(status))?;
        self.stub.send(pid, Errand::Sleep).ok().map(|()| regs)
    }

    pub fn is_asleep(&self, pid: Pid) -> bool {
        ptrace::registers(pid).is_ok_and(|regs| self.stub.holds(pid, &regs))
    }

    pub fn exited(&mut self, pid: Pid, tid: Pid) {
        if pid == tid {
            self.stale.remove(&pid);
        } else {
            self.stale.entry(pid).or_default().unlisted += 1;
        }
    }
}

/// The kernel withholds what a program's file grants if the tracer does not have it too.
fn lacks_its_privileges(pid: Pid, status: &Status) -> bool {
    const SET_USER: u32 = 0o4000;
    const SET_GROUP: u32 = 0o2010;
    let path = format!("/proc/{pid}/exe");
    let lacks_ids = fs::metadata(&path).is_ok_and(|file| {
        file.mode() & SET_USER != 0 && file.uid() != status.effective_uid
            || file.mode() & SET_GROUP == SET_GROUP && file.gid() != status.effective_gid
    });
    let lacks_capabilities = || {
        !status.has_capabilities && CString::new(path).is_ok_and(|path| access::grants_capabilities(&path))
    };
    status.may_gain_privileges && !is_sandboxed(status) && (lacks_ids || lacks_capabilities())
}
