//! Memory that other processes map too, through a path under /proc.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, getrlimit};

use crate::own_process;

/// Zeros, which take no room until they are touched.
pub struct SharedMemory {
    mapping: MmapRaw,
    file: File,
}

/// A file in memory, whose size nobody can shrink.
pub fn memory_file(name: &CStr, bytes: u64) -> io::Result<File> {
    // Trying would raise SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes) {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            "the file size limit (`ulimit -f`) is too low",
        ));
    }
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(bytes)?;
    fcntl_add_seals(&file, SealFlags::SHRINK)?;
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
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(&self.file, mode, 8 * words.start as u64, 8 * words.len() as u64)?)
    }
}
