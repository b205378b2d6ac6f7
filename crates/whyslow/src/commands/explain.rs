//! `whyslow explain`.

use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use whyslow_render::{LESSONS, terminal};

use crate::console::Stream;
use crate::failure::Failure;

#[derive(clap::Args)]
#[group(id = "explain")]
pub struct Args {
    /// The cause, as a finding names it; without one, all are listed
    #[arg(value_parser = PossibleValuesParser::new(LESSONS.iter().map(|(cause, _)| cause)), hide_possible_values = true)]
    cause: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    let style = Stream::Out.style();
    let lesson = LESSONS.iter().find(|(cause, _)| args.cause.as_deref() == Some(*cause));
    Stream::Out.write(
        &lesson
            .map_or_else(|| terminal::causes(&style), |(cause, text)| terminal::lesson(cause, text, &style)),
    )?;
    Ok(ExitCode::SUCCESS)
}
