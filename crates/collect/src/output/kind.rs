//! Tells an earlier output, which may be replaced, from any other file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use whyslow_formats::perf;

use super::Readers;

#[derive(Clone, Copy)]
pub struct Kind {
    /// With its article, as in "a profile".
    pub name: &'static str,
    /// Is given up to `HEAD_BYTES` from the start of a file that is not empty.
    pub recognises: fn(&[u8]) -> bool,
    pub readers: Readers,
}

impl Kind {
    pub const HEAD_BYTES: usize = 1 << 20;
    pub const PROFILE: Self = Self::private("a profile", |head| head.starts_with(&whyslow_profile::MAGIC));

    pub const fn private(name: &'static str, recognises: fn(&[u8]) -> bool) -> Self {
        Self { name, recognises, readers: Readers::Owner }
    }

    pub const fn public(name: &'static str, recognises: fn(&[u8]) -> bool) -> Self {
        Self { name, recognises, readers: Readers::Everyone }
    }

    /// Fails if putting this kind of file at `path` would lose something else. Returns whether an earlier one is there.
    pub fn check(self, path: &Path) -> io::Result<bool> {
        let refusal = |what: &str| Err(io::Error::new(io::ErrorKind::AlreadyExists, what));
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            Err(error) => return Err(error),
            Ok(entry) if !entry.is_file() => return refusal("it is not a plain file, and would be lost"),
            Ok(entry) if entry.len() == 0 => return Ok(false),
            Ok(_) => {}
        }
        let head = read_head(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot tell whether it is {}: {error}", self.name))
        })?;
        if (self.recognises)(&head) {
            Ok(true)
        } else if (Self::PROFILE.recognises)(&head) {
            refusal("it is a profile, which would be lost")
        } else if perf::is_perf_data(&head[..head.len().min(8)]) {
            refusal("it is a profile from perf, which would be lost")
        } else {
            refusal(&format!("it is not {}, and would be lost", self.name))
        }
    }
}

fn read_head(path: &Path) -> io::Result<Vec<u8>> {
    // It may have become a link or a FIFO since it was looked at.
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let mut head = Vec::new();
    file.take(Kind::HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}
