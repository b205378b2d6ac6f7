//! The memory that a program shares with whyslow, and may have written anything into.
//!
//! The input's first byte chooses the memory. Then come writes: a byte for the table, two for the word in it, and the value.

use std::fs::File;
use std::os::unix::fs::FileExt;

use whyslow_probes::{Arena, Board, HeapFrame, Histogram, Ledger, Note};
use whyslow_sys::own_process;

/// The first words of the tables: of the header and the chunks; the board; and the header, the sites and the nodes.
const ARENA: [u64; 2] = [0, 1 << 17];
const BOARD: [u64; 1] = [1 << 17];
const LEDGER: [u64; 3] = [0, 8 + (8 << 16), 8 + (8 << 16) + (8 << 22)];
/// A value with this in its upper half points into the ledger.
const POINTER: u64 = 0x7777 << 32;

fn write(file: &File, tables: &[u64], writes: &[u8], change: impl Fn(u64, u64) -> u64) {
    for [table, low, high, value @ ..] in writes.as_chunks::<11>().0 {
        let word = tables[usize::from(*table) % tables.len()] + u64::from(u16::from_le_bytes([*low, *high]));
        let value = change(word, u64::from_le_bytes(*value));
        file.write_all_at(&value.to_le_bytes(), 8 * word).expect("writing to memory");
    }
}

pub fn read(input: &[u8]) {
    let Some((choice, writes)) = input.split_first() else { return };
    [calls, markers, heap][usize::from(*choice) % 3](writes);
}

fn calls(writes: &[u8]) {
    let arena = Arena::new(1e9, 100).expect("memory");
    write(arena.memory.file(), &ARENA, writes, |_, value| value);
    let (mut lengths, _) = (Histogram::default(), arena.costs());
    for id in arena.lanes() {
        let (lane, _) = (arena.read(id), arena.owner(id));
        assert!(lane.paths.len() + lane.times.len() <= writes.len(), "no record is read twice");
        // Those who add the figures up rely on these.
        assert!(lane.paths.iter().enumerate().all(|(index, path)| path.caller < Some(index)));
        let open = lane.times.iter().filter_map(|times| Some(times.open?.0));
        assert!(open.chain(lane.current_path).all(|path| path < lane.paths.len()));
        lane.times.iter().for_each(|times| lengths.add(&times.lengths));
        lengths.add_one(lane.clock);
        if lane.clock % 2 == 0 {
            arena.free(id);
        }
    }
    lengths.median();
}

fn markers(writes: &[u8]) {
    let mut board = Board::new().expect("memory");
    let file = File::options().write(true).open(board.variable().1).expect("our own file");
    write(&file, &BOARD, writes, |_, value| value);
    let mut regions = vec![0, Board::REGIONS - 1];
    for skips in [false, true] {
        board.drain(skips, |note| {
            if let Note::Instance { region, .. } = note {
                regions.push(region);
            }
        });
    }
    regions.into_iter().for_each(|region| _ = (board.name(region), board.sums(region)));
}

fn heap(writes: &[u8]) {
    /// Further sites would be empty, and only take time to read.
    const MOST_SITES: u64 = 1 << 13;
    let ledger = Ledger::new().expect("memory");
    let start = ledger.memory.words().as_ptr() as u64;
    write(ledger.memory.file(), &LEDGER, writes, |word, value| match word {
        1 => value.min(MOST_SITES),
        _ if value >> 32 << 32 == POINTER => value - POINTER + start,
        _ => value,
    });
    for site in ledger.sites() {
        let mut node = site.node;
        while let HeapFrame::Call { caller, .. } = ledger.frame(node) {
            node = caller;
        }
        if let Some(mut shadow) = ledger.shadow(site.process) {
            shadow.pid = own_process::pid();
            _ = shadow.block_at(site.bytes).map(|block| ledger.site(block.site));
        }
    }
    _ = (ledger.processes(), ledger.has_missed_some());
}

pub fn seeds() -> Vec<Vec<u8>> {
    // Each run is of a table, its first word, and the values from there on.
    let seed = |choice: u8, runs: &[(u8, u16, &[u64])]| {
        let mut input = vec![choice];
        for (table, first, values) in runs {
            for (word, value) in (*first..).zip(*values) {
                input.extend([&[*table][..], &word.to_le_bytes(), &value.to_le_bytes()].concat());
            }
        }
        input
    };
    // A lane of two chunks, with two paths and a function's times.
    let lane = [2, 0, 7, 7, 1, 0, 97, 0, 97, 0, 500, 10, 600, 1, 550, 400, 5, 5, 1, 0, 3, 100, 0, 300, 0];
    let (cut_path, times) = ([2 | 1 << 32, 0, 3, 200, 0, 200, 0], [3, 1, 50, 0, 90, 1, 2]);
    let calls =
        seed(0, &[(0, 8, &[2, 1, 20, 30, 2, 1]), (1, 0, &lane), (1, 2050, &[cut_path, times].concat())]);
    // A region with a name, an instance of it, a pause and its end.
    let notes = [1, 7 << 32, 10, 20, 2, 1024, 30, 0, 3, 1025, 40, 0];
    let markers = seed(1, &[(0, 8, &[3]), (0, 24, &[9, 2, 1, 1]), (0, 34, &[97]), (0, 32792, &notes)]);
    // A process, its one chunk of shadow with a small block in it, and a site with a stack of two.
    let process = [0, 0, 1, 7, POINTER | 256];
    let header: [(u8, u16, &[u64]); 3] =
        [(0, 0, &[1, 1]), (0, 16, &process), (0, 32, &[POINTER | 264, 0, 64 << 22 | 1])];
    let records: [(u8, u16, &[u64]); 2] =
        [(1, 8, &[2, 40, 8, 16, 1, 3, 0, 1]), (2, 8, &[1 << 32, 0, 0, 0, 1 << 32 | 9, 2])];
    vec![calls, markers, seed(2, &[&header[..], &records].concat())]
}
