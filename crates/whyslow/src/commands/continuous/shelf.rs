//! One recorder's files, in a folder that it may share with other recorders and with anything else.
//!
//! A profile is called `TIME-STREAM.data`, where the stream comes from the host and the service, and so outlasts a
//! restart or a new version. Only a plain file with exactly such a name, which starts as a profile does, is deleted.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use whyslow_collect::output::{create_private_folders, is_full};
use whyslow_render::calendar;
use whyslow_sys::disk;

use super::TRY_AGAIN;
use crate::failure::Failure;

/// Each 0 stands for a digit.
const STAMP: &str = "00000000T000000.000Z";
const LABEL_CHARACTERS: usize = 40;

pub struct Shelf {
    folder: PathBuf,
    stream: String,
    keep_bytes: u64,
    lock: Option<File>,
}

/// A profile that is being written. It is hidden from reports, and removed unless it is published.
pub struct Draft {
    path: PathBuf,
    name: String,
}

impl Draft {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The next window removes it if this cannot.
        let _ = fs::remove_file(&self.path);
    }
}

pub fn cannot_write(folder: &Path, error: &io::Error) -> Failure {
    let (fix, status) =
        if is_full(error) { ("Free some space", TRY_AGAIN) } else { ("Name a folder of yours with -o", 1) };
    Failure::new(format!("cannot write in {}: {error}. {fix}", folder.display())).with_status(status)
}

impl Shelf {
    pub fn new(folder: &Path, labels: &BTreeMap<String, String>, keep_bytes: u64) -> Self {
        let labels = ["host", "service"].map(|name| labels.get(name).map_or("", String::as_str));
        let plain = |label: &&str| {
            let replace =
                |letter: char| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '_' };
            String::from_iter(label.chars().take(LABEL_CHARACTERS).map(replace))
        };
        let mut parts = Vec::from_iter(labels.iter().filter(|label| !label.is_empty()).map(plain));
        // Labels that differ only in what was replaced or cut are still different streams.
        parts.push(format!("{:08x}", crc32fast::hash(labels.join("\0").as_bytes())));
        Self { folder: folder.into(), stream: parts.join("-"), keep_bytes, lock: None }
    }

    pub fn begin(&mut self) -> Result<Draft, Failure> {
        self.claim()?;
        self.remove_drafts().map_err(|error| self.failure(&error))?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let second = format!("{}T{}", calendar::date(now.as_secs()), calendar::time_of_day(now.as_secs()));
        let name =
            format!("{}.{:03}Z-{}.data", second.replace(['-', ':'], ""), now.subsec_millis(), self.stream);
        Ok(Draft { path: self.folder.join(format!(".{name}.part")), name })
    }

    /// Old profiles give way only here, to a new one that is whole. So a full disk costs none.
    pub fn publish(&self, draft: Draft) -> Result<(), Failure> {
        fs::rename(&draft.path, self.folder.join(&draft.name))
            .and_then(|()| self.prune(&draft.name))
            .and_then(|()| self.make_room(&draft.name, disk::free_bytes(&self.folder).unwrap_or(u64::MAX)))
            .map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &io::Error) -> Failure {
        cannot_write(&self.folder, error)
    }

    /// Makes the folder and takes the stream's lock: at first, and again if someone has removed them.
    fn claim(&mut self) -> Result<(), Failure> {
        let path = self.folder.join(format!(".{}.lock", self.stream));
        if self.lock.is_some() && path.exists() {
            return Ok(());
        }
        let opened = create_private_folders(&self.folder)
            .and_then(|()| File::options().append(true).create(true).mode(0o600).open(path));
        let lock = opened.map_err(|error| self.failure(&error))?;
        // Where files cannot be locked, recording is still worth more than not.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Failure::new(format!(
                "another whyslow records this host and service into {}. Give this one its own --label service=NAME",
                self.folder.display()
            )));
        }
        self.lock = Some(lock);
        Ok(())
    }

    /// What follows a profile's name, if `name` starts with one of this stream's.
    fn after_own_name<'a>(&self, name: &'a str) -> Option<&'a str> {
        let (stamp, rest) = name.split_at_checked(STAMP.len())?;
        let fits =
            |(byte, wanted): (u8, u8)| if wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted };
        let rest = rest.strip_prefix('-')?.strip_prefix(&self.stream)?.strip_prefix(".data")?;
        stamp.bytes().zip(STAMP.bytes()).all(fits).then_some(rest)
    }

    /// The plain files whose names pass `test`, with their sizes, oldest first.
    fn files(&self, test: impl Fn(&str) -> bool) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|name| test(name))?;
            Some((name, entry.metadata().ok().filter(fs::Metadata::is_file)?.len()))
        };
        let mut files = Vec::from_iter(fs::read_dir(&self.folder)?.flatten().filter_map(describe));
        files.sort();
        Ok(files)
    }

    fn profiles(&self) -> io::Result<Vec<(String, u64)>> {
        self.files(|name| self.after_own_name(name) == Some(""))
    }

    /// Those that a recorder left when it was killed.
    fn remove_drafts(&self) -> io::Result<()> {
        let is_draft = |name: &str| {
            let rest =
                name.strip_prefix('.').and_then(|name| self.after_own_name(name.trim_start_matches('.')));
            rest.is_some_and(|rest| rest == ".part" || rest.starts_with(".part."))
        };
        self.files(is_draft)?.iter().try_for_each(|(name, _)| remove(&self.folder.join(name)))
    }

    /// Frees about as much as the next profile will take, so that the history rolls on and does not shrink.
    fn make_room(&self, latest: &str, free_bytes: u64) -> io::Result<()> {
        let mut profiles = self.profiles()?;
        let Some(index) = profiles.iter().position(|(name, _)| name == latest) else { return Ok(()) };
        let (_, latest_bytes) = profiles.remove(index);
        self.remove_oldest(profiles, (2 * latest_bytes).saturating_sub(free_bytes))
    }

    /// `latest` stays even if it is too large, or the clock has gone back.
    fn prune(&self, latest: &str) -> io::Result<()> {
        let mut profiles = self.profiles()?;
        let excess = profiles.iter().map(|(_, bytes)| bytes).sum::<u64>().saturating_sub(self.keep_bytes);
        profiles.retain(|(name, _)| name != latest);
        self.remove_oldest(profiles, excess)
    }

    fn remove_oldest(&self, profiles: Vec<(String, u64)>, mut wanted_bytes: u64) -> io::Result<()> {
        for (name, bytes) in profiles {
            if wanted_bytes == 0 {
                break;
            }
            let (path, mut magic) = (self.folder.join(name), Vec::new());
            // A crash of the machine can leave a profile empty.
            let is_profile = File::open(&path).and_then(|file| file.take(8).read_to_end(&mut magic)).is_ok()
                && whyslow_profile::MAGIC.starts_with(&magic);
            if is_profile {
                remove(&path)?;
            }
            wanted_bytes = wanted_bytes.saturating_sub(bytes);
        }
        Ok(())
    }
}

