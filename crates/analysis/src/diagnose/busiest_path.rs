//! Where no cause was found: the call path that has most of the time, and what it does for each item.

use whyslow_profile::{EMPTY_STACK, FunctionId, LocationId, StackId};

use super::evidence::Evidence;
use super::words;
use crate::plumbing::is_plumbing;
use crate::stacks::Subtrees;
use crate::weights::heaviest;
use crate::{Selection, format, share};

/// Of the CPU time.
const LEAST_SHARE: f64 = 0.4;
const SHOWN_CALLS: usize = 4;
const DEEPEST: usize = 200;
/// A loop with this much of the user time is worth naming.
const BUSY_LOOP: f64 = 0.1;

/// One function on the path.
struct Step {
    function: FunctionId,
    share: f64,
    /// Where the one before calls it most.
    site: Option<LocationId>,
}

/// From the outermost function, for as long as one callee has much of the time.
fn path(selection: &Selection) -> Vec<Step> {
    let nodes = &selection.profile.stacks;
    let tree =
        Subtrees::new(selection.profile, selection.stacks.iter().map(|((stack, _), ns)| (*stack, *ns)));
    let (node, weight) = (|stack: StackId| nodes[stack as usize - 1], |stack: StackId| tree.weight(stack));
    let (mut steps, mut stacks) = (Vec::new(), vec![EMPTY_STACK]);
    while steps.len() < DEEPEST {
        let function_of = |stack| selection.function_at(node(stack).location);
        let next = stacks.iter().flat_map(|stack| tree.callees(*stack));
        let Some((function, _)) =
            heaviest(next.clone().map(|stack| (function_of(stack), weight(stack) as f64)))
        else {
            break;
        };
        stacks = next.filter(|stack| function_of(*stack) == function).collect();
        let share = share(stacks.iter().copied().map(weight).sum(), selection.total_ns);
        if share < LEAST_SHARE || selection.is_kernel(function) {
            break;
        }
        let caller =
            stacks.iter().copied().max_by_key(|stack| weight(*stack)).map(|stack| node(stack).caller);
        steps.push(Step {
            function,
            share,
            site: caller.filter(|stack| *stack != EMPTY_STACK).map(|stack| node(stack).location),
        });
    }
    steps
}

fn each_call(evidence: &Evidence, step: &Step) -> Option<String> {
    let site = evidence.selection.profile.locations[step.site? as usize];
    let pool = evidence.units.pools.iter().find(|pool| pool.is_call && pool.holds(site))?;
    let calls = evidence
        .visits_in_run(pool)
        .map(|calls| format!(" is called about {} times, and", words::rough(calls)));
    Some(format!(
        " {}{} takes {} instructions and touches {} in each call.",
        evidence.selection.place_name(step.function),
        calls.unwrap_or_default(),
        words::rough(pool.mean(|unit| unit.instructions)),
        format::bytes(pool.footprint_bytes())
    ))
}

fn busiest_loop(evidence: &Evidence) -> Option<String> {
    let modelling = evidence.modelling?;
    let (loops, all_ns) = (modelling.hot_loops(|_| true), modelling.whole().total_ns());
    // The model takes a stub's jump back to its library for the end of an iteration.
    let found = loops.iter().find(|found| !found.site.place.function.ends_with("@plt"))?;
    (found.breakdown.total_ns() >= BUSY_LOOP * all_ns).then_some(())?;
    Some(format!(
        " Its busiest loop, in {}, ran {} times, at {:.0} instructions each.",
        words::place(&found.site.place),
        words::amount(found.iterations?),
        found.instructions
    ))
}

/// Sentences that each start with a space.
pub(super) fn describe(evidence: &Evidence) -> String {
    let selection = evidence.selection;
    let mut steps = path(selection);
    steps.retain(|step| {
        !selection.function(step.function).unnamed && !is_plumbing(selection.place_name(step.function), None)
    });
    steps.dedup_by_key(|step| step.function);
    let shown = &steps[steps.len().saturating_sub(SHOWN_CALLS)..];
    let names = Vec::from_iter(shown.iter().map(|step| selection.place_name(step.function))).join(" → ");
    let path =
        shown.last().map(|last| format!(" {} of the CPU time is under {names}.", words::percent(last.share)));
    let item = shown.iter().rev().find_map(|step| each_call(evidence, step));
    [path, item, busiest_loop(evidence)].into_iter().flatten().collect()
}
