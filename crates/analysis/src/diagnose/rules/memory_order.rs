//! A load runs ahead of a store to the same address, and is redone or held back.

use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let fact = evidence.worst(&cost).map(|load| {
            let store = load.store.map_or("a store".into(), |store| format!("the store at {}", evidence.line_words(store)));
            format!(
                "The load at {} sometimes reads what {store} has just written, and that store's address is known late. So the core holds the load back until all earlier stores have their addresses.",
                evidence.line_words(load.location)
            )
        });
        let advice = "Keep the data that the loop writes apart from the data that it reads, or do the loads for a batch of items before any of their stores.";
        cost.explain(Gain::Stall, "has loads that wait for the addresses of earlier stores", [fact], advice)
    };
    evidence.stalls(&[Limit::MemoryOrder]).into_iter().map(draft).collect()
}
