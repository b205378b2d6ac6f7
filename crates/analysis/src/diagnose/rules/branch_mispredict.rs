//! A conditional branch has no learnable pattern.

use crate::diagnose::prelude::*;
use crate::sampled::MISPREDICT_CYCLES;

/// The only remedy there is to replace a tuned routine, and what replaces it has branches too.
const LEAST_SAVING_IN_LIBRARY: f64 = 1.0 / 3.0;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let location = evidence.worst_location(&cost);
        let counts =
            Vec::from_iter(location.into_iter().flat_map(|location| evidence.branch_counts(location)));
        let taken: f64 = counts.iter().map(|count| count.taken as f64).sum();
        let all = taken + counts.iter().map(|count| count.not_taken as f64).sum::<f64>();
        let way = if all > 0.0 {
            format!("is taken {} of the time, and ", words::percent(taken / all))
        } else {
            String::new()
        };
        let others = cost.share_in(|column| column.instruction != location);
        let facts = [
            evidence.worst(&cost).map(|branch| {
                format!(
                    "The worst branch {way}is mispredicted {} of the time.",
                    words::percent(branch.mispredicts / branch.executions)
                )
            }),
            Some(format!("Each miss throws away about {MISPREDICT_CYCLES} cycles of work.")),
            (others > 0.25)
                .then(|| format!("Other branches here make up {} of the cost.", words::percent(others))),
        ];
        let is_in_library = location.is_some_and(|location| evidence.selection.is_standard_code(location));
        if is_in_library && cost.saved_ns < LEAST_SAVING_IN_LIBRARY * evidence.span_ns {
            return None;
        }
        let advice = if is_in_library {
            "The branch is in the standard library. Call it less, or on data in a more regular order; for sorting, try a branchless or radix sort."
        } else if counts.iter().any(|count| count.trips.is_some()) && taken > 0.6 * all {
            "It ends a short loop whose length keeps changing. Use a fixed length with padding, or group items of the same length."
        } else {
            "Compute both outcomes and select without a branch (arithmetic, a mask, min/max or a table), or sort or partition the data first."
        };
        Some(cost.explain(Gain::Stall, "takes branches that the core cannot predict", facts, advice))
    };
    evidence.stalls(&[Limit::Mispredict]).into_iter().filter_map(draft).collect()
}
