//! The monitor's figures, phases and regions as JSON.

use serde_json::{Map, Value as Json, json};
use whyslow_analysis::{Explanation, Node, Phase, RegionRow, Series, System, Tail, Unit};

use super::{finding, seconds, topdown};

pub(crate) fn unit(unit: Unit) -> &'static str {
    match unit {
        Unit::Cpus => "CPUs",
        Unit::Share => "share",
        Unit::PerSecond => "/s",
        Unit::BytesPerSecond => "B/s",
        Unit::Bytes => "B",
        Unit::Threads => "threads",
        Unit::Hertz => "Hz",
    }
}

/// `program` and `machine`, each with an entry for each of its series.
pub(crate) fn by_scope(series: &[Series], entry: impl Fn(&Series) -> Json) -> Json {
    let scope = |is_of_program: bool| {
        let own = series.iter().filter(|series| series.is_of_program == is_of_program);
        Map::from_iter(own.map(|series| (series.key.clone(), entry(series))))
    };
    json!({"program": scope(true), "machine": scope(false)})
}

pub(super) fn system(system: &System, with_points: bool) -> Json {
    let mut object = by_scope(&system.series, |series| {
        let peak = series.peak();
        let mut entry = json!({"unit": unit(series.unit), "mean": series.mean(), "peak": peak.value,
            "peak_start_s": seconds(peak.start_ns), "peak_end_s": seconds(peak.end_ns)});
        if with_points {
            let points = series.points.iter();
            entry["points"] = points
                .map(|point| json!([seconds(point.start_ns), seconds(point.end_ns), point.value]))
                .collect();
        }
        entry
    });
    let running = &system.running_threads_ns;
    object["running_threads_s"] =
        running.first().map(|_| Json::from_iter(running.iter().copied().map(seconds))).into();
    object["limit"] = system
        .limit
        .as_ref()
        .map(|limit| json!({"kind": limit.kind, "time_share": limit.time_share, "text": limit.text}))
        .into();
    object["monitor_cost"] = system.monitor_cost.into();
    object
}

fn explained(mut object: Json, explanation: Option<&Explanation>) -> Json {
    let summary = explanation.map(|known| &known.summary);
    object["user_s"] = summary.map(|summary| seconds(summary.user_ns)).into();
    object["system_s"] = summary.map(|summary| seconds(summary.system_ns)).into();
    object["waiting_s"] = summary.and_then(|summary| summary.idle_ns).map(seconds).into();
    object["function"] = explanation.and_then(|known| known.function).into();
    object["topdown"] = explanation.and_then(|known| known.topdown.as_ref()).map(topdown::breakdown).into();
    object["findings"] = explanation
        .and_then(|known| known.findings.as_ref())
        .map(|list| Json::from_iter(list.iter().map(finding)))
        .into();
    object
}

pub(super) fn phase(phase: &Phase) -> Json {
    let fields = json!({"start_s": seconds(phase.time_ns.start), "end_s": seconds(phase.time_ns.end), "activity": phase.activity.name()});
    explained(fields, Some(&phase.explanation))
}

pub(super) fn region(row: &RegionRow) -> Json {
    let percentile = |index: usize| row.percentiles_ns.map(|all| seconds(all[index]));
    let counted = row.counted.map(|counts| {
        let topdown = counts.topdown.map(|tree| Json::from_iter(Node::all().filter_map(|node| Some((node.key(), tree.measured(node)?)))));
        json!({"instances": counts.instances, "instructions": counts.instructions, "cycles": counts.cycles, "topdown": topdown})
    });
    let fields = json!({
        "name": row.name, "count": row.count, "total_s": seconds(row.total_ns), "timed": row.timed,
        "p50_s": percentile(0), "p90_s": percentile(1), "p99_s": percentile(2), "max_s": percentile(3),
        "counters": counted, "tail": row.tail.as_ref().map(tail),
    });
    explained(fields, row.explanation.as_ref())
}

fn tail(tail: &Tail) -> Json {
    let rows = tail.rows.iter().map(|row| {
        json!({"function": row.function, "doing": row.doing, "slow_s": row.slow_ns / 1e9, "typical_s": row.typical_ns / 1e9})
    });
    json!({"instances": tail.instances, "slow_s": tail.slow_ns / 1e9, "typical_s": tail.typical_ns / 1e9, "differences": Json::from_iter(rows)})
}
