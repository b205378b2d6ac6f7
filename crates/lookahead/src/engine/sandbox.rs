//! Takes from the worker everything that foreign code could misuse.
//!
//! Translated code already reaches only the copied pages and holds no system call, and a replay follows the same path.
//! This is the second wall.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_ulong, sock_filter};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const SECOND_ARGUMENT_OFFSET: u32 = 24;
const FOURTH_ARGUMENT_OFFSET: u32 = 40;

const fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

const fn skip(value: u32, if_equal: u8, otherwise: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | BPF_JEQ | BPF_K) as u16, jt: if_equal, jf: otherwise, k: value }
}

const fn verdict(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}

/// For a replay's pages: fresh memory, in the place of nothing else.
pub const MAP_FLAGS: i32 =
    libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE | libc::MAP_POPULATE;

/// Allows returning from a fault, exiting, a futex's plain wait and wake, and getting and giving back such memory.
static FILTER: [sock_filter; 15] = [
    load(ARCH_OFFSET),
    skip(AUDIT_ARCH_X86_64, 0, 11),
    load(NUMBER_OFFSET),
    skip(libc::SYS_rt_sigreturn as u32, 10, 0),
    skip(libc::SYS_exit_group as u32, 9, 0),
    skip(libc::SYS_munmap as u32, 8, 0),
    skip(libc::SYS_mmap as u32, 0, 2),
    load(FOURTH_ARGUMENT_OFFSET),
    skip(MAP_FLAGS as u32, 5, 4),
    skip(libc::SYS_futex as u32, 0, 3),
    load(SECOND_ARGUMENT_OFFSET),
    skip(libc::FUTEX_WAIT as u32, 2, 0),
    skip(libc::FUTEX_WAKE as u32, 1, 0),
    verdict(libc::SECCOMP_RET_KILL_PROCESS),
    verdict(libc::SECCOMP_RET_ALLOW),
];

/// Confines the calling process, and ties its life to that of the thread of `parent` that forked it.
///
/// # Safety
///
/// Closes every descriptor, so the caller must be a forked child that never returns to their owners.
pub unsafe fn confine(parent: libc::pid_t) -> bool {
    let program = libc::sock_fprog { len: FILTER.len() as u16, filter: FILTER.as_ptr().cast_mut() };
    // SAFETY: the only pointers passed are to the name and the filter, which the kernel copies.
    unsafe {
        let prctl = |option, first: c_ulong, second: c_ulong| {
            libc::prctl(option, first, second, 0 as c_ulong, 0 as c_ulong) == 0
        };
        close_descriptors();
        drop_capabilities();
        prctl(libc::PR_SET_NAME, c"whyslow-worker".as_ptr() as c_ulong, 0)
            && prctl(libc::PR_SET_DUMPABLE, 0, 0)
            && prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as c_ulong, 0)
            && libc::getppid() == parent
            && prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0)
            // Before Linux 5.16 a filter would otherwise keep loads from passing stores, and slow replays down.
            && (libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW, &raw const program) == 0
            || prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER.into(), &raw const program as c_ulong))
    }
}

unsafe fn close_descriptors() {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 0 };
    // SAFETY: the caller gives up its descriptors, and `limit` outlives the call that fills it.
    unsafe {
        // `close_range` needs Linux 5.9.
        if libc::syscall(libc::SYS_close_range, 0u32, u32::MAX, 0u32) != 0 {
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            for descriptor in 0..limit.rlim_cur.min(1 << 20) {
                libc::close(descriptor as i32);
            }
        }
    }
}

fn drop_capabilities() {
    const VERSION_3: u32 = 0x2008_0522;
    let mut header = [VERSION_3, 0];
    let empty_sets = [0u32; 6];
    // SAFETY: the arrays have the layout of the kernel's header and of its two sets of masks.
    unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), empty_sets.as_ptr()) };
}

#[cfg(test)]
mod tests {
    /// The wait status of a confined child that makes one system call and exits.
    fn status_after(number: libc::c_long, second_argument: i32) -> i32 {
        let (parent, word, mut status) = (std::process::id() as i32, 0u32, 0);
        // SAFETY: the child only makes system calls, and exits without returning.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let confined = super::confine(parent);
                libc::syscall(number, &raw const word, second_argument, 1, 0);
                libc::_exit(i32::from(!confined));
            }
            libc::waitpid(child, &mut status, 0);
        }
        status
    }

    #[test]
    fn only_the_handoff_is_allowed() {
        assert_eq!(status_after(libc::SYS_futex, libc::FUTEX_WAKE), 0);
        assert_eq!(libc::WTERMSIG(status_after(libc::SYS_futex, libc::FUTEX_REQUEUE)), libc::SIGSYS);
        assert_eq!(libc::WTERMSIG(status_after(libc::SYS_getpid, 0)), libc::SIGSYS);
        assert_eq!(libc::WTERMSIG(status_after(libc::SYS_mmap, 4096)), libc::SIGSYS);
    }
}
