//! Records known loops as a user would, with whyslow itself for the program, and judges the reports.

use std::io;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use clap::ValueEnum;
use whyslow_analysis::{Filter, Node, Overview, Selection, Source};
use whyslow_collect::counting::verify::{self, Check, KnownLoop, LoopRun};
use whyslow_profile::Profile;

use crate::console::Stream;
use crate::failure::Failure;

const INSTRUCTIONS_A_ROUND: f64 = 5.5;

#[derive(Clone, Copy, ValueEnum)]
pub enum Loop {
    Branches,
    Loads,
}

impl Loop {
    fn known(self) -> KnownLoop {
        match self {
            Self::Branches => KnownLoop::Branches,
            Self::Loads => KnownLoop::Loads,
        }
    }
}

/// The program that is recorded. It prints its rounds and its hot instruction.
pub fn run_loop(which: Loop) -> Result<ExitCode, Failure> {
    let run = which.known().run().map_err(Failure::new)?;
    Stream::Out.write(&format!("{} {}\n", run.rounds, run.address)).map(|()| ExitCode::SUCCESS)
}

/// The inner error is why whyslow could not record it.
fn record(folder: &Path, which: Loop, options: &[&str]) -> io::Result<Result<(Profile, LoopRun), String>> {
    let (whyslow, path) = (std::env::current_exe()?, folder.join("loop.data"));
    let name = which.to_possible_value().expect("no loop is skipped");
    let mut command = Command::new(&whyslow);
    command.arg("record").args(options).arg("-o").arg(&path).arg("--").arg(&whyslow);
    command.args(["doctor", "--run-loop", name.get_name()]);
    let output = command.env_remove("DEBUGINFOD_URLS").env("NO_COLOR", "1").stdin(Stdio::null()).output()?;
    let numbers =
        Vec::from_iter(String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(str::parse));
    let (true, &[rounds, address]) = (output.status.success(), &numbers[..]) else {
        let said = String::from_utf8_lossy(&output.stderr);
        return Ok(Err(said.trim().trim_start_matches("whyslow: ").replace('\n', " ")));
    };
    let profile = whyslow_profile::read(std::fs::File::open(path)?).map_err(|error| error.to_string());
    Ok(profile.map(|profile| (profile, LoopRun { kind: which.known(), rounds, address })))
}

fn borrowed(recording: &Result<(Profile, LoopRun), String>) -> Result<(&Profile, LoopRun), String> {
    recording.as_ref().map(|(profile, run)| (profile, *run)).map_err(String::clone)
}

/// With the warnings of the recordings.
pub fn checks() -> io::Result<(Vec<Check>, Vec<String>)> {
    let folder = tempfile::tempdir()?;
    let (mut checks, mut notes) = (Vec::new(), Vec::new());
    for (which, option) in [(Loop::Branches, "-b"), (Loop::Loads, "--mem")] {
        let (plain, special) = (record(folder.path(), which, &[])?, record(folder.path(), which, &[option])?);
        checks.extend(verify::of_plain_run(which.known(), &borrowed(&plain)));
        if let Ok((profile, run)) = &plain {
            let filter = Filter::default();
            checks.extend(of_report(
                &whyslow_analysis::overview(&Selection::new(profile, &filter), false),
                *run,
            ));
        }
        checks.extend(match which {
            Loop::Branches => verify::of_branch_records(&borrowed(&special)),
            Loop::Loads => verify::of_loads(&borrowed(&special)),
        });
        notes.extend([plain, special].into_iter().flatten().flat_map(|(profile, _)| profile.warnings));
    }
    notes.sort();
    notes.dedup();
    Ok((checks, notes))
}

fn of_report(overview: &Overview, run: LoopRun) -> Vec<Check> {
    let ([tree, by_function, agreement, finding], node, expected, causes): (_, _, _, &[&str]) = match run.kind
    {
        KnownLoop::Branches => (
            ["tree of branches", "function of branches", "model of branches", "finding of branches"],
            Node::BadSpeculation,
            10.0..=95.0,
            &["branch-mispredict"],
        ),
        KnownLoop::Loads => (
            ["tree of loads", "function of loads", "model of loads", "finding of loads"],
            Node::Backend,
            60.0..=100.0,
            &["memory-latency", "tlb-miss"],
        ),
    };
    let test = if node == Node::Backend { "% back end" } else { "% bad speculation" };
    let percent = |tree: Option<whyslow_analysis::Breakdown>| {
        tree.map(|tree| 100.0 * tree.share(node))
            .ok_or_else(|| "the counters give no top-down tree".to_owned())
    };
    let counted = percent(overview.breakdowns.counted);
    let hottest = percent(overview.functions.first().and_then(|row| overview.breakdowns_of(row).counted));
    let modelled =
        overview.topdown.as_ref().map_err(String::clone).and_then(|_| percent(overview.breakdowns.modelled));
    let gap = counted.clone().and_then(|counted| Ok(modelled? - counted));
    let found =
        overview.findings.list.iter().flatten().filter(|finding| causes.contains(&finding.cause.id()));
    // A finding's share is of the wall time, which on a busy machine is much more.
    let totals = &overview.summary.totals;
    let wall_per_cpu =
        overview.summary.wall_ns as f64 / totals.user_ns.unwrap_or(totals.wall_ns).max(1) as f64;
    let share = found.fold(0.0, |sum, finding| sum + 100.0 * finding.time_share * wall_per_cpu).min(100.0);
    let has_source = share > 0.0 || overview.breakdowns.source().is_some();
    let share =
        if has_source { Ok(share) } else { Err("there is neither a counted nor a modelled tree".into()) };
    let mut checks = vec![
        Check::new(tree, test, expected.clone(), counted),
        Check::new(by_function, test, expected, hottest),
        Check::new(agreement, "points more than the counters", -25.0..=25.0, gap),
        Check::new(finding, "% of the CPU time has the right cause", 25.0..=100.0, share),
    ];
    if run.kind == KnownLoop::Branches {
        let (instructions, known) = (overview.instructions(), INSTRUCTIONS_A_ROUND * run.rounds as f64);
        let counted = instructions
            .get(Source::Counters)
            .map(|count| count.value / known)
            .ok_or("they were not counted".into());
        let off = overview.throughput.as_ref().map_err(String::clone).map(|throughput| {
            let estimate = throughput.instructions;
            (estimate.value - known) / (estimate.high - estimate.value)
        });
        checks.push(Check::new("recorded instructions", "times the known count", 0.98..=1.02, counted));
        checks.push(Check::new("lookahead", "margins of error from the known count", -2.0..=2.0, off));
    }
    checks
}
