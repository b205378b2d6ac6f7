//! `whyslow stat`.

mod estimate;
mod live;
mod output;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use output::Output;
use whyslow_pmu::{Error, Request, saved};

use crate::catalogs::{self, CatalogArgs};
use crate::failure::Failure;
use crate::units;

const USUAL_EVENTS: [&str; 8] = [
    "task-clock",
    "context-switches",
    "cpu-migrations",
    "page-faults",
    "cycles",
    "instructions",
    "branches",
    "branch-misses",
];
const DETAILED_GROUPS: [&str; 4] = ["Cache", "TLB", "Flops", "Memory"];

#[derive(clap::Args)]
#[command(
    override_usage = "whyslow stat [OPTIONS] [--] CMD...\n       whyslow stat [OPTIONS] (-p PID | -a)\n       whyslow stat --from FILE [OPTIONS]",
    group = clap::ArgGroup::new("live").multiple(true).conflicts_with("from"),
    next_help_heading = "What to measure",
)]
pub struct Args {
    /// Events, in perf's syntax: cycles:u,r1c2,{a,b},cpu/event=0x3c,cmask=1/
    #[arg(short, long = "event", value_name = "EVENTS", group = "live")]
    events: Vec<String>,
    /// Metrics or groups of them, such as ipc, Cache, TopdownL2 or Bottlenecks
    #[arg(short = 'M', long, value_name = "METRICS", value_delimiter = ',')]
    metrics: Vec<String>,
    /// Add caches, TLBs, GFLOP/s and memory bandwidth
    #[arg(short, long, action = clap::ArgAction::Count)]
    detailed: u8,
    /// Add every metric that the catalog has
    #[arg(short = 'm', long)]
    all_metrics: bool,
    /// Where the core's slots go: the top-down tree alone
    #[arg(long)]
    topdown: bool,
    /// How deep the tree goes; past 2 it needs `whyslow events fetch`
    #[arg(short, long, alias = "td-level", value_parser = clap::value_parser!(u8).range(1..))]
    level: Option<u8>,
    /// Rerun the command, going one level further into the bottleneck each time
    #[arg(long, group = "live", requires = "command", conflicts_with_all = ["interval", "split", "duration"])]
    drilldown: bool,
    /// Rerun the command until every event has had a counter to itself
    #[arg(long, group = "live", requires = "command", conflicts_with_all = ["interval", "per_thread", "duration"])]
    no_multiplex: bool,
    /// What lookahead may cost where it stands in for missing counters [default: 5]
    #[arg(long, value_name = "off|PERCENT", group = "live", value_parser = units::lookahead_percent)]
    lookahead: Option<f64>,
    /// Analyse saved `perf stat` output: text, -x or -j. `-` is stdin
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,

    /// Count these running processes and their children
    #[arg(short, long, value_delimiter = ',', groups = ["live", "target"], help_heading = "Where", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Vec<i32>,
    /// Count the whole system
    #[arg(short, long, group = "live", conflicts_with = "pid", help_heading = "Where")]
    all_cpus: bool,
    /// Count these CPUs, as in 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", groups = ["live", "target"], help_heading = "Where")]
    cpu: Option<String>,
    /// Print the counts of each interval (a plain number is in milliseconds)
    #[arg(short = 'I', long = "interval-print", value_name = "MS", group = "live", help_heading = "Where", value_parser = interval_ns)]
    interval: Option<u64>,
    /// Stop counting after this time (10s, 500ms, 2m); a command runs on
    #[arg(long, value_name = "TIME", group = "live", help_heading = "Where", value_parser = units::duration_ns)]
    duration: Option<u64>,
    /// Count each thread apart
    #[arg(long, groups = ["live", "split"], conflicts_with_all = ["all_cpus", "cpu"], help_heading = "Where")]
    per_thread: bool,
    /// Count each CPU apart, with -a or -C
    #[arg(short = 'A', long, alias = "no-aggr", groups = ["live", "split"], help_heading = "Where")]
    per_cpu: bool,
    /// Count each core apart, with -a or -C
    #[arg(long, groups = ["live", "split"], help_heading = "Where")]
    per_core: bool,
    /// Count each socket apart, with -a or -C
    #[arg(long, groups = ["live", "split"], help_heading = "Where")]
    per_socket: bool,

    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    catalogs: CatalogArgs,
    /// The program to run, and its arguments. With -p or -a, counting lasts while it runs
    #[arg(value_name = "CMD", trailing_var_arg = true, group = "live", help_heading = "Arguments")]
    command: Vec<OsString>,
}

fn interval_ns(text: &str) -> Result<u64, String> {
    units::delay_ns(text)
        .and_then(|ns| if ns < 1_000_000 { Err("it must be at least 1 ms".into()) } else { Ok(ns) })
}

impl Args {
    fn asks_for_tree(&self) -> bool {
        self.topdown || self.level.is_some() || self.drilldown
    }

    /// Whether the choice of what to measure is left to us.
    fn is_plain(&self) -> bool {
        self.events.is_empty() && self.metrics.is_empty() && !self.asks_for_tree()
    }

    fn request(&self) -> Request {
        let names = |wanted: bool, names: &[&str]| {
            names.iter().filter(|_| wanted).map(|name| (*name).to_owned()).collect::<Vec<_>>()
        };
        let is_whole_file = self.from.is_some() && self.metrics.is_empty();
        let groups = [
            names(self.is_plain(), &["Summary"]),
            names(self.detailed > 0, &DETAILED_GROUPS),
            names(self.all_metrics, &["*"]),
        ];
        Request {
            events: self.events.clone(),
            usual_events: [
                names(self.is_plain(), &USUAL_EVENTS),
                names(self.asks_for_tree() && self.events.is_empty(), &["task-clock"]),
            ]
            .concat(),
            metrics: self.metrics.iter().map(|name| name.trim().to_owned()).collect(),
            usual_groups: if self.from.is_some() { Vec::new() } else { groups.concat() },
            level: self.level.unwrap_or(if is_whole_file {
                u8::MAX
            } else {
                (self.is_plain() || self.asks_for_tree()).into()
            }),
            expanded: Vec::new(),
        }
    }
}

/// A name that is wrong is bad usage, and a file that is wrong is a failure.
fn failure(error: Error) -> Failure {
    if matches!(error, Error::BadFile { .. }) { Failure::new(error) } else { Failure::usage(error) }
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    let Some(path) = &args.from else { return live::run(args) };
    let text = catalogs::read_text(path).map_err(failure)?;
    let context = saved::Context {
        place: &path.to_string_lossy(),
        cpu_id: args.catalogs.cpuid.as_ref(),
        request: &args.request(),
        extend: &|machine, catalog| args.catalogs.extend(machine, catalog),
    };
    let mut runs = saved::analyse(&text, &context).map_err(failure)?;
    if args.asks_for_tree() && runs.iter().all(|run| run.trees().is_empty()) {
        let advice = "These counts give no top-down tree; count with `perf stat -M TopdownL1` (on AMD, PipelineL1), or give --cpuid.";
        runs[0].warnings.push(advice.into());
    }
    let mut output = Output::open(args, "-- CMD".into())?;
    output.add(runs, None);
    output.finish(None).map(|()| ExitCode::SUCCESS)
}
