//! The ways in which a run ends, and what the engine does after each.

use std::time::{Duration, Instant};

use iced_x86::Mnemonic;
use whyslow_lookahead::End;
use whyslow_lookahead::engine::{CpuState, Engine, Limits, Occurrence, Outcome, PageSource, Probe};
use whyslow_lookahead::target::TargetMemory;

use crate::generate::{CODE, DATA, DATA_BYTES, STACK, set};
use crate::oracle::Oracle;
use crate::{UD2, playground};

const SPIN: [u8; 2] = [0xeb, 0xfe];

fn load(oracle: &Oracle, code: &[u8]) -> CpuState {
    let mut state = CpuState { rip: CODE, gprs: [0; 16], ..oracle.state() };
    state.gprs[4] = STACK;
    oracle.write(CODE, &[code, &UD2].concat());
    oracle.set_state(&state);
    state
}

pub fn limits(instructions: u64) -> Limits {
    Limits { instructions, deadline: Instant::now() + Duration::from_secs(600) }
}

fn run(engine: &mut Engine, oracle: &Oracle, code: &[u8], limits: Limits) -> Outcome {
    engine.start_trace().unwrap();
    engine.run(&load(oracle, code), &mut TargetMemory::new(oracle.pid), limits)
}

#[test]
fn each_bad_ending_has_its_reason_and_spares_the_next_run() {
    let (oracle, mut engine) = (playground(), Engine::new().unwrap());
    let cases: [(&[u8], End); 11] = [
        (&[0x48, 0xf7, 0xf1], End::Fault(libc::SIGFPE)), // div rcx
        (&[0x0f, 0x28, 0x04, 0x24], End::Fault(libc::SIGSEGV)), // movaps xmm0, [rsp], misaligned
        (&[0x48, 0x8b, 0x00], End::UnreadableMemory),    // mov rax, [rax]
        (&[0xff, 0xe0], End::UnreadableMemory),          // jmp rax
        (&[0x88, 0x04, 0x25, 0, 1, 0, 0x40], End::UnreadableMemory), // a store aimed at the worker's arena
        (&[0xcd, 0x80], End::Unsupported(Mnemonic::Int)),
        (&[0x0f, 0x01, 0xef], End::Unsupported(Mnemonic::Wrpkru)),
        (&[0x0f, 0x0d, 0xc2], End::Unsupported(Mnemonic::Reservednop)),
        (&[0xf3, 0x41, 0x90], End::Unsupported(Mnemonic::Pause)),
        (&[0xb0, 60, 0x0f, 0x05], End::SystemCall(60)),
        (&SPIN, End::BufferFull),
    ];
    for (code, end) in cases {
        assert_eq!(run(&mut engine, &oracle, code, limits(u64::MAX)).end, end, "{code:x?}");
        let next = run(&mut engine, &oracle, &SPIN, limits(1000));
        assert_eq!((next.end, next.instructions), (End::InstructionLimit, 1000));
    }
    let overdue = Limits { deadline: Instant::now(), ..limits(u64::MAX) };
    assert_eq!(run(&mut engine, &oracle, &SPIN, overdue).end, End::TimeLimit);
}

#[test]
fn a_narrowed_loop_keeps_the_worker_in_its_code() {
    let (oracle, mut engine) = (playground(), Engine::new().unwrap());
    // `loop` to the next instruction, with an operand-size prefix that only some processors heed.
    let end = run(&mut engine, &oracle, &[0x66, 0xe2, 0x00], limits(100)).end;
    assert!(matches!(end, End::Unsupported(Mnemonic::Loop | Mnemonic::Ud2)), "{end:?}");
}

#[test]
fn endless_new_code_does_not_fill_memory() {
    struct Nops;
    impl PageSource for Nops {
        fn read_page(&mut self, _: u64, into: &mut [u8]) -> bool {
            into.fill(0x90);
            true
        }
    }
    let (clean, mut engine) = (playground().state(), Engine::new().unwrap());
    let kept = [1, 2, 3].map(|program| {
        engine.start_trace().unwrap();
        engine.run(&CpuState { rip: program << 32, ..clean.clone() }, &mut Nops, limits(64 * 16_000));
        engine.trace().blocks().len() / 16_000
    });
    assert_eq!(kept, [1, 2, 1]);
}

