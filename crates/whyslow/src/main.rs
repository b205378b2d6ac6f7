//! The command line.
#![forbid(unsafe_code)]

mod cargo_help;
mod catalogs;
mod commands;
mod console;
mod failure;
mod input;
mod manuals;
mod many;
mod output;
mod page;
mod progress;
mod typed;
mod units;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{annotate, calls, doctor, events, explain, export, record, report, stat};
use typed::Typed;

/// Says where a program's time goes, why, and what to change, down to the line.
///
/// `whyslow ./app` runs ./app, records it in whyslow.data, and prints a report.
#[derive(Parser)]
#[command(
    name = "whyslow",
    version,
    args_conflicts_with_subcommands = true,
    arg_required_else_help = true,
    override_usage = "whyslow [OPTIONS] [--] CMD...\n       whyslow [OPTIONS] (-p PID | --cgroup NAME | -a)\n       whyslow <COMMAND>"
)]
struct Cli {
    #[command(subcommand)]
    subcommand: Option<Command>,
    #[command(flatten)]
    record: record::Args,
    #[command(flatten)]
    view: report::View,
    #[command(flatten)]
    manuals: manuals::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Record a profile without printing a report
    Record(record::Args),
    /// Print the report of a profile
    Report(Box<report::Args>),
    /// Show a function's source and assembly with their samples
    Annotate(annotate::Args),
    /// Teach a cause of slowness, with a before and an after
    Explain(explain::Args),
    /// Time commands, and say whether one is really faster
    Bench(Box<commands::bench::Args>),
    /// Say what changed between two profiles, and why
    Diff(commands::diff::Args),
    /// Write a profile in another viewer's format
    Export(export::Args),
    /// Count events, and work out ratios and the top-down tree
    Stat(Box<stat::Args>),
    /// Count and time every call, in an unmodified program
    Calls(calls::Args),
    /// List events and metrics, or install the vendors' catalogs
    #[command(subcommand)]
    Events(events::Command),
    /// Say what works on this machine, and how to enable the rest
    Doctor(doctor::Args),
    /// Serve coding agents, by the Model Context Protocol on standard input and output
    Mcp,
}

/// For starting whyslow again. It stays this very program when an upgrade replaces the file.
const OWN_PROGRAM: &str = "/proc/self/exe";

fn main() -> ExitCode {
    let mut definition = Cli::command();
    let matches = definition.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.format(&mut definition).exit());
    run(cli, &Typed::new(&definition, &matches)).unwrap_or_else(failure::Failure::report)
}

fn run(cli: Cli, typed: &Typed) -> Result<ExitCode, failure::Failure> {
    match cli.subcommand {
        None => manuals::run(cli.manuals, Cli::command)
            .unwrap_or_else(|| record::run(cli.record, Some(&cli.view))),
        Some(Command::Record(args)) => record::run(args, None),
        Some(Command::Report(args)) => report::run(*args, typed),
        Some(Command::Annotate(args)) => annotate::run(args),
        Some(Command::Explain(args)) => explain::run(&args),
        Some(Command::Bench(args)) => commands::bench::run(*args),
        Some(Command::Diff(args)) => commands::diff::run(args),
        Some(Command::Export(args)) => export::run(args, typed),
        Some(Command::Stat(args)) => stat::run(&args),
        Some(Command::Calls(args)) => calls::run(args),
        Some(Command::Events(command)) => events::run(&command),
        Some(Command::Doctor(args)) => doctor::run(&args),
        Some(Command::Mcp) => commands::mcp::run(),
    }
}
