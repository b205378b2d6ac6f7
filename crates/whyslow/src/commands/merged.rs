//! `whyslow report` and `whyslow export` for many profiles.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use whyslow_analysis::fleet::{Dimension, Merge, MergedStacks};
use whyslow_analysis::{self as analysis, Filter, Selection, TreeKind};
use whyslow_parquet::Dataset;
use whyslow_profile::Profile;
use whyslow_render::{calendar, json, terminal};

use crate::console::{self, Stream};
use crate::failure::Failure;
use crate::many::Sources;
use crate::output;
use crate::typed::Typed;

/// The options that say which samples count.
const SELECTING: &[&str] = &[
    "input",
    "label",
    "thread",
    "process",
    "module",
    "name",
    "time",
    "event",
    "symfs",
    "kallsyms",
    "debug-dir",
];
const REPORTING: &[&str] =
    &["by", "tree", "callers", "callees", "topdown", "limit", "percent-limit", "fold", "no-fold", "json"];
const EXPORTING: &[&str] = &["format", "output"];
const JSON_ROWS: usize = 10_000;

pub struct View<'a> {
    pub keys: &'a [Dimension],
    /// And the share below which it is pruned.
    pub tree: Option<(TreeKind, f64, bool)>,
    pub limit: Option<usize>,
    pub json: bool,
}

/// Any other option is refused, so that none is ignored.
fn allow_only(typed: &Typed, allowed: &[&str]) -> Result<(), Failure> {
    match typed.other_than(&[SELECTING, allowed].concat()) {
        Some(flag) => Err(Failure::usage(format!(
            "--{flag} works on one profile. Many have --by, --tree, --json, and `export` as folded, pprof or parquet"
        ))),
        None => Ok(()),
    }
}

pub fn report(sources: &Sources, view: View, typed: &Typed) -> Result<(), Failure> {
    allow_only(typed, REPORTING)?;
    if let Some(key) = view.keys.iter().find(|key| !key.can_merge()) {
        return Err(Failure::usage(format!(
            "--by {} means something only within one profile. Group many by function, module or cpu_model",
            key.name()
        )));
    }
    let (mut merge, mut stacks) =
        (Merge::new(view.keys), view.tree.as_ref().map(|_| MergedStacks::default()));
    let warnings = sources.read(|_, digest| {
        merge.add(&digest);
        stacks.iter_mut().for_each(|stacks| stacks.add(&digest));
        Ok(())
    })?;
    let (mut fleet, profile) = (merge.finish(), stacks.unwrap_or_default().finish());
    fleet.warnings.splice(..0, warnings.into_iter().chain(profile.warnings.clone()));
    let filter = Filter::default();
    let selection = Selection::new(&profile, &filter);
    let tree = view.tree.map(|(kind, least, folds)| analysis::tree(&selection, kind, least, folds));
    let tree = tree.transpose().map_err(Failure::new)?;
    if view.json {
        Stream::Out.write_json(&json::fleet(&fleet, tree.as_ref(), view.limit.unwrap_or(JSON_ROWS)))
    } else {
        Stream::Out.write(&terminal::fleet(&fleet, tree.as_ref(), view.limit, &Stream::Out.style()))
    }
}

/// For the formats that need only stacks and their weights.
pub fn stacks(sources: &Sources, typed: &Typed) -> Result<Profile, Failure> {
    allow_only(typed, EXPORTING)?;
    let mut stacks = MergedStacks::default();
    let warnings = sources.read(|_, digest| {
        stacks.add(&digest);
        Ok(())
    })?;
    let profile = stacks.finish();
    warnings.iter().chain(&profile.warnings).for_each(|warning| console::say(warning));
    Ok(profile)
}

/// The folder appears whole, or not at all.
pub fn parquet(sources: &Sources, folder: &Path) -> Result<(), Failure> {
    if folder == Path::new(output::STDOUT) {
        return Err(Failure::usage("Parquet is written as a folder. Name a new one with -o"));
    }
    let failure = |error| Failure::new(format!("cannot write {}: {error}", folder.display()));
    if folder.symlink_metadata().is_ok()
        && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
    {
        return Err(failure(std::io::Error::other(
            "something is there already. Remove it, or name a new folder",
        )));
    }
    // A folder that is there may be a mount point, so it is filled and not replaced.
    let is_there = folder.exists();
    let beside = if is_there { folder } else { output::folder_of(folder) };
    let draft = tempfile::Builder::new()
        .prefix(".whyslow")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(beside);
    let draft = draft.map_err(|error| failure(error.kind().into()))?;
    let (mut dataset, mut count) = (Dataset::create(draft.path()).map_err(failure)?, 0);
    let warnings = sources.read(|path, digest| {
        count += 1;
        let day = calendar::date(whyslow_parquet::started_unix_s(&digest).unwrap_or(0));
        dataset.add(&digest, path, &day).map_err(failure)
    })?;
    dataset.finish().map_err(failure)?;
    let move_in = |entry: std::io::Result<std::fs::DirEntry>| {
        entry.and_then(|entry| std::fs::rename(entry.path(), folder.join(entry.file_name())))
    };
    if is_there {
        draft.path().read_dir().and_then(|mut entries| entries.try_for_each(move_in))
    } else {
        std::fs::rename(draft.path(), folder)
    }
    .map_err(failure)?;
    warnings.iter().for_each(|warning| console::say(warning));
    console::say(&format!(
        "wrote {count} profile{} to {}. Its sql folder has queries for DuckDB and Spark.",
        if count == 1 { "" } else { "s" },
        folder.display()
    ));
    Ok(())
}
