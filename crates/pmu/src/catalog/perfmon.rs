//! Intel's perfmon: a mapfile that names each CPU's files, whose formulas are over one-letter aliases.

use std::collections::HashSet;

use serde_json::Value;

use super::json::{self, items, text};
use super::{Definitions, Metric, Position, mapfile};
use crate::Files;
use crate::device::Pmu;
use crate::formula::{self, Expr, Operator};

const RENAMED: [(&str, &str); 12] = [
    ("PERF_METRICS.RETIRING", "topdown-retiring"),
    ("PERF_METRICS.BAD_SPECULATION", "topdown-bad-spec"),
    ("PERF_METRICS.FRONTEND_BOUND", "topdown-fe-bound"),
    ("PERF_METRICS.BACKEND_BOUND", "topdown-be-bound"),
    ("PERF_METRICS.HEAVY_OPERATIONS", "topdown-heavy-ops"),
    ("PERF_METRICS.BRANCH_MISPREDICTS", "topdown-br-mispredict"),
    ("PERF_METRICS.FETCH_LATENCY", "topdown-fetch-lat"),
    ("PERF_METRICS.MEMORY_BOUND", "topdown-mem-bound"),
    ("TOPDOWN.SLOTS:perf_metrics", "TOPDOWN.SLOTS"),
    ("TSC", "msr/tsc/"),
    ("FREERUN_PKG_ENERGY_STATUS", "power/energy-pkg/"),
    ("FREERUN_DRAM_ENERGY_STATUS", "power/energy-ram/"),
];
/// Intel's formulas take energy in the register's own unit, and the kernel gives joules.
const ENERGY_UNITS_PER_JOULE: f64 = 16_384.0;

pub(super) fn read(files: &dyn Files, folder: &str, pmu: &Pmu) -> Definitions {
    let role = match pmu.name.as_str() {
        "cpu_atom" => "Atom",
        "cpu_lowpower" => "LowPower_Atom",
        _ => "Core",
    };
    let mut seen = HashSet::new();
    let (mut found, mut latencies) = (Definitions::default(), Value::Null);
    for row in mapfile::rows(files, folder, &pmu.cpu_id) {
        let [_, _, file, kind, rest @ ..] = &row[..] else { continue };
        let is_for_this_core = rest.get(2).is_none_or(|field| field.is_empty() || *field == role);
        let is_used = ["core", "hybridcore", "uncore", "metrics", "retire latency"].contains(&kind.as_str());
        if !is_used || !is_for_this_core || !seen.insert(file.clone()) {
            continue;
        }
        let path = format!("{folder}/{}", file.trim_start_matches('/'));
        let content = json::read(files, &path, &mut found);
        let events = if content.is_array() { &content } else { &content["Events"] };
        found.add_events(&path, items(events));
        let metrics = items(&content["Metrics"]);
        found.add_metrics(&path, metrics, |entry| metric(entry, metrics));
        if *kind == "retire latency" {
            latencies = content;
        }
    }
    for event in &mut found.events {
        event.retire_latency = latencies["Data"][&event.name]["MEAN"].as_f64();
    }
    found
}

fn metric(entry: &Value, all: &[Value]) -> Result<Metric, String> {
    let name = text(entry, "MetricName").to_lowercase();
    let is_tma = text(entry, "Category") == "TMA";
    let named = |list: &Value, alias: &str| {
        items(list).iter().find(|item| text(item, "Alias") == alias).map(|item| text(item, "Name").to_owned())
    };
    let mut formula = formula::parse(text(entry, "Formula")).map_err(|why| format!("{name}: {why}"))?;
    formula.substitute(&|alias| match named(&entry["Events"], alias) {
        Some(name) => Some(event(&name)),
        None => Some(constant(&named(&entry["Constants"], alias).unwrap_or(alias.into()), is_tma)),
    });
    let mut metric = Metric::new(&name, formula, text(entry, "UnitOfMeasure"), json::description(entry));
    metric.groups.extend(json::names(text(entry, "MetricGroup")));
    metric.threshold =
        threshold(&entry["Threshold"], all).map_err(|why| format!("the threshold of {name}: {why}"))?;
    metric.sample_events = json::names(text(entry, "LocateWith"));
    metric.position = match text(entry, "ParentCategory") {
        "" if ["frontend_bound", "bad_speculation", "backend_bound", "retiring"].contains(&name.as_str()) => {
            Position::Root
        }
        "" => Position::Outside,
        parent => Position::Under(parent.to_lowercase()),
    };
    Ok(metric)
}

