//! Finds out which work is needless, from a trace that records values.
//!
//! The trace is cut into *visits* of *units*: one call from a call site, or one pass through a loop from entry to exit.
//! Each unit gets counts that tell how its visits relate to each other: whether they grow, go over the same data, get the
//! same inputs, or store what nothing reads. Values are only ever compared, and the counts hold none.

mod blocks;
mod lines;
mod nest;
mod repeats;
mod scans;
mod spans;
mod stores;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::ops::Range;

use blocks::{Digests, Traits};
use lines::Lines;
use nest::{Nest, Record, Totals};
use repeats::Seen;
use spans::Spans;
use stores::Stores;
use whyslow_isa::trace::Step;
use whyslow_isa::{Flow, Trace};
use whyslow_profile::{Scans, Unit, Work};

use crate::Addresses;

/// Enough for hundreds of small visits. Stores are followed only this far.
const SHORT_INSTRUCTIONS: u64 = 130_000;
/// A scan that takes a few seconds for all its items takes a million or two instructions for each.
const LONG_INSTRUCTIONS: u64 = 6_000_000;
/// A unit of this size with this many visits shows how the program goes from one item to the next.
const LARGE_VISIT: u64 = 1000;
const ENOUGH_VISITS: u64 = 6;
/// One in so many operands is remembered, so that those of a long visit fit.
const PRODUCT_SAMPLING: u64 = 8;
const MOST_UNITS: usize = 40;
/// A string instruction counts as one instruction for so many bytes.
const STRING_BYTES: u64 = 16;

/// How the latest block ended.
#[derive(Default)]
enum Exit {
    #[default]
    Other,
    /// With the instruction's addresses.
    Jump(Range<u64>),
    /// With the address of the return address.
    Call {
        record: u32,
        slot: u64,
        has_plain_exponent: bool,
    },
    Return {
        slot: u64,
    },
}

/// Its tables are large, so one serves all studies.
#[derive(Default)]
pub struct Study {
    traits: Vec<Option<Traits>>,
    totals: Totals,
    spans: Spans,
    nest: Nest,
    lines: Lines,
    stores: Stores,
    products: Seen,
    exit: Exit,
    may_be_long: bool,
}

impl Study {
    /// `may_be_long` lets it ask for a trace that takes tens of milliseconds.
    pub fn begin(&mut self, may_be_long: bool) {
        let (mut lines, mut stores, mut products) = (
            std::mem::take(&mut self.lines),
            std::mem::take(&mut self.stores),
            std::mem::take(&mut self.products),
        );
        lines.clear();
        stores.clear();
        products.clear();
        let nest = Nest::new(std::mem::take(&mut self.nest.memory));
        *self = Self { nest, lines, stores, products, may_be_long, ..Self::default() };
    }

    /// Takes the next piece of the trace, and says whether it has a use for another.
    pub fn read(&mut self, trace: Trace) -> bool {
        self.traits.resize(trace.blocks().len(), None);
        trace.steps().for_each(|step| self.step(step));
        self.nest.forget_short_loops(&mut self.spans);
        self.totals.executed < SHORT_INSTRUCTIONS
            || self.may_be_long && self.totals.executed < LONG_INSTRUCTIONS && !self.is_conclusive()
    }

    fn hot_units(&self) -> impl Iterator<Item = &Unit> {
        let units = self.nest.records.iter().map(|record| &record.unit);
        units.filter(|unit| 3 * unit.instructions >= self.totals.instructions)
    }

    /// Whether it has seen so many long visits of a hot unit, and with them how the program goes from item to item.
    pub fn has_seen_items(&self, visits: u64) -> bool {
        let is_long =
            |scans: &Scans| scans.visits >= visits && scans.instructions >= LARGE_VISIT * scans.visits;
        // Those of a recursion that divides its data are of all sizes, and are all for one item.
        let is_even = |scans: &Scans| {
            scans.instruction_squares * (scans.visits as f64) < 1.5 * (scans.instructions as f64).powi(2)
        };
        self.hot_units().any(|unit| is_long(&unit.scans) && is_even(&unit.scans))
    }

    /// Whether a longer trace would show nothing more.
    fn is_conclusive(&self) -> bool {
        let is_filling_up = |unit: &Unit| {
            (unit.first_instructions / 10 + 1..8 * unit.first_instructions)
                .contains(&unit.repeated_instructions)
        };
        self.has_seen_items(ENOUGH_VISITS) && !self.hot_units().any(is_filling_up)
    }

