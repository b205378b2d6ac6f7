//! Floating-point numbers so small that the core needs help with them.

use rustc_hash::FxHashSet;
use whyslow_isa::Instruction;
use whyslow_profile::FunctionId;

use crate::findings::evidence::Evidence;
use crate::findings::{Draft, Gain, words};
use crate::traces::Cost;
use crate::{Breakdown, Node};

/// Where a denormal adds less than this, it is no cause.
const LEAST_CYCLES: f32 = 0.5;
/// Where it adds this much, the samples show it even if the numbers never leave the registers.
const ASSIST_CYCLES: f32 = 20.0;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let Some(cycles) =
        evidence.machine.map(|machine| machine.denormal_cycles).filter(|cycles| *cycles >= LEAST_CYCLES)
    else {
        return Vec::new();
    };
    let affected = evidence
        .selection
        .samples
        .iter()
        .filter(|sample| evidence.threads_with_denormals.contains(&sample.thread));
    let affected: FxHashSet<_> = affected.map(|sample| sample.stack).collect();
    let draft = |(function, breakdown): (&FunctionId, &Breakdown)| {
        let stacks =
            evidence.stacks.iter().filter(|stack| stack.entry.is_none() && stack.function == Some(*function));
        let at_multiplies = stacks.clone().filter(|stack| {
            affected.contains(&stack.id) && evidence.is_near(stack, Instruction::is_float_multiply)
        });
        let (draft, _) = evidence.draft_for(at_multiplies.clone())?;
        let (sampled_ns, extra_ns) =
            (at_multiplies.map(|stack| stack.ns).sum::<f64>(), breakdown.ns(Node::Unexplained));
        let seen = evidence
            .denormals
            .iter()
            .find(|location| evidence.selection.function_at(**location) == *function);
        let facts = [
            match seen {
                Some(location) => format!(
                    "The data at {} are too small for the normal format.",
                    words::line(&evidence.place(*location))
                ),
                None => "The thread has met numbers too small for the normal format.".into(),
            },
            format!(
                "{} of the function's time is beyond what its instructions should take.",
                words::percent(breakdown.share(Node::Unexplained))
            ),
        ];
        let advice = "Flush them to zero in each thread (_MM_SET_FLUSH_ZERO_MODE and _MM_SET_DENORMALS_ZERO_MODE), or stop decaying values at a small threshold.";
        let is_proven = match seen {
            Some(_) => breakdown.share(Node::Unexplained) >= 0.2,
            None => {
                cycles >= ASSIST_CYCLES
                    && breakdown.share(Node::Unexplained) >= 0.5
                    && sampled_ns >= extra_ns / 3.0
            }
        };
        let draft = evidence
            .draft(draft.place, Cost { ns: extra_ns, saved_ns: extra_ns }, Gain::About)
            .claiming(stacks);
        is_proven.then(|| draft.saying("computes with denormal numbers", facts, advice))
    };
    evidence.functions.iter().filter_map(draft).collect()
}
