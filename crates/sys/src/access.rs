//! Works out why the kernel refused perf_event or ptrace, and what would allow it.

use std::{fmt, io};

use crate::wait::{self, Change, Exit};
use crate::{Pid, Sysno, own_process, procfs};

const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;

/// Whether a seccomp filter answers `call` by killing the caller, as systemd's do. A throwaway child finds out.
pub fn filter_kills(call: Sysno) -> bool {
    // SAFETY: the child makes only raw system calls, the probed one with invalid arguments, and then exits.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::prctl(libc::PR_SET_DUMPABLE, 0u64);
            libc::syscall(call.id().into(), -1i64, -1i64, -1i64, -1i64, -1i64);
            libc::_exit(0);
        }
        child
    };
    child > 0 && matches!(wait::block_on(child), Ok(Change::Exited { exit: Exit::Signal(libc::SIGSYS), .. }))
}

/// Whether running this file grants capabilities.
pub fn grants_capabilities(path: &std::ffi::CStr) -> bool {
    // SAFETY: both strings end with a NUL, and with no buffer the call only returns a size.
    unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

/// What stands in the way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Paranoid { level: i32, needed: i32 },
    Seccomp { call: &'static str },
    Yama { scope: i32 },
    NoPerfEvents,
    OtherUser,
    Traced { by: Pid },
    LockedMemory,
    TooManyFiles,
    Other(String),
}

impl Obstacle {
    /// A stable name for scripts.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Paranoid { .. } => "sysctl",
            Self::Seccomp { .. } => "seccomp",
            Self::Yama { .. } => "yama",
            Self::NoPerfEvents => "kernel",
            Self::OtherUser => "owner",
            Self::Traced { .. } => "traced",
            Self::LockedMemory | Self::TooManyFiles => "limit",
            Self::Other(_) => "other",
        }
    }

    /// What to do about it.
    pub fn remedy(&self) -> String {
        match self {
            Self::Paranoid { needed, .. } => format!("run `sudo sysctl kernel.perf_event_paranoid={needed}`"),
            Self::Seccomp { call: "ptrace" } => {
                "in a container, use `docker run --cap-add SYS_PTRACE`".into()
            }
            Self::Seccomp { .. } => "in a container, use `docker run --cap-add PERFMON`".into(),
            Self::Yama { scope: 3.. } => "boot with a lower kernel.yama.ptrace_scope".into(),
            Self::Yama { .. } => "use `sudo whyslow`, or run `sudo sysctl kernel.yama.ptrace_scope=0`".into(),
            Self::NoPerfEvents => {
                "use a kernel with CONFIG_PERF_EVENTS (under gVisor: `docker run --runtime runc`)".into()
            }
            Self::OtherUser => {
                "use `sudo whyslow` (in a container, `docker run --cap-add SYS_PTRACE`)".into()
            }
            Self::Traced { .. } => "detach that debugger first".into(),
            Self::LockedMemory => "raise the limit with `ulimit -l 8192`".into(),
            Self::TooManyFiles => "raise the limit with `ulimit -n 65536`".into(),
            Self::Other(_) => "check the audit log for an SELinux or AppArmor denial".into(),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Paranoid { level, .. } => write!(out, "the sysctl kernel.perf_event_paranoid is {level}"),
            Self::Seccomp { call } => write!(out, "a seccomp filter refuses {call}"),
            Self::Yama { scope } => write!(out, "Yama's kernel.yama.ptrace_scope is {scope}"),
            Self::NoPerfEvents => out.write_str("this kernel has no perf_event"),
            Self::OtherUser => out.write_str("the process belongs to another user or holds privileges"),
            Self::Traced { by } => write!(out, "process {by} is already tracing it"),
            Self::LockedMemory => out.write_str("the locked-memory limit leaves no room for a sample buffer"),
            Self::TooManyFiles => out.write_str("the limit on open files is too low"),
            Self::Other(error) => write!(out, "the kernel says: {error}"),
        }
    }
}

/// The settings that decide access.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub paranoid: Option<i32>,
    pub yama_scope: Option<i32>,
    pub seccomp_filter: bool,
    pub capabilities: u64,
}

/// What is known of a process that we failed to attach to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject {
    pub other_user: bool,
    pub tracer: Pid,
}

impl Subject {
    pub fn read(tid: Pid) -> Self {
        use std::os::unix::fs::MetadataExt;
        // A process that is not dumpable shows root as the owner of its files.
        let owner = std::fs::metadata(format!("/proc/{tid}/status")).map(|file| file.uid());
        Self {
            other_user: owner.is_ok_and(|uid| uid != own_process::effective_uid()),
            tracer: procfs::status_field(tid, "TracerPid").ok().and_then(|pid| pid.parse().ok()).unwrap_or(0),
        }
    }
}

