//! A hot loop over contiguous data, one element at a time.

use crate::diagnose::evidence::Loop;
use crate::diagnose::prelude::*;
use crate::traces::modelling::{MISPREDICTS, MISSES};
use crate::weights::heaviest;

const OTHER_CAUSES: [Limit; 6] = [
    Limit::MemoryOrder,
    Limit::BlockedForward,
    Limit::Alias,
    Limit::Split,
    Limit::FalseDependency,
    Limit::SlowDecode,
];
/// Few loops gain more than this from vectors, however many lanes there are.
const MOST_GAIN: f64 = 8.0;

fn is_scalar(evidence: &Evidence, found: Loop) -> bool {
    let saving = |limits: &[Limit]| evidence.saving_in_loop(found, |column| column.is_any_of(limits));
    found.model.shown.vectorizing.advice.is_some()
        && saving(&MISPREDICTS) + saving(&MISSES) + saving(&[Limit::Divider]) < 0.45
        && saving(&OTHER_CAUSES) < 0.3
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(found, mut cost): (Loop<'e, 'a>, Cost<'e, 'a>)| {
        let (selection, model) = (evidence.selection, found.model);
        let lanes = evidence.machine()?.vector_bytes.min(32) / model.element_bytes.max(1);
        let working = 1.0 - evidence.share_of_rows(&cost, |column| f64::from(column.is_any_of(&MISSES)));
        let most = if model.shown.vectorizing.verdict == "byte-search" { lanes.into() } else { MOST_GAIN };
        cost.saved_ns *= working * (1.0 - 1.0 / f64::from(lanes).min(most).max(1.0));
        let facts = [
            format!(
                "It takes {:.0} instructions for each step through neighbouring {}-byte elements, and a vector on this processor holds {lanes} of them.",
                model.shown.instructions, model.element_bytes
            ),
            model.shown.vectorizing.reason.clone(),
        ];
        let advice = model.shown.vectorizing.advice.clone()?;
        // The loop's own counting and jumping are not what to change.
        let accesses = selection.bursts().flat_map(|burst| &burst.accesses);
        let bodies = accesses.filter(|access| {
            access.stride != Some(0) && model.contains(selection.profile.locations[access.location as usize])
        });
        let bodies =
            Vec::from_iter(bodies.take(200).map(|access| (selection.site(access.location).place, access)));
        let line = heaviest(bodies.iter().map(|(place, access)| (place, access.count as f64)));
        if let Some((_, access)) = line.and_then(|(line, _)| bodies.iter().find(|(place, _)| place == line)) {
            cost.point_at_instruction(selection, access.location);
        }
        Some(cost.explain(Gain::Work, "has a loop that handles one element at a time", facts, advice))
    };
    let costs = |found: Loop<'e, 'a>| {
        let in_loop =
            evidence.parts_of_rows(Scope::Program, |row| f64::from(evidence.is_in_loop(row, found)));
        in_loop.into_iter().map(move |cost| (found, cost))
    };
    evidence.loops().filter(|found| is_scalar(evidence, *found)).flat_map(costs).filter_map(draft).collect()
}
