//! More pages than the TLB covers.

use crate::MissCounts;
use crate::diagnose::misses::MissKind;
use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(mut cost, misses): (Cost<'e, 'a>, MissCounts)| {
        let entries = evidence.machine().map(|machine| machine.tlb_entries as f64);
        let pages = misses.extent_bytes / misses.all().max(f64::MIN_POSITIVE) / 4096.0;
        let facts = [
            evidence.worst(&cost).map(|access| {
                format!(
                    "{} of the worst access's executions need a walk through the page tables.",
                    words::percent(access.misses.page_walks / access.executions)
                )
            }),
            entries.filter(|entries| pages > *entries).map(|entries| {
                format!(
                    "It goes through about {} pages of 4 KB, and the TLB holds about {entries:.0}.",
                    words::amount(pages)
                )
            }),
        ];
        let advice = "Pack the data that it uses into fewer pages, or back them with huge pages (align to 2 MB and madvise with MADV_HUGEPAGE).";
        // The data would still have to be fetched.
        cost.saved_ns *= cost.share_in(|column| column.limit == Some(Limit::Tlb));
        cost.explain(Gain::Stall, "touches more pages than the core can keep translations for", facts, advice)
    };
    evidence.waiting_for_memory(MissKind::Translation).into_iter().map(draft).collect()
}
