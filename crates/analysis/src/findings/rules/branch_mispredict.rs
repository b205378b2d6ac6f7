//! A conditional branch has no learnable pattern.

use whyslow_profile::Limit;

use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |culprit: Culprit<'_, 'a>| {
        let spot = culprit.spots[0];
        let counts = evidence.branch_counts(spot);
        let (taken, all, ends_loop) = counts.fold((0.0, 0.0, false), |sums, own| {
            (
                sums.0 + own.taken as f64,
                sums.1 + own.taken as f64 + own.not_taken as f64,
                sums.2 || own.trips.is_some(),
            )
        });
        let way = if all > 0.0 {
            format!("is taken {} of the time, and ", words::percent(taken / all))
        } else {
            String::new()
        };
        let others = 1.0 - spot.cost(&[Limit::Mispredict]).ns / culprit.cost.ns;
        let facts = [
            Some(format!(
                "The worst branch {way}is mispredicted {} of the time; each miss throws away about 20 cycles of work.",
                words::percent(spot.mispredicts / spot.executions)
            )),
            (others > 0.25)
                .then(|| format!("Other branches here make up {} of the cost.", words::percent(others))),
        ];
        let selection = evidence.selection;
        let is_library = selection.is_library_code(spot.location);
        let advice = match () {
            _ if is_library && culprit.place == selection.site(spot.location).place => {
                "The branch is in a library. Call it less, or on data in a more regular order; `whyslow report --callers` shows from where."
            }
            _ if is_library => {
                "The branch is in library code that this line calls. Call it less, or on data in a more regular order; for sorting, try a branchless or radix sort."
            }
            _ if ends_loop && taken > 0.6 * all => {
                "It ends a short loop whose length keeps changing. Use a fixed length with padding, or group items of the same length."
            }
            _ => {
                "Compute both outcomes and select without a branch (arithmetic, a mask, min/max or a table), or sort or partition the data first."
            }
        };
        evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
            "takes branches that the core cannot predict",
            facts.into_iter().flatten(),
            advice,
        )
    };
    evidence.culprits(&[Limit::Mispredict], |_| true).into_iter().map(draft).collect()
}
