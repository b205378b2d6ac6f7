//! `whyslow report`.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;

use whyslow_analysis::fleet::Dimension;
use whyslow_analysis::{self as analysis, Extent, Filter, Selection, TraceKind, TreeKind};
use whyslow_profile::Profile;
use whyslow_render::{html, json, terminal};

use super::merged;
use crate::console::Stream;
use crate::failure::Failure;
use crate::input::{self, FileArgs, FilterArgs, Needs, SymbolArgs};
use crate::many::{ManyArgs, Sources};
use crate::page::PageArgs;
use crate::typed::Typed;
use crate::units;

const TABLE_ROWS: usize = 250;
const JSON_TRACE_ROWS: usize = 1000;
const TOPDOWN_ROWS: usize = 8;
const REGION_ROWS: usize = 12;
const ALLOCATION_ROWS: usize = 15;
const WAIT_ROWS: usize = 10;

#[derive(clap::Args)]
#[group(id = "report")]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    many: ManyArgs,
    /// Browse the profile in the terminal
    #[arg(long, conflicts_with_all = ["kind", "json", "page", "limit", "fold", "no_fold"])]
    tui: bool,
    /// Only traced instructions of these kinds, which --mix lists
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', requires = "traced")]
    kinds: Vec<String>,
    /// Only traced instructions with these opcodes
    #[arg(long, value_delimiter = ',', requires = "traced")]
    opcode: Vec<String>,
    /// Only loads and stores that touch these data addresses
    #[arg(long, value_name = "START,END", value_parser = units::address_range, requires = "memory")]
    data: Option<Range<u64>>,
    /// Only sampled loads that took at least this long
    #[arg(long, value_name = "CYCLES", requires = "memory")]
    min_latency: Option<u32>,
    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Report")]
pub struct View {
    /// Group by any of process, thread, cpu, module, function, line, address; for many profiles also host, service, version,
    /// label:NAME, cpu_model, day, hour, overhead
    #[arg(
        long,
        short_alias = 's',
        alias = "sort",
        value_name = "KEY",
        value_delimiter = ',',
        group = "kind"
    )]
    by: Vec<Dimension>,
    /// Show only the summary, the findings and the first functions, in 8 kB at most
    #[arg(long, group = "kind")]
    brief: bool,
    /// Show the call tree
    #[arg(long, group = "kind")]
    tree: bool,
    /// Show who calls a function
    #[arg(long, value_name = "FUNCTION", group = "kind")]
    callers: Option<String>,
    /// Show what a function calls
    #[arg(long, value_name = "FUNCTION", group = "kind")]
    callees: Option<String>,
    /// Show where threads waited, with stacks
    #[arg(long, group = "kind")]
    waits: bool,
    /// Show every finding, rather than the first three
    #[arg(long, group = "kind")]
    findings: bool,
    /// Show what limits the core: for the run, each function, loop and thread, and over time
    #[arg(long, group = "kind")]
    topdown: bool,
    /// Show each hot loop: why it is not vectorized, and its place under the roofline
    #[arg(long, group = "kind")]
    loops: bool,
    /// Show the types and fields that cache misses are on
    #[arg(long, group = "kind")]
    objects: bool,
    /// Show the count, bytes, peak and leaks of each site that allocates, after --heap
    #[arg(long, group = "kind")]
    allocations: bool,
    /// Show the program's phases, and what it and the machine did over time
    #[arg(long, group = "kind")]
    system: bool,
    /// Show the marked regions, with their causes and their slowest instances
    #[arg(long, group = "kind")]
    regions: bool,
    /// List the functions that `whyslow calls` could not patch, and why
    #[arg(long, group = "kind")]
    left_alone: bool,
    /// Show the instruction mix, vector widths, GFLOP/s and bytes moved
    #[arg(long, groups = ["kind", "traced"])]
    mix: bool,
    /// Show how often each block of code ran
    #[arg(long, groups = ["kind", "traced"])]
    blocks: bool,
    /// Show which way branches go, indirect targets, loop trip counts, and recorded mispredicts
    #[arg(long, groups = ["kind", "traced"])]
    branches: bool,
    /// Show the hottest paths through the code
    #[arg(long, groups = ["kind", "traced"])]
    paths: bool,
    /// Show how each hot load and store walks through memory, or what served the sampled ones
    #[arg(long, groups = ["kind", "traced"])]
    memory: bool,
    /// Leave iterator adapters, thread pools, executors and start-up code out of a tree [default: for --tree]
    #[arg(long, overrides_with = "no_fold")]
    fold: bool,
    /// Keep them in
    #[arg(long)]
    no_fold: bool,
    /// Rank inlined functions as functions of their own
    #[arg(long)]
    inline: bool,
    /// Show this many rows
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Leave smaller branches out of a tree
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = units::share)]
    percent_limit: f64,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub page: PageArgs,
}

