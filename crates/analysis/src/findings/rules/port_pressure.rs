//! One execution port is full while others idle.

use whyslow_profile::{AccessKind, Limit};

use crate::findings::evidence::{Evidence, heaviest, heaviest_place};
use crate::findings::{Draft, Gain, words};
use crate::traces::{Cost, LoopEvidence, Spot};

/// A port counts as full if it is busy for this much of an iteration.
const FULL: f64 = 0.8;

/// What the loop's busiest port costs, if that alone is full. A loop that fills a whole group of units, such as both
/// multipliers, is running at the core's peak. So is one that stores as fast as the core can.
pub fn cost(evidence: &Evidence, found: &LoopEvidence) -> Option<Cost> {
    let shown = &found.shown;
    let full = shown.ports.iter().filter(|(_, busy)| *busy >= FULL * shown.cycles).count();
    let only_stores =
        |spot: &Spot| evidence.access(spot.location).is_some_and(|access| access.kind() == AccessKind::Store);
    let cost: Cost = evidence
        .spots_in(found)
        .filter(|spot| !only_stores(spot))
        .map(|spot| spot.cost(&[Limit::Ports]))
        .sum();
    (full == 1 && cost.saved_ns >= 0.35 * shown.breakdown.total_ns()).then_some(cost)
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |found: &LoopEvidence<'a>| {
        let (cost, shown) = (cost(evidence, found)?, &found.shown);
        let places: Vec<_> = evidence
            .spots_in(found)
            .map(|spot| (evidence.place(spot.location), spot.cost(&[Limit::Ports]).ns))
            .collect();
        let (place, _) = heaviest_place(places.iter().map(|(place, ns)| (place, *ns)))?;
        let opcodes = evidence
            .spots_in(found)
            .filter_map(|spot| Some((evidence.opcode(spot.location)?, spot.cost(&[Limit::Ports]).ns)));
        let (opcode, _) = heaviest(opcodes).unwrap_or(("one kind of instruction", 0.0));
        let next = shown.ports.get(1).map_or(0.0, |(_, busy)| busy / shown.cycles);
        let facts = [format!(
            "Port {} is busy {} of the time, mostly with {opcode}; the next busiest has {}.",
            shown.ports[0].0,
            words::percent(shown.ports[0].1 / shown.cycles),
            words::percent(next)
        )];
        let advice = format!(
            "Use {opcode} less: compute it once outside the loop, get the same result with other operations, or do it on vectors."
        );
        Some(evidence.draft(Some(place), cost, Gain::About).saying(
            "has a loop that needs one execution unit all the time",
            facts,
            advice,
        ))
    };
    evidence.loops.iter().copied().filter_map(draft).collect()
}
