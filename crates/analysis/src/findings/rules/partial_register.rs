//! Partial writes and false dependencies.

use whyslow_profile::Limit;

use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::{Draft, Gain};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |culprit: Culprit<'_, 'a>| {
        let opcode = evidence.opcode(culprit.spots[0].location).unwrap_or("An instruction");
        let facts = [format!(
            "{opcode} keeps part of its target register, so it waits for an earlier result that it does not need."
        )];
        let advice = "Use full-width variables, clear the register first, build all the code for the same -march, and call _mm256_zeroupper between AVX and SSE code.";
        evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
            "is held up by a false dependency between instructions",
            facts,
            advice,
        )
    };
    evidence.culprits(&[Limit::FalseDependency], |_| true).into_iter().map(draft).collect()
}
