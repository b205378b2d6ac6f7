//! Which system calls a burst may follow the real thread through.
//!
//! No stop lands in them. But while we are attached, a signal that the program ignores would, so a call that could
//! then return a short count is not followed. Nor is one that changes what the thread's signals do.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use whyslow_sys::{Pid, Sysno, procfs};

/// Above this, a read takes long enough to be interrupted partway.
const LARGEST_READ: u64 = 1 << 20;

pub fn may_follow(tid: Pid, number: u64, [first, _, third, fourth, ..]: [u64; 6]) -> bool {
    use Sysno::*;
    let has_flag = |flags: u64, flag: i32| flags & flag as u64 != 0;
    match Sysno::new(number as usize) {
        Some(read | pread64) => third <= LARGEST_READ || never_waits(tid, first),
        Some(recvfrom) => !has_flag(fourth, libc::MSG_WAITALL),
        Some(recvmsg) => !has_flag(third, libc::MSG_WAITALL),
        Some(sendto) if has_flag(fourth, libc::MSG_DONTWAIT) => true,
        Some(sendmsg) if has_flag(third, libc::MSG_DONTWAIT) => true,
        Some(write) if third <= libc::PIPE_BUF as u64 && is_pipe(tid, first) => true,
        Some(write | writev | pwrite64 | pwritev | sendto | sendmsg | sendfile | sendmmsg | recvmmsg) => {
            never_waits(tid, first)
        }
        Some(
            readv | preadv | accept | accept4 | epoll_wait | epoll_pwait | poll | ppoll | select | pselect6
            | futex,
        ) => true,
        Some(
            open | openat | close | stat | lstat | fstat | newfstatat | statx | access | faccessat
            | faccessat2 | readlink | readlinkat | getdents64 | getcwd | lseek | fcntl | epoll_ctl | socket
            | shutdown | getsockopt | setsockopt | getsockname | getpeername | brk | mmap | munmap | mremap
            | mprotect | madvise | getpid | getppid | gettid | getuid | geteuid | getrusage | times
            | clock_gettime | gettimeofday | sched_yield,
        ) => true,
        _ => false,
    }
}

/// Whether the call can put other code at an address.
pub fn may_change_code(number: u64) -> bool {
    matches!(Sysno::new(number as usize), Some(Sysno::mmap | Sysno::munmap | Sysno::mremap | Sysno::mprotect))
}

/// A short write to a pipe is all or nothing.
fn is_pipe(tid: Pid, descriptor: u64) -> bool {
    file_of(tid, descriptor).is_some_and(|file| file.file_type().is_fifo())
}

/// Whether the descriptor is non-blocking, a file, /dev/null or /dev/zero, on which no signal shortens a transfer.
fn never_waits(tid: Pid, descriptor: u64) -> bool {
    let is_null = |file: &Metadata| {
        file.file_type().is_char_device()
            && [3, 5].map(|minor| libc::makedev(1, minor)).contains(&file.rdev())
    };
    file_of(tid, descriptor)
        .is_some_and(|file| file.is_file() || file.file_type().is_block_device() || is_null(&file))
        || procfs::descriptor_flags(tid, descriptor).is_ok_and(|flags| flags & libc::O_NONBLOCK != 0)
}

fn file_of(tid: Pid, descriptor: u64) -> Option<Metadata> {
    std::fs::metadata(format!("/proc/{tid}/fd/{descriptor}")).ok()
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn may_write_to(file: &impl AsRawFd) -> bool {
        may_follow(
            std::process::id() as Pid,
            Sysno::write as u64,
            [file.as_raw_fd() as u64, 0, 1 << 20, 0, 0, 0],
        )
    }

    #[test]
    fn a_write_is_followed_only_if_it_cannot_block() {
        let (socket, _peer) = UnixStream::pair().unwrap();
        assert!(!may_write_to(&socket));
        socket.set_nonblocking(true).unwrap();
        assert!(may_write_to(&socket));
        assert!(may_write_to(&tempfile::tempfile().unwrap()));
    }
}
