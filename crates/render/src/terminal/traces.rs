//! What lookahead found, as text.

use whyslow_analysis::format::{amount, bytes, duration, percent, whole_percent};
use whyslow_analysis::{
    AccessRow, BlockRow, BranchRow, Estimate, Mix, MixRow, Overview, PathRow, Ratio, Site, Source,
    SourcePosition, Throughput, TraceView, Trips,
};

use super::Style;
use super::grid::{Grid, Kind};
use super::names::shorten;
use super::overview::{header, join, notes};
use super::text::{Paint, printable};
use crate::access_kind;

const MIX_TABLE_ROWS: usize = 8;

fn margin(estimate: &Estimate) -> String {
    format!("±{:.0}%", (estimate.high / estimate.value - 1.0) * 100.0)
}

fn count(estimate: Option<Estimate>) -> String {
    estimate.map(|estimate| format!("{} {}", amount(estimate.value), margin(&estimate))).unwrap_or_default()
}

/// `±?` if too few bursts saw it to say.
pub(super) fn share(ratio: Ratio) -> String {
    let margin = ratio
        .interval
        .map(|(low, high)| format!("{:.0}", (high - ratio.value).max(ratio.value - low) * 100.0));
    format!("{} ±{}", percent(ratio.value), margin.as_deref().unwrap_or("?"))
}

/// Nothing if the interval is too wide for the figure to tell anything.
pub(super) fn ipc(throughput: Option<Throughput>) -> String {
    let known = throughput.and_then(|known| known.ipc).filter(|ipc| ipc.low > 0.0);
    let digits = |value: f64| [0.5, 0.05].iter().filter(|bound| value < **bound).count() + 1;
    known
        .map(|ipc| format!("{:.2$} ±{:.2$}", ipc.value, ipc.high - ipc.value, digits(ipc.value)))
        .unwrap_or_default()
}

pub(super) fn throughput(throughput: Throughput) -> String {
    let ipc = Some(ipc(Some(throughput)))
        .filter(|ipc| !ipc.is_empty())
        .map(|ipc| format!(", IPC {ipc}"))
        .unwrap_or_default();
    match throughput.instructions {
        count if count.low <= 0.0 => format!("under {} instructions{ipc}", amount(count.high)),
        count => format!("{} instructions {}{ipc}", amount(count.value), margin(&count)),
    }
}

/// The header's line about instructions.
pub(super) fn headline(overview: &Overview) -> Option<String> {
    let pause = format!("{} of pauses left out", duration(overview.summary.paused_ns));
    let instructions = overview.instructions();
    if instructions.source() == Some(Source::Counters) {
        let ipc = overview.ipc().counted.map(|ipc| format!(", IPC {:.2}", ipc.value)).unwrap_or_default();
        let pause = if overview.summary.paused_ns > 0 { format!("; {pause}") } else { String::new() };
        return Some(format!("{} instructions{ipc}, counted{pause}", amount(instructions.best()?.value)));
    }
    let clock =
        overview.clock_hz.map(|clock| format!(" at {:.1} GHz", clock.value / 1e9)).unwrap_or_default();
    match overview.throughput {
        Ok(known) => Some(format!("{}{clock}; {pause}", throughput(known))),
        Err(_) => (overview.summary.paused_ns > 0)
            .then(|| format!("{pause}; too few bursts were timed to count instructions")),
    }
}

pub(super) fn address(site: &Site) -> String {
    format!("{:x}", site.address)
}

pub(super) fn line(site: &Site) -> Option<String> {
    site.place.position.as_ref().map(SourcePosition::brief)
}

pub(super) fn mix_totals(mix: &Mix) -> Vec<String> {
    let gflops = mix
        .gflops_per_s
        .filter(|rate| rate.value >= 0.005)
        .map(|rate| format!("{:.2} GFLOP/s {}", rate.value, margin(&rate)));
    let moved = |count: Option<Estimate>, verb: &str| {
        count.map(|moved| format!("{} {verb} {}", bytes(moved.value), margin(&moved)))
    };
    [gflops, moved(mix.bytes_loaded, "loaded"), moved(mix.bytes_stored, "stored")]
        .into_iter()
        .flatten()
        .collect()
}

fn mix(overview: &Overview, mix: &Mix, style: &Style) -> Vec<Vec<String>> {
    let table = |title: &str, rows: &[MixRow]| {
        Grid::of(rows.iter().filter(|row| row.share.value >= 0.001))
            .number("share", |row| share(row.share))
            .number("count", |row| count(row.count))
            .text(title, |row| &*row.name)
            .lines(style)
    };
    let rates = |title: &str, rows: &mut dyn Iterator<Item = (String, Option<Throughput>)>| {
        let rows = Vec::from_iter(rows.filter(|(_, known)| known.is_some()).take(MIX_TABLE_ROWS));
        Grid::of(&rows)
            .number("instructions", |(_, known)| count(known.map(|known| known.instructions)))
            .number("IPC", |(_, known)| ipc(*known))
            .function(title, |(name, _)| &**name)
            .lines(style)
    };
    let selected = mix
        .instructions
        .filter(|_| overview.summary.selected_share.is_some())
        .map(|all| format!("{} instructions selected", count(Some(all))));
    let totals: Vec<_> = selected.into_iter().chain(mix_totals(mix)).collect();
    vec![
        (!totals.is_empty()).then(|| totals.join(", ")).into_iter().collect(),
        table("kind", &mix.kinds),
        table("vector width", &mix.vector_widths),
        table("opcode", &mix.opcodes),
        rates("function", &mut overview.functions.iter().map(|row| (row.name.to_owned(), row.throughput))),
        rates(
            "thread",
            &mut overview.threads.iter().map(|row| (format!("{} ({})", row.name, row.tid), row.throughput)),
        ),
    ]
}

