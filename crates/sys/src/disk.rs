//! The room on a file system.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// What an ordinary user may still write under `folder`. Root's reserve is for emergencies, and is left out.
pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let folder = File::open(folder)?;
    // SAFETY: all zeros is a valid statvfs, and the call writes one through the pointer.
    let facts = unsafe {
        let mut facts: libc::statvfs = std::mem::zeroed();
        crate::check(libc::fstatvfs(folder.as_raw_fd(), &mut facts))?;
        facts
    };
    // Some network file systems tell no sizes.
    Ok(if facts.f_blocks == 0 { u64::MAX } else { facts.f_bavail.saturating_mul(facts.f_frsize) })
}
