//! Finds out which work is needless, from a replay that records values.
//!
//! The trace is cut into *visits* of *units*: one call from a call site, or one pass through a loop from entry to exit.
//! Each unit gets counts that tell how its visits relate to each other: whether they grow, go over the same data, get the
//! same inputs, or store what nothing reads. Values are only ever compared, and the counts hold none.

mod blocks;
mod lines;
mod nest;
mod repeats;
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
use whyslow_profile::{Unit, Work};

use crate::Addresses;

/// Enough for hundreds of small visits. Stores are followed only this far.
const SHORT_INSTRUCTIONS: u64 = 130_000;
/// A scan that takes a few seconds for all its items takes up to a million instructions for each.
const LONG_INSTRUCTIONS: u64 = 4_000_000;
/// A unit of this size with this many visits shows how the program goes from one item to the next.
const LARGE_VISIT: u64 = 1000;
const ENOUGH_VISITS: u64 = 6;
const MOST_UNITS: usize = 40;
/// A string instruction counts as one instruction for so many bytes.
const STRING_BYTES: u64 = 16;

/// Its tables are large, so one serves all replays.
#[derive(Default)]
pub struct Study {
    traits: Vec<Option<Traits>>,
    totals: Totals,
    spans: Spans,
    nest: Nest,
    lines: Lines,
    stores: Stores,
    products: Seen,
    /// How the latest block ended, at which instruction, and the stack slot that it pushed or popped.
    exit: Option<(Flow, Range<u64>, u64)>,
    has_plain_exponent: bool,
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
        *self = Self { lines, stores, products, may_be_long, ..Self::default() };
    }

    /// Takes the next piece of the trace, and says whether it has a use for another.
    pub fn read(&mut self, trace: Trace) -> bool {
        self.traits.resize(trace.blocks().len(), None);
        trace.steps().for_each(|step| self.step(step));
        self.totals.executed < SHORT_INSTRUCTIONS
            || self.may_be_long && self.totals.executed < LONG_INSTRUCTIONS && !self.is_conclusive()
    }

    /// Whether a longer trace would show nothing more.
    pub fn is_conclusive(&self) -> bool {
        let all = self.totals.instructions;
        let hot = || {
            self.nest.records.iter().map(|record| &record.unit).filter(|unit| 3 * unit.instructions >= all)
        };
        let is_filling_up = |unit: &Unit| {
            (unit.first_instructions / 10..4 * unit.first_instructions).contains(&unit.repeated_instructions)
        };
        let shows_items =
            |unit: &Unit| unit.visits >= ENOUGH_VISITS && unit.instructions >= LARGE_VISIT * unit.visits;
        hot().any(shows_items) && !hot().any(is_filling_up)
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
        match self.exit.take() {
            Some((Flow::Call(_) | Flow::IndirectCall, call, slot)) => {
                nest.call(call, slot, self.has_plain_exponent, totals);
            }
            Some((Flow::Return, _, slot)) => is_entered = nest.come_back(slot, traits.reads_result, totals),
            // Code that has not run in this call yet is a function that was jumped to, or the end of a detour.
            Some((Flow::Branch(_) | Flow::Jump(_), jump, _)) if address <= jump.start => {
                is_entered = traits.frame != nest.frame() || !self.spans.learn(address..jump.end);
            }
            _ => {}
        }
        traits.frame = nest.frame();
        nest.move_to(&self.spans, self.spans.innermost(address, &mut traits.span), is_entered, totals);

        let digests = Digests::of(step);
        let length = step.block.instructions.len() as u64;
        let string_bytes = if step.block.is_string { step.elements * traits.element_bytes } else { 0 };
        let is_fresh = traits.products > 0 && self.products.insert(digests.operands);
        totals.steps += 1;
        totals.executed += length;
        totals.instructions += length + string_bytes / STRING_BYTES;
        totals.linkage += traits.linkage;
        totals.checks += traits.checks;
        totals.products += traits.computed_stores + if is_fresh { traits.products } else { 0 };
        totals.loaded_bytes += traits.loaded_bytes * step.elements;
        totals.loads += traits.loads;
        totals.inputs = totals.inputs.wrapping_add(digests.inputs);
        totals.data = totals.data.wrapping_add(digests.data);

        nest.follows_stores = totals.executed <= SHORT_INSTRUCTIONS;
        for (index, (site, &start)) in step.block.sites.iter().zip(step.addresses).enumerate() {
            let bytes = start..start.saturating_add(u64::from(site.size) * step.elements);
            if !traits.is_in_frame(index) {
                totals.addresses =
                    totals.addresses.wrapping_add(if site.kind.reads() { blocks::mix(start) } else { 0 });
                self.lines.touch(bytes.clone(), site.kind, totals.steps, nest);
            }
            if nest.follows_stores {
                self.stores.access(bytes, site.kind, totals.steps, nest);
            }
        }
        self.has_plain_exponent = digests.has_plain_exponent;
        self.exit = Some((traits.flow, traits.last.clone(), step.addresses.last().copied().unwrap_or(0)));
    }
}