fn blocks(rows: &[BlockRow], style: &Style) -> Vec<String> {
    Grid::of(rows)
        .number("share", |row| share(row.share))
        .number("executions", |row| count(row.executions))
        .number("length", |row| row.length.to_string())
        .place("function", |row| Some(&row.site.place))
        .number("address", |row| address(&row.site))
        .paint(|row| Paint::for_share(row.share.value))
        .lines(style)
}

pub(super) fn goes_to(from: &Site, (site, ratio): &(Site, Ratio)) -> String {
    if site.place.function == from.place.function {
        format!("{} to {:x}", share(*ratio), site.address)
    } else {
        format!("{} to {}", share(*ratio), shorten(site.place.function, 24))
    }
}

/// What a branch does, in a few words.
pub(super) fn behaviour(row: &BranchRow) -> String {
    match (row.targets.first(), row.trips) {
        (Some(target), _) => goes_to(&row.site, target),
        (_, Some(Trips::Mean(mean))) => format!("{} taken, {} trips", share(row.taken), amount(mean.value)),
        (_, Some(Trips::AtLeast(least))) => {
            format!("{} taken, ≥ {} trips", share(row.taken), amount(least as f64))
        }
        _ => format!("{} taken", share(row.taken)),
    }
}

fn branches(rows: &[BranchRow], style: &Style) -> Vec<String> {
    Grid::of(rows)
        .number("executions", |row| count(row.executions))
        .text("branch", |row| row.opcode)
        .text("goes", behaviour)
        .place("function", |row| Some(&row.site.place))
        .number("address", |row| address(&row.site))
        .lines(style)
}

pub(super) fn path_step(site: &Site, style: &Style) -> String {
    let (function, line) = (shorten(site.place.function, style.columns / 2), line(site).unwrap_or_default());
    printable(format!("  {:>8x}  {function}  {line}", site.address).trim_end())
}

fn paths(rows: &[PathRow], style: &Style) -> Vec<Vec<String>> {
    let path = |row: &PathRow| {
        let runs = row
            .executions
            .map(|executions| format!(", run {} times", count(Some(executions))))
            .unwrap_or_default();
        let title = format!(
            "{} of instructions: {} long{runs}",
            style.paint(Paint::Strong, &share(row.share)),
            row.length
        );
        [title].into_iter().chain(row.sites.iter().map(|site| path_step(site, style))).collect()
    };
    rows.iter().map(path).collect()
}

pub(super) fn pattern(row: &AccessRow) -> String {
    let usual = match row.stride {
        None => "scattered".into(),
        Some(0) => "fixed".into(),
        Some(bytes) => format!("stride {bytes}"),
    };
    if row.pattern_share.value < 0.75 { format!("{usual} at times") } else { usual }
}

fn memory(rows: &[AccessRow], style: &Style) -> Vec<String> {
    Grid::of(rows)
        .number("count", |row| count(row.count))
        .text("access", |row| format!("{} {}", access_kind(row.kind), row.size))
        .text("pattern", pattern)
        .number("touches", |row| format!("≥ {}", bytes(row.footprint_bytes as f64)))
        .number("line use", |row| whole_percent(row.line_use.value))
        .number("unaligned", |row| {
            (row.misaligned.value >= 0.01).then(|| whole_percent(row.misaligned.value))
        })
        .column("data", Kind::Path, |row| row.data.first().map(|(name, _)| *name))
        .function("function", |row| row.site.place.function)
        .column("line", Kind::Path, |row| line(&row.site).unwrap_or_else(|| address(&row.site)))
        .lines(style)
}

pub fn traces(overview: &Overview, view: &TraceView, style: &Style) -> String {
    let mut sections = match view {
        TraceView::Sampled(view) => return super::sampled::page(overview, view, style),
        TraceView::Mix(found) => mix(overview, found, style),
        TraceView::Blocks(rows) => vec![blocks(rows, style)],
        TraceView::Branches(rows) => vec![branches(rows, style)],
        TraceView::Paths(rows) => paths(rows, style),
        TraceView::Memory(rows) => vec![memory(rows, style)],
    };
    if sections.iter().all(Vec::is_empty) {
        sections.push(vec!["Nothing that was traced matches.".into()]);
    }
    let basis = overview.bursts.iter().map(|found| {
        let covered = percent(found.covered_share);
        style.paint(
            Paint::Faint,
            &format!(
                "From {} bursts ({} timed), whose code has {covered} of user samples.",
                found.bursts, found.timed
            ),
        )
    });
    join(
        [header(overview, style)].into_iter().chain(sections).chain([notes(&overview.warnings, style)
            .into_iter()
            .chain(basis)
            .chain(super::sampled::hint(overview, view, style))
            .collect()]),
    )
}
