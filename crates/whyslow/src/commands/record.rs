//! `whyslow record`, and plain `whyslow CMD`, which prints the report too.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueEnum;
use clap::builder::ArgPredicate;
use whyslow_collect::{Error, EventChoice, Options, Recording, SamplerChoice, Scope};

use super::report::View;
use super::{continuous, recorded};
use crate::console::{self, Stream};
use crate::failure::{Failure, OWN_FAILURE, exit_code};
use crate::progress::Progress;
use crate::{input, units};

const FREQUENCY_HZ: u32 = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct Args {
    /// Where the profile goes; the one before it gets `.old` added
    #[arg(short, long, value_name = "FILE", default_value = input::DEFAULT_PATH)]
    output: PathBuf,
    /// Record these running processes and their children
    #[arg(short, long, value_delimiter = ',', group = "scope", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Vec<i32>,
    /// Record a cgroup, systemd unit or container
    #[arg(short = 'G', long, value_name = "NAME", group = "scope")]
    cgroup: Option<String>,
    /// Record the whole system
    #[arg(short, long, group = "scope")]
    all_cpus: bool,
    /// Samples per second of CPU time, roughly [default: from 8000 at the start of a command down to 250]
    #[arg(short = 'F', long, value_name = "HZ", default_value_if("every", ArgPredicate::IsPresent, continuous::FREQUENCY_HZ), value_parser = clap::value_parser!(u32).range(1..=50_000))]
    freq: Option<u32>,
    /// Run the command this many times, or until it fails, and add the runs up
    #[arg(long, value_name = "N", conflicts_with_all = ["scope", "duration"], value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Sample these events instead of time, in perf's syntax: cycles,cache-misses or '{cycles,instructions}:u'
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Take a sample every so many events, rather than about -F a second
    #[arg(short, long, value_name = "PERIOD", value_parser = clap::value_parser!(u64).range(1..1 << 40))]
    count: Option<u64>,
    /// Keep the processor's latest taken branches with each sample
    #[arg(short = 'b', long)]
    branch_any: bool,
    /// Sample loads and stores, with their addresses, latencies and sources
    #[arg(long)]
    mem: bool,
    /// With --mem, sample only loads that take at least this long, where the processor can choose
    #[arg(long, value_name = "CYCLES", default_value_t = 30, requires = "mem")]
    ldlat: u16,
    /// Also count allocations by site, and find where the data that misses was allocated
    #[arg(long, conflicts_with_all = ["scope", "every"])]
    heap: bool,
    /// Leave the hardware counters alone, as WHYSLOW_COUNTERS=off does
    #[arg(long, conflicts_with_all = ["events", "count", "branch_any", "mem"])]
    no_counters: bool,
    /// Stop recording after this time (10s, 500ms, 2m); a command runs on
    #[arg(long, value_name = "TIME", value_parser = units::duration_ns)]
    duration: Option<u64>,
    /// Start recording after this time (2s; a plain number is in milliseconds)
    #[arg(short = 'D', long, value_name = "TIME", value_parser = units::delay_ns)]
    delay: Option<u64>,
    /// How to take samples
    #[arg(long, value_enum, default_value_t = Sampler::Auto)]
    sampler: Sampler,
    /// Sample a running process even without perf_event. This can make its system calls fail or return early
    #[arg(long)]
    interrupt: bool,
    /// Look for debug files here too, as in /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Look for source files here too, if they have moved or the build remapped their paths
    #[arg(long, value_name = "DIR", value_parser = crate::input::folder())]
    source_dir: Vec<PathBuf>,
    /// How much longer lookahead's pauses may make the program take [default: 2 for a command, 1 with -p or --cgroup]. Above 5, pauses are longer than 2 ms
    #[arg(long, value_name = "off|PERCENT", value_parser = units::lookahead_percent)]
    lookahead: Option<f64>,
    /// Say what this is a profile of, as in service=api or version=1.4. The label host is there by default
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = units::label)]
    labels: Vec<(String, String)>,
    /// The program to run, and its arguments. With -p, --cgroup or -a, recording lasts while it runs
    #[arg(value_name = "CMD", trailing_var_arg = true, help_heading = "Arguments")]
    command: Vec<OsString>,
    #[command(flatten)]
    continuous: continuous::Args,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sampler {
    /// perf_event if it works, or else ptrace
    Auto,
    Perf,
    Ptrace,
}

