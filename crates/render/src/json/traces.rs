//! The JSON for what lookahead found. Every estimate and ratio has `value`, `low` and `high`.

use serde_json::{Value as Json, json};
use whyslow_analysis::{
    AccessRow, BranchRow, BurstStatistics, Estimate, Mix, MixRow, Ratio, Site, Source, Sources, Throughput,
    TraceView, Trips,
};

use super::{place, seconds};
use crate::access_kind;

pub(super) fn estimate(estimate: Option<Estimate>) -> Json {
    estimate.map(|Estimate { value, low, high, .. }| json!({"value": value, "low": low, "high": high, "source": "lookahead"})).into()
}

pub(super) fn best(sources: Sources<Estimate>) -> Json {
    let mut best = estimate(sources.best());
    if sources.source() == Some(Source::Counters) {
        best["source"] = Source::Counters.key().into();
    }
    best
}

pub(super) fn ratio(ratio: Ratio) -> Json {
    let (low, high) = ratio.interval.unzip();
    json!({"value": ratio.value, "low": low, "high": high})
}

/// `object` with `instructions` and `ipc` added.
pub(super) fn with_throughput(mut object: Json, throughput: Option<Throughput>) -> Json {
    object["instructions"] = estimate(throughput.map(|known| known.instructions));
    object["ipc"] = estimate(throughput.and_then(|known| known.ipc));
    object
}

pub(super) fn statistics(statistics: &BurstStatistics) -> Json {
    json!({
        "bursts": statistics.bursts, "timed": statistics.timed, "confirmed": statistics.confirmed,
        "traced_instructions": statistics.traced_instructions, "longest_pause_s": seconds(statistics.longest_pause_ns),
        "pause_s": seconds(statistics.pause_ns), "covered_share": statistics.covered_share,
        "ends": Json::from_iter(statistics.ends.iter().map(|(reason, bursts)| json!({"reason": reason, "bursts": bursts}))),
    })
}

/// `object` with the fields of a site added.
pub(super) fn at(mut object: Json, site: &Site) -> Json {
    let mut fields = place(&site.place);
    fields["module"] = site.module.into();
    fields["address"] = format!("{:#x}", site.address).into();
    fields
        .as_object_mut()
        .zip(object.as_object_mut())
        .into_iter()
        .for_each(|(fields, own)| fields.append(own));
    fields
}

pub(super) fn mix(mix: &Mix) -> Json {
    let rows =
        |rows: &[MixRow]| {
            Json::from_iter(rows.iter().map(
                |row| json!({"name": row.name, "share": ratio(row.share), "count": estimate(row.count)}),
            ))
        };
    json!({
        "instructions": estimate(mix.instructions), "gflops_per_s": estimate(mix.gflops_per_s),
        "bytes_loaded": estimate(mix.bytes_loaded), "bytes_stored": estimate(mix.bytes_stored),
        "kinds": rows(&mix.kinds), "vector_widths": rows(&mix.vector_widths), "opcodes": rows(&mix.opcodes),
    })
}

pub(super) fn branch(row: &BranchRow) -> Json {
    let trips = row.trips.map(|trips| match trips {
        Trips::Mean(mean) => ratio(mean),
        Trips::AtLeast(least) => json!({"value": null, "low": least, "high": null}),
    });
    let targets = row.targets.iter().map(|(site, share)| at(json!({"share": ratio(*share)}), site));
    at(
        json!({"opcode": row.opcode, "executions": estimate(row.executions), "taken": ratio(row.taken), "trips": trips, "targets": Json::from_iter(targets)}),
        &row.site,
    )
}

pub(super) fn access(row: &AccessRow) -> Json {
    let fields = json!({
        "opcode": row.opcode, "kind": access_kind(row.kind), "size": row.size, "count": estimate(row.count),
        "pattern": if row.stride.is_some() { "stride" } else { "scattered" }, "stride": row.stride,
        "pattern_share": ratio(row.pattern_share), "min_footprint_bytes": row.footprint_bytes, "line_use": ratio(row.line_use),
        "misaligned": ratio(row.misaligned), "line_splits": ratio(row.line_splits),
        "data": Json::from_iter(row.data.iter().map(|(name, share)| json!({"name": name, "share": ratio(*share)}))),
        "data_start": format!("{:#x}", row.addresses.start), "data_end": format!("{:#x}", row.addresses.end),
    });
    at(fields, &row.site)
}

/// The keys that a view adds, and their values.
pub(super) fn view(view: &TraceView) -> Vec<(&'static str, Json)> {
    vec![match view {
        TraceView::Sampled(view) => return super::sampled::view(view),
        TraceView::Mix(found) => ("mix", mix(found)),
        TraceView::Blocks(rows) => {
            let fields = rows.iter().map(|row| at(json!({"length": row.length, "executions": estimate(row.executions), "share": ratio(row.share)}), &row.site));
            ("blocks", fields.collect())
        }
        TraceView::Branches(rows) => ("branches", rows.iter().map(branch).collect()),
        TraceView::Paths(rows) => {
            let paths = rows.iter().map(|row| {
                let blocks = Json::from_iter(row.sites.iter().map(|site| at(json!({}), site)));
                json!({"length": row.length, "executions": estimate(row.executions), "share": ratio(row.share), "blocks": blocks})
            });
            ("paths", paths.collect())
        }
        TraceView::Memory(rows) => ("memory", rows.iter().map(access).collect()),
    }]
}
