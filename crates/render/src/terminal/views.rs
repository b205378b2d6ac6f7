//! The reports that go into detail: tables, call trees and waits.

use whyslow_analysis::format::{duration, percent};
use whyslow_analysis::{Key, Overview, Table, Tree, TreeKind, TreeNode, Value};

use super::Style;
use super::events::EventColumns;
use super::grid::{Grid, Kind};
use super::names::shorten;
use super::overview::{header, join, notes};
use super::text::{Paint, cut_start, printable, width};

/// Deeper than this, a wait's stack shows only its two ends.
const WAIT_FRAMES: usize = 16;
/// The room that a table keeps for its first columns, and for each key, before it gives any to events.
const FIGURES_WIDTH: usize = 24;
const KEY_WIDTH: usize = 16;

fn page(overview: &Overview, body: Vec<String>, left_out: usize, style: &Style) -> String {
    let more = (left_out > 0)
        .then(|| style.paint(Paint::Faint, &format!("… and {left_out} more; --limit shows them")));
    join([header(overview, style), body.into_iter().chain(more).collect(), notes(&overview.warnings, style)])
}

pub fn table(overview: &Overview, table: &Table, limit: usize, style: &Style) -> String {
    let kind = |key: &Key| match key {
        Key::Cpu => Kind::Number,
        Key::Function => Kind::Function,
        Key::Line | Key::Address => Kind::Path,
        Key::Process | Key::Thread | Key::Module => Kind::Text,
    };
    let shown = table.rows.iter().take(limit).map(|row| &row.events);
    let events = EventColumns::fitting(
        shown,
        style.columns.saturating_sub(FIGURES_WIDTH + KEY_WIDTH * table.keys.len()),
    );
    let cell = |value: &Value| match value {
        Value::Task { id, name } => format!("{name} ({id})"),
        Value::Cpu(cpu) => cpu.to_string(),
        Value::Module(name) | Value::Function { name, .. } => (*name).into(),
        Value::Line(position) => format!("{}:{}", position.file, position.line),
        Value::Address { module, address } => format!("{module}+{address:#x}"),
        Value::Unknown => "?".into(),
    };
    let figures = Grid::of(table.rows.iter().take(limit))
        .number("share", |row| percent(row.share))
        .number("time", |row| row.cpu_ns.map(duration))
        .number("samples", |row| row.samples.to_string())
        .paint(|row| Paint::for_share(row.share));
    let mut grid = events.add_to(figures, |row| &row.events);
    for (index, key) in table.keys.iter().enumerate() {
        grid = grid.column(key.name(), kind(key), |row| cell(&row.values[index]));
    }
    let body = grid.lines(style).into_iter().chain(events.left_out(style)).collect();
    page(overview, body, table.rows.len().saturating_sub(limit), style)
}

/// The lines that lead to each node. An only child stands right below its parent, which keeps long chains narrow.
fn branches(nodes: &[TreeNode]) -> Vec<String> {
    let mut has_later_sibling = vec![false; nodes.len()];
    let mut seen_at_depth: Vec<bool> = Vec::new();
    for (index, node) in nodes.iter().enumerate().rev() {
        seen_at_depth.resize(node.depth + 1, false);
        has_later_sibling[index] = std::mem::replace(&mut seen_at_depth[node.depth], true);
    }
    // What the children of the latest node at each depth start with.
    let mut indents: Vec<String> = Vec::new();
    let branch = |(index, node): (usize, &TreeNode)| {
        let is_first_child = indents.len() == node.depth;
        indents.truncate(node.depth);
        let indent = indents.last().cloned().unwrap_or_default();
        let (branch, below) = if node.depth == 0 {
            ("", "  ")
        } else if has_later_sibling[index] {
            ("├─ ", "│  ")
        } else if is_first_child {
            ("", "")
        } else {
            ("└─ ", "   ")
        };
        indents.push(format!("{indent}{below}"));
        indent + branch
    };
    nodes.iter().enumerate().map(branch).collect()
}

pub fn tree(overview: &Overview, tree: &Tree, limit: usize, style: &Style) -> String {
    page(overview, tree_lines(tree, limit, style), tree.nodes.len().saturating_sub(limit), style)
}

pub(super) fn tree_lines(tree: &Tree, limit: usize, style: &Style) -> Vec<String> {
    let title = match tree.kind {
        TreeKind::Callers(_) => " total    self  each function is called by the next below it",
        TreeKind::Whole | TreeKind::Callees(_) => " total    self  each function calls those below it",
    };
    let room = style.columns.saturating_sub(16);
    let line = |(node, branch): (&TreeNode, String)| {
        let self_share = if node.self_share > 0.0 { percent(node.self_share) } else { String::new() };
        let marks = [(node.inlined, " (inlined)"), (node.recursive, " (recursive)")]
            .map(|(applies, mark)| if applies { mark } else { "" })
            .concat();
        let branch = cut_start(&branch, room / 2);
        let name = shorten(&printable(node.name), room.saturating_sub(width(&branch) + marks.len()).max(12));
        let self_share = style.paint(Paint::for_share(node.self_share), &format!("{self_share:>6}"));
        format!(
            "{:>6}  {self_share}  {}{name}{}",
            percent(node.total_share),
            style.paint(Paint::Faint, &branch),
            style.paint(Paint::Faint, &marks)
        )
    };
    let lines = tree.nodes.iter().zip(branches(&tree.nodes)).take(limit).map(line);
    [style.paint(Paint::Faint, title)].into_iter().chain(lines).collect()
}

pub fn waits(overview: &Overview, limit: usize, style: &Style) -> String {
    let rows = match &overview.waits {
        Ok(rows) if rows.is_empty() => {
            return page(overview, vec!["No thread was seen waiting.".into()], 0, style);
        }
        Ok(rows) => rows,
        Err(why) => return page(overview, vec![why.to_string()], 0, style),
    };
    let mut lines = vec![style.paint(Paint::Faint, "Times are summed over threads.")];
    for row in rows.iter().take(limit) {
        let position = row.caller.as_ref().and_then(|caller| caller.position.as_ref());
        let at = position.map(|position| format!(", at {}", position.brief())).unwrap_or_default();
        lines.push(format!(
            "{}  {}",
            style.paint(Paint::Strong, &format!("{:>8}", duration(row.waited_ns))),
            printable(&format!("for {}{at}", row.reason))
        ));
        let mut frames: Vec<_> = row
            .stack
            .iter()
            .map(|name| shorten(&printable(name), style.columns.saturating_sub(12)))
            .collect();
        if frames.len() > WAIT_FRAMES + 1 {
            let middle = WAIT_FRAMES * 3 / 4..frames.len() - WAIT_FRAMES / 4;
            frames.splice(middle.clone(), [format!("… {} frames", middle.len())]);
        }
        lines.extend(
            frames
                .into_iter()
                .chain(row.truncated.then(|| "[stack cut]".into()))
                .map(|frame| format!("{:12}{frame}", "")),
        );
    }
    page(overview, lines, rows.len().saturating_sub(limit), style)
}

#[test]
fn only_forks_are_indented() {
    let node = |depth: usize| TreeNode {
        depth,
        name: "",
        module: "",
        inlined: false,
        recursive: false,
        total_share: 0.0,
        self_share: 0.0,
    };
    assert_eq!(
        branches(&[0, 1, 2, 3, 2, 3, 0].map(node)),
        ["", "  ", "  ├─ ", "  │  ", "  └─ ", "     ", ""]
    );
}
