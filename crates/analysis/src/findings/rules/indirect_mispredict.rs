//! An indirect jump or call has no learnable target.

use rustc_hash::FxHashSet;
use whyslow_profile::Limit;

use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |culprit: Culprit<'_, 'a>| {
        let spot = culprit.spots[0];
        let counts = evidence.branch_counts(spot);
        let targets: FxHashSet<_> =
            counts.flat_map(|branch| &branch.targets).map(|target| target.location).collect();
        let rate = words::percent(spot.mispredicts / spot.executions);
        let (fact, advice) = match targets.len() {
            0 => (
                format!(
                    "A return is mispredicted {rate} of the time, as it is when calls nest deeper than the core remembers."
                ),
                "Turn the deep recursion into a loop with a stack of its own.",
            ),
            count => (
                format!(
                    "It goes to {count} or more places in no regular order, and is mispredicted {rate} of the time."
                ),
                "Group the items by kind, so that the same target comes many times in a row, or replace the call or switch with a table of data.",
            ),
        };
        evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
            "calls or jumps to a target that the core cannot predict",
            [fact],
            advice,
        )
    };
    evidence.culprits(&[Limit::IndirectMispredict], |_| true).into_iter().map(draft).collect()
}
