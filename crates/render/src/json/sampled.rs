//! The JSON for branch records and sampled accesses. A row has lookahead's keys too, which are null where only it knows.

use serde_json::{Value as Json, json};
use whyslow_analysis::{
    ContendedLine, RecordedBlock, RecordedBranch, RecordedPath, SampledAccess, SampledInstruction,
    SampledMemory, SampledView, Service,
};

use super::events::with_figures;
use super::traces::{at, ratio};
use crate::{access_kind, memory_level, sharing};

fn hex(address: u64) -> String {
    format!("{address:#x}")
}

fn branch(row: &RecordedBranch) -> Json {
    let targets = row.targets.iter().map(|(site, share)| at(json!({"share": ratio(*share)}), site));
    let fields = json!({
        "source": "counters", "opcode": row.opcode, "executions": null, "trips": null, "taken": row.taken.map(ratio),
        "targets": Json::from_iter(targets), "records": row.totals.records, "mispredicted": row.totals.mispredicted,
        "mispredict_rate": row.mispredict_rate.map(ratio),
    });
    at(fields, &row.site)
}

fn block(row: &RecordedBlock) -> Json {
    let fields = json!({"source": "counters", "length": row.length, "executions": null, "share": ratio(row.share),
        "end_address": hex(row.end_address), "records": row.records, "cycles": row.cycles});
    at(fields, &row.site)
}

fn path(row: &RecordedPath, event: Option<&str>) -> Json {
    json!({"source": "counters", "length": row.length, "executions": null, "share": ratio(row.share), "records": row.records,
        "cycles": row.cycles, "led_to": event, "blocks": Json::from_iter(row.sites.iter().map(|site| at(json!({}), site)))})
}

fn service(service: &Service) -> Json {
    let levels = service.levels.iter().map(|own| {
        json!({"level": memory_level(own.level), "remote": own.remote, "share": own.share, "mean_latency_cycles": own.mean_latency})
    });
    json!({"samples": service.samples, "mean_latency_cycles": service.mean_latency, "levels": Json::from_iter(levels),
        "tlb_misses": service.tlb_misses, "remote": service.remote, "contended": service.contended, "locked": service.locked})
}

fn access(row: &SampledAccess) -> Json {
    let fields = json!({
        "source": "counters", "opcode": row.opcode, "kind": row.kind.map(access_kind), "share": row.share, "served": service(&row.service),
        "data": Json::from_iter(row.data.iter().map(|(name, share)| json!({"name": name, "share": ratio(*share)}))),
        "data_start": hex(row.addresses.start), "data_end": hex(row.addresses.end),
        "size": null, "count": null, "pattern": null, "stride": null, "pattern_share": null, "min_footprint_bytes": null,
        "line_use": null, "misaligned": null, "line_splits": null,
    });
    at(fields, &row.site)
}

fn contended_line(line: &ContendedLine) -> Json {
    let users = line.users.iter().map(|user| {
        let fields = json!({"offset": user.offset, "kind": user.kind.map(access_kind), "samples": user.samples,
            "contended_samples": user.contended_samples, "threads": user.threads});
        at(fields, &user.site)
    });
    json!({"address": hex(line.address), "data": line.data, "contended_samples": line.contended_samples, "threads": line.threads,
        "mean_latency_cycles": line.mean_latency, "sharing": sharing(line.sharing), "users": Json::from_iter(users)})
}

fn memory(memory: &SampledMemory) -> Vec<(&'static str, Json)> {
    let bands = memory.bands.iter().map(|band| {
        json!({"least_cycles": band.least_cycles, "below_cycles": band.below_cycles, "samples": band.samples, "latency_share": band.latency_share})
    });
    vec![
        ("memory", memory.rows.iter().map(access).collect()),
        ("served", service(&memory.all)),
        ("latency_bands", bands.collect()),
        ("contended_lines", memory.contended_lines.iter().map(contended_line).collect()),
    ]
}

pub(super) fn view(view: &SampledView) -> Vec<(&'static str, Json)> {
    match view {
        SampledView::Blocks(rows) => vec![("blocks", rows.iter().map(block).collect())],
        SampledView::Branches(rows) => vec![("branches", rows.iter().map(branch).collect())],
        SampledView::Paths(rows, event) => {
            vec![("paths", rows.iter().map(|row| path(row, *event)).collect())]
        }
        SampledView::Memory(found) => memory(found),
    }
}

/// `object` with what was sampled of one instruction added.
pub(super) fn with_instruction(mut object: Json, sampled: &SampledInstruction) -> Json {
    if let Some(recorded) = &sampled.branch {
        object["recorded_branch"] = branch(recorded);
    }
    if !sampled.accesses.is_empty() {
        object["sampled_accesses"] = sampled.accesses.iter().map(access).collect();
    }
    with_figures(object, &sampled.events)
}
