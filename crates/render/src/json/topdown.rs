//! The JSON for top-down analysis. A breakdown has the share of each node under that node's key.

use serde_json::{Map, Value as Json, json};
use whyslow_analysis::{self as analysis, Breakdown, Node, Overview, Source, Sources};

use super::places::{Site, at};
use crate::views::{list, seconds};

views! {
    struct TopDown<'a>(breakdown: &Breakdown) {
        let is_modelled = breakdown.source() == Source::Model;
        let nodes = Node::with_details().filter(|node| !is_modelled || breakdown.measured(*node).is_some());
        ..shares: Map<String, Json> =
            nodes.map(|node| (node.key().into(), breakdown.measured(node).into())).collect(),
        source: &'a str = breakdown.source().key(),
        user_s: Option<f64> = is_modelled.then(|| breakdown.total_ns() / 1e9),
        bottleneck: Vec<&'a str> = list(breakdown.bottleneck(), Node::key),
        modelled_over_measured?: Option<f64> = None,
        sibling_share?: f64 = None,
        replayed_share?: f64 = None,
        core?: Option<ModelledCore<'a>> = None,
        loops?: Option<Vec<Json>> = None,
        timeline?: Option<Vec<TimeSlice<'a>>> = None,
        model?: Option<Box<TopDown<'a>>> = None,
    }

    struct ModelledCore<'a>(machine: &'a whyslow_profile::Machine) {
        name: &'a str = &machine.core,
        checked: bool = machine.is_checked,
        calibrated: bool = machine.is_calibrated,
        width: u32 = machine.width,
        cache_bytes: &'a [u64] = &machine.cache_bytes,
        latency_cycles: &'a [f32] = &machine.latency_cycles,
        tlb_entries: u64 = machine.tlb_entries,
    }

    struct TimeSlice<'a>((start_ns, breakdown): &(u64, Breakdown)) {
        start_s: f64 = seconds(*start_ns),
        topdown: TopDown<'a> = TopDown::new(breakdown),
    }

    struct Misses(misses: &analysis::MissCounts) {
        source: &'static str = Source::Model.key(),
        l1: f64 = misses.all(),
        served_by_l2: f64 = misses.l2,
        served_by_l3: f64 = misses.l3,
        served_by_dram: f64 = misses.dram,
        prefetched: f64 = misses.prefetched,
        page_walks: f64 = misses.page_walks,
    }
}

impl<'a> TopDown<'a> {
    /// The best of `sources`. A counted tree has the keys of `modelled`, which is the model's view, and that inside.
    pub fn best(sources: Sources, mut modelled: Option<Self>) -> Option<Self> {
        let Some(tree) = sources.best().filter(|best| best.source() == Source::Counters) else {
            return modelled;
        };
        let mut counted = Self {
            user_s: modelled.as_ref().and_then(|model| model.user_s),
            bottleneck: list(sources.bottleneck(), Node::key),
            core: Some(modelled.as_mut().and_then(|model| model.core.take()?)),
            loops: Some(modelled.as_mut().and_then(|model| model.loops.take()?)),
            timeline: Some(modelled.as_mut().and_then(|model| model.timeline.take()?)),
            model: Some(modelled.map(Box::new)),
            ..Self::new(&tree)
        };
        let rest = tree.share(Node::Unexplained) - tree.share(Node::OtherThread);
        counted.shares[Node::Unexplained.key()] = rest.max(0.0).into();
        Some(counted)
    }

    pub fn of_run(overview: &'a Overview) -> Option<Self> {
        let modelled = overview.topdown.as_ref().ok().map(|known| {
            let mut run = Self {
                modelled_over_measured: Some(known.fit),
                sibling_share: Some(known.sibling_share),
                replayed_share: Some(known.replayed_share),
                core: Some(Some(ModelledCore::new(known.machine))),
                loops: Some(Some(list(&known.loops, hot_loop))),
                timeline: Some(Some(list(&known.timeline, TimeSlice::new))),
                ..Self::new(&known.run)
            };
            run.shares[Node::Unexplained.key()] = known.fit.and(known.run.measured(Node::Unexplained)).into();
            run
        });
        Self::best(overview.breakdowns, modelled)
    }

    pub fn of_function(function: &analysis::FunctionTopDown) -> Self {
        Self { modelled_over_measured: Some(function.fit), ..Self::new(&function.breakdown) }
    }
}

pub(super) fn hot_loop(found: &analysis::HotLoop) -> Json {
    let fields = json!({
        "topdown": TopDown::new(&found.breakdown), "iterations": found.iterations,
        "instructions": found.instructions, "cycles": found.cycles,
        "ports": list(&found.ports, |(name, cycles)| json!({"port": name, "cycles": cycles})),
        "chain": list(&found.chain, |(site, opcode, cycles)| at(json!({"opcode": opcode, "cycles": cycles}), site)),
    });
    at(fields, &found.site)
}

pub(super) fn events(events: &analysis::ModelledEvents) -> Json {
    json!({
        "mispredicts_per_execution": events.mispredicts, "misses_per_execution": Misses::new(&events.misses),
        "latency_cycles": events.latency_cycles.map(|(low, high)| json!({"low": low, "high": high})),
        "stall_share": events.stall_share, "path": list(&events.path, Site::new),
    })
}
