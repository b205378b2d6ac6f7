//! The call tree and the samples, in columns of small numbers.

use serde_json::{Value as Json, json};
use whyslow_analysis::{CallTree, Measure, MeasureKind, Weight};
use whyslow_profile::StackId;

use super::payload::Payload;
use crate::Distinct;

/// Times are kept to one part in this many of the run.
const TICKS: u64 = 1 << 20;
/// A weight is kept to one part in this many of a typical one. The rounding is carried on, so sums stay true.
const WEIGHT_STEPS: u64 = 100;

pub(super) struct Stacks<'t, 'a> {
    tree: &'t CallTree<'a>,
    /// The tree's nodes with their depths, each followed by its descendants.
    preorder: Vec<(u32, u32)>,
    /// Each node's number in the page, whose root is 0.
    numbers: Vec<u32>,
    duration_ns: u64,
    tick_ns: u64,
}

impl<'t, 'a> Stacks<'t, 'a> {
    pub fn new(tree: &'t CallTree<'a>, wall_ns: u64, measures: &[Measure]) -> Self {
        // Parents come before their children, so one pass back gives the sizes, and one forward the places.
        let mut sizes = vec![1; tree.nodes.len()];
        for (index, node) in tree.nodes.iter().enumerate().rev() {
            node.parent.into_iter().for_each(|parent| sizes[parent as usize] += sizes[index]);
        }
        let (mut numbers, mut preorder) = (Vec::new(), vec![(0, 0); tree.nodes.len()]);
        // For the root and then each node: its depth, and the number of its next child.
        let mut parents = vec![(0, 1)];
        for ((index, node), size) in (0..).zip(&tree.nodes).zip(sizes) {
            let (depth, next) = &mut parents[node.parent.map_or(0, |parent| parent as usize + 1)];
            let (depth, number) = (*depth + 1, std::mem::replace(next, *next + size));
            parents.push((depth, number + 1));
            numbers.push(number);
            preorder[number as usize - 1] = (index, depth);
        }
        let times = measures.iter().flat_map(|measure| &measure.weights).map(|weight| weight.time_ns);
        let duration_ns = times.fold(wall_ns, u64::max).saturating_add(1);
        Self { tree, preorder, numbers, duration_ns, tick_ns: duration_ns.div_ceil(TICKS) }
    }

    pub fn number(&self, node: u32) -> usize {
        self.numbers[node as usize] as usize
    }

    /// The header's fields about the tree.
    pub fn describe(&self, payload: &mut Payload) -> Json {
        let functions = &self.tree.functions;
        let mut modules = Distinct::default();
        let module = Json::from_iter(functions.iter().map(|function| modules.insert_full(function.module).0));
        let depths = || self.preorder.iter().map(|(_, depth)| *depth);
        let climbs = [0].into_iter().chain(depths()).zip(depths()).map(|(before, depth)| before + 1 - depth);
        let frames = self.preorder.iter().map(|(index, _)| {
            let node = self.tree.nodes[*index as usize];
            node.function * 2 + u32::from(node.inline_depth > 0)
        });
        json!({
            "durationNs": self.duration_ns, "tickNs": self.tick_ns, "modules": modules,
            "nodeCount": self.preorder.len() + 1, "nodes": payload.numbers(climbs.chain(frames).map(u64::from)),
            "functions": {
                "name": Json::from_iter(functions.iter().map(|function| &*function.name)), "module": module,
                "origin": Json::from_iter(functions.iter().map(|function| function.origin as u8)),
                "isPlumbing": Json::from_iter(functions.iter().map(|function| u8::from(function.is_plumbing))),
            },
        })
    }

    /// `leaves` are the nodes of the measure's weights.
    pub fn pack(
        &self,
        measure: &Measure,
        leaves: &[u32],
        spot: impl Fn(StackId) -> u64,
        payload: &mut Payload,
    ) -> Json {
        let weights = &measure.weights;
        let mut amounts: Vec<_> = weights.iter().map(|weight| weight.amount).collect();
        amounts.sort_unstable();
        // The small ones count, so that a few long waits do not round all the short ones away.
        let unit = amounts.get(amounts.len() / 10).map_or(1, |small| small / WEIGHT_STEPS).max(1);
        let rounded = weights.iter().scan(unit / 2, |carry, weight| {
            let sum = weight.amount.saturating_add(*carry);
            *carry = sum % unit;
            Some(sum / unit)
        });
        let steps = measure.by_thread().flat_map(|(_, weights)| {
            let ticks = weights.iter().map(|weight| weight.time_ns / self.tick_ns);
            ticks.scan(0, |before, tick| Some(tick - std::mem::replace(before, tick)))
        });
        let is_waiting = measure.kind == MeasureKind::Waiting;
        let (waits, samples): (&[Weight], &[Weight]) =
            if is_waiting { (weights, &[]) } else { (&[], weights) };
        let span = |weight: &Weight| {
            weight.wait.map_or(0, |wait| wait.end_ns.saturating_sub(wait.start_ns)) / self.tick_ns
        };
        json!({
            "name": measure.name(), "isTime": measure.is_time(), "unit": unit,
            "kind": match measure.kind {
                MeasureKind::Cpu => "cpu",
                MeasureKind::Waiting => "waiting",
                MeasureKind::Event(_) => "event",
            },
            "threads": Json::from_iter(measure.by_thread().map(|(thread, weights)| json!([thread, weights.len()]))),
            "columns": {
                "time": payload.numbers(steps), "weight": payload.numbers(rounded),
                "node": payload.numbers(leaves.iter().map(|leaf| self.numbers[*leaf as usize].into())),
                "spot": payload.numbers(samples.iter().map(|weight| spot(weight.stack))),
                "span": payload.numbers(waits.iter().map(span)),
                "runnable": payload.numbers(waits.iter().map(|weight| weight.is_runnable().into())),
            },
        })
    }
}
