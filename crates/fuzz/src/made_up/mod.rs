//! A profile of any content. Every struct is written out in full, so that a new field cannot be forgotten here.

mod bursts;

use whyslow_profile::*;

use crate::dice::Dice;

const MODULES: usize = 3;
const THREADS: usize = 3;
const FILES: usize = 2;
const FUNCTIONS: usize = 6;
const LOCATIONS: usize = 10;
const STACKS: usize = 10;
const EVENTS: usize = 3;
const REGIONS: usize = 2;
const RUN_NS: u64 = 2_000_000_000;
const CODE_START: u64 = 0x1000;
/// In x86-64: a load, an addition, a division, a locked increment, a store, a call, and a branch back to the start.
const LOOP: &[u8] = b"\x48\x8b\x07\x48\x01\xc3\x48\xf7\xf1\xf0\xff\x06\x48\x89\x06\xe8\x10\0\0\0\x75\xea\xc3";
const NAMES: &str = "main|malloc|memcpy|a::b<c>::d|pthread_mutex_lock|[kernel]|[unsampled]|read|_start";

fn table<T>(dice: &mut Dice, count: usize, mut item: impl FnMut(&mut Dice, u32) -> T) -> Vec<T> {
    (0..count as u32).map(|id| item(dice, id)).collect()
}

fn range(dice: &mut Dice) -> TimeRange {
    let start_ns = dice.u64(RUN_NS);
    TimeRange { start_ns, end_ns: start_ns.wrapping_add(dice.u64(RUN_NS / 16)) }
}

fn frames(dice: &mut Dice) -> Vec<Frame> {
    dice.list(3, |dice| Frame {
        function: dice.id(FUNCTIONS),
        file: dice.usually(|dice| dice.id(FILES)),
        line: dice.u32(8),
    })
}

pub fn batch(dice: &mut Dice) -> Batch {
    let mut facts = Facts { run: Some(run(dice)), totals: Some(totals(dice)), ..Facts::default() };
    add_code(dice, &mut facts);
    let parts: [fn(&mut Dice, &mut Facts); 6] =
        [add_time, bursts::add, add_counts, add_regions, add_calls, add_heap];
    let wanted = dice.byte();
    (0..).zip(parts).filter(|(bit, _)| wanted >> bit & 1 == 1).for_each(|(_, add)| add(dice, &mut facts));
    add_events(dice, &mut facts);
    // Most figures need many samples, so each is repeated through a part of the run.
    let mut batch = Batch { facts, ..Batch::default() };
    for (first, count) in dice.list(8, |dice| (sample(dice), dice.below(80))) {
        let later =
            |step: usize| Sample { time_ns: first.time_ns.wrapping_add(step as u64 * 1_000_000), ..first };
        batch.samples.extend((0..count).map(later));
    }
    for (first, count) in dice.list(6, |dice| (event_sample(dice), dice.below(60))) {
        let later = |step: usize| EventSample {
            time_ns: first.time_ns.wrapping_add(step as u64 * 50_000),
            ..first.clone()
        };
        batch.event_samples.extend((0..count).map(later));
    }
    batch
}

fn run(dice: &mut Dice) -> Run {
    Run {
        command: dice.list(2, |dice| dice.text("./app|a b")),
        target: dice.kind(4),
        sampler: dice.kind(5),
        period_ns: dice.u64(2_000_000),
        started_unix_s: dice.u64(2_000_000_000),
        arch: dice.kind(2),
        cpus: dice.u32(8),
        cpu_model: dice.text("Intel|AMD"),
        kernel: dice.text("6.1"),
        whyslow_version: dice.text("0.1.0"),
        labels: dice.list(2, |dice| (dice.text("host|service"), dice.text("a|b"))).into_iter().collect(),
        duty_share: dice.usually(|dice| dice.f64(1.0)),
    }
}

fn totals(dice: &mut Dice) -> Totals {
    Totals {
        wall_ns: dice.u64(2 * RUN_NS),
        user_ns: dice.usually(|dice| dice.u64(RUN_NS)),
        system_ns: dice.usually(|dice| dice.u64(RUN_NS / 4)),
        exit_code: dice.usually(|dice| dice.u32(2) as i32),
        exit_signal: dice.usually(|dice| dice.u32(70) as i32),
        lost_samples: dice.u64(2),
        waits_measured: !dice.one_in(4),
        finished: !dice.one_in(8),
        without_lookahead: dice.text("|it was off"),
        runs: None,
    }
}

