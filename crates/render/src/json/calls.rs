//! The exact call graph as JSON.

use serde_json::{Value as Json, json};
use whyslow_analysis::{CallRow, Calls, FunctionTimes};

use super::{at, seconds};

pub(super) fn functions(calls: &Calls) -> Json {
    calls.functions.iter().map(function).collect()
}

fn function(row: &CallRow) -> Json {
    let time = |field: fn(FunctionTimes) -> Option<u64>| row.times.and_then(field).map(seconds);
    let fields = json!({
        "name": row.name, "module": row.module, "count": row.count,
        "self_s": time(|own| Some(own.self_ns)), "total_s": time(|own| Some(own.total_ns)),
        "wait_s": time(|own| Some(own.wait_ns)), "total_wait_s": time(|own| Some(own.total_wait_ns)),
        "median_s": time(|own| own.median_ns), "slowest_s": time(|own| own.slowest_ns),
        "too_short": row.times.map(|own| own.is_too_short), "may_miss_calls": row.may_miss_calls,
    });
    at(fields, row.position.as_ref())
}

pub(super) fn graph(calls: &Calls) -> Json {
    let pairs = calls.pairs.iter().map(|pair| {
        json!({"caller": pair.caller.map(|(_, name)| name), "callee": pair.callee.1, "count": pair.count, "total_s": seconds(pair.total_ns)})
    });
    let steps = calls.critical_path.iter().map(|step| {
        json!({"name": step.name, "count": step.count, "self_s": seconds(step.self_ns), "total_s": seconds(step.total_ns)})
    });
    let left_alone = calls
        .left_alone
        .iter()
        .map(|[name, module, reason]| json!({"name": name, "module": module, "reason": reason}));
    json!({
        "count": calls.count, "probe_s": calls.probes.cost_ns / 1e9, "probed_functions": calls.probes.functions,
        "pairs": Json::from_iter(pairs), "critical_path": Json::from_iter(steps), "left_alone": Json::from_iter(left_alone),
    })
}
