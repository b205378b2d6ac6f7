//! Facts about, and settings of, whyslow's own process.

use std::sync::LazyLock;

use crate::Pid;

pub fn pid() -> Pid {
    std::process::id() as Pid
}

pub fn effective_uid() -> u32 {
    // SAFETY: geteuid has no preconditions.
    unsafe { libc::geteuid() }
}

pub fn effective_gid() -> u32 {
    // SAFETY: getegid has no preconditions.
    unsafe { libc::getegid() }
}

/// Adopts orphaned descendants, which keeps them findable, and traceable under Yama.
pub fn adopt_orphans() {
    // SAFETY: this prctl takes a plain number. Where it fails, orphans are merely lost to the ptrace sampler.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1u64) };
}

/// Raises the limit on open files as far as allowed, and returns it.
pub fn raise_file_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls take a pointer to one rlimit.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        let raised = libc::rlimit { rlim_cur: limit.rlim_max, ..limit };
        if libc::setrlimit(libc::RLIMIT_NOFILE, &raised) == 0 { raised.rlim_cur } else { limit.rlim_cur }
    }
}

/// Asks for exact timers, and for a higher priority, which only root gets. Both are for the calling thread.
pub fn raise_priority() {
    // SAFETY: both calls take plain numbers.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, libc::gettid() as _, -15);
        libc::prctl(libc::PR_SET_TIMERSLACK, 1000u64);
    }
}

/// As `raise_priority`, and asks for a short time slice, with which Linux 6.12 and later run a thread as it wakes.
pub fn wake_promptly() {
    raise_priority();
    // SAFETY: all zeros is a valid sched_attr, whose size we state; the other calls take plain numbers.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        attr.size = size_of_val(&attr) as u32;
        attr.sched_nice = libc::getpriority(libc::PRIO_PROCESS, libc::gettid() as _);
        attr.sched_runtime = 100_000;
        libc::syscall(libc::SYS_sched_setattr, 0i64, &raw const attr, 0i64);
    }
}

pub fn tid() -> Pid {
    // SAFETY: gettid has no preconditions.
    unsafe { libc::gettid() }
}

/// The CPUs that whyslow was given, as they were before any `Placement`.
static ALLOWED_CPUS: LazyLock<libc::cpu_set_t> = LazyLock::new(|| {
    // SAFETY: all zeros is a valid set, and the call is given its size. If it fails, no placement succeeds.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
        allowed
    }
});

/// Keeps one of our threads or helpers to some of our CPUs, until this is dropped or another takes its place.
pub struct Placement(Pid);

impl Placement {
    /// `None` if there is no other CPU.
    pub fn avoiding(thread: Pid, cpu: u32) -> Option<Self> {
        Self::among(thread, |other| other != cpu as usize).then(|| Self(thread))
    }

    /// `None` if that CPU is not ours.
    pub fn on(thread: Pid, cpu: u32) -> Option<Self> {
        Self::among(thread, |other| other == cpu as usize).then(|| Self(thread))
    }

    fn among(thread: Pid, keeps: impl Fn(usize) -> bool) -> bool {
        let (mut kept, size) = (*ALLOWED_CPUS, size_of::<libc::cpu_set_t>());
        // SAFETY: each CPU's number is within the set, and the call is given its size.
        unsafe {
            (0..8 * size).filter(|cpu| !keeps(*cpu)).for_each(|cpu| libc::CPU_CLR(cpu, &mut kept));
            libc::sched_setaffinity(thread, size, &kept) == 0
        }
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        Self::among(self.0, |_| true);
    }
}

/// The width of the terminal on descriptor `fd`, if it is one.
pub fn terminal_columns(fd: &impl std::os::fd::AsFd) -> Option<usize> {
    Some(rustix::termios::tcgetwinsize(fd).ok()?.ws_col.into()).filter(|columns| *columns > 0)
}