    pub fn finish(&self) -> (Work, Addresses) {
        let is_large = |record: &&Record| 100 * record.unit.instructions >= self.totals.instructions;
        let mut records = Vec::from_iter(self.nest.records.iter().filter(is_large));
        records.sort_by_key(|record| (Reverse(record.unit.instructions), record.address));
        let mut addresses = Addresses::default();
        let unit = |record: &Record| Unit { location: addresses.id(record.address), ..record.unit };
        let units = records.into_iter().take(MOST_UNITS).map(unit).collect();
        (Work { instructions: self.totals.executed, units }, addresses)
    }

    fn step(&mut self, step: Step) {
        let traits = self.traits[step.index].get_or_insert_with(|| Traits::of(step.block));
        let address = step.block.address();
        let (nest, totals) = (&mut self.nest, &mut self.totals);
        let mut is_entered = true;
        match std::mem::take(&mut self.exit) {
            Exit::Call { record, slot, has_plain_exponent } => {
                nest.call(record, slot, has_plain_exponent, totals)
            }
            Exit::Return { slot } => is_entered = nest.come_back(slot, traits.reads_result, totals),
            // Code that has not run in this call yet is a function that was jumped to, or the end of a detour.
            Exit::Jump(jump) if address <= jump.start => {
                is_entered = traits.frame != nest.frame() || !self.spans.learn(address..jump.end);
            }
            _ => {}
        }
        traits.frame = nest.frame();
        nest.move_to(&self.spans, self.spans.innermost(address, &mut traits.span), is_entered, totals);

        let length = step.block.instructions.len() as u64;
        totals.steps += 1;
        totals.executed += length;
        nest.follows_stores = totals.executed <= SHORT_INSTRUCTIONS;
        let mut moved = 0;
        for (index, (site, &start)) in step.block.sites.iter().zip(step.addresses).enumerate() {
            let bytes = start..start.saturating_add(u64::from(site.size) * step.elements);
            if !traits.is_in_frame(index) {
                let (has_moved, digest) =
                    (std::mem::replace(&mut traits.addresses[index], start) != start, blocks::mix(start));
                moved |= u64::from(has_moved) << (site.instruction % 64);
                totals.addresses = totals.addresses.wrapping_add(digest);
                totals.item_addresses = totals
                    .item_addresses
                    .wrapping_add(if has_moved && !site.kind.writes() { digest } else { 0 });
                totals.updated_lines += self.lines.touch(bytes.clone(), site.kind, totals.steps, nest);
            }
            if nest.follows_stores {
                self.stores.access(bytes, site.kind, totals.steps, nest);
            }
        }

        let digests = Digests::of(step, moved);
        let string_bytes = if step.block.is_string { step.elements * traits.element_bytes } else { 0 };
        let sampled = if digests.operands >> 20 & (PRODUCT_SAMPLING - 1) == 0 {
            PRODUCT_SAMPLING * traits.products
        } else {
            0
        };
        let is_new = sampled > 0 && self.products.insert(digests.operands);
        totals.instructions += length + string_bytes / STRING_BYTES;
        totals.linkage += traits.linkage;
        totals.checks += traits.checks;
        totals.products += traits.computed_stores + if is_new { sampled } else { 0 };
        totals.old_products += if is_new { 0 } else { sampled };
        totals.loaded_bytes += traits.loaded_bytes * step.elements;
        totals.stored_bytes += traits.stored_bytes * step.elements;
        totals.loads += traits.loads;
        totals.inputs = totals.inputs.wrapping_add(digests.inputs);
        totals.items = totals.items.wrapping_add(digests.items);

        let slot = step.addresses.last().copied().unwrap_or(0);
        self.exit = match traits.flow {
            Flow::Call(_) | Flow::IndirectCall => {
                let record = *traits.call.get_or_insert_with(|| nest.record_id(traits.last.clone(), true));
                Exit::Call { record, slot, has_plain_exponent: digests.has_plain_exponent }
            }
            Flow::Return => Exit::Return { slot },
            Flow::Branch(_) | Flow::Jump(_) => Exit::Jump(traits.last.clone()),
            _ => Exit::Other,
        };
    }
}
