//! One execution port is full while others idle.

use whyslow_profile::Limit;

use crate::Node;
use crate::findings::evidence::{Evidence, heaviest, heaviest_place};
use crate::findings::{Draft, Gain, words};
use crate::traces::{Cost, LoopEvidence};

/// A port counts as full if it is busy for this much of an iteration.
const FULL: f64 = 0.8;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |found: &LoopEvidence<'a>| {
        let shown = &found.shown;
        let full: Vec<_> = shown.ports.iter().take_while(|(_, busy)| *busy >= FULL * shown.cycles).collect();
        let cost: Cost = evidence.spots_in(found).map(|spot| spot.cost(&[Limit::Ports])).sum();
        // A loop that fills a whole group of units, such as both multipliers, is running at the core's peak.
        let is_lopsided = full.len() == 1
            && shown.breakdown.share(Node::Retiring) < 0.5
            && cost.saved_ns >= 0.4 * shown.breakdown.total_ns();
        if !is_lopsided || super::scalar_loop::is_scalar(evidence, found) {
            return None;
        }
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
            full[0].0,
            words::percent(full[0].1 / shown.cycles),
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
