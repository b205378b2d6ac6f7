//! The JSON for top-down analysis. A breakdown has the share of each node under that node's key.

use serde_json::{Value as Json, json};
use whyslow_analysis::{
    Breakdown, FunctionRow, HotLoop, MissCounts, ModelledEvents, Node, Overview, Source, Sources, TopDown,
};

use super::seconds;
use super::traces::at;

pub(crate) fn breakdown(breakdown: &Breakdown) -> Json {
    let mut fields =
        Json::Object(Node::all().map(|node| (node.key().to_owned(), json!(breakdown.share(node)))).collect());
    fields["source"] = "model".into();
    fields["user_s"] = (breakdown.total_ns() / 1e9).into();
    fields["bottleneck"] = breakdown.bottleneck().into_iter().map(Node::key).collect();
    fields
}

/// The best of `sources`. A counted tree has the keys of `modelled`, which is the model's as JSON, and that inside.
pub(super) fn best(sources: Sources, mut modelled: Json) -> Json {
    let Some(tree) = sources.best().filter(|best| best.source() == Source::Counters) else { return modelled };
    let mut fields: Json = Node::with_details().map(|node| (node.key(), tree.measured(node))).collect();
    fields["source"] = tree.source().key().into();
    fields["unexplained"] = (tree.share(Node::Unexplained) - tree.share(Node::OtherThread)).max(0.0).into();
    fields["user_s"] = modelled["user_s"].clone();
    fields["bottleneck"] = sources.bottleneck().into_iter().map(Node::key).collect();
    for key in ["core", "loops", "timeline"] {
        fields[key] = modelled.as_object_mut().and_then(|all| all.remove(key)).into();
    }
    fields["model"] = modelled;
    fields
}

pub(super) fn run(overview: &Overview) -> Json {
    best(overview.breakdowns, overview.topdown.as_ref().ok().map(modelled_run).into())
}

fn modelled_run(topdown: &TopDown) -> Json {
    let (mut fields, machine) = (breakdown(&topdown.run), topdown.machine);
    fields["modelled_over_measured"] = topdown.fit.into();
    fields["sibling_share"] = topdown.sibling_share.into();
    if topdown.fit.is_none() {
        fields[Node::Unexplained.key()] = Json::Null;
    }
    fields["core"] = json!({"name": machine.core, "checked": machine.is_checked, "width": machine.width,
        "cache_bytes": machine.cache_bytes, "latency_cycles": machine.latency_cycles, "tlb_entries": machine.tlb_entries});
    fields["loops"] = topdown.loops.iter().map(hot_loop).collect();
    let slice = |(start_ns, own): &(u64, Breakdown)| json!({"start_s": seconds(*start_ns), "topdown": breakdown(own)});
    fields["timeline"] = topdown.timeline.iter().map(slice).collect();
    fields
}

pub(crate) fn misses(misses: &MissCounts) -> Json {
    json!({"source": "model", "l1": misses.all(), "served_by_l2": misses.l2, "served_by_l3": misses.l3,
        "served_by_dram": misses.dram, "prefetched": misses.prefetched, "page_walks": misses.page_walks})
}

/// `object` with `topdown`, `misses` and `mispredicts` added.
pub(super) fn with_function(mut object: Json, overview: &Overview, row: &FunctionRow) -> Json {
    let function = overview.topdown_of(row);
    object["topdown"] = function.map(|own| breakdown(&own.breakdown)).into();
    if let Some(function) = function {
        object["topdown"]["modelled_over_measured"] = function.fit.into();
    }
    object["topdown"] = best(overview.breakdowns_of(row), object["topdown"].take());
    object["misses"] = function.and_then(|own| own.misses.as_ref()).map(misses).into();
    object["mispredicts"] = function.and_then(|own| own.mispredicts).into();
    object
}

pub(super) fn hot_loop(found: &HotLoop) -> Json {
    let ports = found.ports.iter().map(|(name, cycles)| json!({"port": name, "cycles": cycles}));
    let chain = found
        .chain
        .iter()
        .map(|(site, opcode, cycles)| at(json!({"opcode": opcode, "cycles": cycles}), site));
    let fields = json!({
        "topdown": breakdown(&found.breakdown), "iterations": found.iterations, "instructions": found.instructions,
        "cycles": found.cycles, "ports": Json::from_iter(ports), "chain": Json::from_iter(chain),
    });
    at(fields, &found.site)
}

pub(super) fn events(events: &ModelledEvents) -> Json {
    json!({
        "mispredicts_per_execution": events.mispredicts, "misses_per_execution": misses(&events.misses),
        "latency_cycles": events.latency_cycles.map(|(low, high)| json!({"low": low, "high": high})),
        "stall_share": events.stall_share, "path": Json::from_iter(events.path.iter().map(|site| at(json!({}), site))),
    })
}