fn add_code(dice: &mut Dice, facts: &mut Facts) {
    facts.modules = table(dice, MODULES, |dice, _| Module {
        name: dice.text("app|libc.so.6|[kernel]|[python]"),
        path: dice.text("/bin/app|/lib/libc.so.6"),
        build_id: dice.list(2, Dice::byte),
        kind: if dice.one_in(3) { dice.kind(5) } else { 0 },
    });
    facts.threads = table(dice, THREADS, |dice, id| Thread {
        id,
        pid: dice.u32(2) as i32,
        tid: dice.u32(4) as i32,
        name: dice.text("main|worker-1"),
        process_name: dice.text("app|sh"),
        sources: dice.text("|a.c"),
    });
    facts.files = table(dice, FILES, |dice, _| dice.text("src/a.c|/usr/include/b.h|/rustc/c.rs"));
    facts.functions = table(dice, FUNCTIONS, |dice, _| Function {
        module: dice.id(MODULES),
        name: dice.text(NAMES),
        unnamed: dice.one_in(8),
    });
    let address = |dice: &mut Dice| match dice.u64(LOOP.len() as u64) {
        offset @ ..64 => CODE_START + offset,
        extreme => extreme,
    };
    facts.locations =
        table(dice, LOCATIONS, |dice, _| Location { module: dice.id(MODULES), address: address(dice) });
    facts.symbols = table(dice, LOCATIONS, |dice, location| Symbol { location, frames: frames(dice) });
    facts.stacks = table(dice, STACKS, |dice, id| StackNode {
        caller: dice.id(id as usize + 1),
        location: dice.id(LOCATIONS),
    });
    let field =
        |dice: &mut Dice| Field { name: dice.text(NAMES), offset: dice.u32(200), bytes: dice.u32(16) };
    facts.data_accesses = dice.list(LOCATIONS, |dice| DataAccess {
        location: dice.id(LOCATIONS),
        variable: dice.text(NAMES),
        type_name: dice.text("Order|double"),
        type_bytes: dice.u32(256),
        field: dice.usually(field),
        fields: dice.list(3, field),
    });
    facts.code = dice.list(FUNCTIONS, |dice| Code {
        producer: dice.text("GNU C17 12.2.0 -O2 -march=x86-64|clang version 14|rustc version 1.95|"),
        function: dice.id(FUNCTIONS),
        address: if dice.one_in(4) { address(dice) } else { CODE_START },
        bytes: if dice.one_in(4) { dice.list(24, Dice::byte) } else { LOOP.into() },
        spans: dice.list(2, |dice| CodeSpan { offset: dice.u32(20), frames: frames(dice) }),
        targets: dice.list(1, |dice| Label { address: address(dice), name: dice.text(NAMES) }),
    });
    facts.source = dice.list(4, |dice| SourceLine {
        file: dice.id(FILES),
        line: dice.u32(8),
        text: dice.text("\tx += 1;|}"),
    });
    facts.edited_files = dice.list(1, |dice| dice.id(FILES));
    facts.missing_files = facts.edited_files.iter().map(|file| file ^ 1).collect();
    facts.warnings = dice.list(1, |dice| dice.text("Something failed."));
}

