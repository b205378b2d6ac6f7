//! The parts of a report that hardware counters give better than lookahead does.

use serde_json::{Map, Value as Json, json};
use whyslow_analysis::{Breakdown, CountedTree, Counts, Node, Overview};

/// Parts of the modelled top-down that the counters have nothing like.
const ONLY_MODELLED: [&str; 3] = ["core", "loops", "timeline"];

/// What they replace stays in the report, for comparison.
pub(super) fn prefer(overview: &Overview, report: &mut Json) {
    overview.counts.iter().for_each(|counts| prefer_totals(counts, report));
    let run = overview.topdown.as_ref().ok().map(|known| &known.run);
    report["topdown"] = topdown(overview.counted_topdown.as_ref(), run, report["topdown"].take());
    if overview.counted_topdown.is_some() {
        forget_warning(report, "topdown is not measured");
    }
    for (row, own) in overview.functions.iter().zip(report["functions"].as_array_mut().into_iter().flatten())
    {
        let modelled = overview.topdown_of(row).map(|own| &own.breakdown);
        own["topdown"] = topdown(row.events.tree().as_ref(), modelled, own["topdown"].take());
    }
}

/// The counted tree if there is one, with the same keys as `modelled`, which is `breakdown` as JSON, and that inside.
pub(super) fn topdown(tree: Option<&CountedTree>, breakdown: Option<&Breakdown>, mut modelled: Json) -> Json {
    let Some(tree) = tree else { return modelled };
    let keys = Node::all().map(Node::key).chain(CountedTree::NODES);
    let mut topdown: Json = Map::from_iter(keys.map(|key| (key.to_owned(), json!(tree.share(key))))).into();
    let rest = tree.breakdown().share(Node::Unexplained) - tree.share("smt_contention").unwrap_or(0.0);
    topdown["source"] = "counters".into();
    topdown["unexplained"] = rest.max(0.0).into();
    topdown["user_s"] = modelled["user_s"].clone();
    topdown["bottleneck"] = tree.bottleneck(breakdown).into_iter().map(Node::key).collect();
    for key in ONLY_MODELLED {
        topdown[key] = modelled.as_object_mut().and_then(|all| all.remove(key)).into();
    }
    topdown["model"] = modelled;
    topdown
}

fn prefer_totals(counts: &Counts, report: &mut Json) {
    let exact = |value: f64| json!({"value": value, "low": value, "high": value, "source": "counters"});
    if let Some(instructions) = counts.instructions() {
        let estimate = std::mem::replace(&mut report["instructions"], exact(instructions));
        report["lookahead"]
            .as_object_mut()
            .map(|statistics| statistics.insert("instructions".into(), estimate));
        report["ipc"] = counts.ipc().map(exact).unwrap_or(report["ipc"].take());
        forget_warning(report, "instructions are not measured");
    }
    let core = |core: &whyslow_profile::CoreCounts| {
        let nodes = core
            .nodes
            .iter()
            .map(|node| (node.name.clone(), json!({"share": node.share, "counted_share": node.coverage})));
        json!({"pmu": core.pmu, "core": core.name, "cpu_s": super::seconds(core.cpu_ns), "instructions": core.instructions,
            "cycles": core.cycles, "nodes": Map::from_iter(nodes), "why": Some(&core.without_tree).filter(|why| !why.is_empty())})
    };
    report["counters"] = counts.cores.iter().map(core).collect();
}

fn forget_warning(report: &mut Json, start: &str) {
    if let Some(warnings) = report["warnings"].as_array_mut() {
        warnings.retain(|warning| !warning.as_str().is_some_and(|text| text.starts_with(start)));
    }
}

#[test]
fn counts_replace_estimates_and_keep_them() {
    use whyslow_profile::{CoreCounts, CountedNode};
    let node =
        |(name, share): (&str, f64)| CountedNode { name: name.into(), share, ..CountedNode::default() };
    let shares = [
        ("frontend_bound", 0.125),
        ("bad_speculation", 0.125),
        ("backend_bound", 0.5),
        ("retiring", 0.25),
        ("backend_bound_memory", 0.375),
    ];
    let cores = [CoreCounts {
        cpu_ns: 8,
        instructions: Some(8.0),
        cycles: Some(4.0),
        nodes: shares.map(node).into(),
        ..CoreCounts::default()
    }];
    let mut report =
        json!({"instructions": {"value": 7}, "lookahead": {}, "topdown": {"source": "model", "loops": [1]}});
    let counts = Counts { cores: &cores };
    prefer_totals(&counts, &mut report);
    report["topdown"] = topdown(counts.tree().as_ref(), None, report["topdown"].take());
    let found = [
        "/instructions/value",
        "/ipc/value",
        "/lookahead/instructions/value",
        "/topdown/memory_bound",
        "/topdown/loops/0",
    ];
    assert_eq!(
        found.map(|path| report.pointer(path).and_then(Json::as_f64)),
        [8.0, 2.0, 7.0, 0.375, 1.0].map(Some)
    );
    assert_eq!([&report["topdown"]["source"], &report["topdown"]["model"]["source"]], ["counters", "model"]);
}
