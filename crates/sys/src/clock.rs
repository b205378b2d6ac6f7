//! The one clock that all recorded times use.

/// Nanoseconds on `CLOCK_MONOTONIC`, which perf events and jitdump files are stamped with too.
pub fn now_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// The CPU time of the calling thread, for measuring work on a machine that may be busy with other things.
pub fn own_cpu_ns() -> u64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The CPU time of all the threads of a process. That of one which is on a CPU can be a scheduler tick old.
pub fn process_cpu_ns(pid: crate::Pid) -> Option<u64> {
    let mut clock = 0;
    // SAFETY: `clock` is a valid place to write to.
    (unsafe { libc::clock_getcpuclockid(pid, &mut clock) } == 0).then(|| read(clock)).filter(|ns| *ns > 0)
}

pub(crate) fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place to write to. It stays 0 for a clock that does not exist.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The processor's own counter of time, read once the instructions before it are done.
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has both instructions, and they change no memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
    // SAFETY: Linux lets programs read this register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        let ticks;
        std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack));
        ticks
    }
}

/// The rate of `ticks`.
pub fn ticks_hz() -> Option<f64> {
    #[cfg(target_arch = "x86_64")]
    let hz = tsc_hz()?;
    // SAFETY: Linux lets programs read this register.
    #[cfg(target_arch = "aarch64")]
    let hz = unsafe {
        let hz: u64;
        std::arch::asm!("mrs {}, cntfrq_el0", out(reg) hz, options(nomem, nostack));
        hz as f64
    };
    (hz > 0.0).then_some(hz)
}

/// The rate of x86's time-stamp counter, which is that of the reference cycles. It takes 2 ms to measure.
pub fn tsc_hz() -> Option<f64> {
    if !cfg!(target_arch = "x86_64") {
        return None;
    }
    // Of several tries, the one that nothing interrupted.
    let stamp = || {
        let tries = (0..8).map(|_| (now_ns(), ticks(), now_ns()));
        tries
            .min_by_key(|(before, _, after)| after - before)
            .map(|(before, ticks, after)| (before.midpoint(after), ticks))
    };
    let (start_ns, start) = stamp()?;
    std::thread::sleep(std::time::Duration::from_millis(2));
    let (end_ns, end) = stamp()?;
    Some(end.checked_sub(start)? as f64 / (end_ns - start_ns) as f64 * 1e9)
}

/// The length of the ticks in which /proc counts user and system time.
pub fn proc_tick_ns() -> u64 {
    // SAFETY: sysconf has no preconditions.
    1_000_000_000 / unsafe { libc::sysconf(libc::_SC_CLK_TCK) }.max(1) as u64
}

/// The time between two of the scheduler's ticks.
pub fn scheduler_tick_ns() -> u64 {
    let mut length = timespec(0);
    // SAFETY: `length` is a valid place to write to.
    unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC_COARSE, &mut length) };
    (length.tv_nsec as u64).max(1)
}

pub(crate) fn timespec(ns: u64) -> libc::timespec {
    libc::timespec { tv_sec: (ns / 1_000_000_000) as _, tv_nsec: (ns % 1_000_000_000) as _ }
}
