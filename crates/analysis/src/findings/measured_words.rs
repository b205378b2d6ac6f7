//! What a finding says when it rests on samples: a rule's own words tell of things that only traces show.

use whyslow_profile::{LocationId, MemoryLevel, ModuleKind};

use super::evidence::{Evidence, heaviest};
use super::{Finding, words};
use crate::sampled::{MISPREDICT_CYCLES, Service, Sighting, Stalls, Witness};

pub fn reword(
    finding: &mut Finding,
    evidence: &Evidence,
    stalls: &Stalls,
    sightings: &[(LocationId, &Sighting)],
) {
    let sum = |part: fn(&Sighting) -> f64| sightings.iter().map(|(_, own)| part(own)).sum::<f64>();
    let (events, samples) = (sum(|own| own.events), sum(|own| own.samples as f64));
    let counted = |what: &str| {
        format!(
            "The counters saw about {} {what} here ({samples} samples of {}).",
            words::amount(events),
            stalls.event.name
        )
    };
    finding.evidence = match stalls.witness {
        Witness::Mispredicts => vec![
            counted("mispredicts"),
            format!("Each throws away about {MISPREDICT_CYCLES} cycles of work."),
        ],
        Witness::BranchRecords => vec![format!(
            "{} of the taken branches here were mispredicted ({samples} branch records); those that are not taken leave no record.",
            words::percent(events / sum(|own| own.taken))
        )],
        Witness::Loads => vec![of_loads(stalls, sightings)],
        Witness::CacheMisses => vec![counted("cache misses"), "The count can include prefetches.".into()],
        Witness::PageWalks => vec![counted("misses of the TLB")],
        Witness::CodeMisses => vec![counted("misses of the instruction cache")],
    };
    if sum(|own| if own.is_precise { own.events } else { 0.0 }) < events / 2.0 {
        finding
            .evidence
            .push("These samples are not precise, so the cause may be a few lines earlier.".into());
    }
    match finding.cause {
        "indirect-mispredict" => {
            finding.advice = "Group the items by kind, so that the same target comes many times in a row, or replace the call or switch with a table of data.".into()
        }
        "memory-latency" => {
            finding.what = "waits for loads that miss the cache".into();
            finding.advice = "Make the data smaller, or go through it in the order in which it is stored. If each address comes from the load before, walk several chains at once; if not, prefetch a few items ahead.".into()
        }
        _ => {}
    }
    let worst = sightings.iter().max_by(|a, b| a.1.events.total_cmp(&b.1.events));
    let Some((location, own)) = worst else { return };
    let (selection, function) = (evidence.selection, evidence.selection.function_at(*location));
    if selection.is_bare_address(function) {
        finding.evidence.push(format!(
            "That is the whole module; its worst instruction, {}, has {} of them.",
            selection.function(function).name,
            words::percent(own.events / events)
        ));
        finding.advice = match selection.profile.module_of(*location).kind() {
            ModuleKind::Kernel => "Supply its symbols with --kallsyms FILE, to see which function this is.",
            ModuleKind::Absent => "Supply the binary with --symfs DIR, to see which function to change.",
            _ => "Have the runtime that made this code write a perf map, to see which function to change.",
        }
        .into();
    }
}

fn of_loads(stalls: &Stalls, sightings: &[(LocationId, &Sighting)]) -> String {
    let is_here = |location| sightings.binary_search_by_key(&location, |(own, _)| *own).is_ok();
    let loads = || stalls.loads.iter().filter(|(seen, _)| is_here(seen.location));
    let service = Service::of(&loads().map(|(seen, _)| *seen).collect::<Vec<_>>());
    let server = heaviest(loads().map(|(seen, ns)| ((seen.access.contended, seen.access.level()), *ns)));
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

/// For a share that is of the sampled stalls, since nothing tells what they cost.
pub fn without_time(finding: &mut Finding, stalls: &Stalls) {
    let (whole, remedy) = match stalls.witness {
        Witness::BranchRecords => ("the recorded mispredicts", "branch-misses"),
        Witness::Mispredicts => ("the mispredicts", "cycles"),
        Witness::Loads => ("the sampled loads' latency", "cycles"),
        Witness::CacheMisses => ("the cache misses", "cycles,instructions"),
        Witness::PageWalks => ("the TLB misses", "cycles,instructions"),
        Witness::CodeMisses => ("the instruction cache's misses", "cycles,instructions"),
    };
    (finding.share_of, finding.speedup, finding.is_bound) = (Some(whole), None, false);
    finding
        .evidence
        .push(format!("How much time that costs is not measured; record with `-e {remedy}` as well."));
}
