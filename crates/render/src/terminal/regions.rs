//! Marked regions, and what their slowest instances did.

use whyslow_analysis::format::{count, time, whole_percent};
use whyslow_analysis::{Overview, RegionRow};

use super::grid::Grid;
use super::overview::{header, join, notes};
use super::text::{Paint, printable, wrap};
use super::{Style, system, topdown};

const TAIL_ROWS: usize = 4;
/// A tail is worth showing unasked if it is this much slower than the typical instance.
const NOTABLE_TAIL: f64 = 2.0;
/// An interrupt alone takes this long.
const SHORTEST_TAIL_NS: f64 = 2000.0;

pub(super) fn table(rows: &[RegionRow], limit: usize, style: &Style) -> Vec<String> {
    let percentile = |row: &RegionRow, index: usize| row.percentiles_ns.map(|all| time(all[index] as f64));
    let grid = Grid::of(rows.iter().take(limit))
        .text("region", |row| row.name)
        .number("count", |row| count(row.count))
        .number("total", |row| time(row.total_ns as f64))
        .number("median", |row| percentile(row, 0))
        .number("p99", |row| percentile(row, 2))
        .number("max", |row| percentile(row, 3))
        .number("IPC", |row| {
            let counts = row.counted.filter(|counts| counts.cycles > 0.0)?;
            Some(format!("{:.2}", counts.instructions / counts.cycles))
        })
        .text("cause", |row| row.explanation.as_ref().map(system::cause))
        .paint(|_| Paint::Strong);
    let more = (rows.len() > limit).then(|| {
        format!("… and {} more: whyslow report --regions --limit {}", rows.len() - limit, rows.len())
    });
    grid.lines(style).into_iter().chain(more.map(|line| style.paint(Paint::Faint, &line))).collect()
}

pub(super) fn tail(row: &RegionRow, style: &Style) -> Vec<String> {
    let Some(tail) = row
        .tail
        .as_ref()
        .filter(|tail| tail.slow_ns >= (NOTABLE_TAIL * tail.typical_ns).max(SHORTEST_TAIL_NS))
    else {
        return Vec::new();
    };
    let ending = if tail.rows.is_empty() {
        ". Too few samples fell in them to say why: run for longer, or with -F 10000."
    } else {
        ":"
    };
    let headline = format!(
        "The slowest 1% of {} ({} of them) take {}, against a typical {}{ending}",
        row.name,
        count(tail.instances),
        time(tail.slow_ns),
        time(tail.typical_ns)
    );
    let grid = Grid::of(tail.rows.iter().take(TAIL_ROWS))
        .number("slowest", |row| time(row.slow_ns))
        .number("typical", |row| time(row.typical_ns))
        .function("function", |row| row.function)
        .text("doing", |row| &*row.doing)
        .paint(|_| Paint::Warm);
    [wrap(&printable(&headline), style.columns), grid.lines(style)].concat()
}

fn details(row: &RegionRow, style: &Style) -> Vec<String> {
    let Some(explanation) = &row.explanation else { return Vec::new() };
    let split = explanation.summary.wall_split().zip(explanation.function).map(|(split, function)| {
        let [user, kernel, waiting] = split.map(whole_percent);
        format!("{user} user, {kernel} kernel, {waiting} waiting; mostly in {function}")
    });
    let topdown = row.breakdowns().best().map(topdown::headline);
    let findings = explanation.findings.iter().flatten().map(|finding| {
        let subject = finding.place.as_ref().map_or("it", |place| place.function);
        format!(
            "{} of the time, {subject} {} ({}).",
            whole_percent(finding.time_share),
            finding.what,
            finding.cause.id()
        )
    });
    let untimed = (row.timed < row.count).then(|| {
        format!(
            "Percentiles are of {} instances; lookahead disturbed the others, or there were too many.",
            count(row.timed)
        )
    });
    let facts = split.into_iter().chain(topdown).chain(findings).chain(untimed);
    let lines = facts.flat_map(|fact| wrap(&printable(&fact), style.columns));
    [style.paint(Paint::Strong, &printable(row.name))]
        .into_iter()
        .chain(lines)
        .chain(tail(row, style))
        .collect()
}

pub fn regions(overview: &Overview, limit: usize, style: &Style) -> String {
    let rows = &overview.regions;
    let body = if rows.is_empty() {
        wrap(
            "No region was marked. whyslow.h and the whyslow-regions crate have the markers, which work in a command that whyslow launches.",
            style.columns,
        )
    } else {
        table(rows, limit, style)
    };
    let each = rows.iter().take(limit).map(|row| details(row, style));
    join([header(overview, style), body].into_iter().chain(each).chain([notes(&overview.warnings, style)]))
}
