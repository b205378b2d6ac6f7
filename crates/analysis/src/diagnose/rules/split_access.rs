//! Accesses cross cache lines or pages.

use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let access = evidence.worst_location(&cost).and_then(|location| evidence.access(location));
        let facts = access.map(|access| {
            format!(
                "{} of its {}-byte accesses span two cache lines, and each takes two.",
                words::percent(access.line_splits as f64 / access.count.max(1) as f64),
                access.size
            )
        });
        let advice =
            "Align the data to the size of the access (aligned_alloc, alignas), and do not pack the struct.";
        cost.explain(Gain::Stall, "makes accesses that straddle cache lines", facts, advice)
    };
    evidence.stalls(&[Limit::Split]).into_iter().map(draft).collect()
}
