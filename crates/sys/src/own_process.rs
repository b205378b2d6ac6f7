//! Facts about, and settings of, whyslow's own process.

use crate::Pid;

pub fn pid() -> Pid {
    std::process::id() as Pid
}

pub fn effective_uid() -> u32 {
    // SAFETY: geteuid has no preconditions.
    unsafe { libc::geteuid() }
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

/// Keeps the calling thread off one CPU, if it has another, until this is dropped.
pub struct AvoidedCpu(libc::cpu_set_t);

impl AvoidedCpu {
    pub fn new(cpu: u32) -> Option<Self> {
        // SAFETY: all zeros is a valid set, the calls are given its size, and the CPU's number is within it.
        unsafe {
            let mut allowed: libc::cpu_set_t = std::mem::zeroed();
            let size = size_of_val(&allowed);
            if libc::sched_getaffinity(0, size, &mut allowed) != 0 || cpu as usize >= 8 * size {
                return None;
            }
            let mut others = allowed;
            libc::CPU_CLR(cpu as usize, &mut others);
            (libc::sched_setaffinity(0, size, &others) == 0).then_some(Self(allowed))
        }
    }
}

impl Drop for AvoidedCpu {
    fn drop(&mut self) {
        // SAFETY: the call is given the set's size.
        unsafe { libc::sched_setaffinity(0, size_of_val(&self.0), &self.0) };
    }
}

/// The width of the terminal on descriptor `fd`, if it is one.
pub fn terminal_columns(fd: &impl std::os::fd::AsRawFd) -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this ioctl writes one winsize.
    let result = unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
    (result == 0 && size.ws_col > 0).then_some(size.ws_col as usize)
}