/// Another program may be moving the profiles away.
fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[test]
fn only_the_streams_oldest_profiles_go() {
    let folder = tempfile::tempdir().unwrap();
    let shelf = |host: &str| Shelf::new(folder.path(), &[("host".into(), host.into())].into(), 350);
    let (ours, other) = (shelf("a/b"), shelf("a b"));
    let name = |shelf: &Shelf, day: u32| format!("202601{day:02}T000000.000Z-{}.data", shelf.stream);
    let profile = [&whyslow_profile::MAGIC[..], &[0; 92]].concat();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let foreign =
        [name(&other, 1), name(&ours, 1) + ".bak", format!("best-{}", name(&ours, 1)), "a.data".into()];
    foreign.iter().for_each(|name| write(name, &profile));
    write(&name(&ours, 1), b"notes");
    std::os::unix::fs::symlink("a.data", folder.path().join(name(&ours, 2))).unwrap();
    (3..=8).for_each(|day| write(&name(&ours, day), &profile));
    let days = || Vec::from_iter((1..=8).filter(|day| folder.path().join(name(&ours, *day)).exists()));

    ours.prune(&name(&ours, 4)).unwrap();
    assert_eq!(days(), [1, 2, 4, 7, 8]);
    ours.make_room(&name(&ours, 8), 200).unwrap();
    assert_eq!(days(), [1, 2, 4, 7, 8]);
    ours.make_room(&name(&ours, 8), 120).unwrap();
    assert_eq!(days(), [1, 2, 7, 8]);
    assert!(foreign.iter().all(|name| folder.path().join(name).exists()));
}
