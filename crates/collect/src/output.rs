//! The profile's file, and its place among the earlier ones.
//!
//! A new profile starts under a temporary name. It takes the real one as soon as recording has begun, so that it is
//! there if whyslow is killed, and gives it back if it cannot be written to the end.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use whyslow_sys::foreign_file::{MOST_LINKS, has_trusted_owner};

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

/// Another user could send the profile over a file of ours with a link, or get a copy of it with a FIFO.
fn check_owner(entry: &fs::Metadata) -> io::Result<()> {
    // Only root can make a device, and a terminal belongs to whoever logged in.
    if has_trusted_owner(entry) || entry.file_type().is_char_device() {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::PermissionDenied,
        "another user has put a link or a special file there",
    ))
}

impl Output {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let Some(entry) = fs::symlink_metadata(&path).ok().filter(|entry| !entry.is_file()) else {
                return Self::create_file(&path);
            };
            check_owner(&entry)?;
            // Such as /proc/self/fd/1, which can lead to a pipe that has no path.
            let is_descriptor = fs::metadata("/proc/self").is_ok_and(|own| own.dev() == entry.dev());
            if !entry.is_symlink() || (is_descriptor && !path.is_file()) {
                let flags = if is_descriptor { 0 } else { libc::O_NOFOLLOW };
                let file = File::options().write(true).custom_flags(flags).open(&path)?;
                if !is_descriptor && file.metadata()?.ino() != entry.ino() {
                    return Err(io::Error::other("it was replaced while it was being opened"));
                }
                return Ok(Self { path, file, state: State::Settled });
            }
            // A link keeps pointing where its owner wanted the profile.
            path = path.parent().unwrap_or(&path).join(fs::read_link(&path)?);
        }
        Err(io::Error::from_raw_os_error(libc::ELOOP))
    }

    fn create_file(path: &Path) -> io::Result<Self> {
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
