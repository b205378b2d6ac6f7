//! Latencies, bandwidths, effective sizes and page walks.

use std::arch::x86_64::{_mm_clflush, _mm_mfence};
use std::hint::black_box;

use memmap2::{Advice, MmapMut};

use super::{Clock, Parameters};

const LINE: usize = 64;
const PAGE: usize = 4096;
const WORDS_PER_LINE: usize = LINE / 8;
const BUFFER_BYTES: usize = 64 << 20;
const HUGE_PAGE: usize = 2 << 20;
const STEPS: usize = 4096;
const WARMING_LOADS: usize = 400_000;
/// More than any TLB holds.
const WALKED_PAGES: usize = 8192;

struct Buffer {
    _mapping: MmapMut,
    words: &'static mut [usize],
}

impl Buffer {
    fn new(advice: Advice) -> Option<Self> {
        let mut mapping = MmapMut::map_anon(BUFFER_BYTES + HUGE_PAGE).ok()?;
        let offset = mapping.as_ptr().align_offset(HUGE_PAGE);
        let _ = mapping.advise_range(advice, offset, BUFFER_BYTES);
        // SAFETY: `words` lies inside the mapping, is the only way to it, and is private to this value.
        let words = unsafe {
            std::slice::from_raw_parts_mut(mapping[offset..].as_mut_ptr().cast(), BUFFER_BYTES / 8)
        };
        Some(Buffer { _mapping: mapping, words })
    }

    /// Links `count` places, a power of two, into one cycle that no prefetcher can follow. Returns them in its order.
    fn link(&mut self, count: usize, place: impl Fn(usize) -> usize) -> Vec<u32> {
        let bits = count.trailing_zeros();
        let shuffle = |index: usize| {
            let mixed = index.wrapping_mul(0x9e37_79b1) % count;
            (mixed ^ mixed >> bits.div_ceil(2)).wrapping_mul(0x85eb_ca6b) % count
        };
        let order: Vec<_> = (0..count).map(|index| place(shuffle(index)) as u32).collect();
        for (from, to) in order.iter().zip(order.iter().cycle().skip(1)) {
            self.words[*from as usize] = self.words.as_ptr().addr() + *to as usize * 8;
        }
        order
    }

    fn link_lines(&mut self, bytes: usize) -> Vec<u32> {
        self.link(bytes / LINE, |line| line * WORDS_PER_LINE)
    }

    /// Loads them all without waiting for each.
    fn touch(&self, places: &[u32]) {
        black_box(places.iter().fold(0, |all, place| all ^ self.words[*place as usize]));
    }

    fn flush(&self, places: impl Iterator<Item = usize>) {
        // SAFETY: each address is that of a word in the buffer, and a flush changes no contents.
        unsafe {
            places.for_each(|place| _mm_clflush(std::ptr::from_ref(&self.words[place]).cast()));
            _mm_mfence();
        }
    }

    /// The cycles of each step along the start of a cycle, after `prepare` has had the places that it will visit.
    fn latency(&self, clock: Clock, order: &[u32], prepare: impl Fn(&[u32])) -> f64 {
        let trial = |places: &[u32]| {
            prepare(places);
            clock.cycles(1, places.len(), || {
                let mut at = std::ptr::from_ref(&self.words[places[0] as usize]);
                // SAFETY: `link` left in each place the address of another, and nothing has changed them.
                (0..places.len()).for_each(|_| at = self.words.as_ptr().with_addr(unsafe { *at }));
                black_box(at);
            })
        };
        order.chunks(STEPS).cycle().take(4).map(trial).fold(f64::INFINITY, f64::min)
    }

    fn warm_latency(&self, clock: Clock, order: &[u32]) -> f64 {
        // A cache may keep a line only once it has been used again, and a neighbour can sweep it at any moment.
        let rounds = (WARMING_LOADS / order.len()).clamp(1, 8);
        let round = |_| {
            (0..2).for_each(|_| self.touch(order));
            self.latency(clock, order, |_| {})
        };
        (0..rounds).map(round).fold(f64::INFINITY, f64::min)
    }

    fn cold_latency(&self, clock: Clock, order: &[u32]) -> f64 {
        self.latency(clock, order, |places| self.flush(places.iter().map(|place| *place as usize)))
    }

    /// The cycles for each line of a pass over the first `bytes`.
    fn stream(&self, clock: Clock, bytes: usize, trials: usize) -> f64 {
        let sum = |all: usize, lines: &[usize]| all ^ lines[0] ^ lines[WORDS_PER_LINE];
        clock.cycles(trials, bytes / LINE, || {
            black_box(black_box(&self.words[..bytes / 8]).chunks_exact(2 * WORDS_PER_LINE).fold(0, sum));
        })
    }
}

