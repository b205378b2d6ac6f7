//! Stores miss, and fill the store queue.

use crate::MissCounts;
use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::misses::MissKind;
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |(culprit, misses): (Culprit<'_, 'a>, MissCounts)| {
        let spot = culprit.spots[0];
        let facts = [
            Some(format!(
                "{} of the worst store's executions miss L1, and its line has to be read before it can be written.",
                words::percent(spot.misses.all() / spot.executions)
            )),
            evidence.data_words(spot, evidence.serving_level(&culprit)),
        ];
        let advice = match misses.prefetched > misses.all() / 2.0 {
            true => {
                "Write less, or use the data while it is in the cache; if it is not read soon, use streaming stores (_mm_stream_si128)."
            }
            false => {
                "Write in order: gather the stores in a small buffer for each destination, or turn the scatter into a gather."
            }
        };
        // A loop that only hits is as fast as stores get.
        (misses.all() > 0.0).then(|| {
            evidence.draft(Some(culprit.place), culprit.cost, Gain::AtMost).saying(
                "waits for stores that miss the cache",
                facts.into_iter().flatten(),
                advice,
            )
        })
    };
    evidence.waiting_for_memory(MissKind::Store).into_iter().filter_map(draft).collect()
}
