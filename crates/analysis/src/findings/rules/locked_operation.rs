//! Atomics and fences, contended or not.

use rustc_hash::FxHashSet;
use whyslow_profile::Limit;
use whyslow_symbols::traits::Trait;

use crate::findings::evidence::Evidence;
use crate::findings::{Draft, Gain, words};
use crate::traces::Cost;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    // The model knows what a lock costs a thread alone. The samples also show what other threads add.
    let stacks = evidence.stacks.iter().filter(|stack| evidence.is_near(stack, Trait::Atomic));
    let Some((mut draft, share)) = evidence.draft_for(stacks.clone()) else { return Vec::new() };
    let sampled_ns: f64 = stacks.clone().map(|stack| stack.ns).sum();
    let alone: Cost = evidence.spots.iter().map(|spot| spot.cost(&[Limit::Locked])).sum();
    let functions: FxHashSet<_> = stacks.clone().filter_map(|stack| stack.function).collect();
    let missing: Cost = evidence
        .spots
        .iter()
        .filter(|spot| functions.contains(&spot.function))
        .map(|spot| spot.cost(&[Limit::L3, Limit::Dram, Limit::Tlb]))
        .sum();
    // An atomic that misses the cache is slow for that reason.
    if missing.ns > sampled_ns / 2.0 {
        return Vec::new();
    }
    let is_contended = evidence.summary.cores_used() > 1.2 && sampled_ns > 1.5 * alone.ns;
    if !is_contended && alone.saved_ns > 0.0 {
        // A timer's sample lands exactly after an atomic, so the model only says how much of that would remain.
        let cost = Cost { ns: sampled_ns, saved_ns: sampled_ns * (alone.saved_ns / alone.ns).min(1.0) };
        draft = evidence.draft(draft.place, cost, Gain::About);
    }
    let facts = [
        Some(format!("{} of CPU time is spent at atomic instructions and fences.", words::seconds(sampled_ns))),
        is_contended.then(|| "That is far more than they take in one thread alone, so threads are taking the line from each other.".into()),
    ];
    let advice = match is_contended {
        true => "Let each thread count or gather on its own, and combine the results rarely.",
        false => {
            "Do fewer of them: add up in a local and publish once, lock once for a batch, or borrow rather than copy a shared_ptr or Arc."
        }
    };
    vec![draft.saying("waits for atomic operations", facts.into_iter().flatten(), advice).pooled(share)]
}
