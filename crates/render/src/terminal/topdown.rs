//! Top-down analysis as text.

use whyslow_analysis::format::{amount, duration, percent, whole_percent};
use whyslow_analysis::{Breakdown, HotLoop, ModelledEvents, Node, Overview, Source, Sources, TopDown};

use super::Style;
use super::grid::{Grid, Kind};
use super::overview::{header, join, notes};
use super::text::{self, Paint, cut_end, printable, wrap};

const BAR_COLUMNS: f64 = 20.0;
/// Below the top level, a smaller node is left out.
const SHOWN_SHARE: f64 = 0.01;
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
    let mut grid =
        Grid::new([("user", Kind::Number), (title, Kind::Text), ("", Kind::Text), ("", Kind::Text)]);
    let path = breakdown.bottleneck();
    let is_shown = |node: &Node| {
        breakdown.measured(*node).is_some_and(|share| node.level() == 1 || share >= SHOWN_SHARE)
    };
    for node in Node::all().filter(is_shown) {
        let name = format!(
            "{}{}{}",
            "  ".repeat(node.level() - 1),
            node.name(),
            if path.last() == Some(&node) { " ◀" } else { "" }
        );
        let bar = "█"
            .repeat((breakdown.share(node) * BAR_COLUMNS * style.columns.min(100) as f64 / 150.0).round()
                as usize);
        let paint = if path.contains(&node) {
            Paint::Hot
        } else if breakdown.is_flagged(node) {
            Paint::Warm
        } else {
            Paint::Plain
        };
        grid.row(paint, [percent(breakdown.share(node)), name, bar, node.meaning().into()]);
    }
    if let Some(share) = breakdown.measured(Node::OtherThread) {
        let node = Node::OtherThread;
        grid.row(Paint::Plain, [percent(share), node.name().into(), String::new(), node.meaning().into()]);
    }
    grid.lines(style)
}

/// The hottest `rows` functions that have a tree from sampled counters.
pub(super) fn counted_functions(overview: &Overview, rows: usize, style: &Style) -> Vec<String> {
    let shares = ["front", "spec", "back", "retire"].map(|title| (title, Kind::Number));
    let names = [("self", Kind::Number), ("function, counted", Kind::Function)];
    let mut grid = Grid::new(names.into_iter().chain(shares).chain([("limit", Kind::Text)]));
    for (row, tree) in overview.functions.iter().filter_map(|row| Some((row, row.events.tree()?))).take(rows)
    {
        let shares = Node::children(None).filter_map(|node| tree.measured(node)).map(whole_percent);
        let cells = [percent(row.self_share), row.name.into()].into_iter().chain(shares);
        grid.row(Paint::Plain, cells.chain([limit(overview.breakdowns_of(row)).into()]));
    }
    grid.lines(style)
}

/// A table with a row of top-level shares for each entry, after the cells that name it.
fn table<'b, const N: usize>(
    titles: [(&str, Kind); N],
    rows: impl Iterator<Item = ([String; N], &'b Breakdown)>,
    style: &Style,
) -> Vec<String> {
    let shares = ["front", "spec", "back", "retire", "?"].map(|title| (title, Kind::Number));
    let mut grid = Grid::new(
        [("time", Kind::Number)].into_iter().chain(titles).chain(shares).chain([("limit", Kind::Text)]),
    );
    for (names, breakdown) in rows {
        let shares = Node::children(None).map(|node| whole_percent(breakdown.share(node)));
        let cells = [duration(breakdown.total_ns() as u64)].into_iter().chain(names).chain(shares);
        grid.row(Paint::Plain, cells.chain([limit((*breakdown).into()).into()]));
    }
    grid.lines(style)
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
    let functions = topdown.functions.iter().take(limit).map(|row| ([row.name.to_owned()], &row.breakdown));
    let loops = topdown
        .loops
        .iter()
        .take(limit)
        .map(|found| (text::place(Some(&found.site.place)), &found.breakdown));
    let name = |ids: &(i32, i32)| {
        overview.threads.iter().find(|row| (row.pid, row.tid) == *ids).map_or("", |row| row.name)
    };
    let threads = topdown.threads.iter().take(limit).filter(|_| topdown.threads.len() > 1);
    let threads = threads.map(|(ids, breakdown)| ([format!("{} {}", ids.1, name(ids))], breakdown));
    let slices = topdown.timeline.iter().filter(|_| topdown.timeline.len() > 1);
    let slices =
        slices.map(|(start_ns, breakdown)| ([format!("{:.2} s", *start_ns as f64 / 1e9)], breakdown));
    let fit = topdown
        .fit
        .map(|fit| format!(" Before scaling, it came to {} of the measured time.", whole_percent(fit)));
    let sibling = (topdown.sibling_share >= 0.05).then(|| {
        let share = whole_percent(topdown.sibling_share);
        format!(" Another hardware thread, perhaps a neighbour's, took {share} of the core; the shares leave that out.")
    });
    let about = format!(
        "Modelled on {}.{}{}",
        topdown.machine.core,
        fit.unwrap_or_default(),
        sibling.unwrap_or_default()
    );
    let tables = vec![
        tree(&topdown.run, style),
        table([("function", Kind::Function)], functions, style),
        table([("loop in", Kind::Function), ("line", Kind::Path)], loops, style),
        table([("thread", Kind::Text)], threads, style),
        table([("from", Kind::Number)], slices, style),
    ];
    (tables, about)
}

/// What bounds an iteration.
pub(super) fn loop_details(found: &HotLoop, style: &Style) -> Vec<String> {
    let place = found.site.place.position.as_ref().map(|position| format!(" ({})", text::position(position)));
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
        .map(|site| site.place.position.as_ref().map_or(format!("{:x}", site.address), text::position))
        .collect();
    way.dedup();
    let is_worth_showing = events.stall_share >= 0.05 && way.len() > 1;
    [parts.join(", ")]
        .into_iter()
        .chain(is_worth_showing.then(|| format!("after jumps at {}", way.join(" → "))))
        .collect()
}