fn add_time(dice: &mut Dice, facts: &mut Facts) {
    facts.waits = dice.list(5, |dice| {
        let TimeRange { start_ns, end_ns } = range(dice);
        Wait {
            thread: dice.id(THREADS),
            kind: dice.kind(2),
            start_ns,
            end_ns,
            waited_ns: dice.u64(RUN_NS / 2),
            stack: dice.id(STACKS + 1),
            truncated: dice.one_in(8),
            reason: dice.text("futex|read|sleep|lock"),
            awaited: dice.kind(12),
            owner: dice.usually(|dice| dice.id(THREADS)),
            waiters: dice.u32(2),
        }
    });
    facts.critical_sections = dice.list(LOCATIONS, |dice| CriticalSection {
        location: dice.id(LOCATIONS),
        acquired_at: dice.id(LOCATIONS),
        is_acquiring: dice.one_in(2),
        is_signalled: dice.one_in(4),
        global: dice.usually(|dice| dice.u64(2)),
        offset: dice.usually(|dice| dice.u64(2)),
        name: dice.text("|lock"),
    });
    let cpu = |dice: &mut Dice| CpuUse {
        cpu: dice.u32(2),
        user: dice.u32(100),
        kernel: dice.u32(20),
        stolen: dice.u32(20),
        idle: dice.u32(100),
        clock_khz: dice.usually(|dice| dice.u32(4_000_000)),
    };
    facts.intervals = dice.list(4, |dice| Interval {
        start_ns: dice.u64(RUN_NS / 2),
        end_ns: dice.u64(RUN_NS),
        counters: dice.list(8, |dice| dice.kind(38)),
        values: dice.list(10, |dice| dice.u64(RUN_NS)),
        cpus: dice.list(2, cpu),
        cost_ns: dice.u64(100_000),
    });
}

fn add_heap(dice: &mut Dice, facts: &mut Facts) {
    facts.data_origins = dice.list(LOCATIONS, |dice| DataOrigin {
        location: dice.id(LOCATIONS),
        stack: dice.id(STACKS + 1),
        addresses: dice.u32(16),
        block_bytes: dice.usually(|dice| dice.u64(256)),
        offset: dice.usually(|dice| dice.u64(256)),
    });
    facts.allocator_calls = dice.list(3, |dice| AllocatorCall {
        location: dice.id(LOCATIONS),
        type_names: dice.list(2, |dice| dice.text("Order|double")),
        variables: dice.list(2, |dice| dice.text(NAMES)),
    });
    let sums = |dice: &mut Dice| Allocations {
        thread: dice.id(THREADS),
        stack: dice.id(STACKS + 1),
        truncated: dice.one_in(8),
        count: dice.u64(1000),
        bytes: dice.u64(1 << 30),
        peak_bytes: dice.u64(1 << 30),
        leaked_bytes: dice.u64(1 << 30),
    };
    facts.heap = dice.usually(|dice| HeapUse { allocations: dice.list(5, sums) });
}

fn add_counts(dice: &mut Dice, facts: &mut Facts) {
    const NODES: &str = "frontend_bound|bad_speculation|backend_bound|retiring|memory_bound|core_bound";
    let node = |dice: &mut Dice| CountedNode {
        name: dice.text(NODES),
        parent: dice.text("||backend_bound"),
        share: dice.f64(0.5),
        coverage: dice.f64(1.0),
    };
    let cores = dice.list(2, |dice| CoreCounts {
        pmu: dice.text("cpu|cpu_atom"),
        name: dice.text("Zen 4"),
        cpu_ns: dice.u64(RUN_NS),
        instructions: dice.usually(|dice| dice.f64(1e10)),
        cycles: dice.usually(|dice| dice.f64(1e10)),
        nodes: dice.list(6, node),
        without_tree: dice.text("|no counters"),
    });
    facts.counted = Some(Counted { cores });
    facts.metrics =
        dice.list(4, |dice| Metric { name: dice.text(NODES), formula: dice.text("0.25|0.5|e1 / (4 * e0)") });
}

fn add_regions(dice: &mut Dice, facts: &mut Facts) {
    facts.regions = table(dice, REGIONS, |dice, _| dice.text("request|frame"));
    for (first, count) in dice.list(3, |dice| {
        let (region, tid) = (dice.id(REGIONS), dice.u32(4) as i32);
        (
            RegionInstance { region, tid, start_ns: dice.u64(RUN_NS), length_ns: dice.u64(20_000_000) },
            dice.below(120),
        )
    }) {
        let later = |step: usize| first.start_ns.wrapping_add(step as u64 * 3_000_000);
        facts.instances.extend((0..count).map(|step| RegionInstance { start_ns: later(step), ..first }));
    }
    facts.region_totals = dice.list(3, |dice| RegionTotals {
        region: dice.id(REGIONS),
        unlisted: dice.u64(2),
        counted: dice.u64(100),
        instructions: dice.u64(1 << 30),
        cycles: dice.u64(1 << 30),
        retiring: dice.u64(1 << 30),
        bad_speculation: dice.u64(1 << 30),
        frontend_bound: dice.u64(1 << 30),
        backend_bound: dice.u64(1 << 30),
    });
    facts.unrecorded = dice.list(2, range);
}

