//! What hardware samples add to a finding, whatever its cause.

use std::collections::BTreeSet;

use whyslow_profile::{LocationId, MemoryLevel, ModuleKind, Target};

use super::cost::Cost;
use super::evidence::{Evidence, LEAST_SHARE};
use super::words;
use crate::ratio::interval;
use crate::sampled::{Basis, EventSource, InstructionSamples, SampledStalls, Service};
use crate::weights::heaviest;

/// Where branch records have no cycles, a place needs so many mispredicts, and this part of all the records. At a
/// usual few cycles for each taken branch, that is about the least share of the time that makes a finding.
const FEWEST_RECORDS: f64 = 20.0;
const LEAST_MISPREDICT_RATE: f64 = 0.025;

fn sum(stalls: &SampledStalls, here: &BTreeSet<LocationId>, part: fn(&InstructionSamples) -> f64) -> f64 {
    here.iter().filter_map(|location| stalls.instructions.get(location)).map(part).sum()
}

/// What each kind of sample that shows the cost's limits saw at its instructions.
pub(super) fn evidence(evidence: &Evidence, cost: &Cost) -> Vec<String> {
    let shows_it = |stalls: &&SampledStalls| {
        let has = |location, limit| {
            stalls.instructions.get(&location).is_some_and(|samples| samples.ns[limit as usize] > 0.0)
        };
        cost.share_in(|column| {
            column.instruction.zip(column.limit).is_some_and(|(location, limit)| has(location, limit))
        }) > 0.25
    };
    evidence
        .sampled
        .iter()
        .filter(shows_it)
        .flat_map(|stalls| describe(stalls, &cost.instructions()))
        .collect()
}

fn describe(stalls: &SampledStalls, here: &BTreeSet<LocationId>) -> Vec<String> {
    let sum = |part| sum(stalls, here, part);
    let (events, samples) = (sum(|seen| seen.events), sum(|seen| seen.samples as f64));
    let counted = |what: &str| {
        format!(
            "The counters saw about {} {what} here ({samples} samples of {}).",
            words::amount(events),
            stalls.event.name
        )
    };
    let fact = match stalls.source {
        EventSource::Mispredicts => counted("mispredicts"),
        EventSource::BranchRecords => format!(
            "{} of the taken branches here were mispredicted ({samples} branch records); those that are not taken leave no record.",
            words::percent(events / sum(|seen| seen.taken))
        ),
        EventSource::Loads => of_loads(stalls, here),
        EventSource::CacheMisses => counted("cache misses") + " The count can include prefetches.",
        EventSource::PageWalks => counted("misses of the TLB"),
        EventSource::CodeMisses => counted("misses of the instruction cache"),
    };
    let is_precise = sum(|seen| if seen.is_precise { seen.events } else { 0.0 }) >= events / 2.0;
    let skid = "These samples are not precise, so the cause may be a few lines earlier.";
    [fact].into_iter().chain((!is_precise).then(|| skid.into())).collect()
}

fn of_loads(stalls: &SampledStalls, here: &BTreeSet<LocationId>) -> String {
    let loads = Vec::from_iter(stalls.loads.iter().copied().filter(|seen| here.contains(&seen.location)));
    let service = Service::of(&loads);
    let server =
        heaviest(loads.iter().map(|seen| ((seen.access.contended, seen.access.level()), seen.latency())));
    let server = match server.map(|(server, _)| server) {
        Some((true, _)) => "lines that another core has written",
        Some((_, MemoryLevel::L1)) => "loads that hit L1",
        Some((_, MemoryLevel::FillBuffer)) => "lines that were already on their way",
        Some((_, MemoryLevel::L2)) => "the L2 cache",
        Some((_, MemoryLevel::L3)) => "the L3 cache",
        Some((_, MemoryLevel::OtherCache)) => "another core's cache",
        Some((_, MemoryLevel::Memory)) => "main memory",
        Some((_, MemoryLevel::Device)) => "uncached memory",
        _ => "something beyond L1",
    };
    let walks = service.tlb_misses.filter(|share| *share >= 0.2);
    format!(
        "{} sampled loads here took {:.0} cycles on average{}; most of the wait is for {server}.",
        service.samples,
        service.mean_latency.unwrap_or(0.0),
        walks.map(|share| format!(", and {} missed the TLB", words::percent(share))).unwrap_or_default()
    )
}

/// Nothing can be changed in code that is known only by its module.
pub(super) fn advice_for_bare_code(evidence: &Evidence, cost: &Cost) -> Option<&'static str> {
    let selection = evidence.selection;
    let location = evidence
        .worst_location(cost)
        .filter(|location| selection.is_bare_address(selection.function_at(*location)))?;
    Some(match selection.profile.module_of(location).kind() {
        ModuleKind::Kernel => "Supply its symbols with --kallsyms FILE, to see which function this is.",
        ModuleKind::Absent => "Supply the binary with --symfs DIR, to see which function to change.",
        _ => "Have the runtime that made this code write a perf map, to see which function to change.",
    })
}

/// For a cost that is a share of the sampled stalls: what those are, and a note that their time is not known.
/// Some place has most of the misses in any program, so this is `None` unless they could take much time.
pub(super) fn without_time(
    evidence: &Evidence,
    stalls: &SampledStalls,
    cost: &Cost,
) -> Option<(&'static str, String)> {
    let (summary, all) = (evidence.summary, stalls.instructions.keys().copied().collect());
    let is_costly = match stalls.basis {
        Basis::Proportion => {
            sum(stalls, &cost.instructions(), |seen| seen.events)
                >= FEWEST_RECORDS.max(LEAST_MISPREDICT_RATE * sum(stalls, &all, |seen| seen.taken))
        }
        // Nothing says how much of the time was spent on a CPU, or in the selected code.
        _ if summary.run.target() != Target::Command || !evidence.selection.is_everything() => true,
        _ => cost.wall_ns() >= LEAST_SHARE * summary.wall_ns as f64,
    };
    let (least_share, _) =
        interval(cost.wall_ns() / evidence.span_ns, sum(stalls, &all, |seen| seen.samples as f64));
    let (whole, remedy) = match stalls.source {
        EventSource::BranchRecords => ("the recorded mispredicts", "branch-misses"),
        EventSource::Mispredicts => ("the mispredicts", "cycles"),
        EventSource::Loads => ("the sampled loads' latency", "cycles"),
        EventSource::CacheMisses => ("the cache misses", "cycles,instructions"),
        EventSource::PageWalks => ("the TLB misses", "cycles,instructions"),
        EventSource::CodeMisses => ("the instruction cache's misses", "cycles,instructions"),
    };
    let note = format!("How much time that costs is not measured; record with `-e {remedy}` as well.");
    (is_costly && least_share >= LEAST_SHARE).then_some((whole, note))
}
