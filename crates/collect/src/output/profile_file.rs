//! The profile's file, and its place among the earlier ones.
//!
//! A recording first claims a name: the one that was asked for, or a numbered one if another recording has that. It
//! starts as a draft, and takes the name as soon as the command has started, so that it is there if whyslow is killed.
//! The profile that had the name becomes `.old`, and the one that was `.old` is only hidden until the new one is whole.
//! If that never happens, both get their names back, and what there is of the new one gets a numbered name.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::claim::{Claim, is_at};
use super::draft::{create_new, hidden_beside};
use super::{Destination, Draft, Kind, Readers, Spool, is_full};

/// After `sudo whyslow`, these cannot be read, and their names are all that says what they are.
const USUAL_NAMES: [&str; 3] = ["whyslow.data", "whyslow.data.old", ".whyslow.data.older"];

pub(crate) struct ProfileFile {
    spool: Spool,
    /// For reading it back.
    file: Option<File>,
    /// `None` for a stream.
    slot: Option<Slot>,
}

struct Slot {
    /// The path that was asked for, with its links followed.
    wanted: PathBuf,
    claim: Claim,
    /// Why `claim` is not for `wanted`.
    diverted: Option<String>,
    /// Until it is published.
    draft: Option<Draft>,
    /// The renames that made way for it.
    moves: Vec<(PathBuf, PathBuf)>,
}

/// Where a profile ended up.
pub enum Placement {
    AsNamed,
    Renamed {
        path: PathBuf,
        why: String,
    },
    /// Earlier profiles are as they were. `start` has the first part of this one.
    Unfinished {
        start: Option<PathBuf>,
        error: io::Error,
    },
}

/// While this lives, no other recording takes its name.
pub struct SavedProfile {
    pub placement: Placement,
    file: Option<File>,
    unwritten: Vec<u8>,
    _claim: Option<Claim>,
}

impl SavedProfile {
    /// The whole profile, even if its file is not whole. `None` if it went to a pipe or a device.
    pub fn contents(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
        Ok(match self.file.as_ref() {
            Some(mut file) => Some(Box::new(file.rewind().map(|()| file.chain(&self.unwritten[..]))?)),
            None if self.unwritten.is_empty() => None,
            None => Some(Box::new(&self.unwritten[..])),
        })
    }

    /// Writes the whole profile into a new file.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        let mut contents = self.contents()?.ok_or(io::ErrorKind::NotSeekable)?;
        let mut copy = create_new(path, Readers::Owner)?;
        io::copy(&mut contents, &mut copy).map(drop).inspect_err(|_| drop(fs::remove_file(path)))
    }
}

impl ProfileFile {
    /// Touches no earlier profile.
    pub fn create(path: &Path) -> io::Result<Self> {
        let wanted = match Destination::find(path)? {
            Destination::File(wanted) => wanted,
            Destination::Stream(stream) => return Ok(Self::on_stream(stream.open()?, path)),
        };
        let (claim, diverted) = match Claim::take(&wanted) {
            Some(claim) => (moves_to_vacate(&wanted).map(|_| claim)?, None),
            None => (Claim::spare(&wanted), Some("another recording was using it".into())),
        };
        let draft = match Draft::beside(&claim.path, Readers::Owner) {
            Err(error) if is_full(&error) => Err(error.kind()),
            draft => Ok(draft?),
        };
        let (spool, file) = match &draft {
            Ok(draft) => (Spool::to_file(Ok(draft.file().try_clone()?)), Some(draft.file().try_clone()?)),
            Err(kind) => (Spool::to_file(Err(*kind)), None),
        };
        let slot = Slot { wanted, claim, diverted, draft: draft.ok(), moves: Vec::new() };
        Ok(Self { spool, file, slot: Some(slot) })
    }

    fn on_stream(stream: File, path: &Path) -> Self {
        // A file that the shell has just made for the profile is as good as one of our own.
        let is_new_file = stream.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        if is_new_file {
            // It may be another user's, who then chose its mode.
            let _ = stream.set_permissions(Permissions::from_mode(Readers::Owner.mode()));
        }
        let file = is_new_file.then(|| File::open(path).ok()).flatten();
        Self { spool: Spool::to_stream(stream), file, slot: None }
    }

    pub fn spool(&self) -> Spool {
        self.spool.clone()
    }

    /// Takes the real name, unless the disk is full already.
    pub fn publish(&mut self) {
        if let Some(slot) = self.slot.as_mut().filter(|_| self.spool.catch_up().is_ok()) {
            // `finish` tries again, and reports a failure.
            let _ = slot.publish();
        }
    }

