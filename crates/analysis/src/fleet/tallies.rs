//! Sums by key, in bounded memory.
//!
//! When the keys outgrow their allowance, the lighter half is forgotten. A key that comes back starts again from 0,
//! so a sum can be too low, by at most the heaviest one forgotten in each such round.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// What an entry takes beside its key's text, with the table's slack.
const ENTRY_BYTES: usize = 400;

pub(super) trait Tally: Default {
    fn weight_ns(&self) -> u64;
}

pub(super) struct Tallies<K, V> {
    /// With the size of each.
    entries: FxHashMap<K, (V, usize)>,
    bytes: usize,
    most_bytes: usize,
    /// By how much any sum may be too low.
    pub error_ns: u64,
}

impl<K: Hash + Eq, V: Tally> Tallies<K, V> {
    pub fn new(most_bytes: usize) -> Self {
        Self { entries: FxHashMap::default(), bytes: 0, most_bytes, error_ns: 0 }
    }

    pub fn of(&mut self, key: K, text_bytes: usize) -> &mut V {
        if self.bytes > self.most_bytes {
            self.forget_lighter_half();
        }
        let new = || {
            self.bytes += ENTRY_BYTES + text_bytes;
            (V::default(), ENTRY_BYTES + text_bytes)
        };
        &mut self.entries.entry(key).or_insert_with(new).0
    }

    fn forget_lighter_half(&mut self) {
        let mut weights = Vec::from_iter(self.entries.values().map(|(value, _)| value.weight_ns()));
        let middle = (weights.len() - 1) / 2;
        let limit_ns = *weights.select_nth_unstable(middle).1;
        self.entries.retain(|_, (value, _)| value.weight_ns() > limit_ns);
        self.bytes = self.entries.values().map(|(_, bytes)| bytes).sum();
        self.error_ns += limit_ns;
    }

    pub fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        self.entries.into_iter().map(|(key, (value, _))| (key, value))
    }
}

#[cfg(test)]
impl Tally for u64 {
    fn weight_ns(&self) -> u64 {
        *self
    }
}

#[test]
fn a_heavy_key_survives_a_flood_of_light_ones() {
    let mut tallies = Tallies::<u64, u64>::new(100 * ENTRY_BYTES);
    for key in 1..=10_000 {
        *tallies.of(key, 0) += 1 + key % 3;
        *tallies.of(0, 0) += 2;
        assert!(tallies.entries.len() <= 101);
    }
    let error_ns = tallies.error_ns;
    let (_, heavy_ns) = tallies.into_entries().find(|(key, _)| *key == 0).unwrap();
    assert!((20_000 - error_ns..=20_000).contains(&heavy_ns) && (1..1000).contains(&error_ns));
}
