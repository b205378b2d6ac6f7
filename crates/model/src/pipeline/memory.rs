//! How long lines and translations take to arrive, with only so many on their way at once.

use whyslow_profile::Limit;

use super::ports::Pool;
use super::{FirstTouches, Scenario};
use crate::core::{Core, Ticks};
use crate::window::{Access, Level, PAGE_BYTES, Prefetch, Translation};

/// How many lines ahead of their use prefetchers ask for them.
const PREFETCH_DISTANCE: Ticks = 16;
/// With this many times the TLB's reach, the page tables themselves miss the caches on half of the walks.
const FAR_WALK_REACH: f64 = 16.0;

pub struct Memory<'a> {
    core: &'a Core,
    scenario: Scenario,
    buffers: Pool,
    walkers: Pool,
    /// When the path from each level is next free.
    free_at: [Ticks; 4],
}

pub fn limit_of(level: Level) -> Limit {
    [Limit::L1, Limit::L2, Limit::L3, Limit::Dram][level as usize]
}

impl<'a> Memory<'a> {
    pub fn new(core: &'a Core, scenario: Scenario) -> Self {
        let (buffers, walkers) = (Pool::new(core.sizes.misses_in_flight), Pool::new(core.sizes.page_walkers));
        Memory { core, scenario, buffers, walkers, free_at: [0; 4] }
    }

    #[inline]
    pub fn level(&self, access: &Access) -> Level {
        match self.scenario.first_touches {
            _ if self.scenario.always_hits => Level::L1,
            FirstTouches::Nearest if access.outcome.is_new_line => Level::L2,
            FirstTouches::Farthest => access.farthest,
            _ => access.outcome.level,
        }
    }

    /// When its address is translated.
    #[inline]
    pub fn translate(&mut self, access: &Access, start: Ticks) -> Ticks {
        let (delays, outcome) = (&self.core.delays, &access.outcome);
        let is_unknown = self.scenario.first_touches == FirstTouches::Nearest && outcome.is_new_page;
        match outcome.translation {
            _ if self.scenario.always_hits || self.scenario.lifts(Limit::Tlb) => start,
            Translation::Hit => start,
            // The prefetcher has been there first.
            _ if outcome.prefetch == Prefetch::Stream => start,
            Translation::Walk if !is_unknown => {
                let reach_bytes = (self.core.sizes.tlb_entries as u64 * PAGE_BYTES) as f64;
                let far = access.extent_bytes / (access.extent_bytes + FAR_WALK_REACH * reach_bytes);
                self.walkers.serve(start, delays.walk + (far * delays.far_walk as f64) as Ticks)
            }
            _ => start + delays.l2_tlb,
        }
    }

    /// When a line that is asked for at `start` is in L1.
    pub fn fill(&mut self, access: &Access, level: Level, start: Ticks) -> Ticks {
        let delays = &self.core.delays;
        let (latency, per_line) = match level {
            Level::L1 => return start,
            Level::L2 => (delays.l2, delays.l2_line),
            Level::L3 => (delays.l3, delays.l3_line),
            Level::Dram => (delays.dram, delays.dram_line),
        };
        let latency = latency.saturating_sub(delays.l1);
        // A changed line has to be written back later.
        let per_line = if access.stores && level == Level::Dram { per_line * 3 / 2 } else { per_line };
        let path = &mut self.free_at[level as usize];
        let (earliest, per_line) = match access.outcome.prefetch {
            Prefetch::None => (self.buffers.serve(start, latency), per_line),
            prefetch => {
                // With gaps between them, lines come in pairs of which one is wasted.
                let per_line = if prefetch == Prefetch::Stride { 2 * per_line } else { per_line };
                (start.saturating_sub(PREFETCH_DISTANCE * per_line), per_line)
            }
        };
        // Requests are made out of order, so one may be earlier than those before it.
        *path = (*path + per_line).max(earliest.min(start));
        start.max(earliest).max(*path)
    }
}
