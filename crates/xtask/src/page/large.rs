//! A made-up profile of a large program, with stacks more varied than most real ones.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use whyslow_profile::*;

const FUNCTIONS: u32 = 20_000;
const MODULES: u32 = 12;
const THREADS: u32 = 8;
/// Each function calls this many others, the first most often.
const CALLEES: u64 = 6;
/// Every stack is at least this deep, and then ends at each step with one chance in `ENDING`.
const LEAST_DEPTH: u32 = 8;
const ENDING: u64 = 6;
const INSTRUCTIONS: u64 = 256;
/// `add rax, rcx`
const INSTRUCTION: [u8; 3] = [0x48, 0x01, 0xc8];
/// As many as fill the recorder's allowance for code.
const FUNCTIONS_WITH_CODE: u32 = 2700;
const LINES: u32 = 32;

/// SplitMix64's mixer.
fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

fn start_of(function: u32) -> u64 {
    0x1000 * (u64::from(function) + 1)
}

fn frame(function: u32, instruction: u64) -> Frame {
    let line = 1 + function % 20 * LINES + (instruction * u64::from(LINES) / INSTRUCTIONS) as u32;
    Frame { function, file: Some(function / 20), line }
}

fn program() -> Facts {
    let mut facts = Facts::default();
    let module = |id| Module {
        name: format!("libpart{id}.so"),
        path: format!("/srv/libpart{id}.so"),
        ..Module::default()
    };
    let thread = |id: u32| Thread {
        sources: String::new(),
        id,
        pid: 100,
        tid: 100 + id as i32,
        name: format!("worker-{id}"),
        process_name: "large".into(),
    };
    facts.modules.extend((0..MODULES).map(module));
    facts.threads.extend((0..THREADS).map(thread));
    facts.files.extend((0..FUNCTIONS / 20).map(|file| format!("/src/large/unit{file}.cpp")));
    for id in 0..FUNCTIONS {
        let [scope, class, verb] = [1, 2, 3].map(|part| mix(u64::from(id) * 4 + part) % 0xf_ffff);
        let name = format!(
            "large::area_{:x}::Table{class:x}<std::vector<Row{id}>, std::less<Key>>::visit_{verb:x}",
            scope % 64
        );
        facts.functions.push(Function { module: id % MODULES, name, unnamed: false });
    }
    for function in 0..FUNCTIONS_WITH_CODE {
        let firsts = (0..INSTRUCTIONS).step_by((INSTRUCTIONS / u64::from(LINES)) as usize);
        let spans =
            firsts.map(|first| CodeSpan { offset: first as u32 * 3, frames: vec![frame(function, first)] });
        let bytes = INSTRUCTION.repeat(INSTRUCTIONS as usize);
        let code = Code {
            producer: String::new(),
            function,
            address: start_of(function),
            bytes,
            spans: spans.collect(),
            targets: Vec::new(),
        };
        facts.source.extend(code.spans.iter().map(|span| {
            let (file, line) = (function / 20, span.frames[0].line);
            SourceLine {
                file,
                line,
                text: format!("    total += rows[{}].weight;", mix((file * 1000 + line).into()) % 100_000),
            }
        }));
        facts.code.push(code);
    }
    facts
}

pub fn write(path: &Path, sample_count: u64) {
    let mut facts = program();
    let (mut locations, mut stacks) = (HashMap::new(), HashMap::new());
    let mut push = |caller: StackId, function: u32, instruction: u64| {
        let location = *locations.entry((function, instruction)).or_insert_with(|| {
            let location = facts.locations.len() as u32;
            facts
                .locations
                .push(Location { module: function % MODULES, address: start_of(function) + instruction * 3 });
            facts.symbols.push(Symbol { location, frames: vec![frame(function, instruction)] });
            location
        });
        *stacks.entry((caller, location)).or_insert_with(|| {
            facts.stacks.push(StackNode { caller, location });
            facts.stacks.len() as StackId
        })
    };
    let mut state = 0u64;
    let mut random = || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(state)
    };
    let mut samples = Vec::new();
    for index in 0..sample_count {
        let (mut stack, mut function) = (EMPTY_STACK, 0);
        for depth in 1.. {
            if depth >= LEAST_DEPTH && random() % ENDING == 0 {
                break;
            }
            // Three calls in four go to the first callee, and so on.
            let callee = u64::from(random().trailing_zeros() / 2).min(CALLEES - 1);
            stack = push(stack, function, callee * 40);
            function = (mix(u64::from(function) * CALLEES + callee + 1) % u64::from(FUNCTIONS)) as u32;
        }
        // So that every function has a sample.
        if index % (sample_count / u64::from(FUNCTIONS)) == 0 {
            (stack, function) =
                (push(stack, function, 1), (index / (sample_count / u64::from(FUNCTIONS))) as u32);
        }
        samples.push(Sample {
            time_ns: index * 1_000_000 / u64::from(THREADS) + random() % 100_000,
            weight_ns: 900_000 + random() % 200_000,
            thread: (index % u64::from(THREADS)) as u32,
            stack: push(stack, function, random() % 32 * 8),
            cpu: 0,
            mode: SampleMode::User,
            truncated: false,
            inferred: false,
        });
    }
    let distinct: std::collections::HashSet<_> = samples.iter().map(|sample| sample.stack).collect();
    println!("     {} distinct stacks, made of {} nodes", distinct.len(), facts.stacks.len());
    facts.run =
        Some(Run { command: vec!["./large".into()], period_ns: 1_000_000, cpus: THREADS, ..Run::default() });
    facts.totals = Some(Totals {
        wall_ns: sample_count * 1_000_000 / u64::from(THREADS),
        finished: true,
        ..Totals::default()
    });
    let batch = Batch { facts, samples, event_samples: Vec::new() };
    File::create(path)
        .and_then(Writer::new)
        .and_then(|mut writer| writer.append(batch))
        .expect("a writable folder");
}
