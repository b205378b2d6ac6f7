//! whyslow's side of the heap's runtime: which functions to patch, how to unwind, and what has been counted.
//! `runtime/heap/records.h` has the layout, and what each field means.
//!
//! A program with a stray pointer may have written anything here, so nothing is trusted to be in range.

mod functions;
mod shadow;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

pub use functions::{HeapFunction, heap_functions};
pub use shadow::{HeapBlock, Shadow};
use whyslow_symbols::{Binary, FrameStep, FrameTables};
use whyslow_sys::Pid;
use whyslow_sys::shared_memory::SharedMemory;

use crate::return_address::STACK_POINTER;

const SITE_BITS: u32 = 22;
const FRAME_POINTER: u16 = 6;
const CUT: u32 = 1;

/// The words of the header.
const PROCESS_COUNT: usize = 0;
const SITE_COUNT: usize = 1;
const TROUBLE: usize = 3;

/// An array of records.
#[derive(Clone, Copy)]
struct Table {
    first_word: usize,
    records: usize,
    words: usize,
}

impl Table {
    const fn then(self, records: usize, words: usize) -> Self {
        Self { first_word: self.first_word + self.records * self.words, records, words }
    }
}

const HEADER: Table = Table { first_word: 0, records: 1, words: 8 };
const PROCESSES: Table = HEADER.then(1 << 16, 8);
const SITES: Table = PROCESSES.then(1 << SITE_BITS, 8);
const NODES: Table = SITES.then(1 << 23, 4);
const ROWS: Table = NODES.then(1 << 23, 1);

pub struct Ledger {
    pub memory: SharedMemory,
    rows: AtomicU64,
}

/// The calls of one function from one stack. Several may have the same.
#[derive(Clone, Copy, Debug)]
pub struct HeapSite {
    pub process: usize,
    pub node: u32,
    /// As it was given to `HeapFunction::probe`.
    pub function: usize,
    pub count: u64,
    pub bytes: u64,
    pub peak_bytes: u64,
    pub live_bytes: u64,
}

pub enum HeapFrame {
    /// Above a stack's outermost frame.
    Root { is_cut: bool },
    /// `module` is as it was given to `Ledger::add_rules`. The caller's number is the smaller.
    Call { caller: u32, module: usize, address: u64 },
}

fn rule(step: FrameStep) -> u64 {
    let encode = |base: u64, offset: i64, saved: i64| {
        let words = |bytes: i64, limit: i64| {
            (bytes % 8 == 0 && (0..limit).contains(&(bytes / 8))).then_some(bytes as u64 / 8)
        };
        Some(base | words(-saved, 1 << 8)? << 2 | words(offset, 1 << 22)? << 10)
    };
    match step {
        FrameStep::Outermost => Some(1),
        FrameStep::Plain { base: STACK_POINTER, offset, saved_fp } => encode(2, offset, saved_fp),
        FrameStep::Plain { base: FRAME_POINTER, offset, saved_fp } => encode(3, offset, saved_fp),
        _ => None,
    }
    .unwrap_or(0)
}

impl Ledger {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            memory: SharedMemory::new(c"whyslow-heap", ROWS.then(0, 0).first_word)?,
            rows: AtomicU64::new(0),
        })
    }

    fn record<const N: usize>(&self, table: Table, index: usize) -> [u64; N] {
        let words = &self.memory.words()[table.first_word + index % table.records * table.words..];
        std::array::from_fn(|word| words[word].load(Ordering::Acquire))
    }

    fn numbers(&self, count_word: usize, table: Table) -> std::ops::Range<usize> {
        1..1 + self.record::<8>(HEADER, 0)[count_word].min(table.records as u64 - 1) as usize
    }

    /// Returns the note that has the runtime find them. If they do not fit, stacks end in this module.
    pub fn add_rules(&self, module: usize, binary: &Binary) -> u64 {
        let steps = FrameTables::new(binary).steps(FRAME_POINTER).into_iter();
        let mut rows = Vec::from_iter(
            steps.filter_map(|(address, step)| Some((u32::try_from(address).ok()?, rule(step)))),
        );
        rows.dedup_by_key(|(_, rule)| *rule);
        let first = self.rows.load(Ordering::Relaxed) as usize;
        rows.truncate(if first + rows.len() < ROWS.records { rows.len() } else { 0 });
        self.rows.fetch_add(rows.len() as u64, Ordering::Relaxed);
        for (word, (address, rule)) in self.memory.words()[ROWS.first_word + first..].iter().zip(&rows) {
            word.store(u64::from(*address) << 32 | rule, Ordering::Release);
        }
        (module as u64 + 1) << 48 | (first as u64) << 24 | rows.len() as u64
    }

    /// The numbers of the processes so far. Each fork and each exec starts a new one.
    pub fn processes(&self) -> std::ops::Range<usize> {
        self.numbers(PROCESS_COUNT, PROCESSES)
    }

    /// `None` until it has said.
    pub fn shadow(&self, process: usize) -> Option<Shadow> {
        let [.., pid, chunks] = self.record::<5>(PROCESSES, process);
        (pid != 0).then_some(Shadow { pid: pid as Pid, chunks })
    }

    pub fn site(&self, number: usize) -> HeapSite {
        let [count, bytes, freed, at_peak, peak, node, function, process] = self.record(SITES, number);
        let ([.., last_peak], live_bytes) =
            (self.record::<3>(PROCESSES, process as usize), bytes.saturating_sub(freed));
        HeapSite {
            process: process as usize,
            node: node as u32,
            function: function as usize,
            count,
            bytes,
            peak_bytes: if peak == last_peak { at_peak.min(bytes) } else { live_bytes },
            live_bytes,
        }
    }

    pub fn sites(&self) -> impl Iterator<Item = HeapSite> {
        self.numbers(SITE_COUNT, SITES).map(|number| self.site(number)).filter(|site| site.count > 0)
    }

    pub fn frame(&self, node: u32) -> HeapFrame {
        let [place, caller] = self.record(NODES, node as usize);
        match ((place >> 32) as usize).checked_sub(1).filter(|_| node > CUT && (caller as u32) < node) {
            Some(module) => HeapFrame::Call { caller: caller as u32, module, address: place & 0xffff_ffff },
            None => HeapFrame::Root { is_cut: node != 0 },
        }
    }

    /// Whether some allocations were not counted, for want of room.
    pub fn has_missed_some(&self) -> bool {
        self.record::<8>(HEADER, 0)[TROUBLE] != 0
    }
}
