//! More pages than the TLB covers.

use crate::MissCounts;
use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::misses::MissKind;
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |(culprit, misses): (Culprit<'_, 'a>, MissCounts)| {
        let entries = evidence.machine?.tlb_entries as f64;
        let pages = misses.extent_bytes / misses.all().max(f64::MIN_POSITIVE) / 4096.0;
        let spot = culprit.spots[0];
        let facts = [
            Some(format!(
                "{} of the worst access's executions need a walk through the page tables.",
                words::percent(spot.misses.page_walks / spot.executions)
            )),
            (pages > entries).then(|| {
                format!(
                    "It goes through about {} pages of 4 KB, and the TLB holds about {entries:.0}.",
                    words::amount(pages)
                )
            }),
        ];
        let advice = "Pack the data that it uses into fewer pages, or back them with huge pages (align to 2 MB and madvise with MADV_HUGEPAGE).";
        Some(evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
            "touches more pages than the core can keep translations for",
            facts.into_iter().flatten(),
            advice,
        ))
    };
    evidence.waiting_for_memory(MissKind::Translation).into_iter().filter_map(draft).collect()
}
