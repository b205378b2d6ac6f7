//! Dependent or scattered loads miss the cache.

use crate::MissCounts;
use crate::diagnose::misses::MissKind;
use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(cost, misses): (Cost<'e, 'a>, MissCounts)| {
        let level = evidence.serving_level(&cost, &misses);
        let Some(load) = evidence.worst(&cost).filter(|_| misses.all() > 0.0) else {
            let advice = "Make the data smaller, or go through it in the order in which it is stored. If each address comes from the load before, walk several chains at once; if not, prefetch a few items ahead.";
            return cost.explain(Gain::Work, "waits for loads that miss the cache", None::<String>, advice);
        };
        let is_chase = misses.dependent > misses.all() / 2.0;
        let missed = ["", "miss the L1 cache", "miss the core's own caches", "miss every cache"][level];
        let why = if is_chase {
            "each address depends on an earlier miss"
        } else {
            "their addresses are scattered"
        };
        let facts = [
            (load.misses.all() > 0.0).then(|| {
                format!(
                    "{} of the worst load's executions miss L1.",
                    words::percent(load.misses.all() / load.executions)
                )
            }),
            Some(format!("Most of the wait is for {}.", evidence.level_words(level))),
            evidence.data_words(load, level),
        ];
        let fix = if is_chase {
            "Store the items in an array in the order of their use, or walk several chains at once so that their misses overlap."
        } else {
            "Work in batches and prefetch each address a few items ahead, sort or partition the accesses, or make the data smaller."
        };
        let walks = cost.share_in(|column| column.limit == Some(Limit::Tlb));
        let pages = if walks > 0.2 {
            format!(
                " Huge pages would save about {} of the wait: call madvise with MADV_HUGEPAGE on the data, or with glibc 2.35 set GLIBC_TUNABLES=glibc.malloc.hugetlb=1.",
                words::percent(walks)
            )
        } else {
            String::new()
        };
        cost.explain(
            Gain::Work,
            format!("waits for loads that {missed}, because {why}"),
            facts,
            fix.to_owned() + &pages,
        )
    };
    evidence.waiting_for_memory(MissKind::Scatter).into_iter().map(draft).collect()
}
