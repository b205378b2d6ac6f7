//! A load overlaps recent stores that cannot be forwarded to it.

use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let size = |location| {
            evidence.access(location).map(|access| format!(" of {} bytes", access.size)).unwrap_or_default()
        };
        let facts = evidence.worst(&cost).map(|load| {
            let store = load.store.map_or("stores".into(), |store| format!("a store{} at {}", size(store), evidence.line_words(store)));
            format!("A load{} takes some of its bytes from {store}, so it waits until that has reached the cache.", size(load.location))
        });
        let advice = "Build the value in a register (shifts and ors, or a vector insert), or read it back in the same pieces in which it was written.";
        cost.explain(Gain::Stall, "reads data in a wider piece than it has just written", facts, advice)
    };
    evidence.stalls(&[Limit::BlockedForward]).into_iter().map(draft).collect()
}
