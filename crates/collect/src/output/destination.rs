//! Where a path that the user named for output really leads.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use whyslow_sys::foreign_file::{MOST_LINKS, has_trusted_owner};

pub enum Destination {
    /// A plain file, or nothing yet. Links have been followed, so that they keep pointing at the output.
    File(PathBuf),
    Stream(Stream),
}

/// A device, a pipe or an open descriptor. It is written to, and never replaced or emptied.
pub struct Stream {
    path: PathBuf,
    entry: Metadata,
}

impl Destination {
    /// Opens nothing, since the reader of a FIFO would take that for the output.
    pub fn find(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let Some(entry) = fs::symlink_metadata(&path).ok().filter(|entry| !entry.is_file()) else {
                return Ok(Self::File(path));
            };
            if entry.is_dir() {
                return Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder"));
            }
            check_owner(&entry)?;
            // Such as /proc/self/fd/1, which can lead to a pipe that has no path.
            let is_descriptor = fs::metadata("/proc/self").is_ok_and(|proc| proc.dev() == entry.dev());
            if !entry.is_symlink() || is_descriptor {
                return Ok(Self::Stream(Stream { path, entry }));
            }
            path = path.parent().unwrap_or(&path).join(fs::read_link(&path)?);
        }
        Err(io::Error::from_raw_os_error(libc::ELOOP))
    }
}

/// Another user could send the output over a file of ours with a link, or get a copy of it with a FIFO.
fn check_owner(entry: &Metadata) -> io::Result<()> {
    // Only root can make a device, and a terminal belongs to whoever logged in.
    if has_trusted_owner(entry) || entry.file_type().is_char_device() {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::PermissionDenied,
        "another user has put a link or a special file there",
    ))
}

impl Stream {
    pub fn open(&self) -> io::Result<File> {
        if self.entry.is_symlink() {
            return self.open_descriptor();
        }
        let file = File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(&self.path)?;
        if !is_same_file(&file.metadata()?, &self.entry) {
            return Err(io::Error::other("it was replaced while it was being opened"));
        }
        Ok(file)
    }

    /// A standard stream is shared rather than opened again, so that what else is written to it is not overwritten.
    fn open_descriptor(&self) -> io::Result<File> {
        let target = fs::metadata(&self.path)?;
        let standard = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
        let mut standard = standard.into_iter().flatten().map(File::from);
        standard
            .find(|file| file.metadata().is_ok_and(|file| is_same_file(&file, &target)))
            .map_or_else(|| File::options().append(true).open(&self.path), Ok)
    }
}

/// For writing over a plain file that cannot be replaced.
pub fn open_in_place(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.nlink() > 1 {
        return Err(io::Error::other("it can only be overwritten, which would change its hard links too"));
    }
    Ok(file)
}

pub(super) fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}
