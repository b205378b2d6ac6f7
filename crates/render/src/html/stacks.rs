//! The call tree and the samples, in columns of small numbers.

use std::collections::BTreeMap;

use whyslow_analysis::{CallTree, Measure, MeasureKind, TreeFunction, Weight};

use super::listings::Listings;
use super::payload::{Payload, Section};
use crate::Distinct;
use crate::views::list;

/// Times are kept to one part in this many of the run.
const TICKS: u64 = 1 << 20;
/// A weight is kept to one part in this many of a typical one. The rounding is carried on, so sums stay true.
const WEIGHT_STEPS: u64 = 100;

pub(crate) struct Stacks<'t, 'a> {
    pub tree: &'t CallTree<'a>,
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
}

/// The small ones count, so that a few long waits do not round all the short ones away.
fn weight_unit(weights: &[Weight]) -> u64 {
    let mut amounts = list(weights, |weight| weight.amount);
    amounts.sort_unstable();
    amounts.get(amounts.len() / 10).map_or(1, |small| small / WEIGHT_STEPS).max(1)
}

views! {
    /// What the page of a run and that of a comparison both have.
    #[serde(rename_all = "camelCase")]
    struct TreeHeader<'a>(stacks: &Stacks<'a, '_>, title: String, payload: &mut Payload) {
        let functions = &stacks.tree.functions;
        let mut modules = Distinct::default();
        let module = list(functions, |function| modules.insert_full(function.module).0);
        let depths = || stacks.preorder.iter().map(|(_, depth)| *depth);
        let climbs = [0].into_iter().chain(depths()).zip(depths()).map(|(before, depth)| before + 1 - depth);
        let frames = stacks.preorder.iter().map(|(index, _)| {
            let node = stacks.tree.nodes[*index as usize];
            node.function * 2 + u32::from(node.inline_depth > 0)
        });
        title: String = title,
        duration_ns: u64 = stacks.duration_ns,
        tick_ns: u64 = stacks.tick_ns,
        modules: Vec<&'a str> = Vec::from_iter(modules),
        node_count: usize = stacks.preorder.len() + 1,
        nodes: Section = payload.numbers(climbs.chain(frames).map(u64::from)),
        functions: FunctionColumns<'a> = FunctionColumns::new(functions, module),
    }

    #[serde(rename_all = "camelCase")]
    struct FunctionColumns<'a>(functions: &'a [TreeFunction], module: Vec<usize>) {
        name: Vec<&'a str> = list(functions, |function| &*function.name),
        module: Vec<usize> = module,
        origin: Vec<u8> = list(functions, |function| function.origin as u8),
        is_plumbing: Vec<u8> = list(functions, |function| function.is_plumbing.into()),
    }

    /// `leaves` are the nodes of the measure's weights.
    #[serde(rename_all = "camelCase")]
    struct StoredMeasure<'a>(
        stacks: &Stacks, measure: &Measure<'a>, leaves: &[u32], listings: &Listings, payload: &mut Payload
    ) {
        let weights = &measure.weights;
        let unit = weight_unit(weights);
        let rounded = weights.iter().scan(unit / 2, |carry, weight| {
            let sum = weight.amount.saturating_add(*carry);
            *carry = sum % unit;
            Some(sum / unit)
        });
        let steps = measure.by_thread().flat_map(|(_, weights)| {
            let ticks = weights.iter().map(|weight| weight.time_ns / stacks.tick_ns);
            ticks.scan(0, |before, tick| Some(tick - std::mem::replace(before, tick)))
        });
        let is_waiting = measure.kind == MeasureKind::Waiting;
        let (waits, samples) = weights.split_at(if is_waiting { weights.len() } else { 0 });
        let span = |weight: &Weight| {
            weight.wait.map_or(0, |wait| wait.end_ns.saturating_sub(wait.start_ns)) / stacks.tick_ns
        };
        name: &'a str = measure.name(),
        is_time: bool = measure.is_time(),
        is_bytes: bool = measure.is_bytes(),
        // The nanoseconds or events that a weight of 1 stands for.
        unit: u64 = unit,
        kind: &'a str = match measure.kind {
            MeasureKind::Cpu => "cpu",
            MeasureKind::Waiting => "waiting",
            MeasureKind::Event(_) => "event",
            MeasureKind::Heap(_) => "heap",
        },
        // Each thread, and how many of the samples in a row are its own.
        threads: Vec<(u32, usize)> = list(measure.by_thread(), |(thread, weights)| (thread, weights.len())),
        columns: BTreeMap<&'a str, Section> = BTreeMap::from([
            ("time", payload.numbers(steps)),
            ("weight", payload.numbers(rounded)),
            ("node", payload.numbers(leaves.iter().map(|leaf| stacks.number(*leaf) as u64))),
            ("spot", payload.numbers(samples.iter().map(|weight| listings.spot(weight.stack)))),
            ("span", payload.numbers(waits.iter().map(span))),
            ("runnable", payload.numbers(waits.iter().map(|weight| weight.is_runnable().into()))),
        ]),
    }
}
