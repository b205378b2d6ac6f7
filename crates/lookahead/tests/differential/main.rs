//! Runs the engine against a real process under ptrace single-stepping.
//!
//! `LOOKAHEAD_SEEDS=5000` tries more generated programs, and `LOOKAHEAD_COMMAND='gzip -c FILE'` follows
//! stretches of that command too. `PROPTEST_CASES=100000` tries more arbitrary code.

#![cfg(target_arch = "x86_64")]

mod arbitrary;
mod endings;
mod generate;
mod oracle;
#[path = "../support/mod.rs"]
mod support;

use std::collections::HashSet;
use std::process::Command;
use std::time::{Duration, Instant};

use generate::{CODE, DATA, DATA_BYTES, Random, SEGMENT_BASE, STACK};
use iced_x86::Mnemonic;
use oracle::Oracle;
use whyslow_isa::Trace;
use whyslow_lookahead::End;
use whyslow_lookahead::engine::{CpuState, Engine, Limits};
use whyslow_lookahead::target::TargetMemory;

const UD2: [u8; 2] = [0x0f, 0x0b];

fn playground() -> Oracle {
    let folder = tempfile::tempdir().unwrap();
    let mut oracle = Oracle::start(&mut Command::new(support::compile("playground", folder.path())));
    assert_eq!(oracle.run_to_signal(), libc::SIGTRAP);
    oracle
}

fn random_state(random: &mut Random, clean: &CpuState) -> CpuState {
    let mut state = clean.clone();
    state.gprs = std::array::from_fn(|_| random.next() >> random.below(64));
    state.gprs[4] = STACK;
    // Most programs run into a second page of code.
    state.rip = CODE + 0x1000 - random.below(400);
    state.rflags = 0x202 | random.next() & 0x8d5;
    (state.fs_base, state.gs_base) = (SEGMENT_BASE, SEGMENT_BASE);
    state.xsave[160..416].copy_from_slice(&random.bytes(256));
    // The rounding mode in MXCSR, and the bit that marks the SSE registers as in use.
    state.xsave[25] |= (random.below(4) as u8) << 5;
    state.xsave[512] |= 2;
    state
}

/// Builds a program out of the snippets that the processor runs without a fault.
fn build_program(oracle: &mut Oracle, random: &mut Random, start: &CpuState) -> Vec<u8> {
    let mut program = Vec::new();
    oracle.set_state(start);
    for _ in 0..40 {
        let before = oracle.state();
        let snippet = [generate::snippet(random, before.rip), UD2.to_vec()].concat();
        let length = snippet.len() - UD2.len();
        oracle.write(before.rip, &snippet);
        if oracle.run_to_signal() == libc::SIGILL && oracle.rip() == before.rip + length as u64 {
            program.extend(&snippet[..length]);
        } else {
            oracle.set_state(&before);
        }
    }
    [program, UD2.to_vec()].concat()
}

/// Recording values must change nothing that the program does.
fn check_retrace(oracle: &Oracle, engine: &mut Engine) {
    let (mut memory, deadline) = (TargetMemory::new(oracle.pid), Instant::now() + Duration::from_secs(600));
    // Recording values takes room, so it may cut blocks in other places.
    let path = |trace: Trace| {
        Vec::from_iter(trace.steps().flat_map(|step| {
            step.block.instructions.iter().enumerate().map(move |(index, instruction)| {
                let own = step
                    .block
                    .sites
                    .iter()
                    .zip(step.addresses)
                    .filter(|(site, _)| usize::from(site.instruction) == index);
                (instruction.ip(), Vec::from_iter(own.map(|(_, address)| *address)))
            })
        }))
    };
    engine.start_trace().unwrap();
    let plain = engine.run(&oracle.state(), &mut memory, Limits { instructions: 1 << 20, deadline });
    let (expected, mut retraced) = (path(engine.trace()), Vec::new());
    if engine.trace().steps().flat_map(|step| &step.block.instructions).any(oracle::is_unrepeatable) {
        return;
    }
    let outcome = engine.retrace(&mut memory, deadline, |trace| {
        retraced.extend(path(trace));
        true
    });
    assert_eq!((outcome.end, outcome.instructions, retraced), (plain.end, plain.instructions, expected));
    if let Some((plain, retraced)) = plain.state.zip(outcome.state) {
        oracle::assert_same_registers(&retraced, &plain);
    }
}

