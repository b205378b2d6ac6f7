//! Predicts branches from the path that led to them, as current cores do (Seznec and Michaud's TAGE).
//!
//! Several tables are indexed by ever longer histories of taken branches. The longest that knows the branch predicts
//! it, and a mistake gives the branch an entry in a longer one. A direction is treated as a target, so that
//! conditional and indirect branches share the mechanism.

use super::lru::scramble;
use crate::core::Sizes;

const TABLES: usize = 6;
const HISTORY_RING: usize = 1024;
const HASH_BASE: u64 = 0x2545_f491_4f6c_dd1d;
const BASE_ENTRIES: usize = 1 << 14;
const RETURN_STACK: usize = 32;
const MOST_CONFIDENCE: u8 = 3;

#[derive(Clone, Copy, Default)]
struct Entry {
    tag: u16,
    outcome: u16,
    confidence: u8,
    /// In a tagged table: it has been right where a shorter history was wrong.
    /// In the base table: the branch has had several outcomes.
    matters: bool,
}

impl Entry {
    fn learn(&mut self, outcome: u16) {
        match self.confidence {
            _ if self.outcome == outcome => self.confidence = (self.confidence + 1).min(MOST_CONFIDENCE),
            0 => self.outcome = outcome,
            _ => self.confidence -= 1,
        }
    }
}

pub struct Predictor {
    base: Vec<Entry>,
    tagged: Vec<Entry>,
    entries: usize,
    /// For each table its history's length, and `HASH_BASE` to that power.
    lengths: [(usize, u64); TABLES],
    /// The polynomial hash of the whole path at each of the latest taken branches.
    history: Vec<u64>,
    now: usize,
    returns: [u64; RETURN_STACK],
    depth: usize,
    /// How many of `returns` were pushed in this trace and not yet popped, even if overwritten since.
    known_depth: usize,
}

impl Predictor {
    pub fn new(sizes: &Sizes) -> Self {
        let longest = sizes.history_branches.clamp(2, HISTORY_RING - 1) as f64;
        let lengths = std::array::from_fn(|table| {
            let length = (2.0 * (longest / 2.0).powf(table as f64 / (TABLES - 1) as f64)).round() as usize;
            (length, HASH_BASE.wrapping_pow(length as u32))
        });
        let entries = sizes.predictor_entries.next_power_of_two();
        Predictor {
            base: vec![Entry::default(); BASE_ENTRIES],
            tagged: vec![Entry::default(); entries * TABLES],
            entries,
            lengths,
            history: vec![0; HISTORY_RING],
            now: 0,
            returns: [0; RETURN_STACK],
            depth: 0,
            known_depth: 0,
        }
    }

    /// What was learnt is kept, since one trace is too short to learn all that the real predictor has.
    pub fn start_trace(&mut self) {
        self.known_depth = 0;
    }

    pub fn note_taken(&mut self, from: u64, to: u64) {
        let hash =
            self.history[self.now % HISTORY_RING].wrapping_mul(HASH_BASE).wrapping_add(from ^ to << 20);
        self.now += 1;
        self.history[self.now % HISTORY_RING] = hash;
    }

    pub fn note_call(&mut self, return_address: u64) {
        self.depth = (self.depth + 1) % RETURN_STACK;
        self.returns[self.depth] = return_address;
        self.known_depth += 1;
    }

    pub fn misses_return(&mut self, target: u64) -> bool {
        let missed = self.known_depth > 0 && self.returns[self.depth] != target;
        self.depth = (self.depth + RETURN_STACK - 1) % RETURN_STACK;
        self.known_depth = self.known_depth.saturating_sub(1);
        missed
    }

    /// Predicts the branch at `address`, and learns that it went to `target`. A first meeting is no miss.
    pub fn misses(&mut self, address: u64, target: u64) -> bool {
        let (key, outcome) = (scramble(address), scramble(target) as u16);
        let (base_index, base_tag) = (key as usize % BASE_ENTRIES, (key >> 16) as u16 | 1);
        let base = &mut self.base[base_index];
        if base.tag != base_tag {
            *base = Entry { tag: base_tag, outcome, confidence: 1, matters: false };
        }
        base.matters |= base.outcome != outcome;
        if !base.matters {
            return false;
        }

        let places: [(usize, u16); TABLES] = std::array::from_fn(|table| self.place(table, address));
        let mut hits =
            (0..TABLES).rev().filter(|table| self.tagged[places[*table].0].tag == places[*table].1);
        let (provider, second) = (hits.next(), hits.next());
        let entry_of =
            |table: Option<usize>| table.map_or(self.base[base_index], |table| self.tagged[places[table].0]);
        let (first, fallback) = (entry_of(provider), entry_of(second));
        let is_new = provider.is_some() && first.confidence == 0 && !first.matters;
        let predicted = if is_new { fallback.outcome } else { first.outcome };

        match provider {
            Some(table) => {
                let entry = &mut self.tagged[places[table].0];
                if first.outcome != fallback.outcome {
                    entry.matters = first.outcome == outcome;
                }
                entry.learn(outcome);
            }
            None => self.base[base_index].learn(outcome),
        }
        if is_new {
            second
                .map_or(&mut self.base[base_index], |table| &mut self.tagged[places[table].0])
                .learn(outcome);
        }
        if predicted != outcome && first.outcome != outcome {
            self.allocate(&places[provider.map_or(0, |table| table + 1)..], outcome);
        }
        predicted != outcome
    }

    /// Whether the branch at `address` has been seen to go to more than one place.
    pub fn varies(&self, address: u64) -> bool {
        self.base[scramble(address) as usize % BASE_ENTRIES].matters
    }

    fn place(&self, table: usize, address: u64) -> (usize, u16) {
        let (length, power) = self.lengths[table];
        let before = self.history[self.now.wrapping_sub(length) % HISTORY_RING];
        let path = self.history[self.now % HISTORY_RING].wrapping_sub(before.wrapping_mul(power));
        let hash = scramble(path ^ path >> 29 ^ address);
        (table * self.entries + (hash as usize & (self.entries - 1)), (hash >> 16) as u16 | 1)
    }

    fn allocate(&mut self, places: &[(usize, u16)], outcome: u16) {
        for &(index, tag) in places {
            if !std::mem::take(&mut self.tagged[index].matters) {
                self.tagged[index] = Entry { tag, outcome, confidence: 0, matters: false };
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;
    use crate::core::{Core, Table};

    /// The share of misses, once warm, of one branch in a loop.
    fn miss_rate(mut target: impl FnMut(u64) -> u64) -> f64 {
        let mut predictor = Predictor::new(&Core::new(&Table::built_in("zen3").unwrap()).unwrap().sizes);
        let mut misses = |turn: &u64| {
            let target = target(*turn);
            let missed = predictor.misses(0x400, target);
            predictor.note_taken(0x400, target);
            missed && *turn >= 20_000
        };
        (0..40_000).filter(|turn| misses(turn)).count() as f64 / 20_000.0
    }

    fn noise(turn: u64) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(turn)
    }

    #[test]
    fn patterns_are_learnt() {
        assert!(miss_rate(|turn| u64::from(turn % 20 == 0)) < 0.001);
        assert!(miss_rate(|turn| noise(turn % 200) % 8) < 0.01);
    }

    #[test]
    fn noise_is_missed_about_as_often_as_it_must_be() {
        assert!((0.48..0.52).contains(&miss_rate(|turn| noise(turn) % 2)));
        assert!((0.09..0.14).contains(&miss_rate(|turn| u64::from(noise(turn).is_multiple_of(10)))));
    }
}
