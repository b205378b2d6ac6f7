//! Tells a visit that works out a known result again from one that is new.
//!
//! A benchmark, or a service that gets one request many times, repeats everything. That says nothing about its code. So a
//! visit counts as repeated only if it has the inputs of an earlier one while its *context* is new: what the program
//! loaded since the unit's last visit, and the order of the visits before.

use rustc_hash::FxHashSet;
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

#[derive(Default)]
pub struct Repeats {
    /// Inputs, gaps, and inputs with their contexts.
    seen: FxHashSet<u64>,
    latest_end: Totals,
    /// A byte of each of the latest visits' inputs.
    order: u64,
}

impl Repeats {
    pub fn count(&mut self, start: &Totals, end: &Totals, unit: &mut Unit) {
        let before = std::mem::replace(&mut self.latest_end, *end);
        let instructions = end.instructions - start.instructions;
        // A long string instruction has inputs that were not recorded.
        if instructions < FEWEST_INSTRUCTIONS || instructions > 2 * (end.executed - start.executed) {
            unit.first_instructions += instructions;
            unit.items +=
                u64::from(self.turned_to_item(&before, start).1 && instructions >= FEWEST_INSTRUCTIONS);
            return;
        }
        let is_light = instructions >= INSTRUCTIONS_PER_LOAD * (end.loads - start.loads);
        let addresses = if is_light { 0 } else { end.addresses.wrapping_sub(start.addresses) };
        let inputs = mix(end.inputs.wrapping_sub(start.inputs) ^ addresses);
        let (gap, is_item) = self.turned_to_item(&before, start);
        let order = if unit.distinct > FEW_INPUTS { self.order } else { 0 };
        self.order = self.order << 8 | inputs >> 56;
        let has_new_context = self.seen.insert(mix(inputs ^ mix(gap ^ mix(order))));
        unit.items += u64::from(is_item);
        if self.seen.insert(inputs) {
            unit.distinct += 1;
            unit.first_instructions += instructions;
        } else if unit.visits > 2 && (has_new_context || is_item && unit.distinct <= FEW_INPUTS) {
            unit.repeated_instructions += instructions;
        }
    }

    /// A digest of what was loaded between two visits, and whether that time went to an item that had not come up yet.
    fn turned_to_item(&mut self, from: &Totals, to: &Totals) -> (u64, bool) {
        if to.instructions.saturating_sub(from.instructions) == 0 {
            return (0, false);
        }
        let gap = mix(to.data.wrapping_sub(from.data) ^ to.addresses.wrapping_sub(from.addresses));
        let computes = to.products - from.products >= 2 && to.executed - from.executed >= ITEM_INSTRUCTIONS;
        (gap, self.seen.insert(gap) || computes && to.loads - from.loads < ITEM_INSTRUCTIONS)
    }
}
