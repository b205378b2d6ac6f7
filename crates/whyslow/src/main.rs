//! The command line.
#![forbid(unsafe_code)]

mod catalogs;
mod commands;
mod console;
mod failure;
mod input;
mod manuals;
mod output;
mod page;
mod progress;
mod units;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{annotate, calls, doctor, events, explain, export, record, report, stat};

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
    Report(report::Args),
    /// Show a function's source and assembly with their samples
    Annotate(annotate::Args),
    /// Teach a cause of slowness, with a before and an after
    Explain(explain::Args),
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
}

/// These never run a program of that name, so that a script keeps its meaning when they become commands.
const RESERVED: [&str; 1] = ["bench"];

fn main() -> ExitCode {
    let result = match std::env::args_os()
        .nth(1)
        .and_then(|first| RESERVED.into_iter().find(|name| first == *name))
    {
        Some(name) => Err(failure::Failure::usage(format!(
            "this version has no `{name}` command. To profile a program called {name}, write `whyslow -- {name} …`"
        ))),
        None => run(Cli::parse()),
    };
    result.unwrap_or_else(failure::Failure::report)
}

fn run(cli: Cli) -> Result<ExitCode, failure::Failure> {
    match cli.subcommand {
        None => manuals::run(cli.manuals, Cli::command)
            .unwrap_or_else(|| record::run(cli.record, Some(&cli.view))),
        Some(Command::Record(args)) => record::run(args, None),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Annotate(args)) => annotate::run(args),
        Some(Command::Explain(args)) => explain::run(&args),
        Some(Command::Diff(args)) => commands::diff::run(args),
        Some(Command::Export(args)) => export::run(args),
        Some(Command::Stat(args)) => stat::run(&args),
        Some(Command::Calls(args)) => calls::run(args),
        Some(Command::Events(command)) => events::run(&command),
        Some(Command::Doctor(args)) => doctor::run(&args),
    }
}
