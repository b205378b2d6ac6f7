//! The pages that a trace touches, and the words that it stores to again and again.

use rustc_hash::FxHashMap;
use whyslow_isa::trace::{MOST_PAGES, NO_ACCESS, Trace};

use crate::engine::{PAGE_BYTES, page_of};

const RECENT_PAGES: usize = 1024;
const WORDS: usize = 4096;
const FEWEST_ROUNDS: u64 = 8;
const LOADED: u8 = 1;
const STORED: u8 = 2;

#[derive(Clone, Copy)]
pub struct PageUse {
    /// The instructions before the block that first touched it.
    pub position: u64,
    ways: u8,
}

impl PageUse {
    pub fn is_stored(self) -> bool {
        self.ways & STORED != 0
    }

    /// Whether the trace could go another way on a copy that already has its stores.
    pub fn feeds_back(self) -> bool {
        self.ways == LOADED | STORED
    }
}

/// When something happened in a trace, in instructions from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Repeats {
    pub count: u32,
    pub first: u32,
    pub last: u32,
}

impl Repeats {
    pub fn add(&mut self, position: u64) {
        self.last = position as u32;
        self.first = if self.count == 0 { self.last } else { self.first };
        self.count += 1;
    }

    /// The mean instructions from one to the next, if they go on throughout a trace of this length.
    pub fn gap(&self, instructions: u64) -> Option<f64> {
        let gap = f64::from(self.last - self.first) / f64::from(self.count.checked_sub(1)?);
        let absence = instructions as f64 - f64::from(self.last - self.first);
        (gap > 0.0 && absence <= 4.0 * gap + instructions as f64 / 4.0)
            .then(|| gap.max(instructions as f64 / f64::from(self.count + 2)))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Word {
    pub address: u64,
    pub size: u16,
    pub stores: Repeats,
}

pub struct Footprint {
    pub pages: FxHashMap<u64, PageUse>,
    /// A word keeps its place once it has been stored to twice.
    pub words: Vec<Word>,
    /// In the blocks that ran, each counted once.
    code_instructions: u64,
}

impl Footprint {
    pub fn of(trace: Trace) -> Self {
        let (mut pages, mut words) = (FxHashMap::<u64, PageUse>::default(), vec![Word::default(); WORDS]);
        // Each holds a page, with the ways in which it is known to be used in the low bits.
        let (mut recent, mut position) = ([0u64; RECENT_PAGES], 0);
        let (mut has_run, mut code_instructions) = (vec![false; trace.blocks().len()], 0);
        for step in trace.steps() {
            if !std::mem::replace(&mut has_run[step.index], true) {
                code_instructions += step.block.instructions.len() as u64;
            }
            for (site, &address) in step.block.sites.iter().zip(step.addresses).filter(|_| step.elements > 0)
            {
                let ways = (u8::from(site.kind.reads()) * LOADED) | (u8::from(site.kind.writes()) * STORED);
                let known = &mut recent[address as usize / PAGE_BYTES % RECENT_PAGES];
                let last = address.saturating_add((u64::from(site.size) * step.elements).max(1) - 1);
                let is_known = page_of(*known) == page_of(address) && *known as u8 & ways == ways;
                if !(is_known && page_of(last) == page_of(address) || address == NO_ACCESS) {
                    for page in (page_of(address)..=last).step_by(PAGE_BYTES).take(MOST_PAGES) {
                        let used = pages.entry(page).or_insert(PageUse { position, ways });
                        used.ways |= ways;
                        *known = page | u64::from(used.ways);
                    }
                }
                if site.kind.writes() && matches!(site.size, 4 | 8) {
                    let word = &mut words[((address >> 2) ^ (address >> 14)) as usize % WORDS];
                    if word.address != address && word.stores.count < 2 {
                        *word = Word { address, size: site.size, stores: Repeats::default() };
                    }
                    if word.address == address {
                        word.stores.add(position);
                    }
                }
            }
            position += step.block.instructions.len() as u64;
            if pages.len() > MOST_PAGES {
                break;
            }
        }
        Footprint { pages, words, code_instructions }
    }

    /// Whether a trace of this length goes round its code often enough to stand for what the thread does next.
    pub fn is_repetitive(&self, instructions: u64) -> bool {
        instructions >= FEWEST_ROUNDS * self.code_instructions
    }

    /// Where the trace first touches a page of this kind.
    pub fn first_touch(&self, is_of_kind: impl Fn(u64, PageUse) -> bool) -> Option<u64> {
        self.pages
            .iter()
            .filter(|(page, used)| is_of_kind(**page, **used))
            .map(|(_, used)| used.position)
            .min()
    }
}
