//! Code that no compiler would write: any bytes, with stray prefixes, wild branches and a wild stack pointer.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, Register};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use whyslow_isa::trace::{NO_ACCESS, Step};
use whyslow_lookahead::End;
use whyslow_lookahead::engine::{CpuState, Engine, Limits, Occurrence, PAGE_BYTES, PageSource, Probe};
use whyslow_lookahead::summary::Summary;
use whyslow_lookahead::target::TargetMemory;

use crate::endings::limits;
use crate::generate::{self, CODE, DATA, DATA_BYTES, Random};
use crate::{UD2, playground, random_state};

const PREFIXES: [u8; 13] = [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3, 0x41, 0x48];

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() }
}

/// One valid instruction. Displacements are mostly small, so that branches and accesses stay near.
fn instruction(seed: u64) -> Vec<u8> {
    let random = &mut Random::new(seed);
    loop {
        let mut bytes: Vec<u8> =
            (0..random.pick(&[0, 0, 0, 1, 1, 3])).map(|_| random.pick(&PREFIXES)).collect();
        bytes.extend(if random.below(3) == 0 { random.bytes(15) } else { generate::any_encoding(random) });
        let mut decoder = Decoder::new(64, &bytes, 0);
        let decoded = decoder.decode();
        let offsets = decoder.get_constant_offsets(&decoded);
        if offsets.displacement_size() == 4 && random.below(8) > 0 {
            bytes[offsets.displacement_offset() + 1..][..3].fill(0);
        }
        if decoded.near_branch_target() != 0 {
            bytes[offsets.immediate_offset()..].fill(0);
            bytes[offsets.immediate_offset()] = random.pick(&[0, 0, 0, 1, 5, 0xf0]);
        }
        let is_plain = !decoded.is_privileged() && !matches!(decoded.flow_control(), FlowControl::Exception);
        if !decoded.is_invalid() && (is_plain || random.below(20) == 0) {
            return bytes[..decoded.len()].to_vec();
        }
    }
}

fn code() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![30 => any::<u64>().prop_map(instruction), 1 => vec(any::<u8>(), 1..8)];
    prop_oneof![4 => vec(piece, 1..40).prop_map(|pieces| pieces.concat()), 1 => vec(any::<u8>(), 1..200)]
}

/// Every page of the address space is full of the code, so that any address can be read, written and run.
struct Everywhere<'a>(&'a [u8]);

impl PageSource for Everywhere<'_> {
    fn read_page(&mut self, _: u64, into: &mut [u8]) -> bool {
        into.chunks_mut(self.0.len()).for_each(|chunk| chunk.copy_from_slice(&self.0[..chunk.len()]));
        true
    }
}

#[test]
fn any_code_on_any_memory_leaves_a_whole_trace() {
    let (clean, engine) = (playground().state(), RefCell::new(Engine::new().unwrap()));
    let (cases, traced) = (Cell::new(0), Cell::new(0));
    let word =
        prop_oneof![0..64u64, 0..0x3000u64, any::<u64>(), u64::MAX - 0x2000.., 0x4000_0000..0x5900_0000u64];
    let page = prop_oneof![Just(0), Just(0x4040_0000), Just(i64::MAX as u64), any::<u64>()];
    proptest!(config(500), |(code in code(), gprs in prop::array::uniform16(word), page in page, is_late: bool)| {
        let engine = &mut *engine.borrow_mut();
        let offset = if is_late { (PAGE_BYTES - 1) / code.len() * code.len() } else { 0 };
        let start = CpuState { gprs, rip: page & !0xfff | offset as u64, ..clean.clone() };
        engine.start_trace().unwrap();
        // Only the clock ends a long string instruction.
        let soon = Limits { deadline: Instant::now() + Duration::from_millis(30), ..limits(2000) };
        let outcome = engine.run(&start, &mut Everywhere(&code), soon);
        prop_assert_ne!(outcome.end, End::WorkerLost);
        prop_assert!(outcome.instructions <= 2000);
        prop_assert_eq!(Summary::of(engine.trace()).instructions, outcome.instructions);
        if outcome.instructions > 0 && !matches!(outcome.end, End::TimeLimit | End::BufferFull) {
            let probe = Probe { rip: start.rip, gprs, pages: Vec::new() };
            let rewrites_itself = engine.written_pages().any(|(page, _)| page.abs_diff(start.rip) < 0x2000);
            let occurrences = engine.search(&mut Everywhere(&code), limits(outcome.instructions), &[probe]);
            prop_assert!(rewrites_itself || matches!(occurrences[0], Occurrence::Once(0) | Occurrence::Repeatedly));
        }
        cases.set(cases.get() + 1);
        traced.set(traced.get() + outcome.instructions);
    });
    println!("{} cases ran {} instructions", cases.get(), traced.get());
}

