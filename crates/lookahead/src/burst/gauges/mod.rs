//! Times a thread by counts that it keeps anyway, which can be read from outside without disturbing it.
//!
//! Most programs have words in memory that move steadily as they work: a position in the input, a loop's index, a
//! statistic. A trace says how far such a *gauge* moves for each instruction, and a few readings of the running thread
//! say how far it moves in a nanosecond. The kernel's counts of reads and writes serve in the same way.
//!
//! One short trace says little, and a gauge is found where it happens to be busy. So one that has proved good is read in
//! later bursts too, whatever their traces show, and the report divides sums over many bursts.

mod watch;

use std::sync::atomic::{AtomicU32, Ordering};

use whyslow_sys::{Pid, Sysno};

use super::chain::Chain;
use super::footprint::{Footprint, Repeats, Word};
use super::{IMPOSSIBLE_INSTRUCTIONS_PER_NS, median};
use crate::engine::{Engine, PAGE_BYTES, page_of};
use crate::{End, GaugeReading, Rate, RateMethod};

const MOST_CANDIDATES: usize = 48;
const MOST_KNOWN: usize = 24;
/// A gauge is forgotten after it has failed in so many bursts in a row.
const MOST_FAILURES: u32 = 4;
const FEWEST_STORES: u32 = 3;
/// A word that moves by more at each store is a hash or the like.
const LARGEST_STEP: f64 = 65536.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Word {
        address: u64,
        size: usize,
    },
    /// A line of /proc/TID/io.
    Calls(&'static str),
}

/// How a gauge moves in a trace.
#[derive(Clone, Copy, Debug)]
struct Movement {
    source: Source,
    per_instruction: f64,
}

struct Known {
    id: u32,
    /// In the trace that it was found in. Readings are multiples of this.
    first: Movement,
    is_pointer: bool,
    failures: u32,
}

/// The gauges of one thread.
#[derive(Default)]
pub struct Gauges(Vec<Known>);

/// What a finished trace shows. The engine's copies are as it leaves them.
pub struct Traced<'a> {
    pub engine: &'a Engine,
    pub chain: &'a Chain,
    pub footprint: &'a Footprint,
}

/// How far a little-endian number has moved.
fn difference(before: &[u8], after: &[u8]) -> i64 {
    let value = |bytes: &[u8]| bytes.iter().rfold(0u64, |value, byte| value << 8 | u64::from(*byte));
    let unused_bits = 64 - 8 * before.len() as u32;
    (value(after).wrapping_sub(value(before)) << unused_bits) as i64 >> unused_bits
}

impl Traced<'_> {
    fn units(&self, address: u64, size: usize) -> Option<i64> {
        let (page, bytes) =
            (page_of(address), address as usize % PAGE_BYTES..address as usize % PAGE_BYTES + size);
        let Some([before, after]) = self.engine.versions(page) else { return Some(0) };
        let before = self.chain.first_versions.get(&page).map_or(before, Vec::as_slice);
        Some(difference(before.get(bytes.clone())?, after.get(bytes)?))
    }

    fn is_pointer(&self, source: Source) -> bool {
        let Source::Word { address, size: 8 } = source else { return false };
        let high_half = |page: &[u8]| page.get(address as usize % PAGE_BYTES + 4..)?.first_chunk().copied();
        let high_half = self.engine.versions(page_of(address)).and_then(|[_, after]| high_half(after));
        high_half.is_some_and(|bytes| (0x100..0x8000).contains(&u32::from_le_bytes(bytes)))
    }

    /// Also says whether each store seems to have moved it by the same amount.
    fn of_word(&self, &Word { address, size, stores }: &Word) -> Option<(Movement, bool)> {
        let gap = stores.gap(self.chain.instructions).filter(|_| stores.count >= FEWEST_STORES)?;
        let units =
            self.units(address, size.into()).filter(|units| units.unsigned_abs() >= FEWEST_STORES.into())?;
        let (source, step) =
            (Source::Word { address, size: size.into() }, units as f64 / f64::from(stores.count));
        (step.abs() <= LARGEST_STEP)
            .then_some((Movement { source, per_instruction: step / gap }, step.fract() == 0.0))
    }

    fn of_calls(&self, key: &'static str, kinds: [Sysno; 4]) -> Option<Movement> {
        let Chain { end, instructions, calls, .. } = self.chain;
        let last = if let End::SystemCall(number) = end { Some((*number, *instructions)) } else { None };
        let mut repeats = Repeats::default();
        let is_counted = |(number, _): &&(u64, u64)| kinds.iter().any(|kind| *kind as u64 == *number);
        calls.iter().chain(&last).filter(is_counted).for_each(|(_, position)| repeats.add(*position));
        Some(Movement { source: Source::Calls(key), per_instruction: 1.0 / repeats.gap(*instructions)? })
    }

    /// What moves throughout the trace, the most promising first.
    fn candidates(&self) -> Vec<Movement> {
        use Sysno::*;
        let reads = self.of_calls("syscr:", [read, pread64, readv, preadv]);
        let writes = self.of_calls("syscw:", [write, pwrite64, writev, pwritev]);
        let mut words: Vec<_> = self.footprint.words.iter().filter_map(|word| self.of_word(word)).collect();
        words.sort_by_key(|(movement, is_regular)| (!is_regular, movement.per_instruction.abs() > 10.0));
        reads.into_iter().chain(writes).chain(words.into_iter().map(|(movement, _)| movement)).collect()
    }

    /// Of a known gauge, which may have stood still. `None` if it went back.
    fn movement(&self, first: Movement, candidates: &[Movement]) -> Option<Movement> {
        let per_instruction =
            match (candidates.iter().find(|found| found.source == first.source), first.source) {
                (Some(found), _) => found.per_instruction,
                (None, Source::Word { address, size }) => {
                    self.units(address, size)? as f64 / self.chain.instructions as f64
                }
                (None, Source::Calls(_)) => return None,
            };
        (per_instruction / first.per_instruction >= 0.0).then_some(Movement { per_instruction, ..first })
    }
}

