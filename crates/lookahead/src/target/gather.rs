//! Reads scattered parts of another process's memory in one system call.

use std::io;

use whyslow_sys::Pid;

pub const MOST_PARTS: usize = 1024;

/// Fills `buffer` from addresses and lengths in turn, as far as they are readable. Returns the length read.
pub fn read(tid: Pid, parts: impl Iterator<Item = (u64, usize)>, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote: Vec<_> =
        parts.map(|(address, iov_len)| libc::iovec { iov_base: address as *mut _, iov_len }).collect();
    // SAFETY: `local` describes a buffer that we borrow mutably; `remote` holds only addresses in the other process.
    let length = unsafe { libc::process_vm_readv(tid, &local, 1, remote.as_ptr(), remote.len() as _, 0) };
    usize::try_from(length).map_err(|_| io::Error::last_os_error())
}
