//! The JSON of many profiles. It has the keys of one profile's report, with `null` for what is not added up.

use serde_json::{Map, Value as Json, json};
use whyslow_analysis::Tree;
use whyslow_analysis::fleet::{BreakdownSum, Fleet, GroupRow, Overhead, STALL_NODES};

use super::{SCHEMA, add_tree, seconds};
use crate::calendar::group;

pub fn fleet(fleet: &Fleet, tree: Option<&Tree>, limit: usize) -> Json {
    let whole = &fleet.whole;
    let functions = fleet.functions.iter().take(limit).map(|(name, sum)| {
        json!({"name": *name.function, "module": *name.module, "self_share": fleet.share(sum.self_ns),
            "total_share": fleet.share(sum.total_ns), "self_s": seconds(sum.self_ns), "total_s": seconds(sum.total_ns)})
    });
    let mut profiles = json!({
        "count": whole.profiles,
        "first_unix_s": fleet.started.as_ref().map(|span| span.start()),
        "last_unix_s": fleet.started.as_ref().map(|span| span.end()),
    });
    for (key, values) in &fleet.variety {
        profiles[format!("{}s", key.name())] = values.iter().map(group).collect();
    }
    let mut warnings = fleet.warnings.clone();
    warnings.extend(whole.stalls.source().is_none().then(|| {
        "topdown is not measured: no profile has counters, or a trace that lookahead could time.".into()
    }));
    warnings
        .push("command, exit_code, threads, waits, instructions, findings, calls, regions and system are not merged.".into());
    let mut report = json!({
        "schema": SCHEMA,
        "profiles": profiles,
        "run": {"command": null, "exit_code": null, "wall_s": seconds(fleet.wall_ns), "paused_s": seconds(fleet.paused_ns),
            "user_s": seconds(fleet.user_ns), "system_s": seconds(whole.cpu_ns - fleet.user_ns), "cpu_s": seconds(whole.cpu_ns)},
        "samples": {"total": whole.samples, "lost": fleet.lost_samples, "truncated_stacks": fleet.truncated_stacks},
        "functions": Json::from_iter(functions),
        "overheads": overheads(whole),
        "topdown": topdown(&whole.stalls),
        "threads": null, "waits": null, "instructions": null, "findings": null, "calls": null,
        "regions": null, "system": null, "warnings": warnings,
    });
    if !fleet.keys.is_empty() {
        report["by"] = fleet.keys.iter().map(|key| key.name()).collect();
        let rows = fleet.rows.iter().take(limit).map(|(groups, row)| {
            let mut fields = json!({"share": fleet.share(row.cpu_ns), "cpu_s": seconds(row.cpu_ns), "samples": row.samples,
                "profiles": row.profiles, "overheads": overheads(row), "topdown": topdown(&row.stalls)});
            for (key, value) in fleet.keys.iter().zip(groups) {
                // A label may be called `share`.
                let prefix = if fields.get(key.name()).is_some() { "label:" } else { "" };
                fields[format!("{prefix}{}", key.name())] = group(value).into();
            }
            fields
        });
        report["rows"] = rows.collect();
    }
    tree.into_iter().for_each(|tree| add_tree(&mut report, tree));
    report
}

fn overheads(row: &GroupRow) -> Json {
    Map::from_iter(
        Overhead::ALL.map(|overhead| (overhead.name().into(), row.overhead_share(overhead).into())),
    )
    .into()
}

fn topdown(stalls: &BreakdownSum) -> Option<Json> {
    let mut fields = json!({"source": stalls.source()?, "user_s": stalls.covered_ns() / 1e9});
    STALL_NODES.into_iter().for_each(|node| fields[node.key()] = stalls.share(node).into());
    Some(fields)
}
