//! Finds the profiles in folders, and reads a few at a time.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use whyslow_analysis::Selection;
use whyslow_analysis::fleet::{Digest, has_labels};
use whyslow_formats::perf;
use whyslow_profile::Parts;

use crate::failure::Failure;
use crate::input::{self, FilterArgs, Needs, SymbolArgs};
use crate::progress::Progress;
use crate::units;

/// Each holds a whole profile.
const MOST_READERS: usize = 8;
/// For each reader, so that one large profile does not hold the others up.
const WAITING_DIGESTS: usize = 4;

#[derive(clap::Args)]
#[group(skip)]
pub struct ManyArgs {
    /// Only the profiles that have this label; the value takes *
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = units::label)]
    labels: Vec<(String, String)>,
}

pub struct Sources<'a> {
    pub paths: &'a [PathBuf],
    pub many: &'a ManyArgs,
    pub filter: &'a FilterArgs,
    pub symbols: &'a SymbolArgs,
}

struct Found {
    path: PathBuf,
    /// A file that was asked for by name must open. One among many in a folder need not.
    is_named: bool,
}

/// The files that were left out, and why the first one was.
#[derive(Default)]
struct Skipped(usize, String);

impl Skipped {
    fn add(&mut self, why: String) {
        self.0 += 1;
        if self.0 == 1 {
            self.1 = why;
        }
    }
}

fn magic(path: &Path) -> io::Result<Vec<u8>> {
    let mut magic = Vec::new();
    File::open(path)?.take(8).read_to_end(&mut magic).map(|_| magic)
}

/// With `--threads` or `--kcore`, perf writes one profile as a folder.
fn is_folder_of_profiles(path: &Path) -> bool {
    let data = path.join("data");
    path.is_dir() && !(data.is_file() && magic(&data).is_ok_and(|start| perf::is_perf_data(&start)))
}

/// Hidden files are left out, and links to folders are not followed.
fn search(folder: &Path, found: &mut Vec<Found>, skipped: &mut Skipped) {
    let mut entries = match fs::read_dir(folder) {
        Ok(entries) => Vec::from_iter(entries.flatten()),
        Err(error) => return skipped.add(format!("cannot open {}: {error}", folder.display())),
    };
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let is_profile = |magic: Vec<u8>| magic == whyslow_profile::MAGIC || perf::is_perf_data(&magic);
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            search(&path, found, skipped);
        } else if path.is_file() && magic(&path).map_or(true, is_profile) {
            found.push(Found { path, is_named: false });
        }
    }
}

impl Sources<'_> {
    pub fn are_many(&self) -> bool {
        self.paths.len() > 1
            || !self.many.labels.is_empty()
            || self.paths.iter().any(|path| is_folder_of_profiles(path))
    }

    /// Gives each profile's digest to `take`, in a repeatable order. Returns warnings.
    pub fn read(
        &self,
        mut take: impl FnMut(&Path, Digest) -> Result<(), Failure>,
    ) -> Result<Vec<String>, Failure> {
        let mut skipped = Skipped::default();
        let found = &self.find(&mut skipped);
        let readers = thread::available_parallelism().map_or(1, usize::from).min(MOST_READERS);
        let (mut progress, mut taken) = (Progress::new(false), 0);
        thread::scope(|scope| {
            let start = |first: usize| {
                let (sender, receiver) = mpsc::sync_channel(WAITING_DIGESTS);
                let mut files = found.iter().skip(first).step_by(readers);
                scope.spawn(move || {
                    files.try_for_each(|file| sender.send(self.digest(&file.path)).map_err(drop))
                });
                receiver
            };
            let results = Vec::from_iter((0..readers).map(start));
            for (index, file) in found.iter().enumerate() {
                progress.draw(&format!("reading profile {} of {}…", index + 1, found.len()));
                let crashed =
                    |_| Failure::new(format!("reading {} crashed. Please report this", file.path.display()));
                match results[index % readers].recv().map_err(crashed)? {
                    Ok(Some(digest)) => {
                        take(&file.path, digest)?;
                        taken += 1;
                    }
                    Ok(None) => {}
                    Err(failure) if file.is_named => return Err(failure),
                    Err(failure) => skipped.add(failure.message().into()),
                }
            }
            Ok(())
        })?;
        match skipped {
            Skipped(0, _) if taken > 0 => Ok(Vec::new()),
            Skipped(1, why) if taken > 0 => Ok(vec![format!("One file is left out: {why}.")]),
            Skipped(count, why) if taken > 0 => {
                Ok(vec![format!("{count} files are left out. The first: {why}.")])
            }
            Skipped(count, why) if count >= found.len().max(1) => Err(Failure::new(why)),
            _ if found.is_empty() => Err(Failure::new(
                "there is no profile there. `whyslow record --every 60s --duration 5s -a -o DIR` records some",
            )),
            _ => Err(Failure::new(
                "no profile has those labels. `whyslow report DIR --by label:NAME` lists a label's values",
            )),
        }
    }

    /// A file that is reached twice counts once.
    fn find(&self, skipped: &mut Skipped) -> Vec<Found> {
        let mut found = Vec::new();
        for path in self.paths {
            if is_folder_of_profiles(path) {
                search(path, &mut found, skipped)
            } else {
                found.push(Found { path: path.clone(), is_named: true })
            }
        }
        let mut seen = HashSet::new();
        found.retain(|file| seen.insert(file.path.canonicalize().unwrap_or_else(|_| file.path.clone())));
        found
    }

    /// `None` if it lacks the labels.
    fn digest(&self, path: &Path) -> Result<Option<Digest>, Failure> {
        let profile =
            input::open(path, self.symbols, Needs { parts: Parts::Summable, ..self.filter.needs() })?;
        if !has_labels(&profile.run, &self.many.labels) {
            return Ok(None);
        }
        let failure = |why: &str| Failure::new(format!("cannot add {}: {why}", path.display()));
        let filter = self.filter.clone().for_profile(&profile).map_err(|error| failure(error.message()))?;
        Digest::new(&Selection::new(&profile, &filter)).map(Some).map_err(|error| failure(&error.to_string()))
    }
}
