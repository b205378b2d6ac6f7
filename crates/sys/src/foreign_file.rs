//! Opens files whose paths somebody else chose, such as those inside a binary.
//!
//! A path is resolved once, to a handle that cannot read. Every check is made on that handle, and only a regular file
//! is then opened through it. So nothing can be swapped in between, and no FIFO or device is ever opened.

use std::ffi::CString;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat, readlinkat};

use crate::own_process;

/// As in the kernel.
pub const MOST_LINKS: usize = 40;
const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;

/// Who chose a path. It may lead only where they could go themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Author {
    #[default]
    Anyone,
    User {
        uid: u32,
        gid: u32,
    },
}

impl Author {
    pub fn of(file: &Metadata) -> Self {
        Self::User { uid: file.uid(), gid: file.gid() }
    }

    pub fn owns(self, file: &Metadata) -> bool {
        matches!(self, Self::User { uid, .. } if uid == file.uid())
    }

    fn may(self, right: u32, file: &Metadata) -> bool {
        match self {
            Self::User { uid, .. } if uid == 0 || uid == file.uid() => true,
            Self::User { gid, .. } if gid == file.gid() => file.mode() >> 3 & right != 0,
            _ => file.mode() & right != 0,
        }
    }
}

/// Whether it belongs to us, to root, or to whoever ran us through sudo.
pub fn has_trusted_owner(file: &Metadata) -> bool {
    let our_uid = own_process::effective_uid();
    let is_invoker =
        || our_uid == 0 && std::env::var("SUDO_UID").is_ok_and(|id| id.parse() == Ok(file.uid()));
    [0, our_uid].contains(&file.uid()) || is_invoker()
}

/// A regular file that is not yet open.
pub struct Located {
    handle: File,
    pub metadata: Metadata,
}

impl Located {
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::new(handle(path, OFlags::empty())?)
    }

    /// As `at`, unless the last part of `path` is a symbolic link.
    pub fn exactly_at(path: &Path) -> io::Result<Self> {
        Self::new(handle(path, OFlags::NOFOLLOW)?)
    }

    /// Follows `path` as `author` would with `root` as the root folder, which neither `..` nor a link can leave.
    pub fn within(root: &Path, path: &Path, author: Author) -> io::Result<Self> {
        let parts = |path: &[u8]| Vec::from_iter(path.rsplit(|byte| *byte == b'/').map(<[u8]>::to_vec));
        let mut folders = vec![handle(root, OFlags::DIRECTORY)?];
        let (mut ahead, mut links) = (parts(path.as_os_str().as_bytes()), 0);
        while let Some(name) = ahead.pop() {
            match &name[..] {
                b"" | b"." => continue,
                b".." => {
                    folders.truncate((folders.len() - 1).max(1));
                    continue;
                }
                _ => {}
            }
            let entry = open_handle(&folders[folders.len() - 1], &name, OFlags::NOFOLLOW)?;
            let metadata = entry.metadata()?;
            if metadata.is_symlink() {
                links += 1;
                if links > MOST_LINKS {
                    return Err(io::Error::from_raw_os_error(libc::ELOOP));
                }
                let target = readlinkat(&entry, c"", [])?.into_bytes();
                if target.starts_with(b"/") {
                    folders.truncate(1);
                }
                ahead.extend(parts(&target));
            } else if !author.may(if ahead.is_empty() { READ } else { SEARCH }, &metadata) {
                return Err(io::ErrorKind::PermissionDenied.into());
            } else if ahead.is_empty() {
                return Self::new(entry);
            } else {
                folders.push(entry);
            }
        }
        Err(io::ErrorKind::IsADirectory.into())
    }

    fn new(handle: File) -> io::Result<Self> {
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        Ok(Self { handle, metadata })
    }

    fn link(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }

    /// Where it really is, with no links on the way.
    pub fn real_path(&self) -> io::Result<PathBuf> {
        std::fs::read_link(self.link())
    }

    /// For reading. Its owner cannot make this wait by holding a lease.
    pub fn open(&self) -> io::Result<File> {
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.link())
    }
}

fn handle(path: &Path, flags: OFlags) -> io::Result<File> {
    open_handle(CWD, path.as_os_str().as_bytes(), flags)
}

/// With musl, `OpenOptions` drops `O_PATH`.
fn open_handle(folder: impl AsFd, path: &[u8], flags: OFlags) -> io::Result<File> {
    Ok(openat(folder, CString::new(path)?, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// Each file holds its own name.
    fn tree() -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        let entries = [
            ("outside", 0o644),
            ("root/", 0o755),
            ("root/public", 0o644),
            ("root/private", 0o600),
            ("root/shared", 0o640),
            ("root/open/", 0o755),
            ("root/closed/", 0o700),
            ("root/closed/inner", 0o644),
        ];
        for (name, mode) in entries {
            let path = top.path().join(name);
            if name.ends_with('/') { fs::create_dir(&path) } else { fs::write(&path, name) }.unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        top
    }

    fn read(top: &tempfile::TempDir, path: &str, author: Author) -> Option<String> {
        let file = Located::within(&top.path().join("root"), path.as_ref(), author).ok()?;
        io::read_to_string(file.open().unwrap()).ok()
    }

    #[test]
    fn a_path_leads_only_where_its_author_could_go() {
        let top = tree();
        symlink("../closed/inner", top.path().join("root/open/link")).unwrap();
        let metadata = top.path().metadata().unwrap();
        let readable = |author: Author| {
            ["/public", "/shared", "/private", "/closed/inner", "/open/link"]
                .map(|path| read(&top, path, author).is_some())
        };
        assert_eq!(readable(Author::of(&metadata)), [true; 5]);
        assert_eq!(readable(Author::Anyone), [true, false, false, false, false]);
        let colleague = Author::User { uid: metadata.uid() + 1, gid: metadata.gid() };
        assert_eq!(readable(colleague), [true, true, false, false, false]);
    }

    #[test]
    fn nothing_leaves_the_root() {
        let top = tree();
        let link = |name: &str, target: &Path| symlink(target, top.path().join("root/open").join(name));
        link("escape", &top.path().join("outside")).unwrap();
        link("up", "../../outside".as_ref()).unwrap();
        link("absolute", "/public".as_ref()).unwrap();
        link("loop", "loop".as_ref()).unwrap();
        for path in ["/../outside", "/open/escape", "/open/up", "/open/loop", "/open", "/", "/public/x"] {
            assert_eq!(read(&top, path, Author::Anyone), None, "{path}");
        }
        for path in ["/open/absolute", "/../../public", "open/..//./public"] {
            assert_eq!(read(&top, path, Author::Anyone).as_deref(), Some("root/public"), "{path}");
        }
    }

    #[test]
    fn only_regular_files_are_found() {
        let top = tree();
        let [fifo, link] = ["fifo", "link"].map(|name| top.path().join(name));
        assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        symlink("outside", &link).unwrap();
        assert!(Located::at(&fifo).is_err() && Located::at("/dev/null".as_ref()).is_err());
        assert!(Located::within(top.path(), "/fifo".as_ref(), Author::Anyone).is_err());
        assert!(Located::at(&link).is_ok() && Located::exactly_at(&link).is_err());
    }
}
