//! `whyslow export`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueEnum;
use whyslow_analysis::{HeapFigure, Measure, MeasureKind, Selection, measures};
use whyslow_render::export;

use super::merged;
use crate::console::{self, Stream};
use crate::failure::Failure;
use crate::input::{self, FileArgs, FilterArgs, Needs, SymbolArgs};
use crate::many::{ManyArgs, Sources};
use crate::output::{self, kinds};
use crate::typed::Typed;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,
    /// The format to write
    #[arg(long, value_enum)]
    format: Format,
    /// Where it goes, or - for standard output
    #[arg(short, long, value_name = "OUT", default_value = output::STDOUT)]
    output: PathBuf,
    /// Weigh stacks by the time that they waited, rather than by CPU time
    #[arg(long, conflicts_with = "event")]
    waits: bool,
    /// Weigh stacks by what they allocated, after --heap
    #[arg(long, value_enum, value_name = "FIGURE", num_args = 0..=1, require_equals = true, default_missing_value = "bytes", conflicts_with_all = ["event", "waits"])]
    allocations: Option<Figure>,
    /// Leave out iterator adapters, thread pools, executors and start-up code
    #[arg(long)]
    fold: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    many: ManyArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// One line for each stack, for flamegraph.pl, inferno and speedscope
    Folded,
    /// For `go tool pprof`
    Pprof,
    /// For profiler.firefox.com
    Firefox,
    /// A folder of tables, with SQL for DuckDB and Spark
    Parquet,
}

#[derive(Clone, Copy, ValueEnum)]
enum Figure {
    Count,
    Bytes,
    Peak,
    Leaked,
}

pub fn run(args: Args, typed: &Typed) -> Result<ExitCode, Failure> {
    let paths = args.files.paths();
    let sources = Sources { paths: &paths, many: &args.many, filter: &args.filter, symbols: &args.symbols };
    if args.format == Format::Parquet && args.waits {
        return Err(Failure::usage("Parquet has CPU time only. Leave out --waits"));
    }
    if args.allocations.is_some()
        && (sources.are_many() || matches!(args.format, Format::Parquet | Format::Firefox))
    {
        return Err(Failure::usage("allocations are exported from one profile, as folded or pprof"));
    }
    let kind = match args.format {
        Format::Folded => kinds::FOLDED,
        Format::Pprof => kinds::PPROF,
        Format::Firefox => kinds::FIREFOX,
        Format::Parquet => return merged::parquet(&sources, &args.output).map(|()| ExitCode::SUCCESS),
    };
    output::check(&args.output, kind)?;
    if args.format != Format::Folded && args.output == Path::new(output::STDOUT) && Stream::Out.is_terminal()
    {
        return Err(Failure::usage("that format is not for a terminal. Name a file with -o"));
    }
    let merged;
    let (profile, filter) = if !sources.are_many() {
        let needs = if args.format == Format::Firefox { Needs::EACH_SAMPLE } else { args.filter.needs() };
        let profile = input::open_for_good(&paths[0], &args.symbols, needs)?;
        let filter = args.filter.for_profile(profile)?;
        (profile, filter)
    } else if args.format == Format::Firefox {
        return Err(Failure::usage("many profiles have no one timeline. Export them as folded or pprof"));
    } else {
        merged = merged::stacks(&sources, typed)?;
        (&merged, Default::default())
    };
    let folded = args.fold.then(|| whyslow_analysis::without_plumbing(profile));
    let selection = Selection::new(folded.as_ref().unwrap_or(profile), &filter);
    let measures = measures(&selection);
    let shown = match args.allocations {
        Some(figure) => of_heap(&measures, figure)?,
        None => chosen(&measures, args.waits)?,
    };
    let bytes = match args.format {
        Format::Folded => export::folded(&selection, shown).into(),
        Format::Pprof => export::pprof(&selection, &measures, shown),
        Format::Parquet => unreachable!("it is a folder, and was written above"),
        Format::Firefox => export::firefox(&selection, &measures, shown),
    };
    output::write(&args.output, kind, &bytes)?;
    if shown.weights.is_empty() {
        console::say("no sample is selected, so the export has none.");
    }
    Ok(ExitCode::SUCCESS)
}

fn of_heap<'m, 'a>(measures: &'m [Measure<'a>], figure: Figure) -> Result<&'m Measure<'a>, Failure> {
    let kind = MeasureKind::Heap(match figure {
        Figure::Count => HeapFigure::Count,
        Figure::Bytes => HeapFigure::Bytes,
        Figure::Peak => HeapFigure::Peak,
        Figure::Leaked => HeapFigure::Leaked,
    });
    let none = "there are no such allocations. They are counted by `whyslow --heap CMD`, and only --process selects among them";
    measures.iter().find(|measure| measure.kind == kind).ok_or_else(|| Failure::new(none))
}

fn chosen<'m, 'a>(measures: &'m [Measure<'a>], waits: bool) -> Result<&'m Measure<'a>, Failure> {
    measures.iter().find(|measure| !waits || measure.kind == MeasureKind::Waiting).ok_or_else(|| {
        Failure::new(
            "there is no waiting to export. A perf.data file and a system-wide recording have none, \
            and --module, --name and --address leave it out",
        )
    })
}
