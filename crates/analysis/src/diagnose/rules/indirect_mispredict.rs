//! An indirect jump or call has no learnable target.

use rustc_hash::FxHashSet;

use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let worst = evidence.worst(&cost);
        let counts = worst.into_iter().flat_map(|branch| evidence.branch_counts(branch.location));
        let targets: FxHashSet<_> =
            counts.flat_map(|branch| &branch.targets).map(|target| target.location).collect();
        let is_return = worst.is_some() && targets.is_empty();
        let fact = worst.map(|branch| {
            let rate = words::percent(branch.mispredicts / branch.executions);
            match targets.len() {
                0 => format!("A return is mispredicted {rate} of the time, as it is when calls nest deeper than the core remembers."),
                count => format!("It goes to {count} or more places in no regular order, and is mispredicted {rate} of the time."),
            }
        });
        let advice = if is_return {
            "Turn the deep recursion into a loop with a stack of its own."
        } else {
            "Group the items by kind, so that the same target comes many times in a row, or replace the call or switch with a table of data."
        };
        cost.explain(Gain::Stall, "calls or jumps to a target that the core cannot predict", [fact], advice)
    };
    evidence.stalls(&[Limit::IndirectMispredict]).into_iter().map(draft).collect()
}