pub fn run(args: Args, typed: &Typed) -> Result<ExitCode, Failure> {
    args.view.page.check()?;
    let mut paths = args.files.paths();
    let sources = Sources { paths: &paths, many: &args.many, filter: &args.filter, symbols: &args.symbols };
    if sources.are_many() || args.view.by.iter().any(|key| key.own().is_none()) {
        return merged::report(&sources, args.view.of_many(), typed).map(|()| ExitCode::SUCCESS);
    }
    let path = paths.remove(0);
    if args.tui && !Stream::Out.is_terminal() {
        return Err(Failure::usage("--tui needs a terminal. Over SSH, ask for one with `ssh -t`"));
    }
    let needs = if args.tui || args.view.page.is_wanted() { Needs::EACH_SAMPLE } else { args.filter.needs() };
    let profile = input::open_for_good(&path, &args.symbols, needs)?;
    let filter = Filter {
        kinds: args.kinds,
        opcodes: args.opcode,
        data_addresses: args.data,
        least_latency: args.min_latency,
        ..args.filter.for_profile(profile)?
    };
    if args.tui {
        let options = whyslow_tui::Options {
            inline: args.view.inline,
            least_share: args.view.percent_limit,
            colour: Stream::Out.style().colour,
            parse_time_ns: units::time_range_ns,
        };
        whyslow_tui::run(profile, filter, options)
            .map_err(|error| Failure::new(format!("cannot use the terminal: {error}")))?;
    } else {
        args.view.show(profile, &filter, Some(&path), Stream::Out)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl View {
    fn tree_kind(&self) -> Option<TreeKind> {
        let around =
            self.callers.clone().map(TreeKind::Callers).or(self.callees.clone().map(TreeKind::Callees));
        around.or(self.tree.then_some(TreeKind::Whole))
    }

    fn folds(&self) -> bool {
        self.fold || self.tree && !self.no_fold
    }

    fn of_many(&self) -> merged::View<'_> {
        let tree = self.tree_kind().map(|kind| (kind, self.percent_limit, self.folds()));
        merged::View { keys: &self.by, tree, limit: self.limit, json: self.json }
    }

    /// The view of the traces that was asked for, and its usual number of rows.
    fn trace_kind(&self) -> Option<(TraceKind, usize)> {
        let views = [
            (self.mix, TraceKind::Mix, 12),
            (self.blocks, TraceKind::Blocks, 16),
            (self.branches, TraceKind::Branches, 16),
            (self.paths, TraceKind::Paths, 5),
            (self.memory, TraceKind::Memory, 16),
        ];
        views.into_iter().find(|(is_asked, ..)| *is_asked).map(|(_, kind, rows)| (kind, rows))
    }

    /// A view that has no findings, phases or regions in it.
    fn is_only_figures(&self) -> bool {
        self.tree_kind().is_some()
            || self.waits
            || self.topdown
            || self.loops
            || self.objects
            || self.allocations
            || !self.by.is_empty()
            || self.trace_kind().is_some()
    }

    fn is_other_view(&self) -> bool {
        self.is_only_figures()
            || self.brief
            || self.findings
            || self.system
            || self.regions
            || self.left_alone
    }

    fn extent(&self) -> Extent {
        if self.json && !self.brief {
            Extent::Whole
        } else if self.is_only_figures() {
            Extent::Figures
        } else {
            Extent::Text
        }
    }

    /// `path` is the file that holds the profile, if any does.
    pub fn show(
        &self,
        profile: &Profile,
        filter: &Filter,
        path: Option<&Path>,
        stream: Stream,
    ) -> Result<(), Failure> {
        // The process ends soon after, and freeing these piece by piece would only delay that.
        let selection = ManuallyDrop::new(Selection::new(profile, filter));
        if self.page.is_wanted() {
            // The page may be opened from any folder.
            let file = path.filter(|path| path.is_file()).and_then(|path| std::path::absolute(path).ok());
            let input = html::Input {
                path: file.map(|file| file.display().to_string()),
                options: whyslow_render::filter_options(profile, filter),
            };
            self.page.write(&html::report(&selection, &input, self.page.has_source()))?;
            // The page stands in for the default report, and any other that was asked for is printed too.
            if self.page.is_stdout() || !(self.json || self.is_other_view()) {
                return Ok(());
            }
        }
        let overview = ManuallyDrop::new(analysis::overview_to(self.extent(), &selection, self.inline));
        if let Some(text) = self.of_calls(&selection, &overview, &stream.style())?.filter(|_| !self.json) {
            return stream.write(&text);
        } else if self.brief && self.json {
            return stream.write_json(&json::brief(&overview, self.limit));
        } else if self.brief {
            return stream.write(&terminal::brief(&overview, self.limit, &stream.style()));
        } else if self.system && self.json {
            return stream.write_json(&json::report_over_time(&overview));
        }
        let keys: Option<Vec<_>> = self.by.iter().map(Dimension::own).collect();
        let keys = keys.ok_or_else(|| Failure::usage("that key of --by needs `whyslow report --by …`"))?;
        let table = (!keys.is_empty()).then(|| analysis::table(&selection, &keys, self.inline));
        let tree = self
            .tree_kind()
            .map(|kind| analysis::tree(&selection, kind, self.percent_limit, self.folds()))
            .transpose()
            .map_err(Failure::new)?;
        let traced = self.trace_kind().map(|(kind, rows)| {
            analysis::trace_view(
                &selection,
                kind,
                self.limit.unwrap_or(if self.json { JSON_TRACE_ROWS } else { rows }),
            )
        });
        let traced = traced.transpose().map_err(Failure::new)?;
        if self.json {
            return stream.write_json(&json::report(
                &overview,
                table.as_ref(),
                tree.as_ref(),
                traced.as_ref(),
            ));
        }
        let style = stream.style();
        stream.write(&match (table, tree, traced) {
            (Some(table), ..) => terminal::table(&overview, &table, self.limit.unwrap_or(TABLE_ROWS), &style),
            (.., Some(traced)) => terminal::traces(&overview, &traced, &style),
            (_, Some(tree), _) => terminal::tree(&overview, &tree, self.limit.unwrap_or(usize::MAX), &style),
            _ if self.topdown => match (overview.breakdowns.best(), &overview.topdown) {
                (None, Err(why)) => return Err(Failure::new(analysis::Error::NoTopDown(why.clone()))),
                _ => terminal::topdown(&overview, self.limit.unwrap_or(TOPDOWN_ROWS), &style),
            },
            _ if self.loops => match &overview.topdown {
                Ok(topdown) => {
                    terminal::loops(&overview, topdown, self.limit.unwrap_or(TOPDOWN_ROWS), &style)
                }
                Err(why) => return Err(Failure::new(format!("loops are found by lookahead, and {why}"))),
            },
            _ if self.objects => terminal::objects(&overview, self.limit.unwrap_or(TOPDOWN_ROWS), &style),
            _ if self.allocations => {
                let heap = overview.heap.as_ref().map_err(|why| Failure::new(*why))?;
                terminal::allocations(&overview, heap, self.limit.unwrap_or(ALLOCATION_ROWS), &style)
            }
            _ if self.findings => terminal::all_findings(&overview, &style),
            _ if self.waits => terminal::waits(&overview, self.limit.unwrap_or(WAIT_ROWS), &style),
            _ if self.system => terminal::system(&overview, &style),
            _ if self.regions => terminal::regions(&overview, self.limit.unwrap_or(REGION_ROWS), &style),
            _ => match &overview.calls {
                Some(calls) => {
                    let input = path
                        .and_then(input_option)
                        .map(|option| format!("For this profile, add {option}.\n"));
                    terminal::calls(&overview, calls, self.limit, &style) + &input.unwrap_or_default()
                }
                None => terminal::overview(&overview, self.limit, &hint(path), &style),
            },
        })
    }

    /// The views that exact counts have a form of their own for.
    fn of_calls(
        &self,
        selection: &Selection,
        overview: &analysis::Overview,
        style: &terminal::Style,
    ) -> Result<Option<String>, Failure> {
        Ok(match (&overview.calls, self.callers.as_ref().or(self.callees.as_ref())) {
            (Some(calls), Some(name)) => {
                let pairs = calls.pairs_of(selection, name, self.callers.is_some()).map_err(Failure::new)?;
                Some(terminal::call_pairs(overview, &pairs, self.limit.unwrap_or(TABLE_ROWS), style))
            }
            (Some(calls), None) => self.left_alone.then(|| terminal::left_alone(overview, calls, style)),
            (None, _) if self.left_alone => {
                return Err(Failure::new("--left-alone is for a profile from `whyslow calls`"));
            }
            (None, _) => None,
        })
    }
}

/// The file comes first, since a narrow terminal cuts the end off.
fn hint(path: Option<&Path>) -> String {
    let input = match path {
        None => return "No file holds this profile, so it has no other views.".into(),
        Some(path) => input_option(path).map(|option| format!(", with {option}")).unwrap_or_default(),
    };
    format!("More{input}: whyslow annotate FUNCTION; whyslow report --open, --topdown, --tree, …")
}

/// `None` for the file that commands read anyway.
fn input_option(path: &Path) -> Option<String> {
    (path != Path::new(input::DEFAULT_PATH)).then(|| terminal::printable(&format!("-i {}", path.display())))
}
