//! `whyslow bench`.

mod runner;
mod saved;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use runner::{Halt, Runner};
use whyslow_bench::{Ending, Metric, Outcome, Problem, Rules, Step, Symptom, Trial};
use whyslow_render::{json, markdown, terminal};

use crate::console::{self, Stream};
use crate::failure::Failure;
use crate::progress::Progress;
use crate::units;

/// The exit status when a slowdown beyond the gate is neither shown nor ruled out.
const INCONCLUSIVE: u8 = 3;

#[derive(clap::Args)]
#[group(id = "bench")]
pub struct Args {
    /// Shell commands, each in quotes. The later ones are compared with the first
    #[arg(value_name = "CMD", required_unless_present = "history")]
    commands: Vec<String>,
    /// Run each exactly this often, rather than until the answer is clear
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    runs: Option<u32>,
    /// Start no round after this time, once there are three
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = units::duration_ns, conflicts_with = "runs")]
    time_limit: u64,
    /// Rounds to run first, which do not count
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    warmup: u32,
    /// Run this before every run, untimed. Give it once, or once for each command
    #[arg(short, long, value_name = "CMD")]
    prepare: Vec<String>,
    /// The chance of a verdict when nothing has changed
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = level)]
    level: f64,
    /// Compare the number that follows this regular expression in the output, or is in its first group
    #[arg(long, value_name = "PATTERN", value_parser = Metric::new)]
    metric: Option<Metric>,
    /// The metric is a throughput or a score
    #[arg(long, requires = "metric")]
    higher_is_better: bool,
    /// Fail unless every run prints the same
    #[arg(long)]
    same_output: bool,
    /// Go on when a command fails
    #[arg(short, long)]
    ignore_failure: bool,
    /// Exit with 1 if a command is slower, and by more than this; with 3 if that cannot be ruled out
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_if_slower: Option<f64>,
    /// Profile each command afterwards, and add the diff
    #[arg(long, conflicts_with = "baseline")]
    why: bool,
    /// Add the last command's runs to the history, as a step of this name
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    save: Option<String>,
    /// Compare every command with the latest saved step of this name
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// By how much the machine's speed may have changed since the baseline
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percent, requires = "baseline")]
    drift: f64,
    /// List the saved steps
    #[arg(long, conflicts_with_all = ["commands", "save", "baseline"])]
    history: bool,
    /// Where steps are saved
    #[arg(long, value_name = "FILE", default_value = "whyslow.bench.json")]
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

