//! One chain of dependencies sets the pace: from each iteration to the next, or through the lookups of each.

use whyslow_profile::{LoopShape, Obstacle};

use crate::diagnose::evidence::Loop;
use crate::diagnose::prelude::*;

const LIMITS: [Limit; 2] = [Limit::Chain, Limit::L1];
/// Any loop has a counter, and little is won by breaking a chain this short.
const SHORTEST_CYCLES: f64 = 2.5;
/// Of the loop's time.
const LEAST_SAVING: f64 = 0.45;
const SHOWN_LINKS: usize = 6;

/// An address that is only followed is not hashed on the way.
fn mixes(opcode: &str) -> bool {
    ["xor", "shr", "ro", "imul"].iter().any(|start| opcode.starts_with(start))
}

fn cycles_of(found: Loop) -> f64 {
    found.model.chain.iter().map(|link| f64::from(link.cycles)).sum()
}

pub fn sets_pace(evidence: &Evidence, found: Loop) -> bool {
    let saving = |limits: &[Limit]| evidence.saving_in_loop(found, |column| column.is_any_of(limits));
    cycles_of(found) >= SHORTEST_CYCLES.max(0.7 * found.model.shown.cycles)
        && saving(&LIMITS) >= LEAST_SAVING.max(2.0 * saving(&[Limit::FalseDependency]))
}

/// Each iteration is a chain of lookups, too long for the core to get on with the next iterations beside it.
fn is_all_lookups(evidence: &Evidence, found: Loop) -> bool {
    let saving = |limits: &[Limit]| evidence.saving_in_loop(found, |column| column.is_any_of(limits));
    matches!(found.model.obstacle, Obstacle::Gather | Obstacle::Call)
        && !sets_pace(evidence, found)
        && saving(&LIMITS) >= LEAST_SAVING
        && saving(&[Limit::L1]) >= saving(&LIMITS) / 4.0
}

fn lookups<'e, 'a>(found: Loop, cost: Cost<'e, 'a>) -> Draft<'e, 'a> {
    let shown = &found.model.shown;
    let fact = format!(
        "An iteration has {:.0} instructions and takes {:.0} cycles, since each load needs the result of the one before, as in a binary search.",
        shown.instructions, shown.cycles
    );
    let advice = "Look it up in fewer steps, with a direct or a two-level table, or keep the last answer for neighbouring items.";
    cost.explain(Gain::Stall, "waits for a long chain of lookups for each item", [fact], advice)
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(found, cost): (Loop<'e, 'a>, Cost<'e, 'a>)| {
        if is_all_lookups(evidence, found) {
            return lookups(found, cost);
        }
        let (chain, shown) = (found.model.chain, &found.model.shown);
        let links =
            chain.iter().take(SHOWN_LINKS).map(|link| format!("{} ({:.0})", link.opcode, link.cycles));
        let more = if chain.len() > SHOWN_LINKS { " → …" } else { "" };
        let left = 1.0 - evidence.saving_in_loop(found, |column| column.is_any_of(&LIMITS));
        let facts = [
            format!(
                "Each iteration waits {:.0} cycles for the one before: {}{more}.",
                cycles_of(found),
                Vec::from_iter(links).join(" → ")
            ),
            format!(
                "Its {:.0} instructions would otherwise take about {:.1} cycles.",
                shown.instructions,
                shown.cycles * left.max(0.05)
            ),
        ];
        let loads = chain.iter().any(|link| link.loads);
        let advice = if shown.shape == LoopShape::Reduction && !loads {
            "Use four or more accumulators, and combine them after the loop."
        } else if found.model.obstacle == Obstacle::StoredRecurrence
            || chain.iter().any(|link| link.is_forwarded)
        {
            "Each iteration loads what the one before stored. Keep that value in a variable, or store several steps' worth at once."
        } else if evidence.follows_pointers(found.model) && chain.iter().any(|link| mixes(&link.opcode)) {
            "Each step looks up a table by the result of the one before. Take several items in one step with more tables, as fast checksums do, or interleave several independent chains."
        } else if evidence.follows_pointers(found.model) {
            "Each step loads the address of the next. Keep the items in an array, find them through an index, or walk several chains at once."
        } else if loads {
            "The chain runs through memory. Keep the value in a local variable, or interleave several independent chains."
        } else {
            "Interleave several independent chains in one loop, or take work off the chain by combining steps."
        };
        cost.explain(
            Gain::Stall,
            "has a loop in which each iteration waits for the last one's result",
            facts,
            advice,
        )
    };
    let costs = |found: Loop<'e, 'a>| {
        let in_loop = evidence.columns(Scope::Program, |table, column| {
            table.hot_loop() == Some(found.index) && column.is_any_of(&LIMITS)
        });
        in_loop.into_iter().map(move |cost| (found, cost))
    };
    evidence
        .loops()
        .filter(|found| sets_pace(evidence, *found) || is_all_lookups(evidence, *found))
        .flat_map(costs)
        .map(draft)
        .collect()
}
