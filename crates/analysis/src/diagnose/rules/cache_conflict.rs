//! Data that would fit maps to few sets of the cache.

use crate::MissCounts;
use crate::diagnose::misses::MissKind;
use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(cost, misses): (Cost<'e, 'a>, MissCounts)| {
        let stride = evidence
            .worst_location(&cost)
            .and_then(|location| evidence.access(location)?.stride)
            .filter(|stride| stride.unsigned_abs() >= 512);
        let facts = [
            format!("{} of its misses are of lines that L1 had room for, but that compete for the same few places in it.", words::percent(misses.conflicts / misses.all())),
            match stride {
                Some(stride) => format!("The accesses are {} apart, and L1 places a line by its address within 4 KB.", format::bytes(stride.unsigned_abs() as f64)),
                None => "Its arrays or rows start at the same offset within 4 KB, which is all that L1 places a line by.".into(),
            },
        ];
        let advice = "Pad each row or array by 64 bytes, so that their distance is not a multiple of a large power of two.";
        cost.explain(Gain::Stall, "keeps evicting its own data, which would fit in the cache", facts, advice)
    };
    evidence.waiting_for_memory(MissKind::Conflict).into_iter().map(draft).collect()
}
