//! A load overlaps recent stores that cannot be forwarded to it.

use whyslow_profile::Limit;

use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |culprit: Culprit<'_, 'a>| {
        let spot = culprit.spots[0];
        let size = |location| {
            evidence.access(location).map(|access| format!(" of {} bytes", access.size)).unwrap_or_default()
        };
        let store = spot.store.map_or("stores".into(), |store| {
            format!("a store{} at {}", size(store), words::line(&evidence.place(store)))
        });
        let facts = [format!(
            "A load{} takes some of its bytes from {store}, so it waits until that has reached the cache.",
            size(spot.location)
        )];
        let advice = "Build the value in a register (shifts and ors, or a vector insert), or read it back in the same pieces in which it was written.";
        evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
            "reads data in a wider piece than it has just written",
            facts,
            advice,
        )
    };
    evidence.culprits(&[Limit::BlockedForward], |_| true).into_iter().map(draft).collect()
}
