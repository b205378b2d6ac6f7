//! Every target, without libFuzzer: on its seeds, and on a fixed series of damaged seeds.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use whyslow_fuzz::{TARGETS, Target};

/// Bytes that are often a boundary, or mean something in text.
const TELLING: &[u8] = b"\0\x01\x7f\x80\xff09-,.:;/\"({\n ";

fn check(name: &str, cases: u32) {
    let target = Target::named(name).unwrap();
    let seeds = (target.seeds)();
    seeds.iter().for_each(|seed| whyslow_testkit::capped(|| (target.run)(seed)));
    // Each edit overwrites a byte or inserts one, and some take a piece out.
    let byte = prop_oneof![any::<u8>(), prop::sample::select(TELLING)];
    let edits = vec((any::<Index>(), prop_oneof![6 => Just(1), 1 => Just(0), 1 => 2..20usize], byte), 1..5);
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(any::<Index>(), edits), |(seed, edits)| {
        let mut input = seed.get(&seeds).clone();
        for (place, length, byte) in edits {
            let start = place.index(input.len());
            input.splice(start..input.len().min(start + length), [byte]);
        }
        whyslow_testkit::capped(|| (target.run)(&input));
        Ok(())
    });
    outcome.unwrap();
}

macro_rules! damaged {
    ($($test:ident: $cases:literal),*) => {
        $(#[test] fn $test() { check(&stringify!($test).replace('_', "-"), $cases) })*
        const _: () = assert!([$($cases),*].len() == TARGETS.len());
    };
}

damaged!(
    profile: 200, report: 200, perf_data: 200, stat: 100, catalog: 50,
    formula: 200, event: 500, perf_map: 500, jitdump: 500, history: 500, kallsyms: 500, option: 500,
    core: 200, kernel: 200, binary: 200, debug_files: 500, runtime: 500, shared: 200
);

/// Addresses and sizes that reach the end of the address space, or far beyond the file.
#[test]
fn each_word_of_a_binary_may_be_extreme() {
    let target = Target::named("binary").unwrap();
    let seeds = (target.seeds)();
    // The headers of a C program, and all of the small one in Go.
    for (seed, end) in [(&seeds[0], 512), seeds.last().map(|go| (go, go.len())).unwrap()] {
        for start in (0..end).step_by(8) {
            for extreme in [1 << 60, u64::MAX - (1 << 30), u64::MAX - 64, u64::MAX] {
                let mut input = seed.clone();
                input[start..][..8].copy_from_slice(&u64::to_le_bytes(extreme));
                whyslow_testkit::capped(|| (target.run)(&input));
            }
        }
    }
}
