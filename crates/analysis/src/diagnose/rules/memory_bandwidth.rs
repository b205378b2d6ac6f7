//! Streaming with full lines saturates the path to memory.

use crate::MissCounts;
use crate::diagnose::misses::{LINE_BYTES, MissKind};
use crate::diagnose::prelude::*;

const SLOW_CLOCK_GHZ: f64 = 2.0;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(cost, misses): (Cost<'e, 'a>, MissCounts)| {
        let (level, code_ns) = (evidence.serving_level(&cost, &misses), evidence.code_ns(&cost));
        let facts = [
            Some(format!(
                "It streams about {:.1} GB/s from {}, and the prefetcher cannot go faster.",
                misses.all() * LINE_BYTES / code_ns,
                evidence.level_words(level)
            )),
            evidence.data_words(evidence.worst(&cost)?, level),
        ];
        let advice = format!(
            "Move fewer bytes: merge passes over the same data, do all steps on one block of under {} at a time, or use smaller types.",
            evidence.cache_words(1)?
        );
        // Any quick loop waits a little for its stream.
        let is_saturated = level >= 2 && evidence.saving_in_code(&cost) >= 0.4;
        // Lines that come no faster than single misses would are held up by something else, such as other loads.
        let overlaps = evidence
            .machine()?
            .latency_cycles
            .get(level)
            .is_none_or(|cycles| code_ns / misses.all() < f64::from(*cycles) / SLOW_CLOCK_GHZ);
        (is_saturated && overlaps).then(|| {
            cost.explain(Gain::Work, "goes through data faster than memory can deliver it", facts, advice)
        })
    };
    evidence.waiting_for_memory(MissKind::Stream).into_iter().filter_map(draft).collect()
}