#[test]
fn a_killed_worker_is_replaced() {
    let (oracle, mut engine) = (playground(), Engine::new().unwrap());
    let worker = engine.worker_pid().unwrap();
    let status = std::fs::read_to_string(format!("/proc/{worker}/status")).unwrap();
    assert!(status.contains("Seccomp:\t2") && status.contains("CapEff:\t0000000000000000"));
    // SAFETY: the worker is our unreaped child.
    unsafe { libc::kill(worker, libc::SIGKILL) };
    let lost = engine.run(&load(&oracle, &SPIN), &mut TargetMemory::new(oracle.pid), limits(u64::MAX));
    assert_eq!(lost.end, End::WorkerLost);
    assert_eq!(run(&mut engine, &oracle, &SPIN, limits(1000)).instructions, 1000);
}

#[test]
fn stores_reach_only_the_copy() {
    let (oracle, mut engine) = (playground(), Engine::new().unwrap());
    // dec rax; rep stosb; mov [rdi - 8], rcx
    let fill = [set(7, DATA + 5), set(1, 0x5000), vec![0x48, 0xff, 0xc8, 0xf3, 0xaa, 0x48, 0x89, 0x4f, 0xf8]]
        .concat();
    assert_eq!(run(&mut engine, &oracle, &fill, limits(100)).instructions, 5);
    let filled = engine.written_pages().flat_map(|(_, bytes)| bytes).filter(|&&byte| byte == 0xff).count();
    assert_eq!(filled, 0x5000 - 8);
    assert!(oracle.read(DATA, DATA_BYTES).iter().all(|&byte| byte == 0));
}

#[test]
fn code_that_rewrites_itself_is_translated_again() {
    let (mut oracle, mut engine) = (playground(), Engine::new().unwrap());
    // top: add eax, imm8; inc byte [that imm8]; loop top
    load(&oracle, &[set(1, 5), vec![0x83, 0xc0, 1, 0xfe, 0x05, 0xf9, 0xff, 0xff, 0xff, 0xe2, 0xf5]].concat());
    assert_eq!(oracle.compare(&mut engine, 100).state.unwrap().gprs[0], 1 + 2 + 3 + 4 + 5);
}

#[test]
fn a_masked_access_may_overhang_the_mapping() {
    if !is_x86_feature_detected!("avx2") {
        return eprintln!("SKIPPED: no AVX2");
    }
    let (mut oracle, mut engine) = (playground(), Engine::new().unwrap());
    // vpcmpeqd xmm1, xmm1, xmm1; vpmaskmovd [rax], ymm1, ymm1; vpmaskmovd ymm2, ymm1, [rax]
    let code = vec![0xc5, 0xf1, 0x76, 0xc9, 0xc4, 0xe2, 0x75, 0x8e, 0x08, 0xc4, 0xe2, 0x75, 0x8c, 0x10];
    load(&oracle, &[set(0, DATA + DATA_BYTES as u64 - 16), code].concat());
    assert_eq!(oracle.compare(&mut engine, 100).end, End::Unsupported(Mnemonic::Ud2));
}

#[test]
fn a_search_tells_unique_states_from_recurring_ones() {
    let (oracle, mut engine) = (playground(), Engine::new().unwrap());
    // top: inc qword [rsp]; mov rax, [rsp]; nop; xor eax, eax; jmp top
    let code = [0x48, 0xff, 0x04, 0x24, 0x48, 0x8b, 0x04, 0x24, 0x90, 0x31, 0xc0, 0xeb, 0xf3];
    let outcome = run(&mut engine, &oracle, &code, limits(1_000_000));
    let start = load(&oracle, &code);
    let probe = |offset, rax| {
        let mut gprs = start.gprs;
        gprs[0] = rax;
        Probe { rip: CODE + offset, gprs, pages: Vec::new() }
    };
    let occurrences = engine.search(
        &mut TargetMemory::new(oracle.pid),
        limits(1_000_000),
        &[probe(8, 100_000), probe(11, 0), probe(8, 0)],
    );
    assert_eq!(occurrences, [Occurrence::Once(99_999 * 5 + 2), Occurrence::Repeatedly, Occurrence::Never]);
    let mut stack = oracle.read(STACK & !0xfff, 0x1000);
    stack[(STACK & 0xfff) as usize] = 7;
    let with_memory = Probe { pages: vec![(STACK & !0xfff, stack)], ..probe(11, 0) };
    assert_eq!(
        engine.search(&mut TargetMemory::new(oracle.pid), limits(1000), &[with_memory]),
        [Occurrence::Once(6 * 5 + 4)]
    );
    assert_eq!(engine.trace().steps().count() as u64 * 5, outcome.instructions);
}
