//! What hardware counters measured: the header's lines, and the top-down tree.

use whyslow_analysis::{Breakdown, CountedTree, FunctionRow, Node, Overview};

use super::grid::{Grid, Kind};
use super::text::{Paint, duration, percent};
use super::traces::amount;
use super::{Style, topdown};

/// The children that are worth naming, under each node of level 1.
const LEVEL_2: [&[(&str, &str)]; 4] = [
    &[("fetch_latency", "fetch latency"), ("fetch_bandwidth", "fetch bandwidth")],
    &[("machine_clears", "pipeline restarts")],
    &[("memory_bound", "memory"), ("core_bound", "core")],
    &[("heavy_operations", "microcode")],
];

pub(super) fn instructions(overview: &Overview) -> Option<String> {
    let (counts, paused_ns) = (overview.counts?, overview.summary.paused_ns);
    let ipc = counts.ipc().map(|ipc| format!(", IPC {ipc:.2}")).unwrap_or_default();
    let pause =
        if paused_ns > 0 { format!("; {} of pauses left out", duration(paused_ns)) } else { String::new() };
    Some(format!("{} instructions{ipc}, counted{pause}", amount(counts.instructions()?)))
}

/// Level 1, largest first, with the child that makes up most of the largest.
pub(super) fn headline(counts: &CountedTree) -> String {
    let level_1 = Node::children(None).zip(LEVEL_2);
    let mut nodes: Vec<_> = level_1
        .filter_map(|(node, children)| Some((counts.share(node.key())?, (node.name(), children))))
        .collect();
    nodes.extend(counts.share("smt_contention").map(|share| (share, ("other thread", &[][..]))));
    nodes.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    nodes.retain(|(share, _)| *share >= 0.005);
    let parts = nodes.into_iter().enumerate().map(|(rank, (share, (name, children)))| {
        let is_most = |child: &str| rank == 0 && counts.share(child).is_some_and(|own| own > 0.6 * share);
        let main = children.iter().find(|(child, _)| is_most(child)).map(|(_, name)| format!(" ({name})"));
        format!("{:.0}% {name}{}", share * 100.0, main.unwrap_or_default())
    });
    format!("counters: {}", parts.collect::<Vec<_>>().join(", "))
}

/// The one line for some code: the counters' if they have one, and else the model's.
pub(super) fn either_headline(counted: Option<&CountedTree>, modelled: Option<&Breakdown>) -> Option<String> {
    counted.map(headline).or_else(|| Some(format!("model: {}", topdown::headline(modelled?))))
}

/// The deepest node that stands out in a function, by the same rule.
pub(super) fn limit(overview: &Overview, row: &FunctionRow) -> &'static str {
    let modelled = overview.topdown_of(row).map(|own| &own.breakdown);
    match row.events.tree() {
        Some(tree) => tree.bottleneck(modelled).last().map_or("nothing", |node| node.name()),
        None => modelled.map_or("", topdown::limit),
    }
}

pub(super) fn tree(tree: &CountedTree, style: &Style) -> Vec<String> {
    let other_thread = tree.share("smt_contention").map(|share| {
        [percent(share), "other thread".into(), String::new(), "the core's other thread had the slot".into()]
    });
    let mut grid =
        topdown::tree("counted", &tree.breakdown(), |node| tree.share(node.key()).is_some(), style);
    other_thread.into_iter().for_each(|cells| grid.row(Paint::Plain, cells));
    grid.lines(style)
}

/// The hottest `rows` functions that have a tree from sampled counters.
pub(super) fn functions(overview: &Overview, rows: usize, style: &Style) -> Vec<String> {
    let shares = ["front", "spec", "back", "retire"].map(|title| (title, Kind::Number));
    let names = [("self", Kind::Number), ("function, counted", Kind::Function)];
    let mut grid = Grid::new(names.into_iter().chain(shares).chain([("limit", Kind::Text)]));
    for (row, tree) in overview.functions.iter().filter_map(|row| Some((row, row.events.tree()?))).take(rows)
    {
        let shares =
            Node::children(None).filter_map(|node| tree.share(node.key())).map(topdown::whole_percent);
        let names = [percent(row.self_share), row.name.into()];
        grid.row(Paint::Plain, names.into_iter().chain(shares).chain([limit(overview, row).into()]));
    }
    grid.lines(style)
}
