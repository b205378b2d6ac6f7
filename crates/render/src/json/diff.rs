//! The JSON of `whyslow diff`.

use serde_json::{Value as Json, json};
use whyslow_analysis::diff::{Basis, Diff, Factor, FunctionChange, NodeShift, Part};

use super::{SCHEMA, finding, run};

pub fn diff(diff: &Diff) -> Json {
    let mut warnings = diff.warnings.clone();
    warnings.extend(diff.topdown.as_ref().err().map(|why| format!("topdown is not compared: {why}.")));
    warnings.extend(
        diff.findings.is_none().then(|| "findings are not compared: there are too few samples.".into()),
    );
    let findings = diff.findings.as_ref().map(|changes| {
        let [went, came, stayed] = [&changes.went, &changes.came, &changes.stayed]
            .map(|list| Json::from_iter(list.iter().map(finding)));
        json!({"went": went, "came": came, "stayed": stayed})
    });
    let topdown = diff.topdown.as_ref().ok().map(|shift| {
        let mut nodes = Json::Object(shift.nodes.iter().map(node).collect());
        nodes["source"] = shift.source.key().into();
        nodes
    });
    json!({
        "schema": SCHEMA,
        "before": run(&diff.sides[0].summary),
        "after": run(&diff.sides[1].summary),
        "basis": if diff.basis == Basis::WallTime { "wall" } else { "cpu" },
        "before_s": diff.time_ns[0] / 1e9,
        "after_s": diff.time_ns[1] / 1e9,
        "ratio": diff.ratio(),
        "verdict": diff.verdict.key(),
        "split": Json::Object(diff.parts.iter().map(part).collect()),
        "changed": Json::from_iter(diff.changed().map(function)),
        "topdown": topdown,
        "findings": findings,
        "warnings": warnings,
    })
}

fn part(part: &Part) -> (String, Json) {
    let (key, unit) = match part.factor {
        Factor::Instructions => ("instructions", 1.0),
        Factor::Ipc => ("ipc", 1.0),
        Factor::Clock => ("clock", 1.0),
        Factor::UserCode => ("user", 1e9),
        Factor::Kernel => ("kernel", 1e9),
        Factor::Parallelism => ("parallelism", 1.0),
        Factor::Waiting => ("waiting", 1e9),
    };
    let fields = json!({"before": part.values[0] / unit, "after": part.values[1] / unit,
        "change_s": part.change_ns / 1e9, "beyond_noise": part.is_beyond_noise});
    (key.into(), fields)
}

fn function(change: &FunctionChange) -> Json {
    json!({"name": change.name, "module": change.module, "before_s": change.before_ns / 1e9,
        "after_s": change.after_ns / 1e9, "noise_s": change.noise_ns / 1e9,
        "before_calls": change.calls.map(|[before, _]| before), "after_calls": change.calls.map(|[_, after]| after),
        "may_miss_calls": change.calls.map(|_| change.may_miss_calls)})
}

fn node(shift: &NodeShift) -> (String, Json) {
    let fields = json!({"before_s": shift.ns[0] / 1e9, "after_s": shift.ns[1] / 1e9,
        "before_share": shift.shares[0], "after_share": shift.shares[1], "trend": shift.trend.word()});
    (shift.node.key().into(), fields)
}
