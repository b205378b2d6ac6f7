//! Partial writes and false dependencies.

use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let opcode = evidence
            .worst_location(&cost)
            .and_then(|location| evidence.opcode(location))
            .unwrap_or("An instruction");
        let facts = [format!(
            "{opcode} keeps part of its target register, so it waits for an earlier result that it does not need."
        )];
        let advice = "Use full-width variables, clear the register first, build all the code for the same -march, and call _mm256_zeroupper between AVX and SSE code.";
        cost.explain(Gain::About, "is held up by a false dependency between instructions", facts, advice)
    };
    evidence.stalls(&[Limit::FalseDependency]).into_iter().map(draft).collect()
}
