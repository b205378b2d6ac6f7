//! A load follows a store to another address with the same low 12 bits.

use whyslow_profile::Limit;

use crate::findings::evidence::{Culprit, Evidence};
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let draft = |culprit: Culprit<'_, 'a>| {
        let store = culprit.spots[0].store.map_or("a store".into(), |store| {
            format!("the store at {}", words::line(&evidence.place(store)))
        });
        let facts = [format!(
            "The load is a multiple of 4 KB away from {store}, so the core takes them for the same address and runs it again."
        )];
        let advice = "Shift one of the arrays by a few hundred bytes, so that source and destination differ within 4 KB.";
        evidence.draft(Some(culprit.place), culprit.cost, Gain::About).saying(
            "has loads held up by unrelated stores",
            facts,
            advice,
        )
    };
    evidence.culprits(&[Limit::Alias], |_| true).into_iter().map(draft).collect()
}