pub(super) fn measure(clock: Clock, l2_bytes: usize) -> Option<Parameters> {
    let mut buffer = Buffer::new(Advice::HugePage)?;
    let (in_l2, in_l3) =
        ((l2_bytes / 3).next_power_of_two().min(128 << 10), (3 * l2_bytes).next_power_of_two());
    let [l2, l3] = [in_l2, in_l3].map(|bytes| {
        let order = buffer.link_lines(bytes);
        buffer.warm_latency(clock, &order)
    });
    let [l2_line, l3_line] = [in_l2, in_l3].map(|bytes| buffer.stream(clock, bytes, 9));

    // The share of a cycle that the cache keeps shows in its latency, between those of all hits and all misses.
    let (mut l3_bytes, mut dram) = (in_l3 as f64, 0.0);
    for bytes in
        std::iter::successors(Some(in_l3), |bytes| Some(2 * bytes).filter(|next| *next <= BUFFER_BYTES))
    {
        let order = buffer.link_lines(bytes);
        let (warm, cold) = (buffer.warm_latency(clock, &order), buffer.cold_latency(clock, &order));
        dram = if bytes == in_l3 { cold } else { dram };
        let kept = ((cold - warm) / (dram - l3).max(1.0)).clamp(0.0, 1.0);
        l3_bytes = l3_bytes.max(kept * bytes as f64);
        if kept < 0.2 {
            break;
        }
    }
    let streamed = (4.0 * l3_bytes).min(BUFFER_BYTES as f64) as usize / PAGE * PAGE;
    buffer.words[..streamed / 8].iter_mut().step_by(PAGE / 8).for_each(|word| *word = 0);
    let dram_line = buffer.stream(clock, streamed, 3);
    let order = buffer.link_lines(in_l3);
    let overlap = |batch: &[u32]| {
        buffer.flush(batch.iter().map(|place| *place as usize));
        clock.cycles(1, batch.len(), || buffer.touch(batch))
    };
    let overlapped = order.chunks(STEPS).take(4).map(overlap).fold(f64::INFINITY, f64::min);
    let one_set: Vec<_> = (0..STEPS).map(|step| (step % 32 * PAGE / 8) as u32).collect();
    let same_set = clock.cycles(5, STEPS, || buffer.touch(&one_set));
    drop(buffer);

    let mut parameters = vec![
        ("l2-cycles", l2),
        ("l3-cycles", l3.max(l2)),
        ("dram-cycles", dram.max(l3)),
        ("l3-kib", l3_bytes / 1024.0),
        ("l2-line-cycles", l2_line),
        ("l3-line-cycles", l3_line),
        ("dram-line-cycles", dram_line),
        ("same-set-cycles", same_set),
        ("misses-in-flight", (dram / overlapped).clamp(4.0, 64.0)),
    ];
    parameters.extend(page_walks(clock)?);
    Some(parameters)
}

/// Compares one line on each of many pages with as many lines side by side.
fn page_walks(clock: Clock) -> Option<Parameters> {
    let mut buffer = Buffer::new(Advice::NoHugePage)?;
    let sparse_place = |page: usize| page * PAGE / 8 + (page + page / 64) % (PAGE / LINE) * WORDS_PER_LINE;
    let mut extra_cycles = |pages: usize| {
        let dense = buffer.link_lines(pages * LINE);
        let dense = buffer.warm_latency(clock, &dense);
        let sparse = buffer.link(pages, sparse_place);
        buffer.warm_latency(clock, &sparse) - dense
    };
    let (second_level, walk) = (extra_cycles(256), extra_cycles(WALKED_PAGES));
    // A host with small pages of its own can leave the TLB less reach than its entries have.
    let walks = |pages: &usize| extra_cycles(*pages) > second_level + (walk - second_level) * 0.6;
    let first_too_many = [512, 1024, 2048].into_iter().find(walks);
    let order = buffer.link(WALKED_PAGES, sparse_place);
    let overlapped = clock.cycles(5, WALKED_PAGES, || buffer.touch(&order));
    let reach = first_too_many.map(|pages| ("tlb-entries", pages as f64 / 2.0));
    Some(
        [("walk-cycles", walk.max(second_level)), ("page-walkers", (walk / overlapped).clamp(1.0, 8.0))]
            .into_iter()
            .chain(reach)
            .collect(),
    )
}
