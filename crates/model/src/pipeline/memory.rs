//! How long lines and translations take to arrive, with only so many on their way at once.

use whyslow_profile::Limit;

use super::ports::Pool;
use super::{FirstTouches, Scenario};
use crate::core::{Core, Ticks};
use crate::window::{Access, LINE_BYTES, Level, PAGE_BYTES, Prefetch, Translation};

/// How many lines ahead of their use prefetchers ask for them.
const PREFETCH_DISTANCE: Ticks = 16;
/// Once they describe this much memory, the page tables themselves miss the caches on half of the walks.
const FAR_WALK_BYTES: f64 = 256e6;
/// Other programs and neighbours can make DRAM this much slower than it was measured to be.
const BUSY_MEMORY: f64 = 1.6;

pub struct Memory<'a> {
    core: &'a Core,
    scenario: Scenario,
    buffers: Pool,
    walkers: Pool,
    /// When the path from each level is next free.
    free_at: [Ticks; 4],
    /// Lines for one set of L1 come in one after the other.
    latest_set: u64,
    /// Of the latest instruction. No request that is still to come is made before it.
    pub dispatched: Ticks,
}

pub fn limit_of(level: Level) -> Limit {
    [Limit::L1, Limit::L2, Limit::L3, Limit::Dram][level as usize]
}

impl<'a> Memory<'a> {
    pub fn new(core: &'a Core, scenario: Scenario) -> Self {
        let (buffers, walkers) = (Pool::new(core.sizes.misses_in_flight), Pool::new(core.sizes.page_walkers));
        Memory { core, scenario, buffers, walkers, free_at: [0; 4], latest_set: 0, dispatched: 0 }
    }

    #[inline]
    pub fn level(&self, access: &Access) -> Level {
        match self.scenario.first_touches {
            _ if self.scenario.always_hits => Level::L1,
            FirstTouches::Nearest => access.nearest,
            FirstTouches::Farthest => access.farthest,
            _ => access.outcome.level,
        }
    }

    /// When its address is translated, and how much of that is spent on page tables that miss the caches.
    #[inline]
    pub fn translate(&mut self, access: &Access, start: Ticks) -> (Ticks, Ticks) {
        let (delays, outcome) = (&self.core.delays, &access.outcome);
        let is_unknown = self.scenario.first_touches == FirstTouches::Nearest
            && outcome.is_new_page
            && access.nearest == Level::L2;
        match outcome.translation {
            _ if self.scenario.always_hits || self.scenario.lifts(Limit::Tlb) => (start, 0),
            Translation::Hit => (start, 0),
            // The prefetcher has been there first.
            _ if outcome.prefetch == Prefetch::Stream => (start, 0),
            Translation::Walk if !is_unknown => {
                let far = (access.spanned_bytes / (access.spanned_bytes + FAR_WALK_BYTES)
                    * self.dram(delays.dram) as f64) as Ticks;
                let done = self.walkers.serve(start, delays.walk + far);
                (done, (done - start).saturating_mul(far) / (delays.walk + far).max(1))
            }
            _ => (start + delays.l2_tlb, 0),
        }
    }

    fn dram(&self, delay: Ticks) -> Ticks {
        if self.scenario.first_touches == FirstTouches::Farthest {
            (delay as f64 * BUSY_MEMORY) as Ticks
        } else {
            delay
        }
    }

    /// When a line that is asked for at `start` is in L1.
    pub fn fill(&mut self, access: &Access, level: Level, start: Ticks) -> Ticks {
        let delays = &self.core.delays;
        let (latency, per_line) = match level {
            Level::L1 => return start,
            Level::L2 => (delays.l2, delays.l2_line),
            Level::L3 => (delays.l3, delays.l3_line),
            Level::Dram => (self.dram(delays.dram), self.dram(delays.dram_line)),
        };
        let latency = latency.saturating_sub(delays.l1);
        // A changed line has to be written back later.
        let per_line = if access.stores && level == Level::Dram { per_line * 3 / 2 } else { per_line };
        let set = access.address % PAGE_BYTES / LINE_BYTES;
        let per_line = if std::mem::replace(&mut self.latest_set, set) == set {
            per_line.max(delays.same_set)
        } else {
            per_line
        };
        let path = &mut self.free_at[level as usize];
        let (earliest, per_line) = match access.outcome.prefetch {
            Prefetch::None => (self.buffers.serve(start, latency), per_line),
            prefetch => {
                // With gaps between them, lines come from DRAM in pairs of which one is wasted.
                let per_line = if prefetch == Prefetch::Stride && level == Level::Dram {
                    2 * per_line
                } else {
                    per_line
                };
                (start.saturating_sub(PREFETCH_DISTANCE * per_line), per_line)
            }
        };
        // A request that waits for its address leaves the path to those of later instructions meanwhile.
        let first_free = if access.outcome.prefetch == Prefetch::None { self.dispatched } else { earliest };
        *path = (*path + per_line).max(first_free);
        start.max(earliest).max(*path)
    }
}
