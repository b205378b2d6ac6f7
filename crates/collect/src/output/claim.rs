//! Keeps overlapping recordings from using one name.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::destination::is_same_file;
use super::draft::{Readers, create_new, hidden_beside};

/// The right to a profile's name and to its `.old`. The kernel ends it if whyslow is killed.
///
/// The lock is on an empty file of its own: the profile may not exist yet, and other users cannot open it.
pub(super) struct Claim {
    pub path: PathBuf,
    lock: Option<(File, PathBuf)>,
}

impl Claim {
    /// `None` if another recording has it.
    pub fn take(path: &Path) -> Option<Self> {
        let is_old = path.extension().is_some_and(|ending| ending == "old");
        let lock_path = hidden_beside(&if is_old { path.with_extension("") } else { path.into() }, "lock");
        let lock = loop {
            // Where nothing can be locked, recording is still worth more than not.
            let Ok(opened) = open_lock(&lock_path) else { break None };
            let Some(file) = opened else { continue };
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return None;
            }
            // Its last holder may have removed it between our opening and locking it.
            if is_at(&file, &lock_path) {
                break Some((file, lock_path));
            }
        };
        Some(Self { path: path.into(), lock })
    }

    /// The first of `PATH.2`, `PATH.3`… that nothing has.
    pub fn spare(path: &Path) -> Self {
        let mut number = 1u64;
        loop {
            number += 1;
            let claim = Self::take(&path.with_added_extension(number.to_string()));
            if let Some(claim) = claim.filter(Self::is_vacant) {
                return claim;
            }
        }
    }

    pub fn is_vacant(&self) -> bool {
        fs::symlink_metadata(&self.path).is_err()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some((file, path)) = &self.lock else { return };
        if is_at(file, path) && file.metadata().is_ok_and(|lock| lock.is_file() && lock.len() == 0) {
            // One that stays is used again.
            let _ = fs::remove_file(path);
        }
    }
}

/// `None` if it was removed just now.
fn open_lock(path: &Path) -> io::Result<Option<File>> {
    match create_new(path, Readers::Owner) {
        Ok(file) => {
            // Some file systems have no modes.
            let _ = file.set_permissions(Permissions::from_mode(0o644));
            Ok(Some(file))
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            // NFS locks only what is open for writing, which another user's file cannot be.
            let open = |writes| File::options().read(true).write(writes).custom_flags(flags).open(path);
            match open(true).or_else(|_| open(false)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                opened => opened.map(Some),
            }
        }
        Err(error) => Err(error),
    }
}

pub(super) fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::symlink_metadata(path)), (Ok(file), Ok(entry)) if is_same_file(&file, &entry))
}
