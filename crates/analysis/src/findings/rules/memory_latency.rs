//! Dependent or scattered loads miss the cache.

use whyslow_profile::Limit;

use crate::MissCounts;
use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::misses::MissKind;
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |(culprit, misses): (Culprit<'_, 'a>, MissCounts)| {
        let scattered = culprit.spots.iter().find(|spot| !spot.misses.is_prefetched());
        let (spot, level) = (*scattered.unwrap_or(&culprit.spots[0]), evidence.serving_level(&culprit));
        let is_chase = misses.dependent > misses.all() / 2.0;
        let missed = ["", "miss the L1 cache", "miss the core's own caches", "miss every cache"][level];
        let why = if is_chase {
            "each address depends on an earlier miss"
        } else {
            "their addresses are scattered"
        };
        let walks =
            culprit.spots.iter().map(|spot| spot.cost(&[Limit::Tlb]).saved_ns).sum::<f64>() / culprit.cost.ns;
        let facts = [
            Some(format!(
                "{} of the worst load's executions miss L1; most of the wait is for {}.",
                words::percent(spot.misses.all() / spot.executions),
                evidence.level_words(level)
            )),
            evidence.data_words(spot, level),
        ];
        let fix = match is_chase {
            true => {
                "Store the items in an array in the order of their use, or walk several chains at once so that their misses overlap."
            }
            false => {
                "Work in batches and prefetch each address a few items ahead, sort or partition the accesses, or make the data smaller."
            }
        };
        let pages = if walks > 0.2 {
            format!(" Huge pages would save about {} of the wait.", words::percent(walks))
        } else {
            String::new()
        };
        evidence.draft(Some(culprit.place), culprit.cost, Gain::AtMost).saying(
            format!("waits for loads that {missed}, because {why}"),
            facts.into_iter().flatten(),
            fix.to_owned() + &pages,
        )
    };
    evidence.waiting_for_memory(MissKind::Scatter).into_iter().map(draft).collect()
}
