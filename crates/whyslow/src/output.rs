//! Writes a page or an export to the file that was named for it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use whyslow_formats::perf;

use crate::failure::Failure;

/// As a path, this is standard output.
pub const STDOUT: &str = "-";

/// Refuses a path that `write` would refuse, so that a long recording need not end in that.
pub fn check(path: &Path) -> Result<(), Failure> {
    let refusal = |why: &str| Err(Failure::new(format!("cannot write {}: {why}", path.display())));
    match () {
        _ if path == Path::new(STDOUT) => Ok(()),
        _ if path.is_dir() => refusal("it is a folder. Name a file"),
        _ if !folder_of(path).is_dir() => refusal("its folder does not exist"),
        _ if is_profile(path) => refusal("it is a profile, which would be lost. Name another file"),
        _ => Ok(()),
    }
}

/// A file that is there already stays whole until the new one is.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    check(path)?;
    let written = match fs::symlink_metadata(path) {
        _ if path == Path::new(STDOUT) => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        // A link, a pipe or a device is written through, not replaced.
        Ok(there) if !there.is_file() => fs::write(path, bytes),
        there => replace(path, bytes, there.map_or(0o666, |there| there.permissions().mode())),
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write {}: {error}", path.display())))
        }
        _ => Ok(()),
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(mode))
        .tempfile_in(folder_of(path))?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

fn is_profile(path: &Path) -> bool {
    let mut magic = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && (perf::is_perf_data(&magic) || magic == whyslow_profile::MAGIC)
}
