//! The caches of the front end: decoded instructions, code, its TLB, and branch targets.

use whyslow_isa::trace::Block;

use super::data::lines_in;
use super::lru::{Lru, scramble};
use super::{LINE_BYTES, PAGE_BYTES};
use crate::core::{Core, TICKS_PER_CYCLE, Ticks};

const WAYS: usize = 8;
/// The bubble after a branch that only the larger, slower table of targets knows.
const FAR_TARGET: Ticks = 2 * TICKS_PER_CYCLE;
/// A branch that neither table knows is found by the decoders, which restart the fetch.
const UNKNOWN_TARGET: Ticks = 10 * TICKS_PER_CYCLE;

#[derive(Clone, Copy, Default)]
pub struct Fetched {
    /// It was not in the cache of decoded instructions.
    pub decoded: bool,
    pub stall: Ticks,
}

pub struct Fetcher {
    ops: Lru,
    l1: Lru,
    l2: Lru,
    tlb: Lru,
    near_targets: Lru,
    targets: Lru,
    line: u64,
}

impl Fetcher {
    pub fn new(core: &Core) -> Self {
        let sizes = &core.sizes;
        Fetcher {
            ops: Lru::new(sizes.op_cache_slots / sizes.op_cache_entry_slots, WAYS),
            l1: Lru::new(lines_in(sizes.l1_code_kib), WAYS),
            // Data has the rest.
            l2: Lru::new(lines_in(sizes.l2_kib) / 2, WAYS),
            tlb: Lru::new(sizes.code_tlb_entries, WAYS),
            near_targets: Lru::new(sizes.near_branch_targets, WAYS),
            targets: Lru::new(sizes.branch_targets, WAYS),
            line: 0,
        }
    }

    /// `jumped_from` is the taken branch that led to the block, if one did.
    pub fn fetch(&mut self, block: &Block, jumped_from: Option<u64>, core: &Core) -> Fetched {
        let mut fetched = Fetched::default();
        if let Some(branch) = jumped_from
            && !self.near_targets.touch(scramble(branch), branch)
        {
            fetched.stall +=
                if self.targets.touch(scramble(branch), branch) { FAR_TARGET } else { UNKNOWN_TARGET };
        }
        // An entry of decoded instructions goes on past a branch that is not taken.
        let skipped = if jumped_from.is_some() { 0 } else { core.sizes.op_cache_entry_slots / 2 };
        for first in block.instructions.iter().skip(skipped).step_by(core.sizes.op_cache_entry_slots) {
            fetched.decoded |= !self.ops.touch(scramble(first.ip()), first.ip());
        }
        if fetched.decoded {
            for line in block.address() / LINE_BYTES..=block.end().saturating_sub(1) / LINE_BYTES {
                fetched.stall += self.fetch_line(line, core);
            }
        }
        fetched
    }

    /// The predictor runs ahead of the fetch and starts misses early, so only part of each is seen.
    fn fetch_line(&mut self, line: u64, core: &Core) -> Ticks {
        let previous = std::mem::replace(&mut self.line, line);
        let page = line * LINE_BYTES / PAGE_BYTES;
        let delays = &core.delays;
        let translation = if self.tlb.touch(page, page) { 0 } else { delays.l2_tlb };
        if self.l1.touch(line, line) {
            return translation;
        }
        let (latency, streamed) =
            if self.l2.touch(scramble(line), line) { (delays.l2, 0) } else { (delays.l3, delays.l3_line) };
        translation + if line == previous + 1 { streamed } else { latency / 2 }
    }
}
