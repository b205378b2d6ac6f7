//! Writes a page, an export or other results to the path that was named for them, by the rules of
//! [`whyslow_collect::output`].

pub mod kinds;

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use whyslow_collect::output::{Destination, Draft, Kind, Readers, open_in_place};

use crate::console;
use crate::failure::Failure;

/// As a path, this is standard output.
pub const STDOUT: &str = "-";

/// Refuses a path that `write` would refuse, so that long work need not end in that.
pub fn check(path: &Path, kind: Kind) -> Result<(), Failure> {
    if path == Path::new(STDOUT) {
        return Ok(());
    }
    let checked = Destination::find(path).and_then(|destination| match destination {
        Destination::File(file) => Replacement::prepare(file, kind).map(drop),
        Destination::Stream(_) => Ok(()),
    });
    checked.map_err(|error| cannot_write(path, &error))
}

/// A file that is there already stays whole until the new one is.
pub fn write(path: &Path, kind: Kind, bytes: &[u8]) -> Result<(), Failure> {
    match OutputFile::open(path, kind)?.write(bytes) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(cannot_write(path, &error)),
        _ => Ok(()),
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    let path = path.display();
    Failure::new(match error.kind() {
        ErrorKind::NotFound => format!("cannot write {path}: its folder does not exist"),
        ErrorKind::IsADirectory => format!("cannot write {path}: {error}. Name a file"),
        ErrorKind::AlreadyExists => format!("cannot write {path}: {error}. Remove it, or name another place"),
        _ => format!("cannot write {path}: {error}"),
    })
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// An earlier output stays until the first write has succeeded.
pub struct OutputFile(State);

enum State {
    Prepared(Replacement),
    Open(File),
}

impl OutputFile {
    pub fn open(path: &Path, kind: Kind) -> Result<Self, Failure> {
        let state = || {
            if path == Path::new(STDOUT) {
                return Ok(State::Open(io::stdout().as_fd().try_clone_to_owned()?.into()));
            }
            match Destination::find(path)? {
                Destination::File(file) => Replacement::prepare(file, kind).map(State::Prepared),
                Destination::Stream(stream) => stream.open().map(State::Open),
            }
        };
        state().map(Self).map_err(|error| cannot_write(path, &error))
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.0 {
            State::Open(file) => file.write_all(bytes),
            State::Prepared(replacement) => replacement.commit(bytes).map(|file| self.0 = State::Open(file)),
        }
    }
}

struct Replacement {
    path: PathBuf,
    kind: Kind,
    /// `None` if the file may be written, but not its folder.
    draft: Option<Draft>,
}

impl Replacement {
    fn prepare(path: PathBuf, kind: Kind) -> io::Result<Self> {
        kind.check(&path)?;
        let draft = match Draft::beside(&path, kind.readers) {
            Err(error) if is_fixed_in_place(&error) && open_in_place(&path).is_ok() => None,
            draft => Some(draft?),
        };
        Ok(Self { path, kind, draft })
    }

    fn commit(&mut self, bytes: &[u8]) -> io::Result<File> {
        // A command may have run since it was prepared.
        self.kind.check(&self.path)?;
        if let Some(draft) = &mut self.draft {
            draft.file().write_all(bytes)?;
            match draft.rename(&self.path) {
                Err(error) if is_fixed_in_place(&error) => {}
                renamed => return renamed.and_then(|()| draft.file().try_clone()),
            }
        }
        let mut file = open_in_place(&self.path)?;
        if self.kind.readers == Readers::Owner {
            file.set_permissions(Permissions::from_mode(Readers::Owner.mode())).unwrap_or_else(|error| {
                console::say(&format!("cannot make {} private: {error}.", self.path.display()));
            });
        }
        file.set_len(0)?;
        file.write_all(bytes).map(|()| file)
    }
}

/// As when a single file is mounted into a container.
fn is_fixed_in_place(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
}
