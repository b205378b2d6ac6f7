//! Top-down analysis as text.

use whyslow_analysis::format::{amount, duration, percent, whole_percent};
use whyslow_analysis::{
    Breakdown, HotLoop, ModelledEvents, Node, Overview, Source, SourcePosition, Sources, TopDown,
};

use super::Style;
use super::grid::Grid;
use super::overview::{header, join, notes};
use super::text::{Paint, cut_end, printable, wrap};

const BAR_COLUMNS: f64 = 20.0;
/// Below the top level, a smaller node is left out.
const SHOWN_SHARE: f64 = 0.01;
/// For the nodes of the top level.
const SHORT_NAMES: [&str; 5] = ["front", "spec", "back", "retire", "?"];
const SHOWN_PORTS: usize = 4;
const SHOWN_LINKS: usize = 10;
/// A rarer event is not worth a remark.
const REMARKED_RATE: f64 = 0.01;

/// The top level in one line, largest first.
fn shares(breakdown: &Breakdown) -> String {
    use Node::*;
    let is_shown = |node: &Node| breakdown.measured(*node).is_some_and(|share| share >= 0.005);
    let mut nodes: Vec<_> = Node::children(None).chain([OtherThread]).filter(is_shown).collect();
    nodes.sort_by(|a, b| breakdown.ns(*b).total_cmp(&breakdown.ns(*a)));
    let path = breakdown.bottleneck();
    let detail = |node: Node| match breakdown.source() {
        // Counters stop at level 2, where the largest node's main child is worth naming even if it is no bottleneck.
        Source::Counters => [FetchLatency, FetchBandwidth, MachineClears, Memory, Core, HeavyOperations]
            .into_iter()
            .filter(|child| node == nodes[0] && child.parent() == Some(node))
            .find(|child| breakdown.ns(*child) > 0.6 * breakdown.ns(node)),
        _ => path.last().copied().filter(|last| path[0] == node && *last != node),
    };
    let part = |node: &Node| {
        let detail = detail(*node).map(|child| format!(" ({})", child.name())).unwrap_or_default();
        format!("{} {}{detail}", whole_percent(breakdown.share(*node)), node.name())
    };
    nodes.iter().map(part).collect::<Vec<_>>().join(", ")
}

pub(super) fn headline(breakdown: Breakdown) -> String {
    format!("{}: {}", breakdown.source().key(), shares(&breakdown))
}

/// The deepest node that stands out.
pub(super) fn limit(sources: Sources) -> &'static str {
    match sources.best().map(|best| best.measured(Node::Unexplained)) {
        None => "",
        Some(Some(unexplained)) if unexplained > 0.5 => "?",
        Some(_) => sources.bottleneck().last().map_or("nothing", |node| node.name()),
    }
}

pub(super) fn tree(breakdown: &Breakdown, style: &Style) -> Vec<String> {
    let title =
        if breakdown.source() == Source::Counters { "top-down, counted" } else { "top-down, modelled" };
    let path = breakdown.bottleneck();
    let is_shown = |node: &Node| {
        breakdown.measured(*node).is_some_and(|share| node.level() == 1 || share >= SHOWN_SHARE)
    };
    let bar = |node: Node| {
        let length = breakdown.share(node) * BAR_COLUMNS * style.columns.min(100) as f64 / 150.0;
        "█".repeat(length.round() as usize)
    };
    let other_thread = Some(Node::OtherThread).filter(|node| breakdown.measured(*node).is_some());
    Grid::of(Node::all().filter(is_shown).chain(other_thread))
        .number("user", |node| percent(breakdown.share(node)))
        .text(title, |node| {
            let depth = if node == Node::OtherThread { 0 } else { node.level() - 1 };
            format!(
                "{}{}{}",
                "  ".repeat(depth),
                node.name(),
                if path.last() == Some(&node) { " ◀" } else { "" }
            )
        })
        .text("", |node| (node != Node::OtherThread).then(|| bar(node)))
        .text("", Node::meaning)
        .paint(|node| Paint::for_node(path.contains(&node), breakdown.is_flagged(node)))
        .lines(style)
}

