//! Linux's `tools/perf/pmu-events/arch/ARCH`: a mapfile, and a folder of JSON files for each model.

use serde_json::Value;

use super::json::{self, items, text};
use super::metric::check_count;
use super::{Definitions, Metric, Position, mapfile};
use crate::device::Pmu;
use crate::formula::{self, Expr};
use crate::{Files, Vendor};

/// Arm models refer to the definitions in these.
const ARM_STANDARD: [&str; 3] = ["common-and-microarch.json", "recommended.json", "sbsa.json"];

pub(super) fn read(files: &dyn Files, folder: &str, pmu: &Pmu) -> Definitions {
    let model = mapfile::rows(files, folder, &pmu.cpu_id).into_iter().next();
    model.map(|row| read_model(files, &format!("{folder}/{}", row[2]), folder, pmu)).unwrap_or_default()
}

pub(super) fn read_model(files: &dyn Files, folder: &str, arch_folder: &str, pmu: &Pmu) -> Definitions {
    let mut found = Definitions::default();
    let mut entries_of = |folder: &str, names: Vec<String>| -> Vec<Value> {
        let paths =
            names.iter().filter(|name| name.ends_with(".json")).map(|name| format!("{folder}/{name}"));
        paths.flat_map(|path| items(&json::read(files, &path, &mut found)).to_vec()).collect()
    };
    let mut entries = entries_of(folder, files.list(folder));
    if pmu.cpu_id.vendor() == Vendor::Arm {
        let standard = entries_of(arch_folder, ARM_STANDARD.map(str::to_owned).to_vec());
        entries.iter_mut().for_each(|entry| complete(entry, &standard));
    }
    // A hybrid chip that shows only one PMU is running on its large cores.
    let own_unit = if pmu.name == "cpu" { "cpu_core" } else { &pmu.name };
    entries.retain(|entry| !text(entry, "Unit").starts_with("cpu_") || text(entry, "Unit") == own_unit);
    let (metrics, events): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.get("MetricExpr").is_some());
    found.add_events(folder, &events);
    found.add_metrics(folder, &metrics, |entry| metric(entry, &metrics));
    found
}

pub(super) fn user_metrics(content: &str) -> Result<Vec<Metric>, String> {
    let list: Value =
        serde_json::from_str(content).map_err(|error| format!("it is not valid JSON: {error}"))?;
    let list = if list.is_object() { Value::Array(vec![list]) } else { list };
    check_count(items(&list).len())?;
    items(&list).iter().map(|entry| metric(entry, items(&list))).collect()
}

/// Fills in an entry from the standard one that it names.
fn complete(entry: &mut Value, standard: &[Value]) {
    let name = text(entry, "ArchStdEvent");
    let is_named = |other: &&Value| {
        ["EventName", "MetricName"].iter().any(|key| text(other, key).eq_ignore_ascii_case(name))
    };
    let base = standard.iter().filter(|_| !name.is_empty()).find(is_named).and_then(Value::as_object);
    if let Some((base, fields)) = base.zip(entry.as_object_mut()) {
        for (key, value) in base {
            fields.entry(key).or_insert(value.clone());
        }
    }
}

fn metric(entry: &Value, all: &[Value]) -> Result<Metric, String> {
    let name = entry["MetricName"].as_str().ok_or("a metric has no MetricName")?;
    let parse = |key: &str| formula::parse(text(entry, key)).map_err(|why| format!("{key} of {name}: {why}"));
    let mut metric =
        Metric::new(name, parse("MetricExpr")?, text(entry, "ScaleUnit"), json::description(entry));
    if name.starts_with("tma_") {
        // These divide it by the duration to get a frequency, but its count is summed over threads or CPUs.
        metric
            .formula
            .substitute(&|event| event.starts_with("msr/tsc").then(|| Expr::Constant("tsc_ticks".into())));
    }
    metric.threshold =
        (!text(entry, "MetricThreshold").is_empty()).then(|| parse("MetricThreshold")).transpose()?;
    metric.groups.extend(json::names(text(entry, "MetricGroup")));
    let level = metric.groups.iter().find_map(|group| {
        ["TopdownL", "Topdown_L", "PipelineL"]
            .iter()
            .find_map(|start| group.strip_prefix(start)?.parse::<u8>().ok())
    });
    let mut families = metric.groups.iter().filter_map(|group| group.strip_suffix("_group"));
    metric.position =
        match (level, families.find(|parent| all.iter().any(|other| text(other, "MetricName") == *parent))) {
            (Some(1), _) => Position::Root,
            (Some(_), Some(parent)) => Position::Under(parent.into()),
            _ => Position::Outside,
        };
    if let Some((_, events)) = text(entry, "PublicDescription").split_once("Sample with: ") {
        metric.sample_events =
            json::names(events.split(". ").next().unwrap_or_default().trim_end_matches('.'));
    }
    Ok(metric)
}
