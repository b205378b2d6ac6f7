//! `whyslow annotate`.

use std::path::PathBuf;
use std::process::ExitCode;

use whyslow_analysis::Selection;
use whyslow_render::{json, terminal};

use crate::console::Stream;
use crate::failure::Failure;
use crate::input::{self, FilterArgs, SymbolArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The function's name, or a part of it
    #[arg(value_name = "FUNCTION")]
    target: String,
    /// The profile or perf.data file [default: whyslow.data]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Show the cold parts of a long function too
    #[arg(long)]
    all: bool,
    /// Show only the costliest lines and instructions, in 8 kB at most
    #[arg(long, conflicts_with_all = ["all", "json"])]
    brief: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let profile = input::open_for_good(
        &args.input.unwrap_or_else(input::default_path),
        &args.symbols,
        args.filter.needs(),
    )?;
    let filter = args.filter.for_profile(profile)?;
    let annotation =
        whyslow_analysis::annotate(&Selection::new(profile, &filter), &args.target).map_err(Failure::new)?;
    if args.json {
        Stream::Out.write_json(&json::annotation(&annotation))?;
    } else if args.brief {
        Stream::Out.write(&terminal::brief_annotation(&annotation, &Stream::Out.style()))?;
    } else {
        Stream::Out.write(&terminal::annotation(&annotation, args.all, &Stream::Out.style()))?;
    }
    Ok(ExitCode::SUCCESS)
}
