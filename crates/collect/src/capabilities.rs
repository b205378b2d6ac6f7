//! Finds out what this machine allows, by trying it.

use std::io;

use whyslow_sys::access::{self, Obstacle, Policy, Subject};
use whyslow_sys::launch::HeldChild;
use whyslow_sys::perf::{Event, Scope, TimerConfig};
use whyslow_sys::procfs::{self, ThreadFiles};
use whyslow_sys::{Pid, Sysno, own_process, ptrace};

pub type Allowed = Result<(), Obstacle>;

/// The highest `perf_event_paranoid` that allows an event.
pub(crate) fn paranoid_needed(scope: Scope, sample_kernel: bool) -> i32 {
    match scope {
        Scope::Thread(_) => 2 - i32::from(sample_kernel),
        Scope::Cgroup(_) | Scope::Everything => 0,
    }
}

/// Whether a timer can be opened on `scope`.
pub(crate) fn timer(scope: Scope, sample_kernel: bool) -> Allowed {
    let policy = Policy::read();
    if policy.seccomp_filter && access::filter_kills(Sysno::perf_event_open) {
        return Err(Obstacle::Seccomp { call: "perf_event_open" });
    }
    let config = TimerConfig {
        period_ns: 1 << 30,
        sample_kernel,
        stack_bytes: 8,
        wakeup_bytes: 1,
        enable_on_exec: false,
    };
    let subject = if let Scope::Thread(tid) = scope { Subject::read(tid) } else { Subject::default() };
    let cpu = procfs::online_cpus().first().copied().unwrap_or(0);
    let opened = Event::open_timer(&config, scope, cpu);
    opened
        .map(drop)
        .map_err(|error| policy.explain_perf(&error, paranoid_needed(scope, sample_kernel), subject))
}

pub fn user_timer() -> Allowed {
    timer(Scope::Thread(own_process::pid()), false)
}

/// The first event on the machine takes the kernel several ticks to open. This has them pass while we do other things.
pub(crate) fn prepare_for_timers() {
    // Whatever goes wrong here shows when the real timer is opened.
    let _ = std::thread::Builder::new().name("whyslow-open".into()).spawn(user_timer);
}

pub fn kernel_timer() -> Allowed {
    timer(Scope::Thread(own_process::pid()), true)
}

pub fn system_timer() -> Allowed {
    timer(Scope::Everything, true)
}

/// Whether we may stop the commands that we launch.
pub fn stop_children() -> Allowed {
    let policy = Policy::read();
    if policy.seccomp_filter && access::filter_kills(Sysno::ptrace) {
        return Err(Obstacle::Seccomp { call: "ptrace" });
    }
    let attempt = || -> io::Result<()> {
        // It is never released, so it never runs this.
        let child = HeldChild::fork(&["true".into()])?;
        ptrace::seize(child.pid())
    };
    attempt().map_err(|error| policy.explain_ptrace(&error, Subject::default(), true))
}

/// Whether we may stop a process of our user's that we did not launch. Only Yama tells the two apart.
pub fn stop_own_processes() -> Allowed {
    stop_children()?;
    match Policy::read().explain_ptrace(&io::ErrorKind::PermissionDenied.into(), Subject::default(), false) {
        obstacle @ Obstacle::Yama { .. } => Err(obstacle),
        _ => Ok(()),
    }
}

/// Whether we may stop process `pid`, without disturbing it to find out.
pub(crate) fn stop_process(pid: Pid) -> Allowed {
    let subject = Subject::read(pid);
    // The kernel guards this file as it does ptrace.
    let refusal = ThreadFiles::new(pid, pid, false)
        .run_state()
        .err()
        .filter(|e| e.kind() == io::ErrorKind::PermissionDenied);
    match refusal {
        Some(error) => Err(Policy::read().explain_ptrace(&error, subject, false)),
        None if subject.tracer != 0 => Err(Obstacle::Traced { by: subject.tracer }),
        None => stop_children(),
    }
}

/// The size of the sample buffer that each CPU would get, and of the stack that each sample would copy.
pub fn buffer_bytes() -> Result<(usize, u32), Obstacle> {
    user_timer()?;
    let buffers = crate::timer::Buffers::open(1 << 30, false, true, Scope::Thread(own_process::pid()))?;
    Ok((buffers.ring_bytes, buffers.config.stack_bytes))
}

/// Whether the kernel shows us its function names.
pub fn kernel_symbols() -> bool {
    whyslow_symbols::kallsyms::text_start().is_some()
}

pub fn cpu_model() -> String {
    procfs::field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into())
}

pub fn kernel_release() -> String {
    procfs::kernel_setting("osrelease").unwrap_or_default()
}
