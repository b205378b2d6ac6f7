//! The JSON that Intel's and Linux's catalogs have in common.

use serde_json::Value;

use super::{Definitions, EventDefinition};
use crate::files::{Files, integer, number_list};

const TERMS: [(&str, &str); 13] = [
    ("CounterMask", "cmask"),
    ("Invert", "inv"),
    ("EdgeDetect", "edge"),
    ("AnyThread", "any"),
    ("Equal", "eq"),
    ("PortMask", "ch_mask"),
    ("FCMask", "fc_mask"),
    ("RdWrMask", "rdwrmask"),
    ("EnAllCores", "enallcores"),
    ("EnAllSlices", "enallslices"),
    ("SliceId", "sliceid"),
    ("ThreadMask", "threadmask"),
    ("ConfigCode", "config"),
];

/// A missing file is no problem: catalogs are often partial copies.
pub(super) fn read(files: &dyn Files, path: &str, found: &mut Definitions) -> Value {
    let Some(content) = files.read(path) else { return Value::Null };
    serde_json::from_str(content.trim_start_matches('\u{feff}')).unwrap_or_else(|error| {
        found.warnings.push(format!("{path} was skipped: {error}. Fetch or import the catalog again."));
        Value::Null
    })
}

pub(super) fn text<'a>(entry: &'a Value, key: &str) -> &'a str {
    entry[key].as_str().unwrap_or_default().trim()
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The parts of a field such as `a;b`.
pub(super) fn names(list: &str) -> Vec<String> {
    list.split(';')
        .map(str::trim)
        .filter(|name| !name.is_empty() && !name.starts_with('#'))
        .map(str::to_owned)
        .collect()
}

pub(super) fn description(entry: &Value) -> &str {
    Some(text(entry, "BriefDescription"))
        .filter(|brief| !brief.is_empty())
        .unwrap_or(text(entry, "PublicDescription"))
}

pub(super) fn event(entry: &Value) -> Option<EventDefinition> {
    // Where there are two codes, the kernel moves to the second by itself.
    let number =
        |key: &str| entry[key].as_u64().or_else(|| integer(text(entry, key).split(',').next()?)).unwrap_or(0);
    let name = entry["EventName"].as_str()?;
    let unit = uncore_family(text(entry, "Unit"));
    let is_fixed = text(entry, "Counter").to_lowercase().starts_with("fixed");
    // Fixed counters have no codes of their own: the kernel knows them by these.
    let (code, umask) = match name.to_lowercase().as_str() {
        _ if is_fixed && unit.is_some() => (0xff, 0),
        "inst_retired.any" if is_fixed => (0xc0, 0),
        "cpu_clk_unhalted.thread" | "cpu_clk_unhalted.core" | "cpu_clk_unhalted.thread_any" if is_fixed => {
            (0x3c, 0)
        }
        "cpu_clk_unhalted.ref" if is_fixed => (0, 3),
        _ => (number("EventCode") | number("ExtSel") << 8, number("UMask") | number("UMaskExt") << 8),
    };
    let register = match number("MSRIndex") {
        0x3f6 => "ldlat",
        0x3f7 => "frontend",
        _ => "offcore_rsp",
    };
    let rename = |term| {
        if term == "cmask" && unit.as_ref().is_some_and(|unit| unit.starts_with("uncore")) {
            "thresh"
        } else {
            term
        }
    };
    let terms =
        [("event", code), ("umask", umask), (register, number("MSRValue"))]
            .into_iter()
            .chain(TERMS.map(|(key, term)| (rename(term), number(key))))
            .chain(text(entry, "Filter").split(',').filter_map(|term| {
                term.split_once('=').and_then(|(term, value)| Some((term, integer(value)?)))
            }));
    let counters = |key: &str| {
        Some(
            number_list(text(entry, key))?
                .iter()
                .filter(|counter| **counter < 32)
                .fold(0, |mask, counter| mask | 1 << counter),
        )
        .filter(|mask| *mask != 0)
    };
    Some(EventDefinition {
        name: name.into(),
        description: description(entry).into(),
        terms: terms.filter(|(_, value)| *value != 0).map(|(term, value)| (term.into(), value)).collect(),
        counters: counters("Counter"),
        counters_without_smt: counters("CounterHTOff").or(counters("Counter")),
        usual_period: Some(number("SampleAfterValue")).filter(|period| *period > 0),
        retire_latency: entry["RetirementLatencyMean"].as_f64(),
        is_precise: number("PEBS") + number("Precise") > 0,
        unit,
        ..EventDefinition::default()
    })
}

/// What Linux calls the PMUs of a catalog's `Unit`.
fn uncore_family(unit: &str) -> Option<String> {
    Some(match unit {
        "" | "core" | "cpu" => return None,
        _ if unit.starts_with("cpu_") => return None,
        "L3PMC" => "amd_l3".into(),
        "DFPMC" => "amd_df".into(),
        "UMCPMC" => "amd_umc".into(),
        "CBO" => "uncore_cbox".into(),
        "SBO" => "uncore_sbox".into(),
        "iMPH-U" => "uncore_arb".into(),
        _ => format!("uncore_{}", unit.trim_end_matches(" LL").to_lowercase()),
    })
}
