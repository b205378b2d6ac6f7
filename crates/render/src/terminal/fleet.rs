//! Many profiles as text.

use whyslow_analysis::fleet::{Dimension, Fleet, Group, GroupRow, Overhead, STALL_NODES};
use whyslow_analysis::format::{duration, percent, whole_percent};
use whyslow_analysis::{Key, Node, Tree};

use super::Style;
use super::grid::{Grid, Kind};
use super::overview::{join, notes};
use super::text::{Paint, printable, wrap};
use super::views::tree_lines;
use crate::calendar::{self, group};

const FUNCTION_ROWS: usize = 15;
const GROUP_ROWS: usize = 50;
const HINT: &str =
    "More: --by host, service, version, cpu_model, day, overhead, …; --label NAME=VALUE; --tree";

/// The tree if there is one, or else the groups, or else the functions.
pub fn fleet(fleet: &Fleet, tree: Option<&Tree>, limit: Option<usize>, style: &Style) -> String {
    let (lines, count, limit) = match tree {
        Some(tree) => {
            let limit = limit.unwrap_or(usize::MAX);
            (tree_lines(tree, limit, style), tree.nodes.len(), limit)
        }
        None if fleet.keys.is_empty() => (functions(fleet, limit.unwrap_or(FUNCTION_ROWS), style), 0, 0),
        None => {
            let limit = limit.unwrap_or(GROUP_ROWS);
            (groups(fleet, limit, style), fleet.rows.len(), limit)
        }
    };
    let faint = |text: &str| style.paragraph(Paint::Faint, text);
    let more = if count > limit {
        faint(&format!("… and {} more; --limit shows them", count - limit))
    } else {
        Vec::new()
    };
    let hint = if tree.is_none() && fleet.keys.is_empty() { faint(HINT) } else { Vec::new() };
    join([header(fleet, style), [lines, more].concat(), [notes(&fleet.warnings, style), hint].concat()])
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Largest first, without those that round to nothing.
fn shares<'a>(parts: impl Iterator<Item = (f64, &'a str)>, show: fn(f64) -> String) -> String {
    let mut parts = Vec::from_iter(parts.filter(|(share, _)| show(*share) != show(0.0)));
    parts.sort_by(|a, b| b.0.total_cmp(&a.0));
    Vec::from_iter(parts.into_iter().map(|(share, name)| format!("{} {name}", show(share)))).join(", ")
}

fn header(fleet: &Fleet, style: &Style) -> Vec<String> {
    let whole = &fleet.whole;
    let mut title = vec![counted(whole.profiles, "profile")];
    for (key, values) in fleet.variety.iter().filter(|(_, values)| !values.is_empty()) {
        let noun = if *key == Dimension::CpuModel { "CPU model" } else { key.name() };
        title.push(match values.first().and_then(group).filter(|_| values.len() == 1) {
            Some(value) if *key != Dimension::CpuModel => format!("{noun} {}", printable(&value)),
            _ => counted(values.len() as u64, noun),
        });
    }
    let span = fleet.started.as_ref().map(|span| {
        format!(", from {} to {} UTC", calendar::minute(*span.start()), calendar::minute(*span.end()))
    });
    let mut lines = vec![format!(
        "{} of CPU time in {}{}",
        duration(whole.cpu_ns),
        counted(whole.samples, "sample"),
        span.unwrap_or_default()
    )];
    let overheads = shares(
        Overhead::ALL.into_iter().map(|overhead| (whole.overhead_share(overhead), overhead.name())),
        percent,
    );
    lines.extend((!overheads.is_empty()).then(|| format!("overheads: {overheads}")));
    if let Some(source) = whole.stalls.source() {
        let source = if source == "mixed" { "counters and model" } else { source };
        let level_1 = Node::children(None).filter_map(|node| Some((whole.stalls.share(node)?, node.name())));
        let coverage = Some(whole.stalls.covered_ns() / fleet.user_ns as f64).filter(|share| *share < 0.995);
        let coverage = coverage.map(|share| format!(" (of {} of the user time)", whole_percent(share)));
        lines.push(format!("{source}: {}{}", shares(level_1, whole_percent), coverage.unwrap_or_default()));
    }
    let title = style.paragraph(Paint::Strong, &title.join(", "));
    title.into_iter().chain(lines.iter().flat_map(|line| wrap(line, style.columns))).collect()
}

fn functions(fleet: &Fleet, limit: usize, style: &Style) -> Vec<String> {
    Grid::of(fleet.functions.iter().take(limit).filter(|(_, sum)| sum.self_ns > 0))
        .number("self", |(_, sum)| percent(fleet.share(sum.self_ns)))
        .number("total", |(_, sum)| percent(fleet.share(sum.total_ns)))
        .number("time", |(_, sum)| duration(sum.self_ns))
        .function("function", |(name, _)| &*name.function)
        .text("module", |(name, _)| &*name.module)
        .paint(|(_, sum)| Paint::for_share(fleet.share(sum.self_ns)))
        .lines(style)
}

/// A group's top-down where it has one, and its overheads.
fn groups(fleet: &Fleet, limit: usize, style: &Style) -> Vec<String> {
    let kind = |key: &Dimension| if key.own() == Some(Key::Function) { Kind::Function } else { Kind::Text };
    let with_keys = |mut grid: Grid<&(Vec<Group>, GroupRow)>| {
        for (index, key) in fleet.keys.iter().enumerate() {
            grid =
                grid.column(key.name(), kind(key), |(groups, _)| group(&groups[index]).unwrap_or("?".into()));
        }
        grid.lines(style)
    };
    let is_of_code = |key: &Dimension| *key == Dimension::Overhead || key.own() == Some(Key::Function);
    let overheads = if fleet.keys.iter().any(is_of_code) { &[][..] } else { &Overhead::ALL };
    let mut times = Grid::of(fleet.rows.iter().take(limit))
        .number("share", |(_, row)| percent(fleet.share(row.cpu_ns)))
        .number("time", |(_, row)| duration(row.cpu_ns))
        .number("profiles", |(_, row)| row.profiles.to_string());
    for (overhead, title) in
        overheads.iter().zip(["alloc", "copy", "hash", "compress", "serialize", "kernel"])
    {
        times = times.number(title, |(_, row)| {
            Some(row.overhead_share(*overhead)).filter(|share| *share >= 0.0005).map(percent)
        });
    }
    let mut stalls = Grid::of(fleet.rows.iter().take(limit).filter(|(_, row)| row.stalls.source().is_some()));
    for node in STALL_NODES {
        stalls = stalls.number(node.name(), |(_, row)| row.stalls.share(node).map(whole_percent));
    }
    let (times, stalls) = (with_keys(times), with_keys(stalls));
    let gap = if stalls.is_empty() { Vec::new() } else { vec![String::new()] };
    [times, gap, stalls].concat()
}
