//! What system calls mean to a user.

use whyslow_profile::Awaited;
use whyslow_sys::{Pid, Sysno, memory, procfs};

pub(super) const PAGE_FAULT_LABEL: &str = "page_fault";

/// The call's name. Comparing names spares us the calls that only some architectures have.
pub(super) fn name(number: u64) -> &'static str {
    Sysno::new(number as usize).map_or("unknown", |call| call.name())
}

/// The name of the frame that stands for a call.
pub(super) fn label(number: u64) -> String {
    format!("sys_{}", name(number))
}

/// The number of the call that returns to `pc`, if the instruction right before the call loads it.
pub(super) fn number_in_code(tid: Pid, pc: u64) -> Option<u64> {
    match memory::read_array(tid, pc.wrapping_sub(7)).ok().filter(|_| cfg!(target_arch = "x86_64"))? {
        [0xb8 | 0xc0, low, high, 0, 0, 0x0f, 0x05] => Some(u16::from_le_bytes([low, high]).into()),
        // xor eax, eax
        [.., 0x31, 0xc0, 0x0f, 0x05] => Some(0),
        _ => None,
    }
}

/// The call that `number` stands for, in a thread that left it for `pc`. The kernel says `restart_syscall` of one
/// that job control or a debugger has interrupted.
pub(super) fn resolve(tid: Pid, number: u64, pc: u64, args: &[u64; 6]) -> u64 {
    if name(number) != "restart_syscall" {
        return number;
    }
    let is_futex_wait =
        args[0] > 0xffff && matches!(args[1] as i32 & 0x7f, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
    let candidates = [number_in_code(tid, pc), is_futex_wait.then_some(Sysno::futex.id() as u64)];
    // No other call is resumed in this way.
    candidates
        .into_iter()
        .flatten()
        .find(|number| matches!(name(*number), "nanosleep" | "clock_nanosleep" | "poll" | "futex"))
        .unwrap_or(number)
}

/// What a thread that is blocked in a call waits for: its kind, and the same in words.
pub(super) fn reason(tid: Pid, number: u64, args: &[u64; 6]) -> (Awaited, String) {
    let descriptor = || match procfs::descriptor_target(tid, args[0]).unwrap_or_default() {
        target if target.starts_with("pipe:") => (Awaited::Other, "a pipe".into()),
        target if target.starts_with("socket:") => (Awaited::Other, "a socket".into()),
        target if target.starts_with("/dev/pts/") || target.starts_with("/dev/tty") => {
            (Awaited::Other, "the terminal".into())
        }
        target if target.contains("timerfd") => (Awaited::Timer, "a timer".into()),
        target if target.starts_with('/') => (Awaited::File, target),
        _ => (Awaited::Other, "a file descriptor".to_owned()),
    };
    let transfer = |direction: &str| {
        let (awaited, target) = descriptor();
        (awaited, format!("{direction} {target}"))
    };
    match name(number) {
        "futex" | "futex_wait" | "futex_waitv" => (Awaited::Thread, "a lock or another thread".into()),
        "nanosleep" | "clock_nanosleep" => (Awaited::Timer, "a timer (sleep)".into()),
        "select" | "pselect6" if args[0] == 0 => (Awaited::Timer, "a timer (sleep)".into()),
        "poll" | "ppoll" if args[1] == 0 => (Awaited::Timer, "a timer (sleep)".into()),
        "poll" | "ppoll" | "select" | "pselect6" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => {
            (Awaited::Events, "events on file descriptors".into())
        }
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "recvfrom" | "recvmsg" | "recvmmsg" => {
            transfer("input from")
        }
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendto" | "sendmsg" | "sendmmsg"
        | "sendfile" => transfer("output to"),
        "fsync" | "fdatasync" | "sync_file_range" | "syncfs" => {
            (Awaited::Sync, format!("the disk ({})", descriptor().1))
        }
        "sync" | "msync" => (Awaited::Sync, "the disk".into()),
        "accept" | "accept4" | "connect" => (Awaited::Other, "a connection".into()),
        "wait4" | "waitid" | "vfork" | "clone" | "clone3" => (Awaited::Child, "a child process".into()),
        "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => (Awaited::Process, "a signal".into()),
        "flock" | "fcntl" => (Awaited::Process, format!("a lock on {}", descriptor().1)),
        "semop" | "semtimedop" => (Awaited::Process, "a semaphore".into()),
        "io_uring_enter" | "io_getevents" | "io_pgetevents" => (Awaited::Events, "asynchronous I/O".into()),
        other => (Awaited::Other, format!("the {other} call")),
    }
}
