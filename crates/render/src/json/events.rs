//! The JSON for the counts of events.

use indexmap::IndexMap;
use whyslow_analysis::{self as analysis, Source};
use whyslow_profile::Skid;

use super::traces::Ratio;
use super::views::{list, seconds};

views! {
    /// Has no keys if no events were sampled.
    struct EventFigures<'a>(figures: &'a analysis::EventFigures) {
        events?: Vec<EventCount<'a>> =
            (!figures.counts.is_empty()).then(|| list(&figures.counts, EventCount::new)),
        ..ratios: EventRatios<'a> = EventRatios::new(Some(figures)),
    }

    struct EventRatios<'a>(figures: Option<&'a analysis::EventFigures>) {
        let figures = figures.filter(|figures| !figures.counts.is_empty());
        let entry = |ratio: &'a analysis::EventRatio| (&*ratio.name, ratio.value.map(Ratio::new));
        ratios?: IndexMap<&'a str, Option<Ratio>> =
            figures.map(|all| all.ratios.iter().map(entry).collect()),
        sampled_topdown?: SampledTopDown<'a> =
            figures.filter(|all| !all.top_down.is_empty()).map(SampledTopDown::new),
    }

    struct SampledTopDown<'a>(figures: &'a analysis::EventFigures) {
        ..shares: IndexMap<&'a str, f64> = figures.top_down.iter().copied().collect(),
        source: &'a str = Source::Counters.key(),
    }

    struct EventCount<'a>(count: &'a analysis::EventCount) {
        name: &'a str = &count.event.name,
        count: f64 = count.count,
        samples: u64 = count.samples,
        share: f64 = count.share,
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

    struct BranchRecords(totals: analysis::RecordedTotals) {
        records: u64 = totals.records,
        mispredicted: Option<u64> = totals.mispredicted,
    }

    struct CoreCounters<'a>(core: &'a whyslow_profile::CoreCounts) {
        pmu: &'a str = &core.pmu,
        core: &'a str = &core.name,
        cpu_s: f64 = seconds(core.cpu_ns),
        instructions: Option<f64> = core.instructions,
        cycles: Option<f64> = core.cycles,
        nodes: IndexMap<&'a str, CountedNode> =
            core.nodes.iter().map(|node| (&*node.name, CountedNode::new(node))).collect(),
        why: Option<&'a str> = Some(&*core.without_tree).filter(|why| !why.is_empty()),
    }

    struct CountedNode(node: &whyslow_profile::CountedNode) {
        share: f64 = node.share,
        counted_share: f64 = node.coverage,
    }
}

/// An event that is read along with another takes no samples of its own.
pub(super) fn sample_count(events: &analysis::Events) -> u64 {
    let sampled =
        events.rows.iter().zip(&events.totals.counts).filter(|(row, _)| row.skid != Skid::ReadAlong);
    sampled.map(|(_, count)| count.samples).sum::<u64>() + events.timer_samples
}
