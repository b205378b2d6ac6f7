//! The stacks of one measure, merged into the boxes of a flame graph.

use std::cmp::Reverse;

use whyslow_analysis::format::{amount, bytes, duration};
use whyslow_analysis::{CallTree, Origin, Selection, TreeFunction, measures};

/// The box of everything.
pub const ROOT: usize = 0;

#[derive(Clone, Default)]
pub struct Node {
    /// It comes before its children. The root is its own.
    pub parent: usize,
    function: Option<u32>,
    pub is_inlined: bool,
    pub depth: usize,
    /// The weight to the left of it.
    pub start: u64,
    pub total: u64,
    pub own: u64,
    /// Heaviest first.
    pub children: Vec<usize>,
}

pub struct FlameTree {
    pub nodes: Vec<Node>,
    pub functions: Vec<TreeFunction<'static>>,
    pub measure: &'static str,
    pub format: fn(u64) -> String,
}

impl FlameTree {
    /// `measure` counts round those that there are. With `folds`, plumbing is left out and its time is its caller's.
    pub fn new(selection: &Selection<'static>, measure: usize, folds: bool) -> Self {
        let measures = measures(selection);
        let (measure, mut calls) = (&measures[measure % measures.len()], CallTree::default());
        let leaves = calls.add(selection, &measure.weights);
        let mut nodes = vec![Node::default()];
        // Folding, or a function that is both called and inlined, brings several calls into one box.
        let (mut boxes, mut known) =
            (Vec::with_capacity(calls.nodes.len()), rustc_hash::FxHashMap::default());
        for call in &calls.nodes {
            let parent = call.parent.map_or(ROOT, |parent| boxes[parent as usize]);
            let is_inlined = call.inline_depth > 0;
            boxes.push(if folds && calls.functions[call.function as usize].is_plumbing {
                parent
            } else {
                *known.entry((parent, call.function, is_inlined)).or_insert_with(|| {
                    let depth = nodes[parent].depth + 1;
                    nodes.push(Node {
                        parent,
                        function: Some(call.function),
                        is_inlined,
                        depth,
                        ..Node::default()
                    });
                    nodes.len() - 1
                })
            });
        }
        for (leaf, weight) in leaves.into_iter().zip(&measure.weights) {
            let node = &mut nodes[boxes[leaf as usize]];
            node.own = node.own.saturating_add(weight.amount);
        }
        lay_out(&mut nodes);
        let format: fn(u64) -> String = match (measure.is_time(), measure.is_bytes()) {
            (true, _) => duration,
            (_, true) => |weight| bytes(weight as f64),
            _ => |weight| amount(weight as f64),
        };
        Self { nodes, functions: calls.functions, measure: measure.name(), format }
    }

    pub fn function_id(&self, node: usize) -> Option<usize> {
        self.nodes[node].function.map(|function| function as usize)
    }

    pub fn function(&self, node: usize) -> Option<&TreeFunction<'static>> {
        self.function_id(node).map(|function| &self.functions[function])
    }

    pub fn name(&self, node: usize) -> &str {
        self.function(node).map_or("all", |function| &function.name)
    }

    pub fn origin(&self, node: usize) -> Origin {
        self.function(node).map_or(Origin::Label, |function| function.origin)
    }

    /// From `node` up to the root.
    pub fn path(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |node| (*node != ROOT).then(|| self.nodes[*node].parent))
    }

    /// The outermost boxes of the functions that are `wanted`, heaviest first.
    pub fn outermost(&self, wanted: &[bool]) -> Vec<usize> {
        let (mut found, mut is_inside) = (Vec::new(), vec![false; self.nodes.len()]);
        for (index, node) in self.nodes.iter().enumerate() {
            let is_wanted = self.function_id(index).is_some_and(|function| wanted[function]);
            found.extend((is_wanted && !is_inside[node.parent]).then_some(index));
            is_inside[index] = is_wanted || is_inside[node.parent];
        }
        found.sort_by_key(|node| Reverse(self.nodes[*node].total));
        found
    }
}

fn lay_out(nodes: &mut [Node]) {
    for index in (0..nodes.len()).rev() {
        let mut children = std::mem::take(&mut nodes[index].children);
        children.sort_by_key(|child| (Reverse(nodes[*child].total), *child));
        let total =
            children.iter().fold(nodes[index].own, |sum, child| sum.saturating_add(nodes[*child].total));
        (nodes[index].total, nodes[index].children) = (total, children);
        if index != ROOT {
            nodes[nodes[index].parent].children.push(index);
        }
    }
    for index in 0..nodes.len() {
        let mut start = nodes[index].start;
        for child in 0..nodes[index].children.len() {
            let child = nodes[index].children[child];
            nodes[child].start = start;
            start = start.saturating_add(nodes[child].total);
        }
    }
}
