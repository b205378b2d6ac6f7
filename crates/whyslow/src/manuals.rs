//! Manual pages and shell completions, made from the command line's own definition.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap_complete::Shell;

use crate::console::Stream;
use crate::failure::Failure;

#[derive(clap::Args)]
#[group(id = "manuals")]
#[command(next_help_heading = "Installing")]
pub struct Args {
    /// Print the completions for a shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<Shell>,
    /// Write a manual page for each command into this folder
    #[arg(long, value_name = "DIR", exclusive = true)]
    man_pages: Option<PathBuf>,
}

/// `None` if neither was asked for.
pub fn run(args: Args, definition: fn() -> clap::Command) -> Option<Result<ExitCode, Failure>> {
    let written = match (args.completions, args.man_pages) {
        (Some(shell), _) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition(), "whyslow", &mut script);
            Stream::Out.write(&String::from_utf8_lossy(&script))
        }
        (_, Some(folder)) => fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(definition(), &folder))
            .and_then(|()| clap_mangen::generate_to(crate::cargo_help::definition(), &folder))
            .map_err(|error| Failure::new(format!("cannot write into {}: {error}", folder.display()))),
        _ => return None,
    };
    Some(written.map(|()| ExitCode::SUCCESS))
}
