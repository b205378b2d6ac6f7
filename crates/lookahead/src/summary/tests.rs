use iced_x86::Decoder;
use whyslow_isa::trace::{AccessSite, Block};

use super::*;

const CODE: [u8; 14] = [
    0x31, 0xc0, // 0x100 outer: xor eax, eax
    0x48, 0x03, 0x07, // 0x102 inner: add rax, [rdi]
    0x89, 0x06, // 0x105 mov [rsi], eax
    0x75, 0xf9, // 0x107 jne inner
    0x90, 0x90, 0x90, // 0x109 nop; nop; nop
    0xff, 0xe1, // 0x10c jmp rcx
];

fn block(range: Range<usize>, first_site: Option<u8>) -> Block {
    let instructions =
        Decoder::with_ip(64, &CODE[range.clone()], 0x100 + range.start as u64, 0).into_iter().collect();
    let sites = first_site.into_iter().flat_map(|first| {
        [(first, 8, AccessKind::Load), (first + 1, 4, AccessKind::Store)]
            .map(|(instruction, size, kind)| AccessSite { instruction, size, kind })
    });
    Block { instructions, sites: sites.collect(), ..Block::default() }
}

/// Three visits to the inner loop. The loads walk down a column; the stores hop among three places.
fn summary() -> Summary {
    let blocks = [block(0..9, Some(1)), block(2..9, Some(0)), block(9..14, None)];
    let (mut words, mut turn) = (Vec::new(), 0);
    for trips in [7, 3, 5] {
        for trip in 0..trips {
            words.extend([
                u64::from(trip > 0),
                0x10_000 + 128 * turn,
                [0x5000, 0x503e, 0x90_000][turn as usize % 3],
            ]);
            turn += 1;
        }
        words.push(2);
    }
    Summary::of(Trace::new(&blocks, &words))
}

#[test]
fn overlapping_blocks_are_cut_apart() {
    let summary = summary();
    let blocks: Vec<_> =
        summary.blocks.iter().map(|b| (b.address, b.instructions.len(), b.executions)).collect();
    assert_eq!(blocks, [(0x100, 1, 3), (0x102, 3, 15), (0x109, 4, 3)]);
    assert_eq!(summary.instructions, 3 + 45 + 12);
    let bytes: Vec<_> =
        summary.blocks[1].instructions.iter().map(|i| (i.bytes_loaded, i.bytes_stored)).collect();
    assert_eq!(bytes, [(120, 0), (0, 60), (0, 0)]);
}

#[test]
fn branches_loops_and_paths_are_counted() {
    let summary = summary();
    let latch = Branch {
        address: 0x107,
        flow: Flow::Branch(0x102),
        taken: 12,
        not_taken: 3,
        targets: vec![(0x102, 12)],
        trips: Some(Trips { visits: 2, iterations: 8, longest_partial: 7 }),
    };
    let jump = Branch {
        address: 0x10c,
        flow: Flow::IndirectJump,
        taken: 2,
        not_taken: 0,
        targets: vec![(0x100, 2)],
        trips: None,
    };
    assert_eq!(summary.branches, [latch, jump]);
    assert_eq!(summary.paths[0], Path { blocks: vec![0x102], instructions: 3, executions: 9 });
}

#[test]
fn a_stride_is_told_from_a_scatter() {
    let [load, store] = &summary().accesses[..] else { panic!("expected two operands") };
    assert_eq!((load.pattern, load.lines, load.line_use), (Pattern::Stride(128), 15, 0.125));
    assert_eq!(load.ranges, [(0x10_000..0x10_708, 1.0)]);
    assert_eq!((store.pattern, store.lines), (Pattern::Scattered, 3));
    assert_eq!((store.misaligned, store.line_splits), (5, 5));
    assert_eq!(store.ranges, [(0x5000..0x5042, 0.75), (0x90_000..0x90_004, 0.25)]);
}

#[test]
fn a_string_instruction_counts_once_and_moves_all_its_bytes() {
    let instructions = Decoder::new(64, &[0xf3, 0x48, 0xab], 0).into_iter().collect(); // rep stosq
    let sites = vec![AccessSite { instruction: 0, size: 8, kind: AccessKind::Store }];
    let summary = Summary::of(Trace::new(
        &[Block { instructions, sites, is_string: true, ..Block::default() }],
        &[0, 0x1000, 1024],
    ));
    assert_eq!((summary.instructions, summary.blocks[0].instructions[0].bytes_stored), (1, 8192));
    assert_eq!((summary.accesses[0].lines, summary.accesses[0].line_use), (128, 1.0));
}

#[test]
fn a_malformed_record_ends_the_trace() {
    let blocks = [block(9..14, None), block(2..9, Some(0))];
    for words in [&[0, 7, 0][..], &[0, 1, 0x5000]] {
        assert_eq!(Summary::of(Trace::new(&blocks, words)).instructions, 4);
    }
}

#[test]
fn a_made_up_string_is_not_walked() {
    let instructions = Decoder::new(64, &[0xf3, 0x48, 0xab], 0).into_iter().collect(); // rep stosq
    let sites = vec![AccessSite { instruction: 0, size: 8, kind: AccessKind::Store }];
    let blocks = [Block { instructions, sites, is_string: true, ..Block::default() }];
    assert_eq!(Summary::of(Trace::new(&blocks, &[0, 0, 1, 0, 0, u64::MAX])).instructions, 1);
    let apart: Vec<_> = (0..1000).flat_map(|step| [0, step << 40, 1 << 24]).collect();
    assert_eq!(Summary::of(Trace::new(&blocks, &apart)).accesses[0].count, 5);
}
