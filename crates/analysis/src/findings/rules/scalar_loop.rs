//! A hot loop over contiguous data, one element at a time.

use whyslow_profile::{Limit, LoopShape};

use crate::Node;
use crate::findings::evidence::{Evidence, heaviest};
use crate::findings::{Draft, Gain};
use crate::traces::{Cost, LoopEvidence};

/// Vectors gain little on a shorter run of elements.
const FEWEST_TRIPS: f64 = 24.0;
const OTHER_CAUSES: [Limit; 5] =
    [Limit::BlockedForward, Limit::Alias, Limit::Split, Limit::FalseDependency, Limit::SlowDecode];
/// Few loops gain more than this from vectors, however many lanes there are.
const MOST_GAIN: f64 = 8.0;

fn is_scalar(evidence: &Evidence, found: &LoopEvidence) -> bool {
    let breakdown = &found.shown.breakdown;
    let stalled = breakdown.share(Node::BadSpeculation)
        + breakdown.share(Node::Divider)
        + breakdown.share(Node::Memory)
        - breakdown.share(Node::L1);
    let stalled_ns: f64 = evidence.spots_in(found).map(|spot| spot.cost(&OTHER_CAUSES).saved_ns).sum();
    matches!(found.shown.shape, LoopShape::Elementwise | LoopShape::Reduction | LoopShape::Search)
        && found.trips >= FEWEST_TRIPS
        && stalled < 0.45
        && stalled_ns < 0.3 * breakdown.total_ns()
        && super::dependency_chain::cost(evidence, found).is_none()
        && super::port_pressure::cost(evidence, found).is_none()
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |found: &LoopEvidence<'a>| {
        let (draft, _) =
            evidence.draft_for(evidence.stacks_in(found)).filter(|_| is_scalar(evidence, found))?;
        let lanes = evidence.machine?.vector_bytes.min(32) / found.element_bytes.max(1);
        let breakdown = &found.shown.breakdown;
        let working_ns = breakdown.total_ns() - breakdown.ns(Node::Memory) + breakdown.ns(Node::L1);
        let cost = Cost {
            ns: working_ns,
            saved_ns: working_ns * (1.0 - 1.0 / f64::from(lanes).clamp(1.0, MOST_GAIN)),
        };
        let facts = [format!(
            "It takes {:.0} instructions for each step through neighbouring {}-byte elements, and a vector on this processor holds {lanes} of them.",
            found.shown.instructions, found.element_bytes
        )];
        let advice = match found.shown.shape {
            LoopShape::Search => {
                "Search with vectors: call memchr or one of its kin, or compare a block of elements at a time."
            }
            _ => {
                "Vectorize it: build with -O3 -march=native (Rust: -C target-cpu=native, with iterators), mark the pointers restrict, or use SIMD intrinsics."
            }
        };
        // The loop's own counting and jumping are not what to change.
        let accesses = evidence.selection.bursts().flat_map(|burst| &burst.accesses);
        let is_inside =
            |location: &u32| found.contains(evidence.selection.profile.locations[*location as usize]);
        let bodies =
            accesses.filter(|access| access.stride != Some(0) && is_inside(&access.location)).take(200);
        let place = heaviest(bodies.map(|access| (evidence.place(access.location), 1.0)))
            .map(|(place, _)| place)
            .or(draft.place);
        Some(evidence.draft(place, cost, Gain::AtMost).saying(
            "has a loop that handles one element at a time",
            facts,
            advice,
        ))
    };
    evidence.loops.iter().copied().filter_map(draft).collect()
}