impl Policy {
    pub fn read() -> Self {
        let status = |key: &str| procfs::status_field(own_process::pid(), key).unwrap_or_default();
        // Capabilities held inside a user namespace do not count towards perf_event.
        let in_user_namespace =
            std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"));
        let void = if in_user_namespace { 1 << CAP_PERFMON | 1 << CAP_SYS_ADMIN } else { 0 };
        Self {
            paranoid: procfs::kernel_setting("perf_event_paranoid"),
            yama_scope: procfs::kernel_setting("yama/ptrace_scope"),
            seccomp_filter: status("Seccomp") == "2",
            capabilities: u64::from_str_radix(&status("CapEff"), 16).unwrap_or(0) & !void,
        }
    }

    fn has(&self, capability: u32) -> bool {
        self.capabilities >> capability & 1 == 1
    }

    /// Explains a failed perf_event_open that the sysctl allows at level `needed` and below.
    ///
    /// The kernel's own checks answer `EACCES`; filters usually answer `EPERM` or `ENOSYS`.
    pub fn explain_perf(&self, error: &io::Error, needed: i32, subject: Subject) -> Obstacle {
        let privileged = self.has(CAP_PERFMON) || self.has(CAP_SYS_ADMIN);
        match (error.raw_os_error().unwrap_or(0), self.paranoid) {
            (libc::EMFILE, _) => Obstacle::TooManyFiles,
            (libc::ENOSYS | libc::ENODEV | libc::ENOENT, None) => Obstacle::NoPerfEvents,
            (libc::EPERM | libc::ENOSYS, _) if self.seccomp_filter => {
                Obstacle::Seccomp { call: "perf_event_open" }
            }
            (libc::ENOSYS, _) => Obstacle::NoPerfEvents,
            (libc::EACCES | libc::EPERM, _) if subject.other_user && !privileged => Obstacle::OtherUser,
            (libc::EACCES | libc::EPERM, Some(level)) if level > needed && !privileged => {
                Obstacle::Paranoid { level, needed }
            }
            (libc::EACCES, _) if self.seccomp_filter => Obstacle::Seccomp { call: "perf_event_open" },
            _ => Obstacle::Other(error.to_string()),
        }
    }

    /// Explains a failed attach. Yama's scope 1 still allows our own descendants.
    pub fn explain_ptrace(&self, error: &io::Error, subject: Subject, is_descendant: bool) -> Obstacle {
        let privileged = self.has(CAP_SYS_PTRACE);
        match self.yama_scope.unwrap_or(0) {
            _ if subject.tracer != 0 => Obstacle::Traced { by: subject.tracer },
            scope @ 3.. => Obstacle::Yama { scope },
            _ if subject.other_user && !privileged => Obstacle::OtherUser,
            scope @ (1 | 2) if !privileged && (scope == 2 || !is_descendant) => Obstacle::Yama { scope },
            _ if self.seccomp_filter => Obstacle::Seccomp { call: "ptrace" },
            _ => Obstacle::Other(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn perf_refusals_are_told_apart() {
        let check = |errno, paranoid, seccomp_filter, capabilities, expected: &str| {
            let policy = Policy { paranoid, seccomp_filter, capabilities, yama_scope: Some(1) };
            let obstacle = policy.explain_perf(&io::Error::from_raw_os_error(errno), 2, Subject::default());
            assert_eq!(obstacle.kind(), expected);
        };
        check(libc::EACCES, Some(4), false, 0, "sysctl");
        // A filter is present, but it was the kernel's own check that answered.
        check(libc::EACCES, Some(3), true, 0, "sysctl");
        check(libc::EPERM, Some(4), true, 0, "seccomp");
        check(libc::ENOSYS, Some(2), true, 0, "seccomp");
        check(libc::EACCES, Some(2), true, 0, "seccomp");
        check(libc::ENODEV, None, false, 0, "kernel");
        check(libc::EACCES, Some(4), false, 1 << CAP_PERFMON, "other");
    }

    #[test]
    fn ptrace_refusals_are_told_apart() {
        let check = |scope, seccomp_filter, subject, is_descendant, expected: &str| {
            let policy = Policy { yama_scope: scope, seccomp_filter, ..Policy::default() };
            let obstacle =
                policy.explain_ptrace(&io::Error::from_raw_os_error(libc::EPERM), subject, is_descendant);
            assert_eq!(obstacle.kind(), expected);
        };
        let ours = Subject::default();
        check(Some(1), true, ours, false, "yama");
        check(Some(1), true, ours, true, "seccomp");
        check(Some(2), false, ours, true, "yama");
        check(Some(1), false, Subject { other_user: true, ..ours }, false, "owner");
        check(None, false, Subject { tracer: 9, ..ours }, true, "traced");
    }
}
