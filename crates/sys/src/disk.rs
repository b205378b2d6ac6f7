//! The room on a file system.

use std::fs::File;
use std::io;
use std::path::Path;

/// What an ordinary user may still write under `folder`. Root's reserve is for emergencies, and is left out.
pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let facts = rustix::fs::fstatvfs(File::open(folder)?)?;
    // Some network file systems tell no sizes.
    Ok(if facts.f_blocks == 0 { u64::MAX } else { facts.f_bavail.saturating_mul(facts.f_frsize) })
}
