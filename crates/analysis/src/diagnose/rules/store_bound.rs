//! Stores miss, and fill the store queue.

use crate::MissCounts;
use crate::diagnose::misses::MissKind;
use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(cost, misses): (Cost<'e, 'a>, MissCounts)| {
        // A loop that only hits is as fast as stores get.
        let store = evidence.worst(&cost).filter(|_| misses.all() > 0.0)?;
        let facts = [
            Some(format!(
                "{} of the worst store's executions miss L1, and its line has to be read before it can be written.",
                words::percent(store.misses.all() / store.executions)
            )),
            evidence.data_words(store, evidence.serving_level(&cost, &misses)),
        ];
        let advice = if misses.is_prefetched() {
            "Write less, or use the data while it is in the cache; if it is not read soon, use streaming stores (_mm_stream_si128)."
        } else {
            "Write in order: gather the stores in a small buffer for each destination, or turn the scatter into a gather."
        };
        Some(cost.explain(Gain::Work, "waits for stores that miss the cache", facts, advice))
    };
    evidence.waiting_for_memory(MissKind::Store).into_iter().filter_map(draft).collect()
}
