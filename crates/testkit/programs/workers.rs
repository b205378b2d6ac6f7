//! Sorts and hashes on several threads: `workers ROUNDS`.

use std::collections::HashMap;
use std::hint::black_box;

#[inline(always)]
fn scramble(state: u64) -> u64 {
    (0..40).fold(state, |state, _| (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

#[inline(never)]
fn generate(seed: u64) -> Vec<u64> {
    let mut values = vec![seed; 50_000];
    for index in 1..values.len() {
        values[index] = scramble(values[index - 1] + 1);
    }
    values
}

#[inline(never)]
fn count_buckets(values: &[u64]) -> usize {
    let mut counts: HashMap<u64, u32> = HashMap::new();
    values.iter().for_each(|value| *counts.entry(value % 4096).or_default() += 1);
    counts.len()
}

fn work(rounds: u64) {
    for round in 0..rounds {
        let mut values = generate(black_box(round));
        values.sort_unstable();
        black_box(count_buckets(&values));
    }
}

fn main() {
    let rounds = std::env::args().nth(1).and_then(|rounds| rounds.parse().ok()).unwrap_or(20);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| work(rounds));
        }
    });
}