fn percent(text: &str) -> Result<f64, String> {
    let percent =
        text.trim_end_matches('%').parse::<f64>().ok().filter(|percent| (0.0..=1e6).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or_else(|| "write a percentage such as 5".into())
}

fn level(text: &str) -> Result<f64, String> {
    percent(text)
        .ok()
        .filter(|level| (1e-6..=0.2).contains(level))
        .ok_or_else(|| "write a percentage from 0.0001 to 20".into())
}

impl Args {
    fn check(&self) -> Result<(), Failure> {
        let complaint = if self.commands.iter().any(|command| command.trim().is_empty()) {
            "a command is empty"
        } else if self.prepare.len() > 1 && self.prepare.len() != self.commands.len() {
            "give --prepare once, or once for each command"
        } else if self.commands.len() < 2 && self.why {
            "--why needs two commands"
        } else if self.commands.len() < 2 && self.baseline.is_none() && self.fail_if_slower.is_some() {
            "--fail-if-slower needs two commands, or --baseline"
        } else if self.runs == Some(1) && (self.fail_if_slower.is_some() || self.save.is_some()) {
            "one run cannot tell a change from noise; raise --runs"
        } else {
            return Ok(());
        };
        Err(Failure::usage(complaint))
    }

    fn prepare_for(&self, command: usize) -> Option<&str> {
        self.prepare.get(command).or(self.prepare.first()).map(String::as_str)
    }
}

pub fn run(mut args: Args) -> Result<ExitCode, Failure> {
    if args.history {
        return show_history(&args);
    }
    args.check()?;
    let baseline = saved::baseline(&mut args)?;
    if args.save.is_some() {
        saved::check_writable(&args.file)?;
    }
    let (outcome, signal) = measure(&args, baseline)?;
    let has_other_output =
        outcome.problems.iter().any(|problem| matches!(problem.symptom, Symptom::DifferentOutput { .. }));
    // A profile that cannot be taken must not lose the measurement.
    let profiles = if args.why && signal.is_none() { why::profile(&args, &outcome) } else { Ok(Vec::new()) };
    let shown = show(&args, &outcome, profiles.as_deref().unwrap_or_default());
    match &args.save {
        Some(_) if signal.is_some() || has_other_output => console::say("nothing was saved."),
        Some(name) => saved::add(&args.file, name, &outcome)?,
        None => {}
    }
    shown.and(profiles)?;
    let fails = has_other_output || outcome.comparisons.iter().any(|comparison| comparison.trips_gate);
    let is_undecided = !fails && args.fail_if_slower.is_some() && outcome.is_inconclusive();
    let status = if is_undecided { INCONCLUSIVE } else { u8::from(fails) };
    Ok(ExitCode::from(signal.map_or(status, |signal| 128 + signal as u8)))
}

/// Also gives the signal that cut it short, if one did.
fn measure(args: &Args, baseline: Option<Step>) -> Result<(Outcome, Option<i32>), Failure> {
    let rules = Rules {
        level: args.level,
        rounds: args.runs.map(|runs| runs as usize),
        gate: args.fail_if_slower,
        drift: args.drift,
        higher_is_better: args.higher_is_better,
    };
    let (mut trial, mut runner) = (Trial::new(rules, &args.commands, baseline), Runner::new(args)?);
    let (mut progress, start, mut warmups) = (Progress::new(false), Instant::now(), args.warmup);
    let (ending, signal) = loop {
        let stage = if warmups > 0 { "warming up".into() } else { format!("round {}", trial.rounds() + 1) };
        progress.draw(&format!("{stage}, {} s. Ctrl-C gives the answer so far.", start.elapsed().as_secs()));
        match runner.round() {
            Ok(_) if warmups > 0 => warmups -= 1,
            Ok(runs) => {
                if let Some(ending) =
                    trial.add_round(&runs, start.elapsed() >= Duration::from_nanos(args.time_limit))
                {
                    break (ending, None);
                }
            }
            Err(Halt::Signal(signal)) if trial.rounds() > 0 => break (Ending::Interrupted, Some(signal)),
            Err(halt) => return Err(halt.into()),
        }
    };
    let mut outcome =
        trial.finish(ending, runner.metric.as_ref().map(|metric| metric.measure(args.higher_is_better)));
    outcome.problems.splice(..0, runner.other_outputs);
    let foreign = outcome.baseline.iter().filter(|step| !step.machine.is_same(&saved::this_machine()));
    outcome.problems.extend(
        foreign.map(|step| Problem { command: None, symptom: Symptom::OtherMachine(step.machine.clone()) }),
    );
    Ok((outcome, signal))
}

fn show(args: &Args, outcome: &Outcome, profiles: &[whyslow_profile::Profile]) -> Result<(), Failure> {
    if args.json {
        return Stream::Out.write_json(&json::bench(outcome, &why::diffs(profiles, json::diff)?));
    }
    let (style, rows) = (Stream::Out.style(), super::diff::FUNCTION_ROWS);
    Stream::Out.write(&if args.markdown {
        markdown::bench(outcome, &why::diffs(profiles, |diff| markdown::diff(diff, rows))?)
    } else {
        terminal::bench(outcome, &why::diffs(profiles, |diff| terminal::diff(diff, rows, &style))?, &style)
    })
}

fn show_history(args: &Args) -> Result<ExitCode, Failure> {
    let steps = saved::read(&args.file)?.steps;
    if args.json {
        Stream::Out.write_json(&json::history(&steps))?;
    } else if steps.is_empty() {
        return Err(saved::none_saved(&args.file));
    } else if args.markdown {
        Stream::Out.write(&markdown::history(&steps))?;
    } else {
        Stream::Out.write(&terminal::history(&steps, &Stream::Out.style()))?;
    }
    Ok(ExitCode::SUCCESS)
}
