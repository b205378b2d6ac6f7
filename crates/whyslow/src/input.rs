//! Opens a profile, and selects the part of it to report on.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use whyslow_analysis::Filter;
use whyslow_collect::ImportOptions;
use whyslow_collect::output::SavedProfile;
use whyslow_formats::perf;
use whyslow_profile::{Parts, Profile};

use crate::failure::Failure;
use crate::progress::Progress;
use crate::units;

pub const DEFAULT_PATH: &str = "whyslow.data";
const PERF_PATH: &str = "perf.data";
/// Reading a file larger than this takes long enough to mention.
const LARGE_FILE_BYTES: u64 = 8 << 20;
/// As `path`, this is standard input.
const STDIN: &str = "-";
const ALL_TIME: Range<u64> = 0..u64::MAX;

/// The profile to read if none is named: whyslow's own, or else perf's.
pub fn default_path() -> PathBuf {
    let is_perfs = !Path::new(DEFAULT_PATH).exists() && Path::new(PERF_PATH).exists();
    if is_perfs { PERF_PATH } else { DEFAULT_PATH }.into()
}

pub fn folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new()
        .try_map(|path| if path.is_dir() { Ok(path) } else { Err("there is no such folder") })
}

#[derive(clap::Args)]
#[group(skip)]
pub struct FileArgs {
    /// A profile or perf.data file, or - for standard input. Several, or folders, are added up [default: whyslow.data]
    #[arg(value_name = "FILE", conflicts_with = "input")]
    files: Vec<PathBuf>,
    /// The profile, as perf takes it
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
}

impl FileArgs {
    /// Those that were named, or else the default one.
    pub fn paths(self) -> Vec<PathBuf> {
        if self.files.is_empty() { vec![self.input.unwrap_or_else(default_path)] } else { self.files }
    }
}

/// How much of a file a command needs.
#[derive(Clone)]
pub struct Needs {
    pub parts: Parts,
    /// As in `ImportOptions`.
    pub folding_ns: Option<Range<u64>>,
}

impl Needs {
    /// For viewers that do their own adding up.
    pub const EACH_SAMPLE: Self = Self { parts: Parts::All, folding_ns: None };
    pub const WHOLE_RUN: Self = Self { parts: Parts::All, folding_ns: Some(ALL_TIME) };
}

/// Opens a whyslow profile or a perf.data file.
pub fn open(path: &Path, symbols: &SymbolArgs, needs: Needs) -> Result<Profile, Failure> {
    let file = if path == Path::new(STDIN) {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    let file = file.map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::NotFound => ". Record one with `whyslow CMD`, or name another file",
            io::ErrorKind::PermissionDenied => ". Only the user who recorded a profile can read it",
            _ => "",
        };
        Failure::new(format!("cannot open {}: {error}{fix}", path.display()))
    })?;
    read(file, path, symbols, needs)
}

/// The same for a command that ends with this profile. Freeing it piece by piece would only delay the exit.
pub fn open_for_good(path: &Path, symbols: &SymbolArgs, needs: Needs) -> Result<&'static Profile, Failure> {
    Ok(Box::leak(Box::new(open(path, symbols, needs)?)))
}

/// A profile that was just recorded, and its size. `None` if it went to a pipe or a device.
pub fn read_back(saved: &SavedProfile) -> Result<Option<(Profile, u64)>, Failure> {
    let failure = |error: &dyn Display| Failure::new(format!("cannot read the profile back: {error}"));
    let Some(contents) = saved.contents().map_err(|error| failure(&error))? else { return Ok(None) };
    let mut counted = contents.take(u64::MAX);
    let profile = whyslow_profile::read(BufReader::new(&mut counted)).map_err(|error| failure(&error))?;
    Ok(Some((profile, u64::MAX - counted.limit())))
}

