//! Tells a visit that works out a known result again from one that is new.
//!
//! A benchmark, or a service that gets one request many times, repeats everything. That says nothing about its code. So a
//! visit counts as repeated only if it has the inputs of an earlier one while its *context* is new: what the program
//! loaded since the unit's last visit, and the order of the visits before. Within one recursion, any repeat counts.

use std::ops::Range;

use whyslow_profile::Unit;

use super::blocks::mix;
use super::nest::Totals;

/// Looking up a result costs about as much as this.
const FEWEST_INSTRUCTIONS: u64 = 24;
/// Work on a copy of known data can be saved only if it is far more than reading that copy.
const INSTRUCTIONS_PER_LOAD: u64 = 16;
/// With no more inputs than this, their order is too poor a context, and work in between that loads nothing counts.
const FEW_INPUTS: u64 = 4;
const ITEM_INSTRUCTIONS: u64 = 24;
/// A study has room for only a few visits this long, so they are compared with those of earlier studies too.
const LONG_VISIT: u64 = 2000;
/// Of shorter visits, down to this length, one input in so many is.
const MARKED_VISIT: u64 = 100;
const MARK_SAMPLING: u64 = 16;
const SEEN_ENTRIES: usize = 1 << 17;

/// The digests that came up lately.
#[derive(Default)]
pub struct Seen(Vec<u32>);

impl Seen {
    pub fn clear(&mut self) {
        self.0.clear();
        self.0.resize(SEEN_ENTRIES, 0);
    }

    /// Says whether it is new.
    pub fn insert(&mut self, digest: u64) -> bool {
        let tag = (digest >> 32) as u32;
        std::mem::replace(&mut self.0[digest as usize % SEEN_ENTRIES], tag) != tag
    }
}

/// The inputs and contexts of all units.
#[derive(Default)]
pub struct Memory {
    of_this_study: Seen,
    of_long_visits: Seen,
    marks: Seen,
    /// The instructions so far that repeated others of the same recursion.
    pub recurring: u64,
}

impl Memory {
    pub fn for_next_study(mut self) -> Self {
        self.of_this_study.clear();
        self.of_long_visits.0.resize(SEEN_ENTRIES, 0);
        self.marks.0.resize(SEEN_ENTRIES, 0);
        self
    }
}

#[derive(Default)]
pub struct Repeats {
    /// Sets its digests apart from those of other units.
    salt: u64,
    latest_end: Totals,
    /// A byte of each of the latest visits' inputs.
    order: u64,
    /// Those of this study.
    distinct: u64,
}

impl Repeats {
    pub fn new(code: &Range<u64>) -> Self {
        Self { salt: mix(mix(code.start) ^ code.end), ..Self::default() }
    }

    /// `recursion` is for a visit within another of the same unit. It tells the outermost visits apart, and has
    /// `Memory::recurring` as it was when this one began.
    pub fn count(
        &mut self,
        [start, end]: [&Totals; 2],
        recursion: Option<(u32, u64)>,
        memory: &mut Memory,
        unit: &mut Unit,
    ) {
        let instructions = end.instructions - start.instructions;
        if instructions < FEWEST_INSTRUCTIONS {
            unit.first_instructions += instructions;
            return;
        }
        let before = std::mem::replace(&mut self.latest_end, *end);
        let key = |kind: u64, digest: u64| mix(self.salt.wrapping_add(kind) ^ digest);
        let gap = mix(start.items.wrapping_sub(before.items));
        let place = mix(gap ^ start.item_addresses.wrapping_sub(before.item_addresses));
        let between = |count: fn(&Totals) -> u64| count(start).saturating_sub(count(&before));
        let computes = between(|sums| sums.products) >= 2
            && between(|sums| sums.executed) >= ITEM_INSTRUCTIONS
            && between(|sums| sums.loads) < ITEM_INSTRUCTIONS;
        let is_item =
            between(|sums| sums.executed) > 0 && (memory.of_this_study.insert(key(0, place)) || computes);
        unit.items += u64::from(is_item);
        // A long string instruction has inputs that were not recorded.
        if instructions > 2 * (end.executed - start.executed) {
            unit.first_instructions += instructions;
            return;
        }

        let is_light = instructions >= INSTRUCTIONS_PER_LOAD * (end.loads - start.loads);
        let addresses = if is_light { 0 } else { end.addresses.wrapping_sub(start.addresses) };
        let inputs = mix(end.inputs.wrapping_sub(start.inputs) ^ addresses);
        let recurs = recursion.is_some_and(|(outermost, _)| {
            !memory.of_this_study.insert(key(1, inputs ^ mix(outermost.into())))
        });
        let is_new_here = memory.of_this_study.insert(key(2, inputs));
        let weight = if instructions >= LONG_VISIT { 1 } else { MARK_SAMPLING };
        if instructions >= MARKED_VISIT && (inputs >> 8).is_multiple_of(weight) && unit.visits > 1 {
            let is_known = !memory.marks.insert(key(5, inputs));
            let has_new_context = memory.marks.insert(key(6, inputs ^ gap ^ mix(self.order & 0xff)));
            unit.marked += weight * u64::from(is_new_here);
            unit.recaptured += weight * u64::from(is_new_here && is_known && has_new_context);
        }
        let seen =
            if instructions >= LONG_VISIT { &mut memory.of_long_visits } else { &mut memory.of_this_study };
        let is_new = if instructions >= LONG_VISIT { seen.insert(key(2, inputs)) } else { is_new_here };
        // The first visit has no gap before it, and the order takes eight to fill.
        let has_new_gap = unit.visits > 1 && seen.insert(key(3, inputs ^ gap)) && unit.visits > 2;
        let has_new_order =
            unit.visits > 8 && self.distinct > FEW_INPUTS && seen.insert(key(4, inputs ^ mix(self.order)));
        let has_few_inputs = self.distinct <= FEW_INPUTS && !is_new_here && unit.visits > 2;
        (self.order, self.distinct) =
            (self.order << 8 | inputs >> 56, self.distinct + u64::from(is_new_here));
        let recurred_within = recursion.map_or(0, |(_, before)| memory.recurring - before).min(instructions);
        memory.recurring += if recurs { instructions - recurred_within } else { 0 };
        if is_new {
            unit.distinct += 1;
            unit.first_instructions += instructions - recurred_within;
            unit.repeated_instructions += recurred_within;
        } else if recurs || has_new_gap || has_new_order || has_few_inputs && is_item {
            unit.repeated_instructions += instructions;
        }
    }
}