impl Gauges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Watches the running thread for a few milliseconds. The rate is what this burst alone says.
    pub fn read(&mut self, pid: Pid, tid: Pid, traced: &Traced) -> Option<(Rate, Vec<GaugeReading>)> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let candidates = traced.candidates();
        let is_new = |found: &&Movement| self.0.iter().all(|known| known.first.source != found.source);
        let new: Vec<_> = candidates.iter().filter(is_new).take(MOST_CANDIDATES).copied().collect();
        let watched: Vec<_> = self.0.iter().map(|known| known.first).chain(new.iter().copied()).collect();
        let has_calls = traced.chain.meets_calls();
        let watch::Speeds { multiples_per_ns, met_faults, .. } =
            watch::speeds(pid, tid, &watched, has_calls).filter(|speeds| !speeds.was_disturbed)?;
        let (of_known, of_new) = multiples_per_ns.split_at(self.0.len());

        let mut readings = Vec::new();
        for (known, per_ns) in self.0.iter_mut().zip(of_known) {
            known.failures = if per_ns.is_some() { 0 } else { known.failures + 1 };
            if let Some((per_ns, movement)) = per_ns.zip(traced.movement(known.first, &candidates)) {
                let per_instruction = movement.per_instruction / known.first.per_instruction;
                readings.push(GaugeReading { gauge: known.id, per_instruction, per_ns });
            }
        }
        self.0.retain(|known| known.failures < MOST_FAILURES);
        let is_fair =
            traced.footprint.is_repetitive(traced.chain.instructions) || !traced.chain.calls.is_empty();
        let proved = new.into_iter().zip(of_new).filter_map(|(first, per_ns)| Some((first, (*per_ns)?)));
        for (first, per_ns) in proved.filter(|(_, per_ns)| *per_ns < IMPOSSIBLE_INSTRUCTIONS_PER_NS) {
            if self.0.len() >= MOST_KNOWN {
                let Some(failing) = self.0.iter().position(|known| known.failures > 0) else { break };
                self.0.remove(failing);
            }
            let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
            self.0.push(Known { id, first, is_pointer: traced.is_pointer(first.source), failures: 0 });
            readings.extend(is_fair.then_some(GaugeReading { gauge: id, per_instruction: 1.0, per_ns }));
        }
        // An allocator's pointer leaps to new memory, which is just where traces are cut.
        let is_count = |reading: &GaugeReading| {
            self.0.iter().any(|known| known.id == reading.gauge && !known.is_pointer)
        };
        if readings.iter().any(is_count) {
            readings.retain(is_count);
        }
        let rates = readings.iter().map(|reading| reading.per_ns / reading.per_instruction);
        let per_ns = median(rates.map(|rate| rate.min(IMPOSSIBLE_INSTRUCTIONS_PER_NS)).collect())?;
        Some((
            Rate { per_ns, includes_kernel: has_calls || met_faults, method: RateMethod::Gauges },
            readings,
        ))
    }
}

#[test]
fn a_narrow_counter_may_wrap() {
    assert_eq!(difference(&0xffff_fffeu32.to_le_bytes(), &3u32.to_le_bytes()), 5);
    assert_eq!(difference(&9u64.to_le_bytes(), &2u64.to_le_bytes()), -7);
}
