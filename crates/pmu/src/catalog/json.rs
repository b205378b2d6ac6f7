//! The JSON that Intel's and Linux's catalogs have in common.

use serde_json::Value;

use super::{Definitions, EventDefinition};
use crate::files::{Files, integer, number_list};

/// With `TERMS`, the fields that say what is counted.
const CODES: [&str; 8] =
    ["EventCode", "ExtSel", "UMask", "UMaskExt", "UMask2", "MSRIndex", "MSRValue", "FILTER_VALUE"];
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
    let Some(content) = files.read(path) else {
        let is_there = |(folder, name): (&str, &str)| files.list(folder).iter().any(|entry| entry == name);
        if path.rsplit_once('/').is_some_and(is_there) {
            found.warnings.push(format!("{path} was skipped: it cannot be read, or is over 64 MiB."));
        }
        return Value::Null;
    };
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

/// 0 if it is absent. Where there are two codes, the kernel moves to the second by itself.
fn number(entry: &Value, key: &str) -> Option<u64> {
    match &entry[key] {
        Value::Null => Some(0),
        Value::String(text) if ["", "na", "null", "tbd"].contains(&text.trim()) => Some(0),
        Value::String(text) => integer(text.split(',').next()?),
        other => other.as_u64(),
    }
}

/// `None` for an entry that is no event of a programmable or fixed counter.
pub(super) fn event(entry: &Value) -> Result<Option<EventDefinition>, String> {
    let name = text(entry, "EventName");
    // Free-running counters have no code here. The kernel gives them PMUs and names of their own.
    if name.is_empty() || text(entry, "CounterType") == "FREERUN" {
        return Ok(None);
    }
    if let Some(key) =
        CODES.into_iter().chain(TERMS.map(|(key, _)| key)).find(|key| number(entry, key).is_none())
    {
        return Err(format!("the {key} of {name}, {}, is not a number", entry[key]));
    }
    let number = |key: &str| number(entry, key).unwrap_or(0);
    // The upper bits of an I/O unit's mask only repeat its other two masks. Intel is renaming the field for cores.
    let upper_umask =
        if number("PortMask") | number("FCMask") == 0 { number("UMaskExt") | number("UMask2") } else { 0 };
    // Skylake's second filter register is the upper half of `config1`.
    let filter = if text(entry, "Filter") == "Filter1" { number("FILTER_VALUE") << 32 } else { 0 };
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
        _ => (number("EventCode") | number("ExtSel") << 8, number("UMask") | upper_umask << 8),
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
        [("event", code), ("umask", umask), (register, number("MSRValue")), ("config1", filter)]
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
    Ok(Some(EventDefinition {
        name: name.into(),
        description: description(entry).into(),
        terms: terms.filter(|(_, value)| *value != 0).map(|(term, value)| (term.into(), value)).collect(),
        counters: counters("Counter"),
        counters_without_smt: counters("CounterHTOff").or(counters("Counter")),
        retire_latency: entry["RetirementLatencyMean"].as_f64(),
        is_precise: number("PEBS") | number("Precise") > 0,
        unit,
        ..EventDefinition::default()
    }))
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

#[test]
fn fields_become_terms_as_intel_describes_them() {
    let terms = |fields: &str| {
        let entry = serde_json::from_str(&format!(r#"{{"EventName": "E", "EventCode": "0x35", {fields}}}"#));
        let terms = event(&entry.unwrap())?.into_iter().flat_map(|event| event.terms);
        Ok::<_, String>(terms.map(|(term, value)| format!("{term}={value:x}")).collect::<Vec<_>>().join(","))
    };
    for (fields, expected) in [
        (
            r#""UMask": "0x01,0x02", "UMaskExt": "0x80", "PEBS": "18446744073709551615", "Precise": "1""#,
            "event=35,umask=8001",
        ),
        (r#""UMask": "0x01", "UMask2": "0x80""#, "event=35,umask=8001"),
        (
            r#""UMask": "4", "UMaskExt": "0x70800", "PortMask": "0x80", "FCMask": "7""#,
            "event=35,umask=4,ch_mask=80,fc_mask=7",
        ),
        (r#""Filter": "Filter1", "FILTER_VALUE": "0x40433""#, "event=35,config1=4043300000000"),
        (r#""CounterType": "FREERUN""#, ""),
    ] {
        assert_eq!(terms(fields), Ok(expected.into()));
    }
    assert_eq!(terms(r#""UMask": "4F""#), Err(r#"the UMask of E, "4F", is not a number"#.into()));
}