/// Thresholds name metrics by their legacy names: through aliases, in percent; or directly, as fractions.
fn threshold(entry: &Value, all: &[Value]) -> Result<Option<Expr>, String> {
    let modern = |legacy: &str| {
        let metric = all.iter().find(|metric| text(metric, "LegacyName") == legacy);
        metric.map(|metric| text(metric, "MetricName").to_lowercase())
    };
    let words = text(entry, "Formula").split_whitespace();
    let words: Vec<_> =
        words.map(|word| modern(word).map_or(word.into(), |name| format!("(\\{name} / 100)"))).collect();
    if words.is_empty() {
        return Ok(None);
    }
    let mut threshold = formula::parse(&words.join(" "))?;
    threshold.substitute(&|alias| {
        let item = items(&entry["ThresholdMetrics"]).iter().find(|item| text(item, "Alias") == alias)?;
        Some(Expr::Name(modern(text(item, "Value")).unwrap_or_default()))
    });
    Ok(Some(threshold))
}

fn event(name: &str) -> Expr {
    let name = RENAMED.iter().find(|(intel, _)| *intel == name).map_or(name, |(_, linux)| linux);
    let suffix = |(index, suffix): (usize, &str)| match suffix.split_once('=') {
        _ if index == 0 => suffix.to_owned(),
        Some(("ocr_msr_val", value)) => format!("offcore_rsp={value}"),
        Some((filter @ ("opc" | "tid"), value)) => format!("filter_{filter}={value}"),
        Some(("filter1", value)) => format!("config1={value}00000000"),
        _ if suffix == "retire_latency" => "R".into(),
        _ if name.starts_with("UNC_") && suffix.starts_with('c') => format!("thresh={}", &suffix[1..]),
        _ => suffix.into(),
    };
    let parts = name.split(':').enumerate().filter(|(_, suffix)| *suffix != "one_unit");
    let event = parts.map(suffix).collect::<Vec<_>>().join(":");
    if name.contains(":one_unit") {
        Expr::per_unit(event)
    } else if name.starts_with("power/") {
        Expr::apply(Operator::Multiply, Expr::Name(event), Expr::Number(ENERGY_UNITS_PER_JOULE))
    } else if name.ends_with(":percore") {
        Expr::Constant("the slots of both threads of a core".into())
    } else {
        Expr::Name(event)
    }
}

fn constant(name: &str, is_tma: bool) -> Expr {
    let formula = match name {
        "HYPERTHREADING_ON" => "#smt_on",
        "THREADS_PER_CORE" => "1 + #smt_on",
        "DURATIONTIMEINSECONDS" => "duration_time",
        "DURATIONTIMEINMILLISECONDS" => "1000 * duration_time",
        // The top-down formulas divide this by the duration to get a frequency.
        "SYSTEM_TSC_FREQ" if is_tma => "#tsc_ticks",
        "SYSTEM_TSC_FREQ" => "#system_tsc_freq",
        "SOCKET_COUNT" => "#num_packages",
        "CORES_PER_SOCKET" => "#num_cores / #num_packages",
        "CHAS_PER_SOCKET" => "#num_chas",
        "system.sockets[0].cpus.count * system.socket_count" => "#num_cpus_online",
        _ => return name.parse().map_or(Expr::Constant(name.to_lowercase()), Expr::Number),
    };
    formula::parse(formula).unwrap_or(Expr::Constant(name.to_lowercase()))
}
