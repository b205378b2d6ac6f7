//! The monitor's figures, phases and regions as JSON.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};
use whyslow_analysis::{self as analysis, Node, Series, Unit};

use super::places::Finding;
use super::topdown::TopDown;
use crate::views::{list, seconds};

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

/// An entry for each series of the program, or of the machine.
pub(crate) fn scope<V>(
    all: &[Series],
    is_of_program: bool,
    entry: impl Fn(&Series) -> V,
) -> IndexMap<&str, V> {
    let in_scope = all.iter().filter(|series| series.is_of_program == is_of_program);
    in_scope.map(|series| (&*series.key, entry(series))).collect()
}

views! {
    struct System<'a>(system: &'a analysis::System, with_points: bool) {
        let figure = |series: &Series| SystemFigure::new(series, with_points);
        let running = &system.running_threads_ns;
        program: IndexMap<&'a str, SystemFigure> = scope(&system.series, true, figure),
        machine: IndexMap<&'a str, SystemFigure> = scope(&system.series, false, figure),
        running_threads_s: Option<Vec<f64>> = running.first().map(|_| list(running, |ns| seconds(*ns))),
        limit: Option<OutsideLimit<'a>> = system.limit.as_ref().map(OutsideLimit::new),
        monitor_cost: Option<f64> = system.monitor_cost,
    }

    struct SystemFigure(series: &Series, with_points: bool) {
        let peak = series.peak();
        let point = |point: &analysis::Point| [seconds(point.start_ns), seconds(point.end_ns), point.value];
        unit: &'static str = unit(series.unit),
        mean: f64 = series.mean(),
        peak: f64 = peak.value,
        peak_start_s: f64 = seconds(peak.start_ns),
        peak_end_s: f64 = seconds(peak.end_ns),
        points?: Vec<[f64; 3]> = with_points.then(|| list(&series.points, point)),
    }

    struct OutsideLimit<'a>(limit: &'a analysis::OutsideLimit) {
        kind: &'a str = limit.kind,
        time_share: f64 = limit.time_share,
        text: &'a str = &limit.text,
    }

    struct Explained<'a>(explanation: Option<&'a analysis::Explanation>) {
        user_s: Option<f64> = explanation.map(|known| seconds(known.summary.user_ns)),
        system_s: Option<f64> = explanation.map(|known| seconds(known.summary.system_ns)),
        waiting_s: Option<f64> = explanation.and_then(|known| known.summary.idle_ns).map(seconds),
        function: Option<&'a str> = explanation.and_then(|known| known.function),
        topdown: Option<TopDown<'a>> = explanation.and_then(|known| TopDown::best(known.breakdowns, known.breakdowns.modelled.as_ref().map(TopDown::new))),
        findings: Option<Vec<Finding<'a>>> =
            explanation.and_then(|known| known.findings.as_ref()).map(|all| list(all, Finding::new)),
    }

    struct Phase<'a>(phase: &'a analysis::Phase) {
        start_s: f64 = seconds(phase.time_ns.start),
        end_s: f64 = seconds(phase.time_ns.end),
        activity: &'a str = phase.activity.name(),
        ..explained: Explained<'a> = Explained::new(Some(&phase.explanation)),
    }

    struct Region<'a>(row: &'a analysis::RegionRow) {
        let percentile = |index: usize| row.percentiles_ns.map(|all| seconds(all[index]));
        name: &'a str = row.name,
        count: u64 = row.count,
        total_s: f64 = seconds(row.total_ns),
        timed: u64 = row.timed,
        p50_s: Option<f64> = percentile(0),
        p90_s: Option<f64> = percentile(1),
        p99_s: Option<f64> = percentile(2),
        max_s: Option<f64> = percentile(3),
        counters: Option<Json> = row.counted.map(counters),
        tail: Option<Json> = row.tail.as_ref().map(tail),
        ..explained: Explained<'a> = Explained::new(row.explanation.as_ref()),
    }
}

fn counters(counts: analysis::RegionCounts) -> Json {
    let shares = |tree: analysis::Breakdown| {
        Node::all().filter_map(move |node| Some((node.key(), tree.measured(node)?)))
    };
    json!({"instances": counts.instances, "instructions": counts.instructions, "cycles": counts.cycles,
        "topdown": counts.topdown.map(shares).map(Json::from_iter)})
}

fn tail(tail: &analysis::Tail) -> Json {
    let rows = list(
        &tail.rows,
        |row| json!({"function": row.function, "doing": row.doing, "slow_s": row.slow_ns / 1e9, "typical_s": row.typical_ns / 1e9}),
    );
    json!({"instances": tail.instances, "slow_s": tail.slow_ns / 1e9, "typical_s": tail.typical_ns / 1e9, "differences": rows})
}
