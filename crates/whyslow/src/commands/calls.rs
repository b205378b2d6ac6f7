//! `whyslow calls`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use whyslow_analysis::matches;
use whyslow_collect::CallOptions;

use super::record;
use super::report::View;
use crate::failure::Failure;
use crate::input;
use crate::progress::Progress;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where the profile goes; the one before it gets `.old` added
    #[arg(short, long, value_name = "FILE", default_value = input::DEFAULT_PATH)]
    output: PathBuf,
    /// Probe the modules with these file names, as in 'app,libsqlite3*' [default: each process's executable]
    #[arg(short, long, value_name = "PATTERN", value_delimiter = ',')]
    module: Vec<String>,
    /// Probe only the functions that match, as in 'parse_*'; may be repeated
    #[arg(short, long, value_name = "PATTERN")]
    function: Vec<String>,
    /// Leave the functions that match without probes; may be repeated
    #[arg(long, value_name = "PATTERN")]
    skip: Vec<String>,
    /// Beyond this many call paths, keep only each call's nearest caller
    #[arg(long, value_name = "COUNT", default_value_t = 500_000)]
    max_paths: u32,
    /// Look for debug files here too, as in /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// The program to run, and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    view: View,
}

fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    record::check(&args.view, true)?;
    args.view.page.check_apart_from(&args.output)?;
    let Args { module, function, skip, .. } = args;
    let options = CallOptions {
        command: args.command,
        output: args.output,
        is_module_chosen: (!module.is_empty())
            .then(|| Box::new(move |name: &str| matches_any(&module, name)) as _),
        is_function_chosen: Box::new(move |name| {
            (function.is_empty() || matches_any(&function, name)) && !matches_any(&skip, name)
        }),
        most_paths: args.max_paths,
        debug_folders: args.debug_dir,
    };
    let recording = whyslow_collect::count_calls(&options, &mut Progress::new(false));
    record::conclude(recording, &options.output, Some(&args.view), true)
}
