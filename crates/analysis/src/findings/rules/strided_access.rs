//! A regular stride uses little of each line.

use crate::MissCounts;
use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::misses::{LINE_BYTES, MissKind};
use crate::findings::{Draft, Gain, words};
use crate::format;
use crate::traces::Cost;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |(culprit, misses): (Culprit<'_, 'a>, MissCounts)| {
        let spot = culprit.spots[0];
        let stride = evidence.access(spot.location)?.stride?.unsigned_abs();
        let used = misses.used_bytes / misses.all();
        let facts = [
            format!(
                "Each access is {} from the last, and uses {used:.0} of the 64 bytes that it fetches.",
                format::bytes(stride as f64)
            ),
            format!(
                "{} of them miss L1; most of the wait is for {}.",
                words::percent(spot.misses.all() / spot.executions),
                evidence.level_words(evidence.serving_level(&culprit))
            ),
        ];
        let advice = match () {
            _ if evidence.is_in_pointer_walk(spot) => {
                "It walks linked items. Keep the fields that it uses side by side in an array, or find the item through an index or a hash table."
            }
            _ if evidence.returns_to_lines(spot) || stride > 1024 => {
                "Interchange the loops, so that the innermost one runs along a row; or transpose the matrix first, or work in tiles."
            }
            _ => {
                "Put the fields that this loop uses in arrays of their own (a struct of arrays), or split the hot fields from the cold."
            }
        };
        // The bytes that it uses would still have to be fetched.
        let cost = Cost { saved_ns: culprit.cost.saved_ns * (1.0 - used / LINE_BYTES / 2.0), ..culprit.cost };
        Some(evidence.draft(Some(culprit.place), cost, Gain::About).saying(
            "strides through memory, and wastes most of each cache line",
            facts,
            advice,
        ))
    };
    evidence.waiting_for_memory(MissKind::Stride).into_iter().filter_map(draft).collect()
}
