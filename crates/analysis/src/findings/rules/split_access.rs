//! Accesses cross cache lines or pages.

use whyslow_profile::Limit;

use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |culprit: Culprit<'_, 'a>| {
        let access = evidence.access(culprit.spots[0].location);
        let facts = access.map(|access| {
            format!(
                "{} of its {}-byte accesses span two cache lines, and each takes two.",
                words::percent(access.line_splits as f64 / access.count.max(1) as f64),
                access.size
            )
        });
        let advice =
            "Align the data to the size of the access (aligned_alloc, alignas), and do not pack the struct.";
        evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
            "makes accesses that straddle cache lines",
            facts,
            advice,
        )
    };
    evidence.culprits(&[Limit::Split], |_| true).into_iter().map(draft).collect()
}
