//! When the front end has each instruction ready.

use whyslow_profile::Limit;

use super::Scenario;
use crate::core::{Core, Delays, TICKS_PER_CYCLE, Ticks};
use crate::op::{Decoder, MOST_DECODED_SLOTS, Op};
use crate::window::Event;

/// The microcode sequencer delivers four slots a cycle.
const MICROCODE_SLOT: Ticks = TICKS_PER_CYCLE / 4;
/// In cycles.
const LENGTHS_AHEAD: Ticks = 5;

pub struct Front<'a> {
    core: &'a Core,
    scenario: Scenario,
    slot: Ticks,
    time: Ticks,
    latest_taken: Ticks,
    /// What the branch before takes to lead here, if it was taken.
    redirect: Option<Ticks>,
    lengths: LengthDecoder,
    /// In the current cycle.
    decoded: usize,
}

/// Finds where the instructions in each aligned chunk of code end, ahead of the decoders.
#[derive(Default)]
struct LengthDecoder {
    chunk: u64,
    /// In the current cycle.
    instructions: usize,
    time: Ticks,
}

impl LengthDecoder {
    /// Returns when the instruction is in the decoders' queue.
    #[inline]
    fn mark(&mut self, op: &Op, stall: Ticks, earliest: Ticks, core: &Core) -> Ticks {
        let chunk = (op.instruction.next_ip() - 1) / core.sizes.decode_bytes as u64;
        let is_full = self.instructions == core.sizes.length_decode_width;
        if chunk != self.chunk || is_full {
            // One that goes on into the next chunk is looked at in both.
            let is_seen_twice = is_full
                && chunk != self.chunk
                && (op.instruction.ip() + 1) / core.sizes.decode_bytes as u64 == self.chunk;
            let turns = 1 + Ticks::from(is_seen_twice);
            (self.chunk, self.instructions, self.time) =
                (chunk, 0, self.time.max(earliest) + turns * core.turn);
        }
        (self.instructions, self.time) = (self.instructions + 1, self.time + stall);
        self.time
    }
}

/// The least time from one taken branch to this one's target.
#[inline]
fn redirect(event: &Event, op: &Op, delays: &Delays) -> Ticks {
    if event.has_targets {
        delays.indirect
    } else if op.instruction.is_stack_instruction() {
        delays.call
    } else {
        delays.taken_branch
    }
}

impl<'a> Front<'a> {
    pub fn new(core: &'a Core, scenario: Scenario) -> Self {
        let slot = core.turn / core.sizes.op_cache_width as Ticks;
        Front {
            core,
            scenario,
            slot,
            time: 0,
            latest_taken: 0,
            redirect: None,
            lengths: LengthDecoder::default(),
            decoded: 0,
        }
    }

    /// The decoders that it takes, or leaves idle, as a time.
    #[inline]
    fn decode(&mut self, op: &Op) -> Ticks {
        let width = self.core.sizes.decode_width;
        let free = (width - self.decoded) % width;
        let taken = match op.decoder {
            Decoder::None => 0,
            Decoder::First => free + 1,
            Decoder::NotLast if free == 1 => 2,
            _ => 1,
        };
        self.decoded = (self.decoded + taken) % width;
        taken as Ticks * self.core.turn / width as Ticks
    }

    /// It starts no earlier than `earliest`. Also returns what most delayed it.
    #[inline]
    pub fn deliver(&mut self, event: &Event, op: &Op, slots: Ticks, earliest: Ticks) -> (Ticks, Limit) {
        let (delays, is_microcoded) = (&self.core.delays, slots > MOST_DECODED_SLOTS.into());
        let (has_footprint, is_slow) = (
            !self.scenario.always_fetches && !self.scenario.lifts(Limit::CodeMiss),
            !self.scenario.lifts(Limit::SlowDecode),
        );
        let is_decoded = event.is_decoded && has_footprint || self.scenario.always_decodes;
        let mut limit = if is_decoded { Limit::Decoder } else { Limit::TakenBranches };
        // A taken branch ends what can be fetched at once. Most cores fetch once in a cycle.
        let redirect = event.is_taken.then(|| redirect(event, op, delays));
        if let Some(least) = std::mem::replace(&mut self.redirect, redirect).filter(|_| is_slow) {
            let fetch = self.core.turn * delays.taken_branch.clamp(TICKS_PER_CYCLE / 2, TICKS_PER_CYCLE)
                / TICKS_PER_CYCLE;
            let whole_fetches = (self.time - self.latest_taken).next_multiple_of(fetch);
            self.time = self.latest_taken + whole_fetches.max(least);
            self.latest_taken = self.time.max(earliest);
        }
        self.time = self.time.max(earliest) + if is_decoded { self.decode(op) } else { slots * self.slot };
        if is_decoded {
            let stall = if is_slow { op.prefix_stall } else { 0 };
            // It runs ahead only as far as its queue holds.
            let earliest = self.time.saturating_sub(LENGTHS_AHEAD * self.core.turn);
            let marked = self.lengths.mark(op, stall, earliest, self.core);
            // Decoders that have waited start a new cycle.
            if marked >= self.time + self.core.turn / 2 {
                self.decoded = 1 % self.core.sizes.decode_width;
            }
            self.time = self.time.max(marked);
            limit = if stall > 0 { Limit::SlowDecode } else { limit };
        }
        if is_slow && is_microcoded {
            self.time += delays.microcode + slots * (MICROCODE_SLOT.saturating_sub(self.slot));
            limit = if op.class.divides() { Limit::Divider } else { Limit::SlowDecode };
        }
        if has_footprint && event.fetch_stall > 0 {
            self.time += event.fetch_stall;
            limit = Limit::CodeMiss;
        }
        (self.time, limit)
    }
}
