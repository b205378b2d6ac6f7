//! Opens a profile, and selects the part of it to report on.

use std::fs::File;
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::Path;

use whyslow_analysis::Filter;
use whyslow_profile::Profile;

use crate::failure::Failure;
use crate::progress::Progress;
use crate::units;

pub const DEFAULT_PATH: &str = "whyslow.data";
/// Reading a file larger than this takes long enough to mention.
const LARGE_FILE_BYTES: u64 = 8 << 20;

pub fn open(path: &Path) -> Result<Profile, Failure> {
    let file = File::open(path).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::NotFound => ". Record one with `whyslow CMD`, or name another file",
            io::ErrorKind::PermissionDenied => ". Only the user who recorded a profile can read it",
            _ => "",
        };
        Failure::new(format!("cannot open {}: {error}{fix}", path.display()))
    })?;
    read(file, path)
}

pub fn read(file: File, path: &Path) -> Result<Profile, Failure> {
    let mut progress = Progress::new(false);
    if file.metadata().is_ok_and(|file| file.len() > LARGE_FILE_BYTES) {
        progress.draw(&format!("reading {}…", path.display()));
    }
    whyslow_profile::read(BufReader::new(file))
        .map_err(|error| Failure::new(format!("cannot read {}: {error}", path.display())))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (lists take commas, and patterns take *)")]
pub struct FilterArgs {
    /// Only these threads, by id or name
    #[arg(long, visible_alias = "tid", alias = "comms", value_name = "THREAD", value_delimiter = ',')]
    thread: Vec<String>,
    /// Only these processes, by id or name
    #[arg(long, alias = "pid", value_delimiter = ',')]
    process: Vec<String>,
    /// Only samples in these executables or libraries
    #[arg(long, short = 'd', alias = "dsos", value_delimiter = ',')]
    module: Vec<String>,
    /// Only samples in functions whose name contains this
    #[arg(long, short = 'S', visible_alias = "function", alias = "symbols", value_delimiter = ',')]
    name: Vec<String>,
    /// Only this part of the run, in seconds from its start
    #[arg(long, value_name = "START,END", value_parser = units::time_range_ns)]
    time: Option<Range<u64>>,
    /// Only code at these addresses of its module, as `annotate` shows them
    #[arg(long, value_name = "START,END", value_parser = units::address_range)]
    address: Option<Range<u64>>,
}

impl From<FilterArgs> for Filter {
    fn from(args: FilterArgs) -> Self {
        Self {
            threads: args.thread,
            processes: args.process,
            modules: args.module,
            names: args.name,
            time_ns: args.time,
            code_addresses: args.address,
            ..Self::default()
        }
    }
}
