//! `whyslow annotate`.

use std::path::PathBuf;
use std::process::ExitCode;

use whyslow_analysis::Selection;
use whyslow_render::{json, terminal};

use crate::console::Stream;
use crate::failure::Failure;
use crate::input::{self, FilterArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The function's name, or a part of it
    #[arg(value_name = "FUNCTION")]
    target: String,
    /// The profile
    #[arg(short, long, value_name = "FILE", default_value = input::DEFAULT_PATH)]
    input: PathBuf,
    /// Show the cold parts of a long function too
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let (profile, filter) = (input::open(&args.input)?, args.filter.into());
    let annotation =
        whyslow_analysis::annotate(&Selection::new(&profile, &filter), &args.target).map_err(Failure::new)?;
    if args.json {
        Stream::Out.write_json(&json::annotation(&annotation))?;
    } else {
        Stream::Out.write(&terminal::annotation(&annotation, args.all, &Stream::Out.style()))?;
    }
    Ok(ExitCode::SUCCESS)
}
