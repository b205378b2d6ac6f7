//! A new file under a hidden name, until it is ready to take its real one.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Leaves room for an ending within the 255 bytes that a name may have.
const LONGEST_STEM_BYTES: usize = 230;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Owner,
    /// As far as the umask allows. Only for what says nothing about the user or their programs.
    Everyone,
}

impl Readers {
    pub fn mode(self) -> u32 {
        match self {
            Self::Owner => 0o600,
            Self::Everyone => 0o666,
        }
    }
}

/// It is removed unless it has been renamed.
pub struct Draft {
    file: File,
    hidden: Option<PathBuf>,
}

impl Draft {
    pub fn beside(path: &Path, readers: Readers) -> io::Result<Self> {
        let hidden = hidden_beside(path, &format!("{:08x}.new", fastrand::u32(..)));
        Ok(Self { file: create_new(&hidden, readers)?, hidden: Some(hidden) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Replaces whatever is at `path`, so [`super::Kind::check`] comes first.
    pub fn rename(&mut self, path: &Path) -> io::Result<()> {
        self.hidden.iter().try_for_each(|hidden| fs::rename(hidden, path))?;
        self.hidden = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // This runs on the way to reporting some other error, which matters more than one here.
        let _ = self.hidden.as_ref().map(fs::remove_file);
    }
}

/// A folder that is there already keeps its mode.
pub fn create_private_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(super) fn create_new(path: &Path, readers: Readers) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(readers.mode()).open(path)
}

/// `.NAME.ENDING`, which a report of the whole folder passes over.
pub(super) fn hidden_beside(path: &Path, ending: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let stem = &name[..name.len().min(LONGEST_STEM_BYTES)];
    path.with_file_name(OsStr::from_bytes(&[b".", stem, b".", ending.as_bytes()].concat()))
}
