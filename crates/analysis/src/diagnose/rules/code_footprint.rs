//! Hot code outgrows the front end's caches.

use crate::diagnose::prelude::*;

const MOSTLY: f64 = 0.8;
const DECODED_BYTES: u64 = 16_000;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |mut cost: Cost<'e, 'a>| {
        let blocks = &evidence.selection.profile.blocks;
        let bytes_in = |burst: &whyslow_profile::Burst| {
            burst
                .blocks
                .iter()
                .flat_map(|count| &blocks[count.block as usize].lengths)
                .map(|length| u64::from(*length))
                .sum::<u64>()
        };
        // A short trace shows only a part of the code, and its size then says nothing.
        let most = evidence.selection.bursts().map(bytes_in).max().filter(|bytes| *bytes > DECODED_BYTES);
        let fact = most.map(|bytes| {
            format!("It runs through {} of code or more within a few milliseconds; the core keeps about 16 KB decoded, and 32 KB at hand.", format::bytes(bytes as f64))
        });
        let in_libraries =
            cost.thread_ns(|row| row.function.is_some_and(|function| evidence.selection.is_system(function)));
        let advice = if in_libraries > MOSTLY * cost.thread_ns(|_| true) {
            "Nearly all of that code is in libraries. Call them less: keep a result rather than computing it again, or do more with each call."
        } else {
            "Make the hot path smaller: unroll and inline less, replace generated code with a loop over a table, or build with profile-guided optimization."
        };
        // Behind the decoders, taken branches may be the next limit. Laying the code out anew lifts both.
        let is_bound = cost.thread_ns(|_| true) > MOSTLY * evidence.code_ns(&cost)
            && cost.saved_ns < cost.wall_ns() / 2.0;
        cost.saved_ns = if is_bound { cost.wall_ns() } else { cost.saved_ns };
        cost.explain(
            if is_bound { Gain::Work } else { Gain::Stall },
            "runs more code than the core's instruction caches hold",
            [fact],
            advice,
        )
    };
    let costs =
        evidence.columns(Scope::Program, |_, column| column.is_any_of(&[Limit::CodeMiss, Limit::Decoder]));
    costs.into_iter().map(draft).collect()
}
