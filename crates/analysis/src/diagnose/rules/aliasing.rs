//! A load follows a store to another address with the same low 12 bits.

use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let store = evidence.worst(&cost).and_then(|load| load.store);
        let store =
            store.map_or("a store".into(), |store| format!("the store at {}", evidence.line_words(store)));
        let facts = [format!(
            "The load is a multiple of 4 KB away from {store}, so the core takes them for the same address and runs it again."
        )];
        let advice = "Shift one of the arrays by a few hundred bytes, so that source and destination differ within 4 KB.";
        cost.explain(Gain::Stall, "has loads held up by unrelated stores", facts, advice)
    };
    evidence.stalls(&[Limit::Alias]).into_iter().map(draft).collect()
}
