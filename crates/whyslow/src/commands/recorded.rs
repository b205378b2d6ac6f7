//! Says where a recording went, and reports on it.

use std::path::{Path, PathBuf};

use whyslow_analysis::Filter;
use whyslow_collect::Error;
use whyslow_collect::output::{Placement, SavedProfile};

use super::report::View;
use crate::console::{self, Stream};
use crate::failure::Failure;
use crate::input;

/// `named` is the path that was asked for. A profile that could not be written is reported on, and is then a failure.
pub fn show(saved: &SavedProfile, named: &Path, view: Option<&View>, stream: Stream) -> Result<(), Failure> {
    match &saved.placement {
        Placement::AsNamed => report(saved, Some(named), view, stream),
        Placement::Renamed { path, why } => {
            console::say(&format!("this run is in {}, not {}: {why}.", path.display(), named.display()));
            report(saved, Some(path), view, stream)
        }
        Placement::Unfinished { start, error } => {
            let copy = copy_to_temporary_folder(saved);
            // With no file to make it from later, the report is all that there is of the whole run.
            let usual = View::default();
            let view = view.or(copy.is_none().then_some(&usual));
            let path = copy.as_deref().or(start.as_deref());
            if let Err(failure) = report(saved, path, view, stream) {
                failure.report();
                // A page has no room on that disk either.
                if view.is_some_and(|view| view.page.is_wanted()) {
                    report(saved, path, Some(&usual), stream).map_err(Failure::report).ok();
                }
            }
            let kept = match (copy, start) {
                (Some(copy), Some(start)) => {
                    format!("This run is in {}, and its start in {}", copy.display(), start.display())
                }
                (Some(copy), None) => format!("This run is in {}", copy.display()),
                (None, Some(start)) => format!("Only the start of this run is in {}", start.display()),
                (None, None) => "No file holds this run".into(),
            };
            let error = Error::Output(named.into(), std::io::Error::new(error.kind(), error.to_string()));
            Err(Failure::new(format!("{error}. {kept}")))
        }
    }
}

/// It is often on another disk.
fn copy_to_temporary_folder(saved: &SavedProfile) -> Option<PathBuf> {
    let path = std::env::temp_dir().join(format!("whyslow-{:08x}.data", fastrand::u32(..)));
    saved.copy_to(&path).ok().map(|()| path)
}

fn report(
    saved: &SavedProfile,
    path: Option<&Path>,
    view: Option<&View>,
    stream: Stream,
) -> Result<(), Failure> {
    let place = path.unwrap_or(Path::new("memory")).display();
    let Some((profile, size)) = input::read_back(saved)? else {
        console::say(&format!("wrote to {place}, which cannot be read back for a report."));
        return Ok(());
    };
    // We are about to exit, and freeing it would take milliseconds.
    let profile = std::mem::ManuallyDrop::new(profile);
    if let Some(view) = view {
        return view.show(&profile, &Filter::default(), path, stream);
    }
    profile.warnings.iter().for_each(|warning| console::say(warning));
    let samples =
        profile.samples.iter().filter(|sample| !sample.inferred).count() + profile.event_samples.len();
    let argument =
        if path == Some(Path::new(input::DEFAULT_PATH)) { String::new() } else { format!(" {place}") };
    console::say(&format!(
        "wrote {samples} samples to {place} ({} KB). `whyslow report{argument}` shows them.",
        size.div_ceil(1000)
    ));
    Ok(())
}
