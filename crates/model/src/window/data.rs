//! The data caches, their prefetchers and the TLBs.
//!
//! A trace starts with nothing known of them, so the first touch of a line is neither a hit nor a miss.
//! `first_touches` places those afterwards.

use rustc_hash::{FxHashMap, FxHashSet};

use super::lru::{Lru, scramble};
use super::{LINE_BYTES, PAGE_BYTES};
use crate::Region;
use crate::core::Sizes;

const LINES_PER_PAGE: u64 = PAGE_BYTES / LINE_BYTES;
const PAGES_PER_TABLE_LINE: u64 = 8;
const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// Stride prefetchers follow steps up to this size.
const LONGEST_STRIDE: u64 = 2048;
/// Up to this step, prefetching runs as fast as the bus allows.
const LONGEST_STREAM_STEP: u64 = 2 * LINE_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    L1,
    L2,
    L3,
    Dram,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Prefetch {
    #[default]
    None,
    Stream,
    Stride,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Translation {
    #[default]
    Hit,
    SecondLevel,
    Walk,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub level: Level,
    /// The line that missed, if one did. An access may straddle two.
    pub line: u64,
    pub prefetch: Prefetch,
    pub translation: Translation,
    pub is_new_line: bool,
    pub is_new_page: bool,
    /// It missed L1 though so few lines had come in since its last use that they would all have fitted.
    pub conflicts: bool,
}

/// How thinly the touched data lie.
#[derive(Clone, Copy)]
pub struct Spread {
    /// The share of the touched pages' lines that were touched.
    pub density: f64,
    /// The pages that the touched lines of the page tables describe, for each touched page.
    pub span_per_page: f64,
}

/// What the stride prefetcher knows of one operand.
#[derive(Clone, Copy, Default)]
pub struct Stride {
    address: u64,
    step: i64,
    repeats: u8,
}

impl Stride {
    #[inline]
    fn follow(&mut self, address: u64) {
        let step = address.wrapping_sub(self.address) as i64;
        self.address = address;
        // One jump, such as to the next row, does not make it forget.
        match self.repeats {
            _ if step == self.step => self.repeats = (self.repeats + 1).min(4),
            0..=2 => (self.step, self.repeats) = (step, 0),
            _ => self.repeats -= 2,
        }
    }

    fn prefetch(&self) -> Prefetch {
        match self.step.unsigned_abs() {
            _ if self.repeats < 3 => Prefetch::None,
            1..=LONGEST_STREAM_STEP => Prefetch::Stream,
            step if step > 0 && step <= LONGEST_STRIDE => Prefetch::Stride,
            _ => Prefetch::None,
        }
    }
}

struct Page {
    /// The count of L1 fills when each line last came in; 0 if it never has.
    filled_at: [u32; LINES_PER_PAGE as usize],
    /// The latest line to miss, and how many misses before it were each next to the one before.
    latest_miss: u64,
    run: u8,
}

pub struct DataCaches<'a> {
    sizes: &'a Sizes,
    huge: Vec<&'a Region>,
    l1: Lru,
    l2: Lru,
    l1_tlb: Lru,
    tlb: Lru,
    page_indices: FxHashMap<u64, u32>,
    pages: Vec<Page>,
    fills: u32,
    lines: u32,
}

pub fn lines_in(kib: usize) -> usize {
    kib * 1024 / LINE_BYTES as usize
}

/// A repeatable number from 0 to 1.
pub fn chance(line: u64) -> f64 {
    scramble(line) as f64 / f64::from(u32::MAX)
}

impl<'a> DataCaches<'a> {
    pub fn new(sizes: &'a Sizes, regions: &'a [Region]) -> Self {
        DataCaches {
            sizes,
            huge: regions.iter().filter(|region| region.has_huge_pages).collect(),
            l1: Lru::new(lines_in(sizes.l1_kib), sizes.l1_ways),
            l2: Lru::new(lines_in(sizes.l2_kib), sizes.l2_ways),
            l1_tlb: Lru::new(sizes.l1_tlb_entries, 16),
            tlb: Lru::new(sizes.tlb_entries, 8),
            page_indices: FxHashMap::default(),
            pages: Vec::new(),
            fills: 0,
            lines: 0,
        }
    }

    pub fn pages(&self) -> usize {
        self.pages.len()
    }

    pub fn spread(&self) -> Spread {
        let pages = self.pages.len().max(1) as f64;
        let table_lines: FxHashSet<_> =
            self.page_indices.keys().map(|page| page / PAGES_PER_TABLE_LINE).collect();
        Spread {
            density: f64::from(self.lines) / (pages * LINES_PER_PAGE as f64),
            span_per_page: (table_lines.len() as u64 * PAGES_PER_TABLE_LINE) as f64 / pages,
        }
    }

    #[inline]
    pub fn access(&mut self, address: u64, stride: &mut Stride) -> Outcome {
        stride.follow(address);
        self.touch(address, stride.prefetch())
    }

    #[inline]
    pub fn touch(&mut self, address: u64, prefetch: Prefetch) -> Outcome {
        let line = address / LINE_BYTES;
        let translation = self.translate(address);
        if self.l1.touch(line, line) {
            return Outcome { translation, ..Outcome::default() };
        }
        Outcome { translation, ..self.fill(line, prefetch) }
    }

    #[inline]
    fn translate(&mut self, address: u64) -> Translation {
        let region = self.huge.get(self.huge.partition_point(|region| region.addresses.end <= address));
        let is_huge = region.is_some_and(|region| region.addresses.start <= address);
        let page = if is_huge { (address / HUGE_PAGE_BYTES) | (1 << 62) } else { address / PAGE_BYTES };
        if self.l1_tlb.touch(scramble(page) >> 8, page) {
            Translation::Hit
        } else if self.tlb.touch(scramble(page) >> 8, page) {
            Translation::SecondLevel
        } else {
            Translation::Walk
        }
    }

    fn fill(&mut self, line: u64, by_stride: Prefetch) -> Outcome {
        let (number, offset) = (line / LINES_PER_PAGE, line % LINES_PER_PAGE);
        let known_pages = self.pages.len();
        let index = *self.page_indices.entry(number).or_insert_with(|| {
            self.pages.push(Page { filled_at: [0; _], latest_miss: u64::MAX / 2, run: 0 });
            known_pages as u32
        });
        let page = &mut self.pages[index as usize];
        let is_next = (1..=2).contains(&offset.abs_diff(std::mem::replace(&mut page.latest_miss, offset)));
        page.run = if is_next { page.run.saturating_add(1) } else { 0 };

        self.fills += 1;
        let filled_at = std::mem::replace(&mut page.filled_at[offset as usize], self.fills);
        self.lines += u32::from(filled_at == 0);
        let distance = (self.fills - filled_at).min(self.lines) as usize;
        let in_l3 = || chance(line) * distance as f64 <= lines_in(self.sizes.l3_kib) as f64;
        let beyond_l2 = || if in_l3() { Level::L3 } else { Level::Dram };
        // Above the page offset, L2 is indexed by physical address bits that we cannot see.
        let in_l2 = self.l2.touch((scramble(number) >> 8) * LINES_PER_PAGE + offset, line);
        Outcome {
            level: if in_l2 { Level::L2 } else { beyond_l2() },
            line,
            prefetch: if page.run >= 2 && by_stride == Prefetch::None { Prefetch::Stream } else { by_stride },
            translation: Translation::Hit,
            is_new_line: filled_at == 0,
            is_new_page: index as usize == known_pages,
            conflicts: filled_at != 0 && distance <= lines_in(self.sizes.l1_kib) * 3 / 4,
        }
    }
}