#[test]
fn generated_programs_agree() {
    let seeds = std::env::var("LOOKAHEAD_SEEDS").map_or(250, |seeds| seeds.parse().unwrap());
    let (mut oracle, mut engine) = (playground(), Engine::new().unwrap());
    let clean = oracle.state();
    let (mut codes, mut completed) = (HashSet::new(), 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut random = Random::new(seed);
        let (start, data) = (random_state(&mut random, &clean), random.bytes(DATA_BYTES));
        oracle.write(DATA, &data);
        let program = build_program(&mut oracle, &mut random, &start);
        oracle.write(start.rip, &program);
        oracle.write(DATA, &data);
        oracle.set_state(&start);

        check_retrace(&oracle, &mut engine);

        // Short stretches compare the state along the way, before later instructions overwrite it.
        let end = loop {
            let outcome = oracle.compare(&mut engine, 64 + random.below(64));
            codes.extend(engine.trace().steps().flat_map(|step| &step.block.instructions).map(|i| i.code()));
            if outcome.end != End::InstructionLimit {
                break outcome.end;
            }
        };
        let signal = oracle.run_to_signal();
        match end {
            End::Unsupported(Mnemonic::Ud2) => completed += 1,
            End::Fault(predicted) => assert_eq!(predicted, signal),
            End::UnreadableMemory => assert_ne!(signal, libc::SIGILL),
            _ => panic!("ended with {end:?}"),
        }
    }
    println!("{completed} programs ran to their end, with {} instruction forms", codes.len());
    assert!(completed > seeds * 9 / 10 && codes.len() > 500);
}

/// Compares about `instructions` instructions, across system calls. Returns the mnemonics that ran.
fn follow(oracle: &mut Oracle, engine: &mut Engine, instructions: u64) -> HashSet<Mnemonic> {
    let (mut compared, mut seen) = (0, HashSet::new());
    while compared < instructions && !oracle.exited {
        let outcome = oracle.compare(engine, 1000);
        seen.extend(engine.trace().steps().flat_map(|step| &step.block.instructions).map(|i| i.mnemonic()));
        match outcome.end {
            End::ThreadEvent => continue,
            End::InstructionLimit => {}
            // The kernel grows a stack for its owner's accesses only.
            End::SystemCall(_) | End::UnreadableMemory => _ = oracle.step(),
            end => panic!("ended with {end:?}"),
        }
        compared += outcome.instructions;
    }
    println!("compared {compared} instructions");
    assert!(compared > 10_000);
    seen
}

#[test]
fn the_c_library_agrees() {
    let folder = tempfile::tempdir().unwrap();
    let mut oracle = Oracle::start(&mut Command::new(support::compile("library_tour", folder.path())));
    assert_eq!(oracle.run_to_signal(), libc::SIGUSR1);
    let seen = follow(&mut oracle, &mut Engine::new().unwrap(), 200_000);
    assert!(oracle.exited && seen.contains(&Mnemonic::Fld) && seen.contains(&Mnemonic::Syscall));
}

#[test]
fn the_dynamic_loader_agrees() {
    follow(&mut Oracle::start(Command::new("cc").arg("--version")), &mut Engine::new().unwrap(), 30_000);
}

#[test]
#[ignore = "needs LOOKAHEAD_COMMAND, a command that runs for a second or more"]
fn a_chosen_command_agrees() {
    let command = format!("exec {}", std::env::var("LOOKAHEAD_COMMAND").unwrap());
    let (mut oracle, mut engine) =
        (Oracle::start(Command::new("sh").args(["-c", &command])), Engine::new().unwrap());
    assert_eq!(oracle.run_to_signal(), libc::SIGTRAP);
    for _ in 0..5 {
        oracle.run_for(std::time::Duration::from_millis(150));
        follow(&mut oracle, &mut engine, 40_000);
    }
}
