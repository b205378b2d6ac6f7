//! The JSON for what lookahead found, and for branch records. Their rows have the same keys, which are null where
//! only lookahead knows.

use serde_json::{Value as Json, json};
use whyslow_analysis::{
    self as analysis, BranchRow, Mix, MixRow, Overview, RecordedBranch, SampledView, Source, Sources,
    TraceView, Trips,
};

use super::places::{Site, at};
use crate::views::{hex, list, seconds};

views! {
    struct Estimate(estimate: analysis::Estimate) {
        value: f64 = estimate.value,
        low: f64 = estimate.low,
        high: f64 = estimate.high,
        source: &'static str = "lookahead",
    }

    struct Ratio(ratio: analysis::Ratio) {
        value: f64 = ratio.value,
        low: Option<f64> = ratio.interval.map(|(low, _)| low),
        high: Option<f64> = ratio.interval.map(|(_, high)| high),
    }

    struct Throughput(throughput: Option<analysis::Throughput>) {
        instructions: Option<Estimate> = throughput.map(|known| Estimate::new(known.instructions)),
        ipc: Option<Estimate> = throughput.and_then(|known| known.ipc).map(Estimate::new),
    }

    struct Lookahead(overview: &Overview, statistics: &analysis::BurstStatistics) {
        let count = overview.instructions();
        bursts: usize = statistics.bursts,
        timed: usize = statistics.timed,
        confirmed: usize = statistics.confirmed,
        traced_instructions: u64 = statistics.traced_instructions,
        longest_pause_s: f64 = seconds(statistics.longest_pause_ns),
        pause_s: f64 = seconds(statistics.pause_ns),
        covered_share: f64 = statistics.covered_share,
        ends: Vec<Json> = list(&statistics.ends, |(reason, bursts)| json!({"reason": reason, "bursts": bursts})),
        // The estimate that a count displaced stays, for comparison.
        instructions?: Option<Estimate> = count.counted.map(|_| count.modelled.map(Estimate::new)),
    }
}

impl Estimate {
    pub fn best(sources: Sources<analysis::Estimate>) -> Option<Self> {
        let best = Self::new(sources.best()?);
        Some(if sources.source()? == Source::Counters {
            Self { source: Source::Counters.key(), ..best }
        } else {
            best
        })
    }
}

pub(super) fn estimate(estimate: Option<analysis::Estimate>) -> Option<Estimate> {
    estimate.map(Estimate::new)
}

pub(super) fn mix(mix: &Mix) -> Json {
    let row = |row: &MixRow| json!({"name": row.name, "share": Ratio::new(row.share), "count": estimate(row.count)});
    json!({
        "instructions": estimate(mix.instructions), "gflops_per_s": estimate(mix.gflops_per_s),
        "bytes_loaded": estimate(mix.bytes_loaded), "bytes_stored": estimate(mix.bytes_stored),
        "kinds": list(&mix.kinds, row), "vector_widths": list(&mix.vector_widths, row), "opcodes": list(&mix.opcodes, row),
    })
}

fn target((site, share): &(analysis::Site, analysis::Ratio)) -> Json {
    at(json!({"share": Ratio::new(*share)}), site)
}

pub(super) fn branch(row: &BranchRow) -> Json {
    let trips = row.trips.map(|trips| match trips {
        Trips::Mean(mean) => json!(Ratio::new(mean)),
        Trips::AtLeast(least) => json!({"value": null, "low": least, "high": null}),
    });
    let fields = json!({"opcode": row.opcode, "executions": estimate(row.executions), "taken": Ratio::new(row.taken),
        "trips": trips, "targets": list(&row.targets, target)});
    at(fields, &row.site)
}

pub(super) fn recorded_branch(row: &RecordedBranch) -> Json {
    let fields = json!({
        "source": "counters", "opcode": row.opcode, "executions": null, "trips": null, "taken": row.taken.map(Ratio::new),
        "targets": list(&row.targets, target), "records": row.totals.records, "mispredicted": row.totals.mispredicted,
        "mispredict_rate": row.mispredict_rate.map(Ratio::new),
    });
    at(fields, &row.site)
}

/// The key that a view adds, and its value. Those of memory are `RunReport`'s own.
pub(super) fn view(view: &TraceView) -> Option<(&'static str, Json)> {
    Some(match view {
        TraceView::Memory(_) | TraceView::Sampled(SampledView::Memory(_)) => return None,
        TraceView::Mix(found) => ("mix", mix(found)),
        TraceView::Branches(rows) => ("branches", rows.iter().map(branch).collect()),
        TraceView::Sampled(SampledView::Branches(rows)) => {
            ("branches", rows.iter().map(recorded_branch).collect())
        }
        TraceView::Blocks(rows) => {
            let blocks = rows.iter().map(|row| {
                let fields = json!({"length": row.length, "executions": estimate(row.executions), "share": Ratio::new(row.share)});
                at(fields, &row.site)
            });
            ("blocks", blocks.collect())
        }
        TraceView::Sampled(SampledView::Blocks(rows)) => {
            let blocks = rows.iter().map(|row| {
                let fields = json!({"source": "counters", "length": row.length, "executions": null,
                    "share": Ratio::new(row.share), "end_address": hex(row.end_address), "records": row.records, "cycles": row.cycles});
                at(fields, &row.site)
            });
            ("blocks", blocks.collect())
        }
        TraceView::Paths(rows) => {
            let paths = rows.iter().map(|row| {
                json!({"length": row.length, "executions": estimate(row.executions), "share": Ratio::new(row.share),
                    "blocks": list(&row.sites, Site::new)})
            });
            ("paths", paths.collect())
        }
        TraceView::Sampled(SampledView::Paths(rows, event)) => {
            let paths = rows.iter().map(|row| {
                json!({"source": "counters", "length": row.length, "executions": null, "share": Ratio::new(row.share),
                    "records": row.records, "cycles": row.cycles, "led_to": event, "blocks": list(&row.sites, Site::new)})
            });
            ("paths", paths.collect())
        }
    })
}
