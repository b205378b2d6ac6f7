//! Manual pages and shell completions, made from the command line's own definition.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap_complete::Shell;
use clap_mangen::Man;

use crate::console::Stream;
use crate::failure::Failure;
use crate::output::{self, kinds};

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
        (_, Some(folder)) => write_pages(&folder, [definition(), crate::cargo_help::definition()]),
        _ => return None,
    };
    Some(written.map(|()| ExitCode::SUCCESS))
}

/// Writes none if any would be refused.
fn write_pages(folder: &Path, programs: [clap::Command; 2]) -> Result<(), Failure> {
    let failure = |error| Failure::new(format!("cannot write into {}: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(failure)?;
    let mut commands = Vec::from(programs.map(|program| program.disable_help_subcommand(true)));
    commands.iter_mut().for_each(clap::Command::build);
    let mut pages = Vec::new();
    while let Some(command) = commands.pop() {
        commands.extend(command.get_subcommands().filter(|inner| !inner.is_hide_set()).cloned());
        let (manual, mut page) = (Man::new(command), Vec::new());
        let path = folder.join(manual.get_filename());
        output::check(&path, kinds::MANUAL)?;
        manual.render(&mut page).map_err(failure)?;
        pages.push((path, page));
    }
    pages.iter().try_for_each(|(path, page)| output::write(path, kinds::MANUAL, page))
}
