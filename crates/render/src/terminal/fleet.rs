//! Many profiles as text.

use whyslow_analysis::fleet::{Dimension, Fleet, GroupRow, Overhead, STALL_NODES};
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
    let faint = |text: &str| {
        Vec::from_iter(wrap(text, style.columns).iter().map(|line| style.paint(Paint::Faint, line)))
    };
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
    let title =
        wrap(&title.join(", "), style.columns).into_iter().map(|line| style.paint(Paint::Strong, &line));
    title.chain(lines.iter().flat_map(|line| wrap(line, style.columns))).collect()
}

fn functions(fleet: &Fleet, limit: usize, style: &Style) -> Vec<String> {
    let figures = ["self", "total", "time"].map(|title| (title, Kind::Number));
    let mut grid =
        Grid::new(figures.into_iter().chain([("function", Kind::Function), ("module", Kind::Text)]));
    for (name, sum) in fleet.functions.iter().take(limit).filter(|(_, sum)| sum.self_ns > 0) {
        let share = fleet.share(sum.self_ns);
        let figures = [percent(share), percent(fleet.share(sum.total_ns)), duration(sum.self_ns)];
        grid.row(
            Paint::for_share(share),
            figures.into_iter().chain([name.function.to_string(), name.module.to_string()]),
        );
    }
    grid.lines(style)
}

/// A group's top-down where it has one, and its overheads.
fn groups(fleet: &Fleet, limit: usize, style: &Style) -> Vec<String> {
    let kind = |key: &Dimension| if key.own() == Some(Key::Function) { Kind::Function } else { Kind::Text };
    let keys = || fleet.keys.iter().map(|key| (key.name(), kind(key)));
    let table = |titles: &[&'static str], figures: &dyn Fn(&GroupRow) -> Option<Vec<String>>| {
        let mut grid = Grid::new(titles.iter().map(|title| (*title, Kind::Number)).chain(keys()));
        for (groups, row) in fleet.rows.iter().take(limit) {
            let Some(figures) = figures(row) else { continue };
            let values = groups.iter().map(|value| group(value).unwrap_or("?".into()));
            grid.row(Paint::Plain, figures.into_iter().chain(values));
        }
        grid.lines(style)
    };
    let is_of_code = |key: &Dimension| *key == Dimension::Overhead || key.own() == Some(Key::Function);
    let overheads = if fleet.keys.iter().any(is_of_code) { &[][..] } else { &Overhead::ALL };
    let short_names = ["alloc", "copy", "hash", "compress", "serialize", "kernel"];
    let titles = [&["share", "time", "profiles"][..], &short_names[..overheads.len()]].concat();
    let times = table(&titles, &|row| {
        let figures = [percent(fleet.share(row.cpu_ns)), duration(row.cpu_ns), row.profiles.to_string()];
        let shares = overheads.iter().map(|overhead| row.overhead_share(*overhead));
        let shares = shares.map(|share| if share < 0.0005 { String::new() } else { percent(share) });
        Some(figures.into_iter().chain(shares).collect())
    });
    let stalls = table(&STALL_NODES.map(Node::name), &|row| {
        row.stalls.source()?;
        Some(STALL_NODES.map(|node| row.stalls.share(node).map(whole_percent).unwrap_or_default()).into())
    });
    let gap = if stalls.is_empty() { Vec::new() } else { vec![String::new()] };
    [times, gap, stalls].concat()
}
