//! The flame graph, with its root at the top and a cursor on one box.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use whyslow_analysis::Origin;
use whyslow_analysis::format::percent;
use whyslow_render::terminal::sheets::Link;
use whyslow_render::terminal::{printable, shorten, width};

use crate::app::Context;
use crate::flame_tree::{FlameTree, ROOT};
use crate::paint;
use crate::scope::Scope;
use crate::task::Task;

pub const HINTS: &str = "Arrows move  Enter zoom  Esc out  a code  m measure  f fold  / search  ? help";
/// A search zooms in until its match is this wide.
const READABLE_COLUMNS: u16 = 8;

pub struct Flame {
    tree: Option<(Task<FlameTree>, Arc<Scope>)>,
    measure: usize,
    folds: bool,
    cursor: usize,
    zoom: usize,
    /// The depth of the first row.
    top: usize,
    columns: u16,
    search: Search,
}

#[derive(Default)]
struct Search {
    query: String,
    /// For each function.
    matches: Vec<bool>,
    boxes: Vec<usize>,
}

impl Flame {
    pub fn new(measure: usize, folds: bool) -> Self {
        Self {
            tree: None,
            measure,
            folds,
            cursor: ROOT,
            zoom: ROOT,
            top: 0,
            columns: 0,
            search: Search::default(),
        }
    }

    pub fn next_measure(&mut self) {
        *self = Self::new(self.measure + 1, self.folds);
    }

    pub fn toggle_folding(&mut self) {
        *self = Self::new(self.measure, !self.folds);
    }

    /// Starts on the tree, unless that is up to date.
    pub fn prepare(&mut self, context: &Context) {
        if self.tree.as_ref().is_none_or(|(_, scope)| !Arc::ptr_eq(scope, &context.scope)) {
            let (scope, measure, folds) = (context.scope.clone(), self.measure, self.folds);
            let task =
                Task::start(&context.events, move || FlameTree::new(scope.selection(), measure, folds));
            *self = Self { tree: Some((task, context.scope.clone())), ..Self::new(measure, folds) };
        }
        self.columns = context.area.width;
    }

    fn tree(&self) -> Option<&FlameTree> {
        self.tree.as_ref()?.0.get()
    }

    pub fn is_ready(&self) -> bool {
        self.tree().is_some()
    }