fn read(file: File, path: &Path, symbols: &SymbolArgs, needs: Needs) -> Result<Profile, Failure> {
    let failure = |error: &dyn Display| Failure::new(format!("cannot read {}: {error}", path.display()));
    let metadata = file.metadata().map_err(|error| failure(&error))?;
    if metadata.is_dir() && path.join("data").is_file() {
        return read_folder(path, symbols.import_options(metadata.mtime(), needs)?)
            .map_err(|error| failure(&error));
    }
    let mut progress = Progress::new(false);
    if metadata.len() > LARGE_FILE_BYTES {
        progress.draw(&format!("reading {}…", path.display()));
    }
    let mut magic = Vec::new();
    (&file).take(8).read_to_end(&mut magic).map_err(|error| failure(&error))?;
    if !perf::is_perf_data(&magic) {
        return whyslow_profile::read_parts(magic.chain(BufReader::new(file)), needs.parts)
            .map_err(|error| failure(&error));
    }
    let options =
        symbols.import_options(if metadata.is_file() { metadata.mtime() } else { i64::MAX }, needs)?;
    let imported = perf::File::open(&magic, file)
        .and_then(|file| whyslow_collect::import(file, &options, &mut progress));
    imported.map_err(|error| failure(&error))
}

/// What `perf record` writes with `--threads` or `--kcore`.
fn read_folder(path: &Path, mut options: ImportOptions) -> Result<Profile, perf::Error> {
    // A link could name any local file.
    let real = path.canonicalize()?;
    let is_inside =
        |file: &PathBuf| file.is_file() && file.canonicalize().is_ok_and(|path| path.starts_with(&real));
    options.kallsyms = options.kallsyms.or(Some(path.join("kcore_dir/kallsyms")).filter(is_inside));
    let parts = (0..).map(|number| path.join(format!("data.{number}"))).take_while(is_inside);
    let parts = parts.map(File::open).collect::<Result<_, _>>()?;
    let (mut file, mut magic) = (File::open(path.join("data"))?, [0; 8]);
    if file.read_exact(&mut magic).is_err() || !perf::is_perf_data(&magic) {
        return Err(perf::Error::Damaged);
    }
    whyslow_collect::import(
        perf::File::open(&magic, file)?.with_parts(parts),
        &options,
        &mut Progress::new(false),
    )
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Symbols for a perf.data file")]
pub struct SymbolArgs {
    /// Look for its binaries in this folder: under their recorded paths, or by name
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// A copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// Look for debug files here too, as in /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Look for source files here too, if they have moved or the build remapped their paths
    #[arg(long, value_name = "DIR", value_parser = folder())]
    source_dir: Vec<PathBuf>,
}

impl SymbolArgs {
    fn import_options(&self, written_unix_s: i64, needs: Needs) -> Result<ImportOptions, Failure> {
        if let Some(folder) = self.symfs.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Failure::usage(format!("--symfs takes a folder, and {} is none", folder.display())));
        }
        if let Some(table) = self.kallsyms.as_ref().filter(|table| !table.is_file()) {
            return Err(Failure::usage(format!("--kallsyms takes a file, and {} is none", table.display())));
        }
        let Self { symfs, kallsyms, debug_dir, source_dir } = self;
        Ok(ImportOptions {
            symfs: symfs.clone(),
            kallsyms: kallsyms.clone(),
            debug_folders: debug_dir.clone(),
            source_folders: source_dir.clone(),
            written_unix_s,
            folding_ns: needs.folding_ns,
        })
    }
}

#[derive(clap::Args, Clone)]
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
    /// Only the time that threads spend in these marked regions
    #[arg(long, value_delimiter = ',')]
    region: Vec<String>,
    /// Only code at these addresses of its module, as `annotate` shows them
    #[arg(long, value_name = "START,END", value_parser = units::address_range)]
    address: Option<Range<u64>>,
    /// Give shares of this sampled event, and use only its branch records and memory samples
    #[arg(long, short = 'e', value_name = "EVENT")]
    event: Option<String>,
}

impl FilterArgs {
    /// Of a report on what these select.
    pub fn needs(&self) -> Needs {
        Needs { parts: Parts::All, folding_ns: Some(self.time.clone().unwrap_or(ALL_TIME)) }
    }

    pub fn for_profile(self, profile: &Profile) -> Result<Filter, Failure> {
        let event = self.event.map(|name| whyslow_analysis::find_event(profile, &name));
        whyslow_analysis::check_regions(profile, &self.region).map_err(Failure::new)?;
        if self.time.is_some() && profile.probes.is_some() {
            return Err(Failure::usage(
                "`whyslow calls` keeps sums for the whole run, so --time cannot divide them",
            ));
        }
        Ok(Filter {
            regions: self.region,
            threads: self.thread,
            processes: self.process,
            modules: self.module,
            names: self.name,
            time_ns: self.time,
            code_addresses: self.address,
            event: event.transpose().map_err(Failure::new)?,
            ..Filter::default()
        })
    }
}
