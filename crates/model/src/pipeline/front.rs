//! When the front end has each instruction ready.

use whyslow_profile::Limit;

use super::Scenario;
use crate::core::{Core, TICKS_PER_CYCLE, Ticks};
use crate::op::{MOST_DECODED_SLOTS, Op};
use crate::window::Event;

/// The microcode sequencer delivers four slots a cycle.
const MICROCODE_SLOT: Ticks = TICKS_PER_CYCLE / 4;

pub struct Front<'a> {
    core: &'a Core,
    scenario: Scenario,
    slot: Ticks,
    time: Ticks,
    latest_taken: Ticks,
    follows_taken: bool,
}

impl<'a> Front<'a> {
    pub fn new(core: &'a Core, scenario: Scenario) -> Self {
        let slot = core.turn / core.sizes.op_cache_width as Ticks;
        Front { core, scenario, slot, time: 0, latest_taken: 0, follows_taken: false }
    }

    /// It starts no earlier than `earliest`. Also returns what most delayed it.
    #[inline]
    pub fn deliver(&mut self, event: &Event, op: &Op, slots: Ticks, earliest: Ticks) -> (Ticks, Limit) {
        let (delays, is_microcoded) = (&self.core.delays, slots > MOST_DECODED_SLOTS.into());
        let (has_footprint, is_slow) =
            (!self.scenario.always_fetches && !self.scenario.lifts(Limit::CodeMiss), !self.scenario.lifts(Limit::SlowDecode));
        let is_decoded = event.is_decoded && has_footprint;
        let mut limit = if is_decoded { Limit::Decoder } else { Limit::TakenBranches };
        // A taken branch ends what one cycle can fetch.
        if std::mem::replace(&mut self.follows_taken, event.is_taken) && is_slow {
            let whole_cycles = (self.time - self.latest_taken).next_multiple_of(self.core.turn);
            self.time = self.latest_taken + whole_cycles.max(delays.taken_branch);
            self.latest_taken = self.time.max(earliest);
        }
        self.time = self.time.max(earliest)
            + if is_decoded { op.decode * self.core.turn / TICKS_PER_CYCLE } else { slots * self.slot };
        if is_slow && (is_microcoded || is_decoded && op.prefix_stall > 0) {
            self.time += if is_microcoded {
                delays.microcode + slots * (MICROCODE_SLOT.saturating_sub(self.slot))
            } else {
                op.prefix_stall
            };
            limit = if op.class.divides() { Limit::Divider } else { Limit::SlowDecode };
        }
        if has_footprint && event.fetch_stall > 0 {
            self.time += event.fetch_stall;
            limit = Limit::CodeMiss;
        }
        (self.time, limit)
    }
}
