//! Reads another process's memory without stopping it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::{Pid, check};

/// Fills `buffer` from `address` in thread `tid`, up to the first unreadable page. Returns the length read.
pub fn read(tid: Pid, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: `local` describes a buffer that we borrow mutably; `remote` is only an address in the other process.
    match check(unsafe { libc::process_vm_readv(tid, &local, 1, &remote, 1, 0) }) {
        Ok(length) => Ok(length as usize),
        // Some sandboxes refuse this call and still allow the file.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
            File::open(format!("/proc/{tid}/mem"))?.read_at(buffer, address)
        }
        Err(error) => Err(error),
    }
}

/// Exactly `N` bytes from `address`.
pub fn read_array<const N: usize>(tid: Pid, address: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    if read(tid, address, &mut bytes)? == N { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub fn page_size() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
