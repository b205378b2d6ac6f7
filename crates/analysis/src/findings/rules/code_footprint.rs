//! Hot code outgrows the front end's caches.

use whyslow_profile::Limit;

use crate::Node;
use crate::findings::evidence::{Evidence, heaviest_place};
use crate::findings::{Draft, Gain};
use crate::format;
use crate::traces::Cost;

const LIMITS: [Limit; 2] = [Limit::CodeMiss, Limit::Decoder];
const MOSTLY: f64 = 0.8;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    // No one instruction is to blame, so most of this is at spots too small to be kept.
    let ns = evidence.whole.ns(Node::Frontend);
    let share_of = |limits: &[Limit]| evidence.spots.iter().map(|spot| spot.cost(limits)).sum::<Cost>();
    let (seen, others) = (share_of(&LIMITS), share_of(&[Limit::SlowDecode, Limit::TakenBranches]));
    let starved = evidence.stacks.iter().filter(|stack| stack.entry.is_none()).filter_map(|stack| {
        let share = evidence.functions.get(&stack.function?).unwrap_or(&evidence.whole).share(Node::Frontend);
        Some((stack.place.as_ref()?, stack.ns * share))
    });
    let Some((place, share)) = heaviest_place(starved).filter(|_| seen.ns > others.ns) else {
        return Vec::new();
    };
    let ns = (ns - others.ns).max(seen.ns);
    let blocks = &evidence.selection.profile.blocks;
    let bytes_in = |burst: &whyslow_profile::Burst| {
        burst
            .blocks
            .iter()
            .flat_map(|count| &blocks[count.block as usize].lengths)
            .map(|length| u64::from(*length))
            .sum::<u64>()
    };
    let bytes = evidence.selection.bursts().map(bytes_in).max().unwrap_or(0);
    let facts = [format!(
        "It runs through {} of code or more within a few milliseconds; the core keeps about 16 KB decoded, and 32 KB at hand.",
        format::bytes(bytes as f64)
    )];
    let in_libraries = evidence.spots.iter().filter(|spot| evidence.selection.is_library_code(spot.location));
    let advice = match in_libraries.map(|spot| spot.cost(&LIMITS).ns).sum::<f64>() > MOSTLY * seen.ns {
        true => {
            "Nearly all of that code is in libraries. Call them less: keep a result rather than computing it again, or do more with each call."
        }
        false => {
            "Make the hot path smaller: unroll and inline less, replace generated code with a loop over a table, or build with profile-guided optimization."
        }
    };
    let cost = Cost { ns, saved_ns: ns * (seen.saved_ns / seen.ns).min(1.0) };
    vec![
        evidence
            .draft(Some(place), cost, Gain::About)
            .saying("runs more code than the core's instruction caches hold", facts, advice)
            .pooled(share),
    ]
}
