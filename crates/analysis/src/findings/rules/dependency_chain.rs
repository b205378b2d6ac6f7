//! One chain of dependencies from each iteration to the next sets the pace.

use whyslow_profile::{Limit, LoopShape};

use crate::findings::evidence::{Evidence, heaviest_place};
use crate::findings::{Draft, Gain};
use crate::traces::{Cost, LoopEvidence};

const LIMITS: [Limit; 2] = [Limit::Chain, Limit::L1];
/// Any loop has a counter, and little is won by breaking a chain this short.
const SHORTEST_CYCLES: f64 = 2.5;
const SHOWN_LINKS: usize = 6;

/// What the chain costs, if it sets the loop's pace.
pub fn cost(evidence: &Evidence, found: &LoopEvidence) -> Option<Cost> {
    let cycles: f64 = found.chain.iter().map(|link| f64::from(link.cycles)).sum();
    let cost: Cost = evidence.spots_in(found).map(|spot| spot.cost(&LIMITS)).sum();
    let needless: Cost = evidence.spots_in(found).map(|spot| spot.cost(&[Limit::FalseDependency])).sum();
    let sets_pace = needless.saved_ns < cost.saved_ns / 2.0
        && cycles >= SHORTEST_CYCLES
        && cycles >= 0.7 * found.shown.cycles;
    (sets_pace && cost.saved_ns >= 0.45 * found.shown.breakdown.total_ns()).then_some(cost)
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |found: &LoopEvidence<'a>| {
        let cost = cost(evidence, found)?;
        let places: Vec<_> =
            found.chain.iter().map(|link| (evidence.place(link.location), f64::from(link.cycles))).collect();
        let (place, _) = heaviest_place(places.iter().map(|(place, cycles)| (place, *cycles)))?;
        let cycles: f64 = places.iter().map(|(_, cycles)| cycles).sum();
        let links =
            found.chain.iter().take(SHOWN_LINKS).map(|link| format!("{} ({:.0})", link.opcode, link.cycles));
        let more = if found.chain.len() > SHOWN_LINKS { " → …" } else { "" };
        let facts = [
            format!(
                "Each iteration waits {cycles:.0} cycles for the one before: {}{more}.",
                Vec::from_iter(links).join(" → ")
            ),
            format!(
                "Its {:.0} instructions would otherwise take about {:.1} cycles.",
                found.shown.instructions,
                found.shown.cycles * (1.0 - cost.saved_ns / found.shown.breakdown.total_ns()).max(0.05)
            ),
        ];
        let advice = match () {
            _ if found.shown.shape == LoopShape::Reduction && !found.chain.iter().any(|link| link.loads) => {
                "Use four or more accumulators and combine them after the loop; in C and C++, `#pragma omp simd reduction` or -ffast-math allows that."
            }
            _ if evidence.follows_pointers(found) => {
                "Each step loads the address of the next. Keep the items in an array, find them through an index, or walk several chains at once."
            }
            _ if found.chain.iter().any(|link| link.loads) => {
                "The chain runs through memory. Keep the value in a local variable, or interleave several independent chains."
            }
            _ => {
                "Interleave several independent chains in one loop, or take work off the chain by combining steps."
            }
        };
        Some(evidence.draft(Some(place), cost, Gain::About).saying(
            "has a loop in which each iteration waits for the last one's result",
            facts,
            advice,
        ))
    };
    evidence.loops.iter().copied().filter_map(draft).collect()
}
