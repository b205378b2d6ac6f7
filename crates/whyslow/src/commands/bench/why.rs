//! `--why`: a profile of each command, and their differences.

use std::process::Command;

use whyslow_analysis::diff::{Diff, diff};
use whyslow_analysis::{Filter, Selection};
use whyslow_bench::Outcome;
use whyslow_profile::Profile;
use whyslow_sys::signals::Signals;
use whyslow_sys::wait::Exit;

use super::Args;
use super::runner::{self, Halt, SHELL};
use crate::failure::{Failure, OWN_FAILURE};
use crate::input::{self, SymbolArgs};
use crate::progress::Progress;

/// Shorter commands are repeated until the slowest has run for this long.
const ENOUGH_S: f64 = 2.0;
const MOST_REPEATS: f64 = 200.0;
const REPEAT: &str = r#"count=$1; while [ $((count -= 1)) -ge 0 ]; do "$0" -c -- "$2"; done"#;

/// In the order of the commands. Each is recorded by a process of its own, as a user would do it.
pub fn profile(args: &Args, outcome: &Outcome) -> Result<Vec<Profile>, Failure> {
    let longest_s = outcome.commands.iter().map(|series| series.median(|run| run.wall_s)).fold(0.0, f64::max);
    // A run that needs preparing cannot simply be repeated.
    let repeats =
        if args.prepare.is_empty() { (ENOUGH_S / longest_s).round().clamp(1.0, MOST_REPEATS) } else { 1.0 };
    let (folder, signals) = (tempfile::tempdir().map_err(Halt::from)?, Signals::watch().map_err(Halt::from)?);
    let mut progress = Progress::new(false);
    let record = |(index, script): (usize, &String)| {
        progress.draw(&format!("profiling {script}…"));
        args.prepare_for(index).map_or(Ok(()), |script| runner::prepare(script, &signals))?;
        let path = folder.path().join(index.to_string());
        let mut command = Command::new(crate::OWN_PROGRAM);
        command.args(["record", "-o"]).arg(&path).args([
            "--",
            SHELL,
            "-c",
            REPEAT,
            SHELL,
            &repeats.to_string(),
            script,
        ]);
        let (timed, errors) = runner::execute(&mut command, None, &signals)?;
        if timed.exit == Exit::Code(OWN_FAILURE.into()) {
            return Err(runner::failure("the profiler", timed.exit, &errors, "Leave out --why").into());
        }
        let mut profile = input::open(&path, &SymbolArgs::default(), input::Needs::WHOLE_RUN)?;
        profile.run.command =
            vec![if repeats > 1.0 { format!("{script} ({repeats} times)") } else { script.clone() }];
        Ok(profile)
    };
    args.commands.iter().enumerate().map(record).collect()
}

/// Each later profile against the first.
pub fn diffs<T>(profiles: &[Profile], render: impl Fn(&Diff) -> T) -> Result<Vec<T>, Failure> {
    let filter = Filter::default();
    let sides: Vec<_> = profiles.iter().map(|profile| Selection::new(profile, &filter)).collect();
    sides
        .iter()
        .skip(1)
        .map(|side| diff(&sides[0], side).map(|diff| render(&diff)).map_err(Failure::new))
        .collect()
}