fn options(args: Args) -> Result<Options, Failure> {
    let host = ("host".into(), whyslow_sys::procfs::host_name());
    let service = args.cgroup.clone().map(|name| ("service".into(), name));
    let labels = [host].into_iter().chain(service).chain(args.labels).collect();
    let scope = match args.cgroup {
        Some(name) => Scope::Cgroup(name),
        None if args.all_cpus => Scope::System,
        None if !args.pid.is_empty() => Scope::Processes(args.pid),
        None if !args.command.is_empty() => Scope::Command,
        None => {
            return Err(Failure::usage(
                "nothing to record. Give a command, as in `whyslow ./app`, or -p PID, --cgroup NAME or -a",
            ));
        }
    };
    let events = EventChoice {
        lists: args.events,
        period: args.count,
        with_branches: args.branch_any,
        with_memory: args.mem,
        least_latency: args.ldlat,
        is_automatic: !args.no_counters
            && std::env::var_os("WHYSLOW_COUNTERS").is_none_or(|value| value != "off"),
    };
    let sampler = match args.sampler {
        Sampler::Auto => SamplerChoice::Auto,
        Sampler::Perf => SamplerChoice::Perf,
        Sampler::Ptrace if scope == Scope::System => {
            return Err(Failure::usage("-a needs perf_event; leave out --sampler"));
        }
        Sampler::Ptrace if events.is_explicit() => {
            return Err(Failure::usage("events need perf_event; leave out --sampler"));
        }
        Sampler::Ptrace => SamplerChoice::Ptrace,
    };
    let lookahead_percent = match (args.lookahead, &scope) {
        (Some(percent), Scope::System) if percent > 0.0 => {
            return Err(Failure::usage(
                "lookahead never pauses the whole system; leave out -a or --lookahead",
            ));
        }
        (Some(percent), _) if percent > 0.0 && events.is_explicit() => {
            return Err(Failure::usage(
                "lookahead goes with the timer, which events replace; leave out one of them",
            ));
        }
        (Some(percent), _) => percent,
        (None, Scope::Command) => 2.0,
        (None, Scope::System) => 0.0,
        (None, Scope::Processes(_) | Scope::Cgroup(_)) => 1.0,
    };
    Ok(Options {
        lookahead_percent,
        scope,
        command: args.command,
        output: args.output,
        frequency_hz: args.freq.unwrap_or(FREQUENCY_HZ),
        varies_rate: args.freq.is_none(),
        runs: args.repeat.unwrap_or(1),
        delay_ns: args.delay.unwrap_or(0),
        duration_ns: args.duration,
        sampler,
        may_interrupt: args.interrupt,
        debug_folders: args.debug_dir,
        source_folders: args.source_dir,
        events,
        tracks_heap: args.heap,
        labels,
        duty_share: None,
    })
}

/// Prints the report if there is a `view`.
pub fn run(args: Args, view: Option<&View>) -> Result<ExitCode, Failure> {
    if let Some(every_ns) = args.continuous.every {
        return match view {
            Some(_) => Err(Failure::usage("--every prints no report. Write `whyslow record --every …`")),
            None => {
                continuous::run(args.continuous.clone(), every_ns, args.lookahead.is_some(), options(args)?)
            }
        };
    }
    let options = options(args)?;
    let launches = !options.command.is_empty();
    view.map_or(Ok(()), |view| check(view, launches))?;
    view.map_or(Ok(()), |view| view.page.check_apart_from(&options.output))?;
    let recording = whyslow_collect::record(&options, &mut Progress::new(!launches));
    conclude(recording, &options.output, view, launches)
}

/// Fails now if `view` would fail once the recording is over.
pub fn check(view: &View, launches: bool) -> Result<(), Failure> {
    view.page.check().map_err(|failure| if launches { failure.with_status(OWN_FAILURE) } else { failure })
}

/// Reports on a recording, and waits for its command.
pub fn conclude(
    recording: Result<Recording, Error>,
    path: &Path,
    view: Option<&View>,
    launches: bool,
) -> Result<ExitCode, Failure> {
    let (stream, own_failure) = if launches { (Stream::Err, OWN_FAILURE) } else { (Stream::Out, 1) };
    let failure = |error: Error| Failure::of_run(error, launches);
    let recording = recording.map_err(failure)?;
    let shown =
        recording.profile.map_err(failure).and_then(|saved| recorded::show(&saved, path, view, stream));
    let failed = shown.err().map(|failure| failure.with_status(own_failure).report());
    let Some(command) = recording.command else { return Ok(failed.unwrap_or_default()) };
    if !command.has_ended() && failed.is_none() {
        console::say("recording has ended; waiting for the command, which runs on.");
    }
    let exit = command.wait().map_err(|error| failure(error.into()))?;
    Ok(failed.unwrap_or(exit_code(exit)))
}
