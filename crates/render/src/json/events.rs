//! The JSON for the counts of events.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};
use whyslow_analysis::{self as analysis, Source};
use whyslow_profile::Skid;

use super::traces::Ratio;
use crate::views::{list, merged, seconds};

views! {
    /// Has no keys if no events were sampled.
    struct EventFigures<'a>(figures: &'a analysis::EventFigures) {
        events?: Vec<Json> = (!figures.counts.is_empty()).then(|| list(&figures.counts, count)),
        ..ratios: EventRatios<'a> = EventRatios::new(Some(figures)),
    }

    struct EventRatios<'a>(figures: Option<&'a analysis::EventFigures>) {
        let figures = figures.filter(|figures| !figures.counts.is_empty());
        let entry = |ratio: &'a analysis::EventRatio| (&*ratio.name, ratio.value.map(Ratio::new));
        ratios?: IndexMap<&'a str, Option<Ratio>> =
            figures.map(|all| all.ratios.iter().map(entry).collect()),
        sampled_topdown?: Json = figures.filter(|all| !all.top_down.is_empty()).map(|all| {
            merged(Json::from_iter(all.top_down.iter().copied()), json!({"source": Source::Counters.key()}))
        }),
    }

    struct SampledEvent<'a>((row, count): (&'a analysis::EventRow, &analysis::EventCount)) {
        name: &'a str = &row.event.name,
        count: f64 = count.count,
        samples: u64 = count.samples,
        period: Option<u64> = row.event.period,
        coverage: Option<f64> = row.event.coverage,
        skid: &'a str = match row.skid {
            Skid::None => "none",
            Skid::Corrected => "corrected",
            Skid::OneInstruction => "one-instruction",
            Skid::Unbounded => "unbounded",
            Skid::ReadAlong => "read-along",
        },
        automatic: bool = row.event.is_automatic,
    }
}

fn count(count: &analysis::EventCount) -> Json {
    json!({"name": count.event.name, "count": count.count, "samples": count.samples, "share": count.share})
}

pub(super) fn branch_records(events: &analysis::Events) -> Option<Json> {
    events.branch_records.map(|all| json!({"records": all.records, "mispredicted": all.mispredicted}))
}

pub(super) fn core_counters(core: &whyslow_profile::CoreCounts) -> Json {
    let nodes = core
        .nodes
        .iter()
        .map(|node| (&node.name, json!({"share": node.share, "counted_share": node.coverage})));
    json!({"pmu": core.pmu, "core": core.name, "cpu_s": seconds(core.cpu_ns), "instructions": core.instructions,
        "cycles": core.cycles, "nodes": Json::from_iter(nodes), "why": Some(&core.without_tree).filter(|why| !why.is_empty())})
}

/// An event that is read along with another takes no samples of its own.
pub(super) fn sample_count(events: &analysis::Events) -> u64 {
    let sampled =
        events.rows.iter().zip(&events.totals.counts).filter(|(row, _)| row.skid != Skid::ReadAlong);
    sampled.map(|(_, count)| count.samples).sum::<u64>() + events.timer_samples
}