fn add_calls(dice: &mut Dice, facts: &mut Facts) {
    let left_alone = |dice: &mut Dice| LeftAlone {
        module: dice.id(MODULES),
        name: dice.text(NAMES),
        reason: dice.text("too short"),
    };
    facts.probes = Some(Probes {
        cost_ns: dice.f64(50.0),
        functions: dice.u64(10),
        left_alone: dice.list(2, left_alone),
        times: dice.list(4, |dice| CallTimes {
            location: dice.id(LOCATIONS),
            median_ns: dice.usually(|dice| dice.u64(1000)),
            slowest_ns: dice.usually(|dice| dice.u64(100_000)),
            may_miss_calls: dice.one_in(4),
        }),
    });
    facts.call_paths = dice.list(6, |dice| CallPath {
        thread: dice.id(THREADS),
        stack: dice.id(STACKS + 1),
        count: dice.u64(1000),
        self_ns: dice.u64(RUN_NS / 4),
        total_ns: dice.u64(RUN_NS),
        wait_ns: dice.u64(RUN_NS / 16),
        total_wait_ns: dice.u64(RUN_NS / 4),
        probe_ns: dice.u64(100_000),
        truncated: dice.one_in(8),
    });
}

fn add_events(dice: &mut Dice, facts: &mut Facts) {
    facts.data_names = table(dice, 2, |dice, _| dice.text("[heap]|counters"));
    facts.events = table(dice, EVENTS, |dice, id| Event {
        id,
        name: dice.text("cycles|mem-loads|r1c2"),
        role: dice.kind(12),
        period: dice.usually(|dice| dice.u64(200_000)),
        has_all_branches: !dice.one_in(4),
        coverage: dice.usually(|dice| dice.f64(1.0)),
        excludes_user: dice.one_in(8),
        excludes_kernel: dice.one_in(2),
        is_automatic: dice.one_in(2),
        term: dice.usually(|dice| dice.u32(2)),
        is_dropped: id == 1,
        is_quiet: id == 2,
    });
}

fn sample(dice: &mut Dice) -> Sample {
    Sample {
        time_ns: dice.u64(RUN_NS),
        weight_ns: dice.u64(4_000_000),
        thread: dice.id(THREADS),
        stack: dice.id(STACKS + 1),
        cpu: dice.u32(4),
        mode: if dice.one_in(4) { SampleMode::Kernel } else { SampleMode::User },
        truncated: dice.one_in(8),
        inferred: dice.one_in(8),
    }
}

fn event_sample(dice: &mut Dice) -> EventSample {
    let Sample { time_ns, thread, stack, cpu, mode, truncated, .. } = sample(dice);
    let access = |dice: &mut Dice| MemoryAccess {
        address: dice.u64(255),
        data: dice.id(2),
        kind: dice.usually(|dice| dice.kind(3)),
        latency_cycles: dice.usually(|dice| dice.u32(500)),
        level: dice.kind(9),
        remote: dice.one_in(4),
        contended: dice.one_in(2),
        tlb_miss: dice.usually(|dice| dice.one_in(2)),
        locked: dice.one_in(4),
        blocked_by_store: dice.one_in(4),
    };
    let branch = |dice: &mut Dice| TakenBranch {
        from: dice.id(LOCATIONS),
        to: dice.id(LOCATIONS),
        cycles: dice.u32(100) as u16,
        mispredicted: dice.usually(|dice| dice.one_in(2)),
        wrong_path: dice.one_in(8),
    };
    let detail = SampleDetail { access: dice.usually(access), branches: dice.list(6, branch).into() };
    let (count, event, skid) = (dice.u64(200_000), dice.id(EVENTS), Skid::ALL[dice.below(Skid::ALL.len())]);
    EventSample {
        time_ns,
        count,
        event,
        thread,
        stack,
        cpu,
        mode,
        truncated,
        samples: 1,
        skid,
        detail: Some(detail.into()),
    }
}
