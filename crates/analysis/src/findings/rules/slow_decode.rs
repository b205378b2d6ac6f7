//! Microcode, length-changing prefixes and dense taken branches.

use whyslow_profile::Limit;

use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::{Draft, Gain};
use crate::traces::Spot;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |culprit: Culprit<'_, 'a>| {
        let jumps_ns: f64 = culprit.spots.iter().map(|spot| spot.cost(&[Limit::TakenBranches]).ns).sum();
        let function_ns = evidence.functions.get(&culprit.spots[0].function)?.total_ns();
        let (fact, advice) = match jumps_ns > culprit.cost.ns / 2.0 {
            true => (
                "It jumps every few instructions, and the core fetches past at most one taken branch a cycle.".into(),
                "Make the usual path fall through (likely hints, or profile-guided optimization), and inline small calls.",
            ),
            false => (
                format!("{} is decoded slowly on this core: it needs microcode, or has a 16-bit constant.", evidence.opcode(culprit.spots[0].location).unwrap_or("An instruction")),
                "Use simpler instructions: 32-bit variables rather than 16-bit ones, and -march=native so that the compiler avoids the slow ones.",
            ),
        };
        // Every short loop loses part of a cycle at its branch.
        let matters =
            culprit.cost.saved_ns >= function_ns * if jumps_ns > culprit.cost.ns / 2.0 { 0.5 } else { 0.25 };
        matters.then(|| {
            evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
                "has instructions that the core is slow to fetch and decode",
                [fact],
                advice,
            )
        })
    };
    // A system call is microcoded too, but what it costs is the call.
    let is_plain = |spot: &Spot| evidence.opcode(spot.location) != Some("syscall");
    evidence
        .culprits(&[Limit::SlowDecode, Limit::TakenBranches], is_plain)
        .into_iter()
        .filter_map(draft)
        .collect()
}