/// Leaves out the differences that docs/model.md lists.
fn is_comparable(step: Step) -> bool {
    use Mnemonic::*;
    let mut accesses = step.block.sites.iter().zip(step.addresses).filter(|(_, at)| **at != NO_ACCESS);
    (CODE..DATA).contains(&step.block.address())
        && !step.block.instructions.iter().any(generate::sees_its_host)
        && !step
            .block
            .instructions
            .iter()
            .any(|instruction| matches!(instruction.mnemonic(), Clflush | Clflushopt | Clwb))
        && accesses.all(|(site, &at)| {
            let instruction = &step.block.instructions[usize::from(site.instruction)];
            let is_masked = instruction.op_mask() != Register::None
                || matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq);
            let end = at.saturating_add(u64::from(site.size) * step.elements);
            let is_data = at >= DATA && end <= DATA + DATA_BYTES as u64;
            // Stepping takes a stop for each element.
            step.elements <= 300 && (is_data || !site.kind.writes() && !is_masked)
        })
}

fn jumps_anywhere(instruction: Instruction) -> bool {
    use FlowControl::*;
    matches!(instruction.flow_control(), IndirectBranch | IndirectCall | Return)
}

#[test]
fn any_code_agrees_with_the_processor() {
    let state = RefCell::new((playground(), Engine::new().unwrap()));
    let clean = state.borrow().0.state();
    let (cases, compared, instructions) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let data = Random::new(0).bytes(DATA_BYTES);
    proptest!(config(500), |(code in code(), seed: u64)| {
        let ((oracle, engine), random) = (&mut *state.borrow_mut(), &mut Random::new(seed));
        let mut start = random_state(random, &clean);
        oracle.write(DATA, &data);
        oracle.write(CODE, &UD2.repeat(0x2000));
        oracle.write(start.rip, &code);
        cases.set(cases.get() + 1);
        // Few sequences get far, so one is started at several of its instructions.
        let starts: Vec<_> = Decoder::with_ip(64, &code, start.rip, 0).into_iter().map(|instruction| instruction.ip()).collect();
        for rip in starts.into_iter().step_by(4) {
            start.gprs = std::array::from_fn(|_| if random.below(5) == 0 { random.below(9) } else { random.data_address() });
            start.rip = rip;
            oracle.set_state(&start);
            engine.start_trace().unwrap();
            let outcome = engine.run(&start, &mut TargetMemory::new(oracle.pid), limits(100));
            prop_assert_ne!(outcome.end, End::WorkerLost);
            // The processor faults at a jump to an address that cannot exist, and the engine only after it.
            let last = engine.trace().steps().last().and_then(|step| step.block.instructions.last().copied());
            let went_astray = outcome.end == End::UnreadableMemory && last.is_some_and(jumps_anywhere);
            if !went_astray && engine.trace().steps().all(is_comparable) {
                instructions.set(instructions.get() + oracle.compare(engine, 100).instructions);
                compared.set(compared.get() + u64::from(outcome.state.is_some() && outcome.instructions > 0));
            }
        }
    });
    println!(
        "{} cases: {} instructions and {} final states agreed",
        cases.get(),
        instructions.get(),
        compared.get()
    );
    assert!(compared.get() > cases.get() / 4);
}