/// The hottest `rows` functions that have a tree from sampled counters.
pub(super) fn counted_functions(overview: &Overview, rows: usize, style: &Style) -> Vec<String> {
    let counted = overview.functions.iter().filter_map(|row| Some((row, row.events.tree()?)));
    let mut grid = Grid::of(counted.take(rows))
        .number("self", |(row, _)| percent(row.self_share))
        .function("function, counted", |(row, _)| row.name);
    for (node, title) in Node::children(None).zip(SHORT_NAMES) {
        grid = grid.number(title, |(_, tree)| tree.measured(node).map(whole_percent));
    }
    grid.text("limit", |(row, _)| limit(overview.breakdowns_of(row))).lines(style)
}

/// A table with a row of top-level shares for each entry, after the columns that `name` adds.
fn table<'b, T: Copy>(
    rows: impl Iterator<Item = (T, &'b Breakdown)>,
    name: impl Fn(Grid<(T, &'b Breakdown)>) -> Grid<(T, &'b Breakdown)>,
    style: &Style,
) -> Vec<String> {
    let mut grid =
        name(Grid::of(rows).number("time", |(_, breakdown)| duration(breakdown.total_ns() as u64)));
    for (node, title) in Node::children(None).zip(SHORT_NAMES) {
        grid = grid.number(title, |(_, breakdown)| whole_percent(breakdown.share(node)));
    }
    grid.text("limit", |(_, breakdown)| limit((*breakdown).into())).lines(style)
}

/// What was counted, and then what was modelled. `limit` is the number of rows in each table.
pub fn topdown(overview: &Overview, limit: usize, style: &Style) -> String {
    let counted = overview.breakdowns.counted.iter().map(|counted| tree(counted, style));
    let counted: Vec<_> = counted.chain([counted_functions(overview, limit, style)]).collect();
    let (tables, mut about) = match &overview.topdown {
        Ok(topdown) => modelled(overview, topdown, limit, style),
        Err(why) => (Vec::new(), format!("There is no model of loops and deeper levels: {why}.")),
    };
    if overview.breakdowns.counted.is_some() && overview.topdown.is_ok() {
        about += " Where the model and the counters differ, believe the counters.";
    }
    let footer = [wrap(&printable(&about), style.columns), notes(&overview.warnings, style)].concat();
    join([vec![header(overview, style)], counted, tables, vec![footer]].concat())
}

/// The model's tables, and what to know about them.
fn modelled(
    overview: &Overview,
    topdown: &TopDown,
    limit: usize,
    style: &Style,
) -> (Vec<Vec<String>>, String) {
    let functions = topdown.functions.iter().take(limit).map(|row| (row.name, &row.breakdown));
    let loops = topdown.loops.iter().take(limit).map(|found| (&found.site.place, &found.breakdown));
    let name = |ids: &(i32, i32)| {
        overview.threads.iter().find(|row| (row.pid, row.tid) == *ids).map_or("", |row| row.name)
    };
    let threads = topdown.threads.iter().take(limit).filter(|_| topdown.threads.len() > 1);
    let threads = threads.map(|(ids, breakdown)| (ids, breakdown));
    let slices = topdown.timeline.iter().filter(|_| topdown.timeline.len() > 1);
    let slices = slices.map(|(start_ns, breakdown)| (*start_ns as f64 / 1e9, breakdown));
    let fit = topdown
        .fit
        .map(|fit| format!(" Before scaling, it came to {} of the measured time.", whole_percent(fit)));
    let sibling = (topdown.sibling_share >= 0.05).then(|| {
        let share = whole_percent(topdown.sibling_share);
        format!(" Another hardware thread, perhaps a neighbour's, took {share} of the core; the shares leave that out.")
    });
    let replayed = (topdown.replayed_share > 0.0).then(|| {
        format!(
            " Code with {} of the time was also replayed on the real core.",
            whole_percent(topdown.replayed_share)
        )
    });
    let about = format!(
        "Modelled on {}.{}{}{}",
        topdown.machine.core,
        replayed.unwrap_or_default(),
        fit.unwrap_or_default(),
        sibling.unwrap_or_default()
    );
    let tables = vec![
        tree(&topdown.run, style),
        table(functions, |grid| grid.function("function", |(name, _)| name), style),
        table(loops, |grid| grid.place("loop in", |(place, _)| Some(place)), style),
        table(threads, |grid| grid.text("thread", |(ids, _)| format!("{} {}", ids.1, name(ids))), style),
        table(slices, |grid| grid.number("from", |(start_s, _)| format!("{start_s:.2} s")), style),
    ];
    (tables, about)
}

/// What bounds an iteration.
pub(super) fn loop_details(found: &HotLoop, style: &Style) -> Vec<String> {
    let place = found.site.place.position.as_ref().map(|position| format!(" ({})", position.brief()));
    let iterations = found.iterations.map(|count| format!("{} iterations, each ", amount(count)));
    let title = format!(
        "Loop at {:x}{}: {}{:.0} instructions in {:.1} modelled cycles",
        found.site.address,
        place.unwrap_or_default(),
        iterations.unwrap_or_default(),
        found.instructions,
        found.cycles
    );
    let ports = found
        .ports
        .iter()
        .take(SHOWN_PORTS)
        .map(|(name, busy)| format!("{name} {}", whole_percent(busy / found.cycles)));
    let links = found
        .chain
        .iter()
        .take(SHOWN_LINKS)
        .map(|(site, opcode, cycles)| format!("{opcode} at {:x} ({cycles:.0})", site.address));
    let chain_cycles: f64 = found.chain.iter().map(|(.., cycles)| cycles).sum();
    let more = if found.chain.len() > SHOWN_LINKS { " → …" } else { "" };
    let mut details =
        vec![shares(&found.breakdown), format!("busiest ports: {}", Vec::from_iter(ports).join(", "))];
    details.extend(
        (chain_cycles > 0.0).then(|| {
            format!("chain of {chain_cycles:.0} cycles: {}{more}", Vec::from_iter(links).join(" → "))
        }),
    );
    let details = details
        .iter()
        .flat_map(|detail| wrap(&printable(detail), style.columns.saturating_sub(2)))
        .map(|line| format!("  {line}"));
    [style.paint(Paint::Good, &cut_end(&printable(&title), style.columns))]
        .into_iter()
        .chain(details)
        .collect()
}

/// `events` are of one execution. The second remark is the way that leads up to them.
pub(super) fn remarks(events: &ModelledEvents) -> Vec<String> {
    let misses = &events.misses;
    let levels = [("L2", misses.l2), ("L3", misses.l3), ("DRAM", misses.dram)];
    let served = levels
        .iter()
        .filter(|(_, rate)| *rate >= REMARKED_RATE)
        .map(|(level, rate)| format!("{} {level}", whole_percent(*rate)));
    let mut parts: Vec<_> = served.collect();
    match events.latency_cycles.filter(|_| !parts.is_empty()) {
        Some(_) if misses.prefetched > misses.all() / 2.0 => parts.push("prefetched".into()),
        Some((low, high)) => parts.push(format!("{low:.0}-{high:.0} cycles")),
        None => {}
    }
    parts.extend(
        (misses.page_walks >= REMARKED_RATE)
            .then(|| format!("{} miss the TLB", whole_percent(misses.page_walks))),
    );
    parts.extend(
        (events.mispredicts >= REMARKED_RATE)
            .then(|| format!("{} mispredicted", whole_percent(events.mispredicts))),
    );
    if parts.is_empty() {
        return parts;
    }
    let mut way: Vec<_> = events
        .path
        .iter()
        .map(|site| site.place.position.as_ref().map_or(format!("{:x}", site.address), SourcePosition::brief))
        .collect();
    way.dedup();
    let is_worth_showing = events.stall_share >= 0.05 && way.len() > 1;
    [parts.join(", ")]
        .into_iter()
        .chain(is_worth_showing.then(|| format!("after jumps at {}", way.join(" → "))))
        .collect()
}
