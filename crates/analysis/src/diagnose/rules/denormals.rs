//! Floating-point numbers so small that the core needs help with them.

use rustc_hash::FxHashSet;
use whyslow_isa::Instruction;
use whyslow_profile::FunctionId;

use crate::Node;
use crate::account::Row;
use crate::diagnose::prelude::*;

/// Where a denormal adds less than this, it is no cause.
const LEAST_CYCLES: f32 = 0.5;
/// Where it adds this much, the samples show it even if the numbers never leave the registers.
const ASSIST_CYCLES: f32 = 20.0;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let Some(modelling) =
        evidence.modelling.filter(|modelling| modelling.machine.denormal_cycles >= LEAST_CYCLES)
    else {
        return Vec::new();
    };
    let (selection, threads, denormals) =
        (evidence.selection, modelling.threads_with_denormals(), modelling.denormals());
    let affected = selection.samples.iter().filter(|sample| threads.contains(&sample.thread));
    let affected: FxHashSet<_> = affected.map(|sample| sample.stack).collect();
    let multiplies =
        |row: &Row| affected.contains(&row.stack) && evidence.is_near(row, Instruction::is_float_multiply);
    let drafts = |function: FunctionId| {
        let is_inside = |row: &Row| row.is_user() && row.function == Some(function);
        let (breakdown, _) = modelling.of(|group| group.function == Some(function));
        let extra = breakdown.share(Node::Unexplained);
        let seen = denormals.iter().find(|location| selection.function_at(**location) == function);
        let is_proven = match seen {
            Some(_) => extra >= 0.2,
            None => {
                modelling.machine.denormal_cycles >= ASSIST_CYCLES
                    && extra >= 0.5
                    && evidence.thread_ns(|row| is_inside(row) && multiplies(row))
                        >= breakdown.ns(Node::Unexplained) / 3.0
            }
        };
        let draft = move |mut cost: Cost<'e, 'a>| {
            cost.point_at(selection, |piece| multiplies(piece.row));
            cost.saved_ns *= extra;
            let facts = [
                match seen {
                    Some(location) => format!(
                        "The data at {} are too small for the normal format.",
                        evidence.line_words(*location)
                    ),
                    None => "The thread has met numbers too small for the normal format.".into(),
                },
                format!(
                    "{} of the function's time is beyond what its instructions should take.",
                    words::percent(extra)
                ),
            ];
            let advice = "Flush them to zero in each thread (_MM_SET_FLUSH_ZERO_MODE and _MM_SET_DENORMALS_ZERO_MODE), or stop decaying values at a small threshold.";
            cost.explain(Gain::Stall, "computes with denormal numbers", facts, advice)
        };
        is_proven.then(|| evidence.rows(is_inside)).into_iter().flatten().map(draft)
    };
    let functions = evidence.all_rows().filter(|row| multiplies(row)).filter_map(|row| row.function);
    std::collections::BTreeSet::from_iter(functions).into_iter().flat_map(drafts).collect()
}
