//! Microcode, length-changing prefixes and dense taken branches.

use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let (fact, advice, least_saving) = if cost
            .share_in(|column| column.limit == Some(Limit::TakenBranches))
            > 0.5
        {
            ("It jumps every few instructions, and the core fetches past at most one taken branch a cycle.".into(),
                "Make the usual path fall through (likely hints, or profile-guided optimization), and inline small calls.",
                // Every short loop loses part of a cycle at its branch.
                0.5,
            )
        } else {
            let opcode = evidence.opcode(evidence.worst_location(&cost)?).unwrap_or("An instruction");
            (
                format!(
                    "{opcode} is decoded slowly on this core: it needs microcode, or has a 16-bit constant."
                ),
                "Use simpler instructions: 32-bit variables rather than 16-bit ones, and -march=native so that the compiler avoids the slow ones.",
                0.25,
            )
        };
        let what = "has instructions that the core is slow to fetch and decode";
        (evidence.saving_in_code(&cost) >= least_saving)
            .then(|| cost.explain(Gain::Stall, what, [fact], advice))
    };
    // A system call is microcoded too, but what it costs is the call.
    let is_plain = |location| evidence.opcode(location) != Some("syscall");
    let costs = evidence.columns(Scope::Function, |_, column| {
        column.is_any_of(&[Limit::SlowDecode, Limit::TakenBranches])
            && column.instruction.is_some_and(is_plain)
    });
    costs.into_iter().filter_map(draft).collect()
}
