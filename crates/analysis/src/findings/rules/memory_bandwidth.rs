//! Streaming with full lines saturates the path to memory.

use crate::MissCounts;
use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::misses::{LINE_BYTES, MissKind};
use crate::findings::{Draft, Gain};

const SLOW_CLOCK_GHZ: f64 = 2.0;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |(culprit, misses): (Culprit<'_, 'a>, MissCounts)| {
        let level = evidence.serving_level(&culprit);
        let function_ns = evidence.functions.get(&culprit.spots[0].function)?.total_ns();
        let facts = [
            Some(format!(
                "It streams about {:.1} GB/s from {}, and the prefetcher cannot go faster.",
                misses.all() * LINE_BYTES / function_ns,
                evidence.level_words(level)
            )),
            evidence.data_words(culprit.spots[0], level),
        ];
        let advice = format!(
            "Move fewer bytes: merge passes over the same data, do all steps on one block of under {} at a time, or use smaller types.",
            evidence.cache_words(1)?
        );
        // Any quick loop waits a little for its stream.
        let is_saturated = level >= 2 && culprit.cost.saved_ns >= 0.4 * function_ns;
        // Lines that come no faster than single misses would are held up by something else, such as other loads.
        let latency_cycles = evidence.machine.and_then(|machine| machine.latency_cycles.get(level));
        let overlaps = latency_cycles
            .is_none_or(|cycles| function_ns / misses.all() < f64::from(*cycles) / SLOW_CLOCK_GHZ);
        (is_saturated && overlaps).then(|| {
            evidence.draft(Some(culprit.place), culprit.cost, Gain::AtMost).saying(
                "goes through data faster than memory can deliver it",
                facts.into_iter().flatten(),
                advice,
            )
        })
    };
    evidence.waiting_for_memory(MissKind::Stream).into_iter().filter_map(draft).collect()
}
