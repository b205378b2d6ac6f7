//! The file of saved steps.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use whyslow_bench::{History, Machine, Outcome, Step};
use whyslow_collect::capabilities;
use whyslow_collect::output::{Destination, Draft, Readers};
use whyslow_sys::procfs;

use super::Args;
use crate::console;
use crate::failure::Failure;
use crate::output::folder_of;

/// About five million runs.
const LARGEST_FILE_BYTES: u64 = 1 << 30;

pub fn this_machine() -> Machine {
    Machine {
        host: procfs::host_name(),
        cpu: capabilities::cpu_model(),
        cpus: procfs::online_cpus().len() as u32,
        kernel: capabilities::kernel_release(),
    }
}

/// A file that is not there, or is empty, has no steps.
pub fn read(path: &Path) -> Result<History, Failure> {
    let failure = |error: &dyn Display| Failure::new(format!("cannot read {}: {error}", path.display()));
    match whyslow_sys::bounded::read_file(path, LARGEST_FILE_BYTES).map(String::from_utf8) {
        Ok(Ok(text)) if text.is_empty() => Ok(History::default()),
        Ok(Ok(text)) => History::parse(&text).map_err(|error| failure(&error)),
        Ok(Err(_)) => Err(failure(&"it is not UTF-8 text; save it as that")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(History::default()),
        Err(error) => Err(failure(&error)),
    }
}

pub fn none_saved(path: &Path) -> Failure {
    Failure::new(format!(
        "no step is saved in {}. Save one with `whyslow bench --save NAME 'CMD'`",
        path.display()
    ))
}

/// The step that `--baseline` names. The metric takes its unit.
pub fn baseline(args: &mut Args) -> Result<Option<Step>, Failure> {
    let Some(name) = &args.baseline else { return Ok(None) };
    let history = read(&args.file)?;
    let step = history.find(name).ok_or_else(|| match history.steps.last() {
        Some(last) => Failure::new(format!(
            "no saved step is called `{name}`; the latest is `{}`. `whyslow bench --history` lists them",
            last.name
        )),
        None => none_saved(&args.file),
    })?;
    args.metric.iter_mut().zip(&step.metric).for_each(|(metric, saved)| metric.use_unit(&saved.unit));
    if args.metric.as_ref().map(|metric| metric.measure(args.higher_is_better)) != step.metric {
        let options = step.metric.as_ref().map_or("no --metric".into(), |saved| {
            format!(
                "--metric '{}'{}",
                saved.pattern,
                if saved.higher_is_better { " --higher-is-better" } else { "" }
            )
        });
        return Err(Failure::usage(format!(
            "the step `{name}` was measured with {options}; do the same now"
        )));
    }
    Ok(Some(step.clone()))
}

fn cannot_write(path: &Path, error: io::Error) -> Failure {
    Failure::new(format!(
        "cannot write {}: {error}. Name another place with --file; saved steps are intact",
        path.display()
    ))
}

/// Follows links, so that they keep pointing at the history.
fn find(named: &Path) -> Result<PathBuf, Failure> {
    match Destination::find(named) {
        Ok(Destination::File(path)) => Ok(path),
        Err(error) if error.kind() != io::ErrorKind::IsADirectory => Err(cannot_write(named, error)),
        _ => Err(Failure::usage(format!("--file takes a file, and {} is none", named.display()))),
    }
}

/// So that a long benchmark does not end in a failure to save it.
pub fn check_writable(named: &Path) -> Result<(), Failure> {
    let path = find(named)?;
    read(named)?;
    Draft::beside(&path, Readers::Owner).map(drop).map_err(|error| cannot_write(named, error))
}

/// Saves the last command's runs. The file is replaced whole, or not at all.
pub fn add(named: &Path, name: &str, outcome: &Outcome) -> Result<(), Failure> {
    let path = &find(named)?;
    let failure = |error| cannot_write(named, error);
    // Another benchmark may be saving too. Where folders cannot be locked, saving is still worth more than not.
    let folder = File::open(folder_of(path)).map_err(failure)?;
    let _ = folder.lock();
    let mut history = read(path)?;
    history.add(Step {
        name: name.into(),
        saved_unix_s: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
        machine: this_machine(),
        metric: outcome.measure.clone(),
        series: outcome.commands.last().cloned().unwrap_or_default(),
    });
    let mut draft = Draft::beside(path, Readers::Owner).map_err(failure)?;
    draft
        .file()
        .write_all(history.to_text().as_bytes())
        .and_then(|()| draft.file().sync_all())
        .map_err(failure)?;
    draft.rename(path).map_err(failure)?;
    console::say(&format!("saved `{name}` as step {} of {}.", history.steps.len(), named.display()));
    Ok(())
}
