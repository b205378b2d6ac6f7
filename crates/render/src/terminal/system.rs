//! Phases, limits outside the CPU, and the monitor's figures over time.

use whyslow_analysis::format::{bytes, duration, scaled, whole_percent};
use whyslow_analysis::{Explanation, Overview, Series, System, Unit};

use super::Style;
use super::grid::Grid;
use super::overview::{header, join, notes};
use super::text::{Paint, printable, wrap};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// What a table of series needs beside its chart.
const FIGURES_WIDTH: usize = 58;
const CHART_WIDTHS: std::ops::RangeInclusive<usize> = 8..=60;
const NOTABLE_SHARE: f64 = 0.01;

pub(super) fn limit(system: &System, style: &Style) -> Vec<String> {
    let lines = system.limit.iter().flat_map(|limit| wrap(&printable(&limit.text), style.columns.min(110)));
    lines.map(|line| style.paint(Paint::Hot, &line)).collect()
}

/// Its largest finding, about the program if there is one, or else what limits the core.
pub(super) fn cause(explanation: &Explanation) -> String {
    let is_computing = explanation.summary.wall_split().is_none_or(|[user, ..]| user >= 0.5);
    let of_core = is_computing.then(|| super::topdown::limit(explanation.breakdowns));
    let findings = explanation.findings.iter().flatten();
    let first = findings.min_by_key(|finding| finding.is_about_machine());
    first.map(|finding| finding.cause.id()).or(of_core).unwrap_or_default().into()
}

/// As `--time` takes it.
fn range(start_ns: u64, end_ns: u64) -> String {
    format!("{:.2},{:.2}", start_ns as f64 / 1e9, end_ns as f64 / 1e9)
}

pub(super) fn phases(system: &System, style: &Style) -> Vec<String> {
    Grid::of(system.phases.iter().enumerate())
        .number("phase", |(index, _)| (index + 1).to_string())
        .text("--time", |(_, phase)| range(phase.time_ns.start, phase.time_ns.end))
        .number("takes", |(_, phase)| duration(phase.explanation.summary.wall_ns))
        .number("cores", |(_, phase)| format!("{:.1}", phase.explanation.summary.cores_used()))
        .text("mostly", |(_, phase)| phase.activity.name())
        .function("in", |(_, phase)| phase.explanation.function)
        .text("cause", |(_, phase)| cause(&phase.explanation))
        .lines(style)
}

/// Empty for a program that never runs two threads at once, unless `is_asked`.
pub(super) fn running_threads(system: &System, is_asked: bool, style: &Style) -> Vec<String> {
    let times = &system.running_threads_ns;
    let all_ns = times.iter().map(|ns| *ns as f64).sum::<f64>().max(1.0);
    let notable: Vec<_> =
        times.iter().enumerate().filter(|(_, ns)| **ns as f64 / all_ns >= NOTABLE_SHARE).collect();
    if !notable.iter().any(|(count, _)| is_asked || *count > 1) {
        return Vec::new();
    }
    let parts: Vec<_> = notable.iter().map(|(count, ns)| format!("{count} for {}", duration(**ns))).collect();
    wrap(&format!("threads running: {}", parts.join(", ")), style.columns)
}

fn chart(series: &Series, span: (u64, u64), width: usize) -> String {
    let top = if series.unit == Unit::Share { 1.0 } else { series.peak().value };
    let edge = |column: usize| span.0 + ((span.1 - span.0) as f64 * column as f64 / width as f64) as u64;
    let bar = |column: usize| match series.mean_in(&(edge(column)..edge(column + 1))) {
        None => ' ',
        Some(value) if value <= top / 100.0 => '·',
        Some(value) => BARS[((value / top * BARS.len() as f64) as usize).min(BARS.len() - 1)],
    };
    (0..width).map(bar).collect()
}

fn table(all: &[Series], is_of_program: bool, style: &Style) -> Vec<String> {
    let points = || all.iter().flat_map(|series| &series.points);
    let span = points()
        .map(|point| point.start_ns)
        .min()
        .zip(points().map(|point| point.end_ns).max())
        .unwrap_or_default();
    let width = style.columns.saturating_sub(FIGURES_WIDTH).clamp(*CHART_WIDTHS.start(), *CHART_WIDTHS.end());
    let title = format!("{:18}", if is_of_program { "program" } else { "machine" });
    let ends = format!("{:.2} to {:.2} s", span.0 as f64 / 1e9, span.1 as f64 / 1e9);
    let in_scope = all.iter().filter(|series| series.is_of_program == is_of_program);
    let (active, still): (Vec<_>, Vec<_>) = in_scope.partition(|series| series.peak().value > 0.0);
    let mut lines = Grid::of(active)
        .text(&title, |series| &*series.title)
        .number(&ends, |series| chart(series, span, width))
        .number("      mean", |series| in_unit(series.mean(), series.unit))
        .number("      peak", |series| in_unit(series.peak().value, series.unit))
        .text("--time", |series| range(series.peak().start_ns, series.peak().end_ns))
        .lines(style);
    if !still.is_empty() {
        let names: Vec<_> = still.iter().map(|series| series.title.as_str()).collect();
        lines.extend(style.paragraph(Paint::Faint, &format!("none: {}", names.join(", "))));
    }
    lines
}

pub fn system(overview: &Overview, style: &Style) -> String {
    let system = &overview.system;
    let mut remarks = overview.warnings.clone();
    remarks.extend(system.series.is_empty().then(|| "The system was not monitored during this time.".into()));
    join([
        header(overview, style),
        limit(system, style),
        phases(system, style),
        running_threads(system, true, style),
        table(&system.series, true, style),
        table(&system.series, false, style),
        notes(&remarks, style),
    ])
}

/// The figures of one of `stat`'s intervals that are not zero.
pub fn interval(series: &[Series], style: &Style) -> String {
    const LABEL: usize = "program: ".len();
    let scope = |(label, is_of_program): (&str, bool)| {
        let in_scope =
            series.iter().filter(|series| series.is_of_program == is_of_program && series.mean() > 0.0);
        // Lines break only between figures.
        let figures: Vec<_> = in_scope
            .map(|series| {
                format!("{} {}", series.title, in_unit(series.mean(), series.unit)).replace(' ', "~")
            })
            .collect();
        let lines = wrap(&figures.join(", "), style.columns.saturating_sub(LABEL));
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        let line = |(line, label): (&String, &str)| {
            format!("{}{}\n", style.paint(Paint::Faint, &format!("{label:LABEL$}")), line.replace('~', " "))
        };
        lines.iter().zip(labels).map(line).collect::<String>()
    };
    [("program:", true), ("machine:", false)].map(scope).concat()
}

fn in_unit(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Cpus => format!("{value:.2} CPUs"),
        Unit::Share => whole_percent(value),
        Unit::PerSecond => scaled(value.round(), &["/s", "k/s", "M/s", "G/s"]),
        Unit::BytesPerSecond => bytes(value) + "/s",
        Unit::Bytes => bytes(value),
        Unit::Threads => format!("{value:.1}"),
        Unit::Hertz => scaled(value.round(), &[" Hz", " kHz", " MHz", " GHz"]),
    }
}
