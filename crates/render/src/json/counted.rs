//! The parts of a report that hardware counters give better than lookahead does.

use serde_json::{Map, Value as Json, json};
use whyslow_analysis::Counts;

const NODES: [&str; 13] = [
    "frontend_bound",
    "fetch_latency",
    "fetch_bandwidth",
    "bad_speculation",
    "branch_mispredicts",
    "machine_clears",
    "backend_bound",
    "memory_bound",
    "core_bound",
    "retiring",
    "light_operations",
    "heavy_operations",
    "smt_contention",
];
/// Parts of the modelled top-down that the counters have nothing like.
const ONLY_MODELLED: [&str; 3] = ["core", "loops", "timeline"];

/// What they replace stays in the report, for comparison.
pub(super) fn prefer(counts: &Counts, report: &mut Json) {
    let exact = |value: f64| json!({"value": value, "low": value, "high": value, "source": "counters"});
    if let Some(instructions) = counts.instructions() {
        let estimate = std::mem::replace(&mut report["instructions"], exact(instructions));
        report["lookahead"]
            .as_object_mut()
            .map(|statistics| statistics.insert("instructions".into(), estimate));
        report["ipc"] = counts.ipc().map(exact).unwrap_or(report["ipc"].take());
        forget_warning(report, "instructions are not measured");
    }
    if let Some(level_1) = counts.level_1() {
        let mut modelled = report["topdown"].take();
        let mut topdown = Map::from_iter(NODES.map(|node| (node.to_owned(), json!(counts.share(node)))));
        let explained = level_1.iter().sum::<f64>() + counts.share("smt_contention").unwrap_or(0.0);
        topdown.extend([
            ("source".into(), "counters".into()),
            ("unexplained".into(), (1.0 - explained).max(0.0).into()),
        ]);
        topdown.extend(
            ONLY_MODELLED
                .map(|key| (key.into(), modelled.as_object_mut().and_then(|all| all.remove(key)).into())),
        );
        topdown.insert("model".into(), modelled);
        report["topdown"] = topdown.into();
        forget_warning(report, "topdown is not measured");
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
    prefer(&Counts { cores: &cores }, &mut report);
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
