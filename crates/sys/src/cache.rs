//! Keeps what is slow to work out, for the user's later runs.
//!
//! An entry is a file that ends with its *stamp*, which says what it was made from. One with another stamp is absent.
//! Nothing here fails: without a cache, the work is merely done again.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, io};

use rustix::process::{Resource, getrlimit};

use crate::{mapped_file, own_process, procfs};

/// Beyond this, the entries that were used longest ago are removed.
const MOST_BYTES: u64 = 256 << 20;
/// An entry takes at most one part in this many of the free space, which the program may need.
const FREE_SPACE_RATIO: u64 = 64;

static OF_USER: LazyLock<Cache> = LazyLock::new(|| {
    let folder = |name: &str| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let usual = folder("XDG_CACHE_HOME").or(folder("HOME").map(|home| home.join(".cache")));
    // Under sudo, the home can be another user's.
    let is_ours = |base: &PathBuf| {
        let nearest = base.ancestors().find_map(|folder| fs::metadata(folder).ok());
        nearest.is_some_and(|folder| folder.uid() == own_process::effective_uid())
    };
    let spare = env::temp_dir().join(format!("whyslow-cache-{}", own_process::effective_uid()));
    Cache::in_first_of(usual.filter(is_ours).map(|base| base.join("whyslow/kept")).into_iter().chain([spare]))
});

pub struct Cache {
    folder: Option<PathBuf>,
    most_bytes: u64,
}

pub struct Entry {
    /// They stay mapped for as long as the process lives.
    pub bytes: &'static [u8],
    pub age: Duration,
}

/// It is different after each boot. In a stamp, it also guards against a file that a crash has left half written.
pub fn boot_id() -> Option<String> {
    procfs::kernel_setting("random/boot_id")
}

fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.uid() == own_process::effective_uid() && metadata.mode() & 0o077 == 0
}

fn trailer(stamp: &str) -> String {
    format!("\n# whyslow {}: {stamp}\n", env!("CARGO_PKG_VERSION"))
}

impl Cache {
    /// In the user's cache folder or, where that cannot be written, in the temporary one.
    pub fn of_user() -> &'static Self {
        &OF_USER
    }

    /// Takes the first that can be written, and that nobody else can enter.
    pub fn in_first_of(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let is_usable = |folder: &PathBuf| {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
                && fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir() && is_private(&found))
                && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
        };
        Self { folder: folders.into_iter().find(is_usable), most_bytes: MOST_BYTES }
    }

    pub fn get(&self, name: &str, stamp: &str) -> Option<Entry> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file =
            OpenOptions::new().read(true).custom_flags(flags).open(self.folder.as_ref()?.join(name)).ok()?;
        let metadata = file.metadata().ok().filter(is_private)?;
        let bytes = mapped_file::map(&file).ok()?.strip_suffix(trailer(stamp).as_bytes())?;
        Some(Entry { bytes, age: metadata.modified().ok()?.elapsed().unwrap_or(Duration::MAX) })
    }

    /// Returns whether it was kept.
    pub fn put(&self, name: &str, stamp: &str, bytes: &[u8]) -> bool {
        let trailer = trailer(stamp);
        let size = (bytes.len() + trailer.len()) as u64;
        // A write beyond the limit on file sizes would raise a signal.
        let largest = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX).min(self.most_bytes / 4);
        let Some(folder) = self.folder.as_ref().filter(|_| size <= largest) else { return false };
        let free_bytes =
            rustix::fs::statvfs(folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if size > free_bytes / FREE_SPACE_RATIO {
            return false;
        }
        trim(folder, self.most_bytes - size);
        // Another whyslow may be reading the entry.
        let draft = folder.join(format!("{name}.{}", own_process::tid()));
        let write = |mut file: File| -> io::Result<()> {
            file.write_all(bytes)?;
            file.write_all(trailer.as_bytes())?;
            fs::rename(&draft, folder.join(name))
        };
        let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft);
        created.and_then(write).inspect_err(|_| drop(fs::remove_file(&draft))).is_ok()
    }
}

fn trim(folder: &Path, most_bytes: u64) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))));
    files.sort_by_key(|(file, _)| std::cmp::Reverse(file.accessed().ok()));
    let mut total = 0;
    for (file, path) in files {
        total += file.len();
        if total > most_bytes {
            // Another whyslow may have been quicker.
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_entry_is_found_only_with_its_stamp() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::in_first_of([home.path().join("a/b")]);
        assert!(cache.put("name", "one", b"text"));
        let get = |name, stamp| cache.get(name, stamp).map(|entry| entry.bytes);
        assert_eq!(
            [get("name", "one"), get("name", "two"), get("other", "one")],
            [Some(&b"text"[..]), None, None]
        );
    }

    #[test]
    fn a_folder_that_others_can_enter_or_that_is_a_link_is_passed_over() {
        let home = tempfile::tempdir().unwrap();
        let [open, link, file, good] = ["open", "link", "file", "good"].map(|name| home.path().join(name));
        fs::create_dir(&open).unwrap();
        fs::set_permissions(&open, fs::Permissions::from_mode(0o777)).unwrap();
        DirBuilder::new().mode(0o700).create(&good).unwrap();
        std::os::unix::fs::symlink(&good, &link).unwrap();
        fs::write(&file, "").unwrap();
        assert_eq!(Cache::in_first_of([open.clone(), link, file, good.clone()]).folder, Some(good));
        assert!(!Cache::in_first_of([open]).put("name", "", b""));
    }

    #[test]
    fn it_stays_within_its_size() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache { most_bytes: 4000, ..Cache::in_first_of([home.path().join("kept")]) };
        assert!((0..10).all(|name| cache.put(&name.to_string(), "", &[0; 900])));
        assert!(!cache.put("large", "", &[0; 1000]));
        assert_eq!(fs::read_dir(home.path().join("kept")).unwrap().count(), 4);
        assert!(cache.get("9", "").is_some());
    }
}
