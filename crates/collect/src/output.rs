//! The profile's file, and its place among the earlier ones.
//!
//! A new profile starts under a temporary name. It takes the real one as soon as recording has begun, so that it is
//! there if whyslow is killed, and gives it back if it cannot be written to the end.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub(crate) struct Output {
    path: PathBuf,
    file: File,
    state: State,
}

enum State {
    Temporary(PathBuf),
    Published {
        replaced_earlier: bool,
    },
    /// A device or a pipe, or a file that is complete: nothing to clean up.
    Settled,
}

impl Output {
    pub fn create(path: &Path) -> io::Result<Self> {
        match fs::metadata(path) {
            Ok(existing) if !existing.is_file() => {
                return Ok(Self {
                    path: path.into(),
                    file: File::options().write(true).open(path)?,
                    state: State::Settled,
                });
            }
            // A link keeps pointing where its owner wanted the profile.
            Ok(_) if path.is_symlink() => return Self::create(&path.canonicalize()?),
            _ => {}
        }
        let temporary = path.with_added_extension(format!("{}.new", std::process::id()));
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&temporary)?;
        Ok(Self { path: path.into(), file, state: State::Temporary(temporary) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    fn old_path(&self) -> PathBuf {
        self.path.with_added_extension("old")
    }

    /// Takes the real name; the profile that had it becomes `.old`.
    pub fn publish(&mut self) -> io::Result<()> {
        let State::Temporary(temporary) = &self.state else { return Ok(()) };
        let replaced_earlier = match fs::rename(&self.path, self.old_path()) {
            Ok(()) => true,
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            Err(error) => return Err(error),
        };
        fs::rename(temporary, &self.path)?;
        self.state = State::Published { replaced_earlier };
        Ok(())
    }

    /// Keeps the file. Dropping it instead puts the earlier profile back.
    pub fn keep(mut self) -> io::Result<File> {
        self.state = State::Settled;
        self.file.try_clone()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // This runs on the way to reporting some other error, which matters more than one here.
        let _ = match &self.state {
            State::Temporary(temporary) => fs::remove_file(temporary),
            State::Published { replaced_earlier: true } => fs::rename(self.old_path(), &self.path),
            State::Published { replaced_earlier: false } | State::Settled => Ok(()),
        };
    }
}
