//! Whole traces whose costs can be worked out by hand.

use iced_x86::code_asm::*;
use iced_x86::{Decoder, DecoderOptions};
use whyslow_isa::trace::{AccessKind, AccessSite, Block};
use whyslow_profile::{Limit, LoopShape, Obstacle};

use super::*;
use crate::core::Table;

type Code = fn(&mut CodeAssembler) -> Result<(), IcedError>;

/// Its instruction, size and kind, and its address in each turn.
type Site<'a> = (u8, u16, AccessKind, &'a dyn Fn(u64) -> u64);

pub fn core(name: &str) -> Core {
    Core::new(&Table::built_in(name).unwrap()).unwrap()
}

fn assemble(code: Code, closes_loop: bool) -> Vec<u8> {
    let mut assembler = CodeAssembler::new(64).unwrap();
    code(&mut assembler).unwrap();
    if closes_loop {
        assembler.dec(rcx).unwrap();
        assembler.jne(0x1000).unwrap();
    }
    assembler.assemble(0x1000).unwrap()
}

/// Runs a loop around `code`.
fn run(code: Code, sites: &[Site], mapped_bytes: u64) -> Modelled {
    run_on("skylake", code, sites, mapped_bytes)
}

fn run_on(name: &str, code: Code, sites: &[Site], mapped_bytes: u64) -> Modelled {
    const TURNS: u64 = 40_000;
    let block = Block {
        instructions: Decoder::with_ip(64, &assemble(code, true), 0x1000, DecoderOptions::NONE)
            .into_iter()
            .collect(),
        sites: sites
            .iter()
            .map(|&(instruction, size, kind, _)| AccessSite { instruction, size, kind })
            .collect(),
        ..Block::default()
    };
    let words: Vec<_> = (0..TURNS)
        .flat_map(|turn| [0].into_iter().chain(sites.iter().map(move |site| site.3(turn))))
        .collect();
    let pages: rustc_hash::FxHashSet<_> = words.iter().map(|address| address >> 12).collect();
    let regions = [Region { addresses: 0..mapped_bytes, has_huge_pages: false }];
    let instructions = TURNS * block.instructions.len() as u64;
    let surroundings =
        Surroundings { instructions, pages: pages.len(), regions: &regions, ..Surroundings::default() };
    Model::new(core(name)).analyze(Trace::new(&[block], &words), &surroundings).unwrap().0
}

fn largest_limit(modelled: &Modelled) -> Limit {
    let stalls = || modelled.instructions.iter().flat_map(|instruction| &instruction.stalls);
    Limit::all()
        .max_by_key(|limit| {
            stalls().filter(|stall| stall.limit() == *limit).map(|stall| stall.cycles).sum::<u32>()
        })
        .unwrap()
}

fn cycles_each(modelled: &Modelled) -> f64 {
    (f64::from(modelled.loops[0].cycles) / f64::from(modelled.loops[0].iterations) * 10.0).round() / 10.0
}

#[test]
fn latency_ports_and_width_each_bound_a_block() {
    let check = |name: &str, code: Code, expected: f64| {
        let cycles = Model::new(core(name)).repeated_cycles(&assemble(code, false));
        assert!((cycles - expected).abs() < 0.05, "{name}: {cycles} is not {expected}");
    };
    check("skylake", |a| a.imul_2(rax, rax), 3.0);
    check("skylake", |a| a.imul_3(rax, rbx, 7), 1.0);
    check("skylake", |a| a.xor(eax, eax), 0.25);
    check("skylake", |a| a.mov(rax, qword_ptr(rax)), 4.0);
    check("skylake", |a| a.mov(rax, qword_ptr(rax + rbx)), 5.0);
    check("haswell", |a| a.addsd(xmm0, xmm1), 3.0);
    check("skylake", |a| a.vdivsd(xmm0, xmm1, xmm2), 4.0);
    check("zen3", |a| a.mov(rax, qword_ptr(rbx)), 1.0 / 3.0);
}

#[test]
fn a_chase_waits_for_the_level_that_holds_it() {
    let level = |bytes: u64| {
        let place = |turn: u64| {
            let mixed = turn.wrapping_mul(0x9e37_79b1) % (bytes / 64);
            (mixed ^ mixed >> 3).wrapping_mul(0x85eb_ca6b) % (bytes / 64) * 64
        };
        largest_limit(&run(|a| a.mov(rax, qword_ptr(rax)), &[(0, 8, AccessKind::Load, &place)], bytes))
    };
    assert_eq!(
        [16 << 10, 128 << 10, 2 << 20, 512 << 20].map(level),
        [Limit::L1, Limit::L2, Limit::L3, Limit::Dram]
    );
}

