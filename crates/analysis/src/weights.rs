//! Adding up and ranking by weight.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// `part / whole`, or 0 where there is no whole.
pub(crate) fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// The entries, heaviest first, and in a repeatable order among equals.
pub(crate) fn heaviest_first<K: Ord>(weights: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut entries: Vec<_> = weights.into_iter().collect();
    entries.sort_by(|(key, weight), (other_key, other_weight)| {
        other_weight.cmp(weight).then_with(|| key.cmp(other_key))
    });
    entries
}

/// The total weight of each key, in no order.
pub(crate) fn unordered_sums<K: Hash + Eq>(weights: impl IntoIterator<Item = (K, f64)>) -> FxHashMap<K, f64> {
    let mut sums = FxHashMap::default();
    weights.into_iter().for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    sums
}

/// The total weight of each key.
pub(crate) fn sums<K: Hash + Ord>(weights: impl IntoIterator<Item = (K, f64)>) -> BTreeMap<K, f64> {
    unordered_sums(weights).into_iter().collect()
}

/// The key with the most weight, and its part of all the weight.
pub(crate) fn heaviest<K: Hash + Ord>(weights: impl IntoIterator<Item = (K, f64)>) -> Option<(K, f64)> {
    let sums = unordered_sums(weights);
    let all: f64 = sums.values().sum();
    let (key, weight) = sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then_with(|| a.0.cmp(&b.0)))?;
    Some((key, fraction(weight, all)))
}

/// As `share`, and at most 1.
pub(crate) fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 && part > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}
