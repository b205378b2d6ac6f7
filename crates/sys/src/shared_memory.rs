//! Memory that other processes map too, through a path under /proc.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

use crate::{check, own_process};

/// Zeros, which take no room until they are touched.
pub struct SharedMemory {
    mapping: MmapRaw,
    file: File,
}

/// A file in memory, whose size nobody can shrink.
pub fn memory_file(name: &CStr, bytes: u64) -> io::Result<File> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call takes a pointer to one rlimit.
    check(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
    // Trying would raise SIGXFSZ.
    if limit.rlim_cur < bytes {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            "the file size limit (`ulimit -f`) is too low",
        ));
    }
    // SAFETY: the name ends in a zero, and the new descriptor is ours alone.
    let file = unsafe {
        File::from_raw_fd(check(libc::memfd_create(
            name.as_ptr(),
            libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
        ))?)
    };
    file.set_len(bytes)?;
    // SAFETY: this command takes a plain number.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) })?;
    Ok(file)
}

/// How our own user's other processes can open a file that we hold.
pub fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", own_process::pid(), file.as_raw_fd())
}

impl SharedMemory {
    pub fn new(name: &CStr, words: usize) -> io::Result<Self> {
        let file = memory_file(name, 8 * words as u64)?;
        Ok(Self { mapping: MmapOptions::new().len(8 * words).no_reserve_swap().map_raw(&file)?, file })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the range is mapped and aligned while we live, the file cannot shrink, and any bits are valid.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), self.mapping.len() / 8) }
    }

    /// Makes these words zeros again, and gives their pages back.
    pub fn clear(&self, words: Range<usize>) -> io::Result<()> {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: the call takes plain numbers.
        check(unsafe {
            libc::fallocate(self.file.as_raw_fd(), mode, 8 * words.start as i64, 8 * words.len() as i64)
        })
        .map(drop)
    }
}
