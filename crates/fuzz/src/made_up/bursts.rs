//! Lookahead's part of a made-up profile.

use whyslow_profile::*;

use super::{LOCATIONS, RUN_NS, THREADS, range, table};
use crate::dice::Dice;

const OPERATIONS: usize = 4;
const BLOCKS: usize = 4;
const RUNS: u32 = 50_000;

pub fn add(dice: &mut Dice, facts: &mut Facts) {
    facts.operations = table(dice, OPERATIONS, |dice, _| Operation {
        opcode: dice.text("mov|div|jne|pause|vaddps"),
        kind: dice.text("load|store|atomic|branch|call|float-divide|float"),
        vector_bits: dice.u32(255).wrapping_mul(dice.below(3) as u32),
        flops: dice.u32(8),
    });
    facts.blocks = table(dice, BLOCKS, |dice, _| Block {
        location: dice.id(LOCATIONS),
        lengths: dice.list(5, |dice| dice.u32(4) as u8),
        operations: dice.list(5, |dice| dice.id(OPERATIONS)),
    });
    // An estimate needs several bursts.
    for (burst, copies) in dice.list(3, |dice| (burst(dice), dice.below(8))) {
        facts.bursts.extend(std::iter::repeat_n(burst, copies));
    }
    facts.delays = dice.list(2, |dice| Delay { time_ns: dice.u64(RUN_NS), lost_ns: dice.u64(RUN_NS / 50) });
}

fn location(dice: &mut Dice) -> LocationId {
    dice.id(LOCATIONS)
}

fn count(dice: &mut Dice) -> u64 {
    dice.u64(RUNS.into())
}

fn burst(dice: &mut Dice) -> Burst {
    Burst {
        thread: dice.id(THREADS),
        paused: range(dice),
        disturbed: dice.list(1, range),
        end: dice.text("limit|system call"),
        instructions: dice.u64(1_000_000),
        detailed_instructions: dice.u64(1_000_000),
        rate: dice.usually(|dice| dice.f64(8.0)),
        includes_kernel: dice.u32(4) == 0,
        gauges: dice.list(2, |dice| GaugeReading {
            gauge: dice.u32(3),
            per_instruction: dice.f64(2.0) as f32,
            per_ns: dice.f64(8.0) as f32,
        }),
        is_only_timed: dice.u32(6) == 0,
        confirmations: dice.u32(4),
        clock_hz: dice.usually(|dice| dice.f64(5e9)),
        sampled: dice.list(6, location),
        blocks: dice.list(BLOCKS, |dice| BlockCount {
            block: dice.id(BLOCKS),
            executions: count(dice),
            bytes_loaded: count(dice),
            bytes_stored: count(dice),
        }),
        branches: dice.list(3, branch),
        paths: dice.list(2, |dice| PathCount {
            locations: dice.list(3, location),
            instructions: dice.u64(20),
            executions: count(dice),
        }),
        accesses: dice.list(3, access),
        competed: dice.usually(range),
        overhead_ns: dice.u64(100_000),
        modelled: dice.usually(modelled),
        system_calls: dice.u32(4),
        work: dice.usually(|dice| Work { instructions: dice.u64(1_000_000), units: dice.list(3, unit) }),
    }
}

fn unit(dice: &mut Dice) -> Unit {
    let mut unit = Unit {
        location: location(dice),
        bytes: dice.u32(255),
        is_call: dice.one_in(2),
        returns_value: dice.one_in(2),
        scans: Scans { instruction_squares: dice.f64(1e12), line_squares: dice.f64(1e6), ..Scans::default() },
        ..Unit::default()
    };
    for count in unit.counts() {
        let digits = dice.below(7) as u32;
        *count = dice.u64(10u64.pow(digits));
    }
    unit
}

fn branch(dice: &mut Dice) -> BranchCount {
    BranchCount {
        location: location(dice),
        operation: dice.id(OPERATIONS),
        taken: count(dice),
        not_taken: count(dice),
        targets: dice.list(2, |dice| TargetCount { location: location(dice), count: count(dice) }),
        trips: dice.usually(|dice| Trips {
            visits: dice.u64(20),
            iterations: count(dice),
            longest_partial: count(dice),
        }),
    }
}

fn access(dice: &mut Dice) -> AccessCount {
    AccessCount {
        location: location(dice),
        operation: dice.id(OPERATIONS),
        kind: dice.kind(3),
        size: dice.u32(16),
        count: count(dice),
        stride: dice.usually(|dice| dice.u64(4096) as i64),
        lines: count(dice),
        used_bytes: count(dice),
        misaligned: count(dice),
        line_splits: count(dice),
        ranges: dice.list(2, |dice| DataRange {
            start: dice.u64(128),
            end: dice.u64(255),
            count: count(dice),
            name: dice.text("[heap]|counters"),
        }),
    }
}

