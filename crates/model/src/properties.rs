//! What holds for any trace on any core. `PROPTEST_CASES=100000` tries more.

use iced_x86::{Decoder, Instruction};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use whyslow_isa::trace::{AccessKind, AccessSite, Block};

use super::*;
use crate::core::Table;

const MAPS: [&[u8]; 9] =
    [&[], &[], &[0x48], &[0x0f], &[0x66, 0x0f], &[0xf3], &[0xc5], &[0xc4, 0xe2], &[0x62, 0xf2]];

fn instruction() -> impl Strategy<Value = Vec<u8>> {
    (select(&MAPS[..]), any::<[u8; 15]>()).prop_map(|(map, rest)| {
        let bytes = [map, &rest].concat();
        let decoded = Decoder::new(64, &bytes, 0).decode();
        if decoded.is_invalid() { vec![0x90] } else { bytes[..decoded.len()].to_vec() }
    })
}

/// Blocks overlap, and half of them end in a branch to their own start.
fn block() -> impl Strategy<Value = Block> {
    let kind = select(&[AccessKind::Load, AccessKind::Store, AccessKind::Modify][..]);
    let site = (any::<Index>(), select(&[1, 2, 4, 8, 8, 10, 32, 64, 512, 4096][..]), kind);
    let address = prop_oneof![0..64u64, 0..1u64 << 63];
    (vec(instruction(), 1..8), vec(site, 0..5), address, any::<bool>(), 0..8).prop_map(
        |(code, sites, address, loops, string)| {
            let mut code = code.concat();
            if loops {
                code.extend([0x75, (code.len() as u8 + 2).wrapping_neg()]);
            }
            let instructions: Vec<Instruction> =
                Decoder::with_ip(64, &code, address, 0).into_iter().collect();
            let site = |(index, size, kind): (Index, _, _)| AccessSite {
                instruction: index.index(instructions.len()) as u8,
                size,
                kind,
            };
            let mut sites: Vec<_> = sites.into_iter().map(site).collect();
            sites.sort_by_key(|site| site.instruction);
            Block { instructions, sites, is_string: string == 0, ..Block::default() }
        },
    )
}

/// Runs of one block each, whose addresses stride from anywhere, and then any words at all.
fn trace() -> impl Strategy<Value = (Vec<Block>, Vec<u64>)> {
    let word = || prop_oneof![0..8u64, 0..0x3000u64, any::<u64>(), u64::MAX - 0x100..];
    let stride = select(&[0, 0, 1, 8, 64, 4096, 1 << 30, -8, i64::MIN][..]);
    let elements = select(&[0, 1, 1, 3, 9, 200][..]);
    let run = (any::<Index>(), 1..60i64, prop::array::uniform4((word(), stride)), elements);
    (vec(block(), 1..6), vec(run, 1..16), vec(word(), 0..12)).prop_map(|(blocks, runs, junk)| {
        let mut words = Vec::new();
        for (index, turns, walks, elements) in runs {
            let index = index.index(blocks.len());
            for turn in 0..turns {
                let address =
                    |&(start, stride): &(u64, i64)| start.wrapping_add_signed(stride.wrapping_mul(turn));
                words.push(index as u64);
                words.extend(walks.iter().take(blocks[index].sites.len()).map(address));
                words.extend(blocks[index].is_string.then_some(elements));
            }
        }
        (blocks, [words, junk].concat())
    })
}

/// Lines that are often right, with figures at and beyond the limits.
fn amendments() -> impl Strategy<Value = String> {
    let number = || {
        select(&["0", "0.001", "1", "1", "2", "7", "121", "256", "1000", "65536", "1e5", "4e6", "nan"][..])
    };
    let timing = (number(), "( @alu| @divide| @load){0,4}", number(), number())
        .prop_map(|(latency, groups, busy, slots)| format!("{latency}{groups} busy {busy} slots {slots}"));
    let value =
        prop_oneof![4 => number().prop_map(String::from), 2 => timing, 1 => "yes|no|[0-9|@ a-z#.-]{0,8}"];
    let known = (select(Table::built_in("generic").unwrap().keys()), value);
    vec(
        prop_oneof![20 => known.prop_map(|(key, value)| format!("{key} {value}")), 1 => "(like )?\\PC{0,12}"],
        0..40,
    )
    .prop_map(|lines| lines.join("\n"))
}

fn check(core: Core, (blocks, words): &(Vec<Block>, Vec<u64>), pages: usize, width: Option<f64>) {
    let trace = Trace::new(blocks, words);
    let instructions = trace.prefix(u64::MAX).1;
    let regions = [(0..0x2000, false), (0x2000..1 << 47, true)]
        .map(|(addresses, has_huge_pages)| Region { addresses, has_huge_pages });
    let surroundings = Surroundings { instructions, pages, regions: &regions, width, replayed: &[] };
    let mut model = Model::new(core);
    if let Some((modelled, _)) = model.analyze(trace, &surroundings) {
        assert!(
            modelled.blocks.iter().map(|block| u64::from(block.instructions)).sum::<u64>() <= instructions
        );
        assert!(modelled.loops.iter().flat_map(|found| &found.ports).all(|busy| busy.is_finite()));
    }

    let window = model.front_end.window(trace, Part::All, &surroundings, &model.core);
    let quick =
        model.run.simulate(&window, &model.core, Scenario { is_quick: true, ..<_>::default() }).ticks();
    let run = model.run.simulate(&window, &model.core, Scenario::default());
    assert_eq!(run.ticks(), quick);
    // Every cycle after the first instruction's has a cause.
    let mut blamed = run.retirements().first().copied().unwrap_or(0);
    run.critical_path(|charge| blamed += charge.ticks);
    assert!(blamed >= run.ticks().min(u32::MAX.into()), "{blamed} of {}", run.ticks());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn any_trace_is_modelled(
        trace in trace(),
        name in select(Table::names().collect::<Vec<_>>()),
        pages in 0..100_000usize,
        width in prop::option::of(0.001..12.0),
    ) {
        check(tests::core(name), &trace, pages, width);
    }

    #[test]
    fn any_table_is_refused_or_works(text in amendments(), trace in trace()) {
        let mut table = Table::built_in("generic").unwrap();
        let whole = table.clone().amend(&text);
        // One wrong line refuses them all, so the right ones are kept and tried together.
        for line in text.lines() {
            let mut amended = table.clone();
            match amended.amend(line).and_then(|()| Core::new(&amended)) {
                Ok(_) => table = amended,
                Err(error @ Error::BadValue { .. }) => prop_assert!(error.to_string().contains("has to be")),
                Err(_) => prop_assert!(whole.is_err() || line.contains('@')),
            }
        }
        check(Core::new(&table).unwrap(), &trace, 1000, Some(1.0));
    }
}
