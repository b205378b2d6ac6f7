//! The exact call graph.

use whyslow_analysis::format::{count, duration, time};
use whyslow_analysis::{CallPair, CallRow, Calls, FunctionTimes, Overview};

use super::Style;
use super::grid::Grid;
use super::overview::{header, join, notes};
use super::text::{Paint, at_least, cut_end, printable};

const FUNCTION_ROWS: usize = 12;
const MOST_CALLED_ROWS: usize = 3;
/// A longer critical path shows only its two ends.
const PATH_ROWS: usize = 10;
const MISSED_CALLS: &str =
    "≥ leaves out calls from inside libraries or through a pointer; -m probes a library too.";

pub(super) fn headline(
    overview: &Overview,
    calls: &Calls,
    subject: &str,
    ending: &str,
    style: &Style,
) -> Vec<String> {
    let about = format!(
        "  {} calls to {} functions{ending}",
        count(calls.count),
        count(calls.functions.len() as u64)
    );
    let title = cut_end(subject, style.columns.saturating_sub(about.len()).max(12));
    let summary = &overview.summary;
    vec![
        style.paint(Paint::Strong, &title) + &style.paint(Paint::Faint, &about),
        format!(
            "{} wall time, and {} more in the probes ({:.0} ns a call)",
            duration(summary.wall_ns),
            duration(summary.paused_ns),
            calls.probes.cost_ns
        ),
    ]
}

fn functions(rows: &[&CallRow], all_ns: f64, style: &Style) -> Vec<String> {
    let time_of = |field: fn(FunctionTimes) -> Option<u64>| {
        move |row: &CallRow| row.times.and_then(field).map(|ns| time(ns as f64))
    };
    let grid = Grid::of(rows.iter().copied())
        .number("calls", |row| at_least(row.count, row.may_miss_calls))
        .number("self", |row| match row.times {
            None => "untimed".into(),
            Some(times) if times.is_too_short => format!("~{}", time(times.self_ns as f64)),
            Some(times) => time(times.self_ns as f64),
        })
        .number("total", time_of(|times| Some(times.total_ns)))
        .number(
            "blocked",
            time_of(|times| Some(times.total_wait_ns).filter(|ns| *ns >= (times.total_ns / 100).max(1))),
        )
        .number("typical", time_of(|times| times.median_ns))
        .number("slowest", time_of(|times| times.slowest_ns))
        .function("function", |row| row.name)
        .paint(|row| Paint::for_share(row.times.map_or(0.0, |times| times.self_ns as f64 / all_ns)));
    let legend = [
        rows.iter()
            .any(|row| row.times.is_some_and(|times| times.is_too_short))
            .then_some("~ too short to time: the probes take longer."),
        rows.iter().any(|row| row.may_miss_calls).then_some(MISSED_CALLS),
    ];
    let legend = legend.into_iter().flatten().collect::<Vec<_>>().join(" ");
    [grid.lines(style), style.paragraph(Paint::Faint, &legend)].concat()
}

fn critical_path(calls: &Calls, style: &Style) -> Vec<String> {
    let mut steps = Vec::from_iter(calls.critical_path.iter().map(Some));
    let hidden = 2..(steps.len() + 3).saturating_sub(PATH_ROWS);
    if steps.len() > PATH_ROWS {
        steps.splice(hidden.clone(), [None]);
    }
    let gap = format!("… {} more", hidden.len());
    Grid::of(steps)
        .number("calls", |step| step.map(|step| count(step.count)))
        .number("self", |step| step.map(|step| time(step.self_ns as f64)))
        .number("total", |step| step.map(|step| time(step.total_ns as f64)))
        .function("critical path: each calls the next", |step| step.map_or(&*gap, |step| step.name))
        .lines(style)
}

/// The functions with the most time of their own, and then the most called of the rest.
pub fn calls(overview: &Overview, calls: &Calls, limit: Option<usize>, style: &Style) -> String {
    let mut rows: Vec<_> = calls.functions.iter().collect();
    let mut rest = rows.split_off(limit.unwrap_or(FUNCTION_ROWS).min(rows.len()));
    rest.sort_by_key(|row| std::cmp::Reverse(row.count));
    rows.extend(rest.iter().take(if limit.is_some() { 0 } else { MOST_CALLED_ROWS }));
    let all_ns =
        calls.functions.iter().filter_map(|row| Some(row.times?.self_ns as f64)).sum::<f64>().max(1.0);
    let mut remarks = overview.warnings.clone();
    remarks.extend(calls.left_alone.first().map(|_| {
        format!("{} of the chosen functions could not be patched safely; `whyslow report --left-alone` lists them.", calls.left_alone.len())
    }));
    let mut footer = notes(&remarks, style);
    footer.push(style.paint(
        Paint::Faint,
        &cut_end(
            "More: whyslow report --callers FUNCTION, --callees FUNCTION, --tree, --limit ROWS",
            style.columns,
        ),
    ));
    let limit = super::system::limit(&overview.system, style);
    join([
        header(overview, style),
        limit,
        functions(&rows, all_ns, style),
        critical_path(calls, style),
        footer,
    ])
}

pub fn call_pairs(overview: &Overview, pairs: &[&CallPair], limit: usize, style: &Style) -> String {
    let rows = overview.calls.iter().flat_map(|calls| &calls.functions);
    let partial: Vec<_> = rows.filter(|row| row.may_miss_calls).map(|row| row.id).collect();
    let is_partial = |pair: &CallPair| partial.contains(&pair.callee.0);
    let grid = Grid::of(pairs.iter().copied().take(limit))
        .number("calls", |pair| at_least(pair.count, is_partial(pair)))
        .number("total", |pair| (pair.total_ns > 0).then(|| time(pair.total_ns as f64)))
        .function("caller", |pair| pair.caller.map_or("[no probed function]", |(_, name)| name))
        .function("callee", |pair| pair.callee.1);
    let mut lines =
        if pairs.is_empty() { vec!["No such call was counted.".into()] } else { grid.lines(style) };
    lines.extend(
        (pairs.len() > limit).then(|| format!("… and {} more; --limit shows them", pairs.len() - limit)),
    );
    if pairs.iter().take(limit).any(|pair| is_partial(pair)) {
        lines.extend(style.paragraph(Paint::Faint, MISSED_CALLS));
    }
    join([header(overview, style), lines, notes(&overview.warnings, style)])
}

pub fn left_alone(overview: &Overview, calls: &Calls, style: &Style) -> String {
    let mut sorted: Vec<_> = calls.left_alone.iter().collect();
    sorted.sort_by_key(|[name, module, reason]| (*reason, *module, *name));
    let group = |group: &[&[&str; 3]]| {
        let names = group.iter().map(|[name, module, _]| printable(&format!("  {name} ({module})")));
        [style.paint(Paint::Strong, &printable(&format!("Left alone, because {}:", group[0][2])))]
            .into_iter()
            .chain(names)
            .collect()
    };
    let none = Vec::from_iter(sorted.is_empty().then(|| "Every chosen function was patched.".into()));
    join([header(overview, style), none].into_iter().chain(sorted.chunk_by(|a, b| a[2] == b[2]).map(group)))
}