    pub fn link(&self) -> Link<'static> {
        match self
            .tree()
            .and_then(|tree| tree.function(self.cursor))
            .filter(|function| function.origin != Origin::Label)
        {
            Some(whyslow_analysis::TreeFunction { name: Cow::Borrowed(name), module, .. }) => {
                Link::to_function(name, Some(module))
            }
            _ => Link::default(),
        }
    }

    /// Its columns. Those of the zoomed box's callers are all that there are.
    fn span(&self, tree: &FlameTree, node: usize) -> Range<u16> {
        let (node, zoom) = (&tree.nodes[node], &tree.nodes[self.zoom]);
        let column = |weight: u64| {
            let share = weight.saturating_sub(zoom.start) as f64 / zoom.total.max(1) as f64;
            (share.min(1.0) * f64::from(self.columns)).round() as u16
        };
        column(node.start)..column(node.start.saturating_add(node.total))
    }

    /// The boxes that have a column, down to `depth`, from left to right within each row.
    fn visible(&self, tree: &FlameTree, depth: usize) -> Vec<usize> {
        let (mut boxes, mut next) = (vec![ROOT], 0);
        while let Some(node) =
            boxes.get(next).map(|node| &tree.nodes[*node]).filter(|node| node.depth < depth)
        {
            boxes.extend(node.children.iter().filter(|child| !self.span(tree, **child).is_empty()));
            next += 1;
        }
        boxes
    }

    /// Zooms so that `node` has at least `least` columns, and as much of its callers' other work as that leaves.
    fn go_to(&mut self, node: usize, least: u16) {
        let Some(tree) = self.tree() else { return };
        let is_shown = self.span(tree, node).len() >= least.into()
            && tree.nodes[node].depth >= tree.nodes[self.zoom].depth;
        let has_room = |zoom: &usize| {
            tree.nodes[node].total as f64 * f64::from(self.columns)
                >= tree.nodes[*zoom].total as f64 * f64::from(least)
        };
        if !is_shown {
            self.zoom = tree.path(node).take_while(has_room).last().unwrap_or(node);
        }
        self.cursor = node;
    }

    /// Down goes to the heaviest callee.
    pub fn step(&mut self, rows: isize) {
        let Some(tree) = self.tree() else { return };
        let next = |node: &usize| match rows {
            ..0 => tree.path(*node).nth(1),
            _ => tree.nodes[*node].children.first().copied(),
        };
        let node =
            std::iter::successors(Some(self.cursor), next).take(rows.unsigned_abs().saturating_add(1)).last();
        let node = node.unwrap_or(self.cursor);
        if tree.nodes[node].depth < tree.nodes[self.zoom].depth {
            self.cursor = node;
        } else {
            self.go_to(node, 1);
        }
    }

    pub fn step_sideways(&mut self, boxes: isize) {
        let Some(tree) = self.tree() else { return };
        let depth = tree.nodes[self.cursor].depth;
        let row = Vec::from_iter(
            self.visible(tree, depth).into_iter().filter(|node| tree.nodes[*node].depth == depth),
        );
        let next = row
            .iter()
            .position(|node| *node == self.cursor)
            .and_then(|index| row.get(index.checked_add_signed(boxes)?));
        self.cursor = next.copied().unwrap_or(self.cursor);
    }

    pub fn zoom_in(&mut self) {
        self.zoom = self.cursor;
    }

    /// To the nearest caller that shows more.
    pub fn zoom_out(&mut self) {
        let Some(tree) = self.tree() else { return };
        let total = tree.nodes[self.zoom].total;
        let caller = tree.path(self.zoom).find(|node| tree.nodes[*node].total > total);
        self.zoom = caller.unwrap_or(ROOT);
        let Some(tree) = self.tree() else { return };
        let drawn = tree.path(self.cursor).find(|node| !self.span(tree, *node).is_empty());
        self.cursor = drawn.unwrap_or(ROOT);
    }

    fn search_for(&mut self, query: &str) {
        if let Some(tree) = self.tree().filter(|_| self.search.query != query) {
            let matches =
                Vec::from_iter(tree.functions.iter().map(|function| paint::contains(&function.name, query)));
            self.search = Search { query: query.into(), boxes: tree.outermost(&matches), matches };
        }
    }

    /// As `List::find`, from the heaviest match to the lightest.
    pub fn find(&mut self, query: &str, step: isize) -> bool {
        self.search_for(query);
        let boxes = &self.search.boxes;
        let current = boxes.iter().position(|node| *node == self.cursor).filter(|_| step != 0);
        let next =
            current.map_or(0, |index| (index as isize + step).rem_euclid(boxes.len() as isize) as usize);
        boxes.get(next).copied().map(|node| self.go_to(node, READABLE_COLUMNS)).is_some()
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, query: &str, colour: bool) {
        self.search_for(query);
        let Some(tree) = self.tree() else { return };
        let mut lines = area.rows();
        for (text, line) in self.heading(tree, area.width.into()).iter().zip(&mut lines) {
            buffer.set_stringn(line.x, line.y, text, line.width.into(), Style::new());
        }
        let lines = Vec::from_iter(lines);
        let depth = tree.nodes[self.cursor].depth;
        // A few callees stay in view below the cursor.
        let top = self
            .top
            .clamp((depth + 1 + lines.len() / 4).saturating_sub(lines.len().max(1)).min(depth), depth);
        for node in self.visible(tree, top + lines.len()) {
            let Some(line) = tree.nodes[node].depth.checked_sub(top).and_then(|row| lines.get(row)) else {
                continue;
            };
            let span = self.span(tree, node);
            let is_match = tree
                .function_id(node)
                .is_some_and(|function| self.search.matches.get(function) == Some(&true));
            let (edge, style) = match (node == self.cursor, is_match) {
                (true, _) => ('>', Style::new().reversed().bold()),
                (_, true) => (
                    '*',
                    if colour { Style::new().black().bg(Color::Indexed(213)) } else { Style::new().bold() },
                ),
                _ => ('│', if colour { box_style(tree, node) } else { Style::new() }),
            };
            let room = span.len().saturating_sub(1);
            let name = if room < 3 { String::new() } else { shorten(&printable(tree.name(node)), room) };
            // Without colour, only a filling shows where a box ends.
            let filling = if colour || node == self.cursor { " " } else { "_" }
                .repeat(room.saturating_sub(width(&name)));
            buffer.set_stringn(
                line.x + span.start,
                line.y,
                format!("{edge}{name}{filling}"),
                span.len(),
                style,
            );
        }
        self.top = top;
    }

    fn heading(&self, tree: &FlameTree, columns: usize) -> [String; 2] {
        let (node, all) = (&tree.nodes[self.cursor], tree.nodes[ROOT].total);
        if all == 0 {
            return ["No samples are selected.".into(), String::new()];
        }
        let share = |weight: u64| percent(weight as f64 / all as f64);
        let matched =
            self.search.boxes.iter().fold(0u64, |sum, node| sum.saturating_add(tree.nodes[*node].total));
        let figures = [
            Some(format!(
                "{} of {} ({}), self {}",
                share(node.total),
                tree.measure,
                (tree.format)(node.total),
                share(node.own)
            )),
            node.is_inlined.then(|| "inlined".into()),
            (!self.search.query.is_empty()).then(|| format!("matches have {}", share(matched))),
            self.folds.then(|| "plumbing folded".into()),
            tree.function(self.cursor)
                .map(|function| function.module.into())
                .filter(|module: &String| !module.is_empty()),
        ];
        [
            shorten(&printable(tree.name(self.cursor)), columns),
            printable(&Vec::from_iter(figures.into_iter().flatten()).join("; ")),
        ]
    }
}

/// Warm for the program, blue for libraries, green for the kernel. A function always has the same tone.
fn box_style(tree: &FlameTree, node: usize) -> Style {
    let tones: [u8; 3] = match tree.origin(node) {
        Origin::Own => [215, 221, 223],
        Origin::Library => [111, 117, 153],
        Origin::Kernel => [115, 151, 157],
        Origin::Label => [250; 3],
    };
    let tone = tree.name(node).bytes().map(usize::from).sum::<usize>() % tones.len();
    Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(tones[tone]))
}