fn scrambled(turn: u64) -> u64 {
    let mixed = turn.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

#[test]
fn misses_overlap_although_each_leads_to_another() {
    const BYTES: u64 = 1 << 30;
    let place = |turn: u64| (scrambled(turn) >> 34) / 64 * 64;
    let sites: [Site; 2] = [(0, 8, AccessKind::Load, &place), (1, 8, AccessKind::Load, &|turn| place(!turn))];
    let apart: Code = |a| a.mov(rax, qword_ptr(rcx)).and_then(|()| a.add(rbx, qword_ptr(rcx)));
    let linked: Code = |a| a.mov(rax, qword_ptr(rcx)).and_then(|()| a.add(rbx, qword_ptr(rax)));
    let [apart, linked] = [apart, linked].map(|code| cycles_each(&run_on("zen5", code, &sites, BYTES)));
    assert!(linked < 1.2 * apart, "{linked} against {apart}");
}

#[test]
fn each_line_of_a_record_is_as_far_away_as_the_first() {
    const BYTES: u64 = 1 << 32;
    let record = |turn: u64| (scrambled(turn) >> 32) / 512 * 512;
    let code: Code = |a| {
        a.add(rbx, qword_ptr(rax + 256))?;
        a.mov(rax, qword_ptr(rax))
    };
    let sites: [Site; 2] =
        [(0, 8, AccessKind::Load, &|turn| record(turn) + 256), (1, 8, AccessKind::Load, &record)];
    let modelled = run(code, &sites, BYTES);
    let extents: Vec<_> = modelled.instructions.iter().filter_map(|instruction| instruction.misses).collect();
    assert!(
        extents.len() == 2 && extents.iter().all(|misses| misses.extent_bytes > BYTES / 4),
        "{extents:?}"
    );
    let block = &modelled.blocks[0];
    assert!(
        i64::from(block.cold_miss_delta_min) < i64::from(block.cycles) / 20,
        "no timing puts that much data in a cache"
    );
}

#[test]
fn a_sum_is_a_chain_and_a_reduction() {
    let modelled = run(
        |a| a.addsd(xmm0, qword_ptr(rsi + rcx * 8)),
        &[(0, 8, AccessKind::Load, &|turn| turn * 8)],
        1 << 20,
    );
    let found = &modelled.loops[0];
    assert_eq!(
        (cycles_each(&modelled), largest_limit(&modelled), found.shape()),
        (4.0, Limit::Chain, LoopShape::Reduction)
    );
    assert_eq!(
        found.chain.iter().map(|link| (&*link.opcode, link.cycles)).collect::<Vec<_>>(),
        [("addsd", 4.0)]
    );
}

#[test]
fn a_hash_is_no_reduction() {
    let hash: Code = |a| a.imul_3(eax, eax, 31).and(a.add(eax, dword_ptr(rsi + rcx * 4)));
    assert_eq!(
        run(hash, &[(1, 4, AccessKind::Load, &|turn| turn * 4)], 1 << 20).loops[0].shape(),
        LoopShape::Other
    );
}

#[test]
fn what_vectors_cannot_do_is_named() {
    use AccessKind::*;
    let obstacle = |code: Code, sites: &[Site]| run(code, sites, 1 << 20).loops[0].obstacle();
    let scattered = |turn: u64| 0x8_0000 + turn.wrapping_mul(0x9e37_79b9) % 251 * 4;
    let count: Code = |a| a.movzx(eax, byte_ptr(rsi + rcx)).and(a.inc(dword_ptr(rdi + rax * 4)));
    assert_eq!(obstacle(count, &[(0, 1, Load, &|turn| turn), (1, 4, Modify, &scattered)]), Obstacle::Scatter);
    let copy: Code = |a| a.mov(eax, dword_ptr(rsi + rcx * 4)).and(a.mov(dword_ptr(rdi + rcx * 4), eax));
    let from = |start: u64, step: u64| move |turn: u64| start + turn * step;
    assert_eq!(
        obstacle(copy, &[(0, 4, Load, &from(0, 4)), (1, 4, Store, &from(4, 4))]),
        Obstacle::StoredRecurrence
    );
    assert_eq!(
        obstacle(copy, &[(0, 4, Load, &from(0, 16)), (1, 4, Store, &from(0xc_0000, 4))]),
        Obstacle::Stride
    );
    assert_eq!(
        obstacle(copy, &[(0, 4, Load, &from(0, 4)), (1, 4, Store, &from(0xc_0000, 4))]),
        Obstacle::Unstated
    );
}

#[test]
fn a_variable_that_is_reloaded_after_each_store_may_alias() {
    use AccessKind::*;
    let scale: Code = |a| {
        a.mov(eax, dword_ptr(rsi + rcx * 4))?;
        a.add(eax, dword_ptr(rdx))?;
        a.mov(dword_ptr(rsi + rcx * 4), eax)
    };
    let sites: [Site; 3] =
        [(0, 4, Load, &|turn| turn * 4), (1, 4, Load, &|_| 0xc_0000), (2, 4, Store, &|turn| turn * 4)];
    let found = &run(scale, &sites, 1 << 20).loops[0];
    assert!(found.shape() == LoopShape::Elementwise && found.hindrances.unwrap().may_alias);
}

#[test]
fn a_recurrence_that_only_tests_bytes_for_equality_is_a_search() {
    let shape = |code: Code| run(code, &[(0, 1, AccessKind::Load, &|turn| turn)], 1 << 20).loops[0].shape();
    let equal: Code = |a| a.cmp(byte_ptr(rsi + rcx), 9).and(a.cmove(eax, edx)).and(a.imul_3(eax, eax, 3));
    let less: Code = |a| a.cmp(byte_ptr(rsi + rcx), 9).and(a.cmovl(eax, edx)).and(a.imul_3(eax, eax, 3));
    assert_eq!([shape(equal), shape(less)], [LoopShape::Search, LoopShape::Other]);
}

#[test]
fn a_wide_load_after_a_narrow_store_is_blocked() {
    let code: Code = |a| a.mov(byte_ptr(rsi), bl).and(a.mov(eax, dword_ptr(rsi)));
    let limit = |store_bytes| {
        largest_limit(&run(
            code,
            &[(0, store_bytes, AccessKind::Store, &|_| 64), (1, 4, AccessKind::Load, &|_| 64)],
            4096,
        ))
    };
    assert_eq!(limit(1), Limit::BlockedForward);
    assert_ne!(limit(4), Limit::BlockedForward);
}

#[test]
fn a_load_aliases_a_store_one_page_away() {
    let code: Code = |a| a.mov(qword_ptr(rdi), rbx).and(a.mov(rax, qword_ptr(rax)));
    let cycles = |distance: u64| {
        cycles_each(&run(
            code,
            &[(0, 8, AccessKind::Store, &|_| 64), (1, 8, AccessKind::Load, &|_| 64 + distance)],
            8192,
        ))
    };
    assert_eq!((cycles(4096), cycles(4096 + 64)), (9.0, 4.0));
}

#[test]
fn lines_in_one_set_conflict() {
    let misses = |stride: u64| {
        let modelled = run(
            |a| a.add(eax, dword_ptr(rsi)),
            &[(0, 4, AccessKind::Load, &|turn| turn % 32 * stride)],
            1 << 20,
        );
        modelled
            .instructions
            .iter()
            .find_map(|instruction| instruction.misses)
            .map(|misses| misses.conflicts == misses.l2 + misses.l3)
    };
    assert_eq!((misses(4096), misses(4096 + 64)), (Some(true), None));
}

#[test]
fn a_load_of_what_a_string_stored_waits_for_that_string() {
    let decode =
        |code: Code, address| Decoder::with_ip(64, &assemble(code, false), address, 0).into_iter().collect();
    let site = |kind| vec![AccessSite { instruction: 0, size: 8, kind }];
    let blocks = [
        Block {
            instructions: decode(|a| a.rep().stosq(), 0x1000),
            sites: site(AccessKind::Store),
            is_string: true,
            ..Block::default()
        },
        Block {
            instructions: decode(|a| a.mov(rcx, qword_ptr(rsi)), 0x1003),
            sites: site(AccessKind::Load),
            ..Block::default()
        },
    ];
    let words = [0, 64, 1, 1, 64].repeat(2000);
    let surroundings = Surroundings { instructions: 4000, pages: 1, ..Surroundings::default() };
    let (modelled, _) =
        Model::new(core("skylake")).analyze(Trace::new(&blocks, &words), &surroundings).unwrap();
    let blamed: u32 = modelled
        .instructions
        .iter()
        .flat_map(|instruction| &instruction.stalls)
        .map(|stall| stall.cycles)
        .sum();
    let cycles: u32 = modelled.blocks.iter().map(|block| block.cycles).sum();
    assert!(blamed > cycles / 2, "{blamed} of {cycles}");
}

#[test]
fn blocks_of_less_than_a_cycle_keep_their_retiring_time() {
    let block = |index: u64| Block {
        instructions: Decoder::with_ip(64, &[0x90], 0x1000 + index, DecoderOptions::NONE)
            .into_iter()
            .collect(),
        ..Block::default()
    };
    let (blocks, words) = (Vec::from_iter((0..10_000).map(block)), Vec::from_iter(0..10_000).repeat(30));
    let surroundings = Surroundings { instructions: words.len() as u64, ..Surroundings::default() };
    let mut model = Model::new(core("skylake"));
    let modelled = model.analyze(Trace::new(&blocks, &words), &surroundings).unwrap().0;
    let [instructions, retiring] = modelled
        .blocks
        .iter()
        .fold([0; 2], |sums, block| [sums[0] + block.instructions, sums[1] + block.retiring]);
    assert!(retiring.abs_diff(instructions / 4) <= 1, "{retiring} cycles for {instructions}");

    // Code that has hardly run is left out.
    let once = Surroundings { instructions: 10_000, ..surroundings };
    assert!(Model::new(core("skylake")).analyze(Trace::new(&blocks, &words[..10_000]), &once).is_none());
}

#[test]
fn a_load_that_sometimes_meets_a_late_store_waits_for_all_of_them() {
    let code: Code = |a| {
        a.mov(eax, dword_ptr(rsi + rcx * 4))?;
        (0..4).try_for_each(|_| a.imul_2(eax, eax))?;
        a.mov(dword_ptr(rdi + rax * 4), ecx)
    };
    let with_stores_at = |base: u64| {
        let (read, written) = (
            |turn: u64| turn % 64 * 4,
            |turn: u64| base + (turn + if turn.is_multiple_of(8) { 1 } else { 32 }) % 64 * 4,
        );
        run(code, &[(0, 4, AccessKind::Load, &read), (5, 4, AccessKind::Store, &written)], 1 << 20)
    };
    let (shared, apart) = (with_stores_at(0), with_stores_at(2048));
    assert_eq!(largest_limit(&shared), Limit::MemoryOrder);
    assert!(
        cycles_each(&shared) > 15.0 && cycles_each(&apart) < 5.0,
        "{} {}",
        cycles_each(&shared),
        cycles_each(&apart)
    );
}

#[test]
fn calibration_finds_a_wider_core_but_takes_no_busy_sibling_for_a_narrow_one() {
    use whyslow_isa::kernels::{TimedCode, TimedCore, TimedKernel};

    let timed = |code: Code, cycles: f64| TimedCode {
        code: assemble(code, false).repeat(12).leak(),
        cycles: 12.0 * cycles,
    };
    let calibrated = |width: f64, each: f64| {
        let (chained, independent) =
            (timed(|a| a.imul_2(rax, rax), 5.0), timed(|a| a.imul_3(rax, rbx, 7), each));
        let kernels = vec![TimedKernel { key: "multiply", count: 12, chained: Some(chained), independent }];
        let mut table = Table::built_in("generic").unwrap();
        let core = TimedCore { width, branches: vec![("call-cycles", 4.1)], kernels };
        table.amend(&crate::core::calibrate(&table, &core).unwrap()).unwrap();
        let core = Core::new(&table).unwrap();
        let multiply = core.timing(whyslow_isa::InstructionClass::Multiply);
        (
            core.sizes.width,
            core.sizes.window,
            multiply.operations[0].count_ones(),
            cycles(multiply.latency),
            cycles(core.delays.call),
        )
    };
    assert_eq!(calibrated(7.7, 0.34), (8, 384, 3, 5.0, 4.0));
    assert_eq!(calibrated(2.1, 2.0), (4, 192, 1, 5.0, 1.0));
}
