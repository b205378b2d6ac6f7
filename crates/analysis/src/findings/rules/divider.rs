//! Divides and square roots.

use whyslow_profile::Limit;

use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |culprit: Culprit<'_, 'a>| {
        let spot = culprit.spots[0];
        let opcode = evidence.opcode(spot.location).unwrap_or("a divide");
        let facts = [format!(
            "The core waits for its one divider, most of all at {opcode}, which ran about {} times.",
            words::amount(spot.executions)
        )];
        let advice = match opcode {
            "div" | "idiv" => {
                "Make the divisor a constant or a power of two, subtract instead of taking a remainder, or precompute a multiplier for it (libdivide)."
            }
            _ if opcode.contains("sqrt") => {
                "Compare squares rather than take roots, use floats or vectors, or refine an approximate reciprocal root."
            }
            _ => "Multiply by a reciprocal that is computed once, or put the terms over one divisor.",
        };
        evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
            "waits for divisions or square roots",
            facts,
            advice,
        )
    };
    evidence.culprits(&[Limit::Divider], |_| true).into_iter().map(draft).collect()
}