    /// `written` is how the writing to the spool ended.
    pub fn finish(self, written: io::Result<()>) -> io::Result<SavedProfile> {
        let written = written.and(self.spool.catch_up());
        let (file, unwritten) = (self.file, self.spool.take_waiting());
        let mut saved = SavedProfile { placement: Placement::AsNamed, file, unwritten, _claim: None };
        let Some(mut slot) = self.slot else { return written.map(|()| saved) };
        saved.placement = match written.and_then(|()| slot.complete(&saved)) {
            Ok(()) => match slot.diverted {
                Some(why) => Placement::Renamed { path: slot.claim.path.clone(), why },
                None => Placement::AsNamed,
            },
            Err(error) => Placement::Unfinished { start: slot.withdraw(saved.file.as_ref()), error },
        };
        Ok(SavedProfile { _claim: Some(slot.claim), ..saved })
    }
}

impl Slot {
    fn publish(&mut self) -> io::Result<()> {
        let Some(mut draft) = self.draft.take() else { return Ok(()) };
        let published =
            self.vacate().and_then(|()| draft.rename(&self.claim.path)).or_else(|error: io::Error| {
                self.undo_moves();
                self.divert(error.to_string());
                draft.rename(&self.claim.path)
            });
        self.draft = published.is_err().then_some(draft);
        published
    }

    fn vacate(&mut self) -> io::Result<()> {
        for (from, to) in moves_to_vacate(&self.claim.path)? {
            fs::rename(&from, &to)?;
            self.moves.push((from, to));
        }
        Ok(())
    }

    fn divert(&mut self, why: String) {
        (self.claim, self.diverted) = (Claim::spare(&self.wanted), Some(why));
    }

    fn undo_moves(&mut self) {
        for (from, to) in std::mem::take(&mut self.moves).into_iter().rev() {
            if fs::symlink_metadata(&from).is_err() {
                // If it fails, the profile is still there under its other name.
                let _ = fs::rename(to, from);
            }
        }
    }

    fn holds(&self, file: Option<&File>) -> bool {
        file.is_some_and(|file| is_at(file, &self.claim.path))
    }

    /// Leaves the whole profile at the claimed path, and only then lets the oldest one go.
    fn complete(&mut self, saved: &SavedProfile) -> io::Result<()> {
        // The command may have removed or replaced the file, as `make clean` might.
        if self.publish().is_err() || !self.holds(saved.file.as_ref()) {
            if !self.claim.is_vacant() {
                self.divert("it was replaced during the run".into());
            }
            saved.copy_to(&self.claim.path)?;
        }
        if let [(_, oldest), _] = &self.moves[..] {
            // If it stays, the next recording removes it.
            let _ = fs::remove_file(oldest);
        }
        Ok(())
    }

    /// Gives the earlier profiles their names back. Returns where the start of the new one is, if it can be opened.
    fn withdraw(&mut self, file: Option<&File>) -> Option<PathBuf> {
        let opens = |mut file: &File| {
            file.rewind().is_ok() && whyslow_profile::read(io::BufReader::new(file)).is_ok()
        };
        let spare = file.is_some_and(opens).then(|| Claim::spare(&self.wanted));
        let kept = match (self.draft.take(), spare) {
            (Some(mut draft), Some(spare)) => draft.rename(&spare.path).ok().map(|()| spare.path.clone()),
            (None, Some(spare)) if self.holds(file) => {
                let is_moved = fs::rename(&self.claim.path, &spare.path).is_ok();
                Some(if is_moved { spare.path.clone() } else { self.claim.path.clone() })
            }
            (None, None) if self.holds(file) => {
                let _ = fs::remove_file(&self.claim.path);
                None
            }
            _ => None,
        };
        self.undo_moves();
        kept
    }
}

/// The renames that free `path`, in order. Fails if one would replace anything but a profile.
fn moves_to_vacate(path: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let (old, older) = (path.with_added_extension("old"), hidden_beside(path, "older"));
    let in_the_way = |path: &Path| {
        has_profile(path).map_err(|error| {
            io::Error::new(error.kind(), format!("{} is in the way: {error}", path.display()))
        })
    };
    if !has_profile(path)? {
        Ok(Vec::new())
    } else if !in_the_way(&old)? {
        Ok(vec![(path.into(), old)])
    } else {
        in_the_way(&older)?;
        Ok(vec![(old.clone(), older), (path.into(), old)])
    }
}

fn has_profile(path: &Path) -> io::Result<bool> {
    let has_usual_name = USUAL_NAMES.iter().any(|name| path.ends_with(name));
    match Kind::PROFILE.check(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && has_usual_name => Ok(true),
        checked => checked,
    }
}
