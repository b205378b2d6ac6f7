//! A regular stride uses little of each line.

use crate::MissCounts;
use crate::diagnose::misses::{LINE_BYTES, MissKind};
use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(mut cost, misses): (Cost<'e, 'a>, MissCounts)| {
        let load = evidence.worst(&cost)?;
        let stride = evidence.access(load.location)?.stride?.unsigned_abs();
        let used = misses.used_bytes / misses.all();
        let facts = [
            format!(
                "Each access is {} from the last, and uses {used:.0} of the 64 bytes that it fetches.",
                format::bytes(stride as f64)
            ),
            format!(
                "{} of them miss L1; most of the wait is for {}.",
                words::percent(load.misses.all() / load.executions),
                evidence.level_words(evidence.serving_level(&cost, &misses))
            ),
        ];
        let location = evidence.selection.profile.locations[load.location as usize];
        let advice = if evidence
            .loops()
            .any(|found| found.model.contains(location) && evidence.follows_pointers(found.model))
        {
            "It walks linked items. Keep the fields that it uses side by side in an array, or find the item through an index or a hash table."
        } else if evidence.returns_to_lines(load) || stride > 1024 {
            if evidence.build(&cost).language == Language::Fortran {
                "Interchange the loops, so that the innermost one runs over the first index, down a column; or transpose the matrix first, or work in tiles."
            } else {
                "Interchange the loops, so that the innermost one runs along a row; or transpose the matrix first, or work in tiles."
            }
        } else {
            "Put the fields that this loop uses in arrays of their own (a struct of arrays), or split the hot fields from the cold."
        };
        // The bytes that it uses would still have to be fetched.
        cost.saved_ns *= 1.0 - used / LINE_BYTES / 2.0;
        Some(cost.explain(
            Gain::Stall,
            "strides through memory, and wastes most of each cache line",
            facts,
            advice,
        ))
    };
    evidence.waiting_for_memory(MissKind::Stride).into_iter().filter_map(draft).collect()
}