fn modelled(dice: &mut Dice) -> Modelled {
    Modelled {
        machine: dice.usually(|dice| Machine {
            core: dice.text("Skylake"),
            is_checked: dice.one_in(2),
            is_calibrated: dice.one_in(2),
            ports: dice.list(3, |dice| dice.text("p0|p1")),
            width: dice.u32(8),
            cache_bytes: dice.list(4, |dice| dice.u64(1 << 22)),
            latency_cycles: dice.list(5, |dice| dice.f64(300.0) as f32),
            tlb_entries: dice.u64(2048),
            denormal_cycles: dice.f64(150.0) as f32,
            vector_bytes: dice.u32(64),
            roofs: dice.usually(|dice| Roofs {
                scalar_flops: dice.f64(4.0) as f32,
                vector_flops: dice.f64(64.0) as f32,
                vector_integer_operations: dice.f64(64.0) as f32,
                bytes: dice.list(5, |dice| dice.f64(128.0) as f32),
            }),
        }),
        blocks: dice.list(BLOCKS, modelled_block),
        instructions: dice.list(3, instruction),
        loops: dice.list(2, modelled_loop),
        met_denormals: dice.one_in(2),
        denormals: dice.list(1, location),
        sibling_share: dice.f64(0.5) as f32,
        replays: dice.list(2, |dice| ReplayedWindow {
            location: location(dice),
            instructions: dice.u32(RUNS),
            cycles: replay(dice),
        }),
    }
}

fn replay(dice: &mut Dice) -> Replay {
    let mut replay = Replay::default();
    replay.figures().into_iter().for_each(|cycles| *cycles = dice.f64(f64::from(RUNS / 4)) as f32);
    replay
}

fn modelled_block(dice: &mut Dice) -> ModelledBlock {
    let (limit, cycles) = (dice.below(Limit::COUNT + 2), dice.u32(RUNS));
    ModelledBlock {
        location: location(dice),
        instructions: dice.u32(RUNS),
        retiring: dice.u32(RUNS / 8),
        replay: dice.usually(replay),
        unstalled: dice.u32(RUNS / 4),
        cached: dice.u32(RUNS / 2),
        cycles: dice.u32(RUNS),
        cold_miss_delta_min: dice.u32(100) as i32,
        cold_miss_delta_max: dice.u32(100) as i32,
        critical: [vec![0; limit], vec![cycles], dice.list(2, |dice| dice.u32(RUNS))].concat(),
        bytes: dice.u32(64),
        sibling: dice.u32(100) as i32,
    }
}

fn instruction(dice: &mut Dice) -> ModelledInstruction {
    ModelledInstruction {
        location: location(dice),
        executions: dice.u32(RUNS),
        mispredicts: dice.u32(RUNS / 4),
        misses: dice.usually(|dice| {
            let [l2, l3, dram, prefetched, conflicts, dependent, stores, used_bytes, page_walks] =
                [(); 9].map(|()| dice.u32(RUNS / 4));
            let extent_bytes = dice.u64(1 << 30);
            Misses {
                l2,
                l3,
                dram,
                prefetched,
                conflicts,
                dependent,
                stores,
                used_bytes,
                page_walks,
                extent_bytes,
            }
        }),
        stalls: dice.list(3, |dice| Stall {
            limit: dice.kind(Limit::COUNT),
            cycles: dice.u32(RUNS),
            saved: dice.u32(RUNS),
        }),
        path: dice.list(2, location),
        store: dice.usually(location),
    }
}

fn modelled_loop(dice: &mut Dice) -> ModelledLoop {
    ModelledLoop {
        blocks: dice.list(3, location),
        iterations: dice.u32(RUNS),
        visits: dice.u32(20),
        instructions: dice.u32(RUNS),
        cycles: dice.u32(RUNS),
        ports: dice.list(4, |dice| dice.f64(4.0) as f32),
        chain: dice.list(2, |dice| Link {
            location: location(dice),
            opcode: dice.text("addsd|imul"),
            cycles: dice.f64(8.0) as f32,
            loads: dice.one_in(2),
            is_forwarded: dice.one_in(2),
        }),
        shape: dice.kind(5),
        element_bytes: dice.u32(8),
        obstacle: dice.kind(10),
        hindrances: dice.usually(|dice| Hindrances {
            may_alias: dice.one_in(2),
            has_float_order: dice.one_in(2),
            needs_avx2: dice.one_in(2),
            checks_bounds: dice.one_in(2),
            branch: dice.usually(location),
            looks_for_bytes: dice.one_in(2),
            appends: dice.one_in(2),
            cycles_table: dice.one_in(2),
        }),
    }
}
