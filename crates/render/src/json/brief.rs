//! `report --brief --json`: some of the report's keys, with the same meanings.

use serde_json::{Value as Json, json};
use whyslow_analysis::Overview;

use crate::brief::{Room, abridged, fitting};

const KEYS: [&str; 10] = [
    "schema",
    "run",
    "samples",
    "instructions",
    "ipc",
    "topdown",
    "findings",
    "verdict",
    "functions",
    "warnings",
];
const RUN_KEYS: [&str; 11] = [
    "command",
    "exit_code",
    "signal",
    "runs",
    "wall_s",
    "paused_s",
    "user_s",
    "system_s",
    "waiting_s",
    "cores_used",
    "complete",
];
const TOPDOWN_KEYS: [&str; 7] =
    ["source", "bottleneck", "frontend_bound", "bad_speculation", "backend_bound", "retiring", "unexplained"];
const FUNCTION_KEYS: [&str; 6] =
    ["name", "module", "self_share", "total_share", "hottest_line", "main_caller"];
/// Of any other list, such as the command's arguments.
const MOST_ITEMS: usize = 16;
const DIGITS: usize = 4;

/// `limit` is the number of functions, if they fit.
pub fn brief(overview: &Overview, limit: Option<usize>) -> Json {
    let mut report = super::report(overview, None, None, None);
    keep(&mut report, &KEYS);
    keep(&mut report["run"], &RUN_KEYS);
    keep(&mut report["topdown"], &TOPDOWN_KEYS);
    report["functions"].as_array_mut().into_iter().flatten().for_each(|row| keep(row, &FUNCTION_KEYS));
    let findings = report["findings"].as_array_mut().into_iter().flatten();
    for (json, finding) in findings.zip(overview.findings.list.iter().flatten()) {
        json["source_text"] = json!(finding.source_text.map(str::trim));
    }
    fitting(limit, |room| within(&report, room), |json| super::text(json).len())
}

fn keep(object: &mut Json, keys: &[&str]) {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|object| object.retain(|key, _| keys.contains(&key.as_str())));
}

fn within(report: &Json, room: Room) -> Json {
    let lists = [("findings", room.findings), ("functions", room.functions), ("warnings", room.warnings)];
    let (mut brief, mut omitted) = (json!({}), json!({}));
    for (key, value) in report.as_object().into_iter().flatten() {
        brief[key] = match (lists.iter().find(|(list, _)| list == key), value) {
            (Some((_, most)), Json::Array(items)) => {
                omitted[key] = json!(items.len().saturating_sub(*most));
                items.iter().take(*most).map(|item| shortened(item, room)).collect()
            }
            _ => shortened(value, room),
        };
    }
    brief["omitted"] = omitted;
    brief
}

fn shortened(value: &Json, room: Room) -> Json {
    match value {
        Json::String(text) => json!(abridged(text, room.text_bytes)),
        Json::Array(items) => {
            let more = items.get(MOST_ITEMS).filter(|item| item.is_string()).map(|_| json!("…"));
            items.iter().take(MOST_ITEMS).map(|item| shortened(item, room)).chain(more).collect()
        }
        Json::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), shortened(value, room))).collect()
        }
        Json::Number(number) if number.is_f64() => {
            json!(number.as_f64().and_then(|number| format!("{number:.*e}", DIGITS - 1).parse::<f64>().ok()))
        }
        _ => value.clone(),
    }
}
