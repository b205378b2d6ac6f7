//! Tells apart the reasons for which an instruction waits for memory, so that each wait has one cause.

use std::collections::BTreeMap;

use whyslow_profile::{Limit, LocationId};

use super::cost::Cost;
use super::evidence::Evidence;
use super::grouping::Scope;
use crate::sampled::AccessSample;
use crate::traces::modelling::{ByLimit, InstructionStalls, LEVELS, MISSES, sum_of};
use crate::weights::sums;
use crate::{MissCounts, format};

pub const LINE_BYTES: f64 = whyslow_profile::LINE_BYTES as f64;
const MOSTLY: f64 = 0.6;
/// A stride wastes a line if it uses no more of it than this.
const LITTLE_OF_A_LINE: f64 = 24.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MissKind {
    Conflict,
    Stride,
    Translation,
    Store,
    Stream,
    Scatter,
}

impl<'e, 'a> Evidence<'e, 'a> {
    fn miss_kind(&self, location: LocationId) -> MissKind {
        let is_mostly =
            |costs: &ByLimit, limit: Limit| costs[limit as usize] > MOSTLY * sum_of(costs, &MISSES);
        let Some(access) = self.modelled(location).filter(|access| sum_of(&access.cycles, &MISSES) > 0.0)
        else {
            // Samples show no pattern in the addresses.
            let mut sampled = self.sampled.iter().filter_map(|stalls| stalls.instructions.get(&location));
            let is_translation = sampled.all(|samples| is_mostly(&samples.ns, Limit::Tlb));
            return if is_translation { MissKind::Translation } else { MissKind::Scatter };
        };
        let (misses, all) = (&access.misses, access.misses.all());
        // A short trace sees many lines for the first time, and can only guess that they come from DRAM.
        let [walks, dram] = [Limit::Tlb, Limit::Dram].map(|limit| access.cycles[limit as usize]);
        let is_translation = walks > (MOSTLY * (sum_of(&access.cycles, &MISSES) - dram)).max(dram / 2.0);
        let stride = self.access(location).and_then(|access| access.stride).filter(|stride| *stride != 0);
        let wastes_lines =
            stride.is_some() && misses.used_bytes < LITTLE_OF_A_LINE * all && misses.dependent < MOSTLY * all;
        // Traces that end before the first pass does show the stride, and only guess at the rest.
        let is_first_pass = self.access(location).is_some_and(|access| 2 * access.lines > access.count);
        if misses.conflicts > MOSTLY * all {
            MissKind::Conflict
        } else if wastes_lines && (!is_translation || is_first_pass || self.returns_to_lines(access)) {
            MissKind::Stride
        } else if is_translation {
            MissKind::Translation
        } else if is_mostly(&access.cycles, Limit::Stores) {
            MissKind::Store
        } else if misses.is_prefetched() {
            MissKind::Stream
        } else {
            MissKind::Scatter
        }
    }

    /// It comes back for more of each line later, as a walk down the columns of a matrix does.
    pub fn returns_to_lines(&self, access: &InstructionStalls) -> bool {
        let at_once = access.misses.used_bytes / access.misses.all().max(f64::MIN_POSITIVE);
        self.access(access.location)
            .is_some_and(|count| count.used_bytes as f64 >= 1.9 * at_once * count.lines as f64)
    }

    /// Each cost has the modelled misses of its instructions with it.
    pub fn waiting_for_memory(&self, kind: MissKind) -> Vec<(Cost<'e, 'a>, MissCounts)> {
        let kinds = std::cell::RefCell::new(BTreeMap::new());
        let is_of_kind = |location| {
            *kinds.borrow_mut().entry(location).or_insert_with(|| self.miss_kind(location)) == kind
        };
        let with_misses = |cost: Cost<'e, 'a>| {
            let mut misses = MissCounts::default();
            cost.instructions()
                .into_iter()
                .filter_map(|location| self.modelled(location))
                .for_each(|access| misses.merge(access.misses));
            (cost, misses)
        };
        let costs = self.columns(Scope::Function, |_, column| {
            column.is_any_of(&MISSES) && column.instruction.is_some_and(is_of_kind)
        });
        costs.into_iter().map(with_misses).collect()
    }

    pub fn sampled_loads(&self) -> &'e [AccessSample<'a>] {
        self.sampled
            .iter()
            .map(|stalls| &stalls.loads[..])
            .find(|loads| !loads.is_empty())
            .unwrap_or_default()
    }

    /// The waits of the instructions whose sampled latency is mostly from loads that are wanted, with those loads.
    pub fn waiting_for_loads(
        &self,
        is_wanted: impl Fn(&AccessSample<'a>) -> bool,
    ) -> Vec<(Cost<'e, 'a>, Vec<AccessSample<'a>>)> {
        let vote = |seen: &AccessSample<'a>| {
            (seen.location, if is_wanted(seen) { seen.latency() } else { -seen.latency() })
        };
        let votes = sums(self.sampled_loads().iter().map(vote));
        let with_loads = |cost: Cost<'e, 'a>| {
            let locations = cost.instructions();
            let loads = self
                .sampled_loads()
                .iter()
                .filter(|seen| is_wanted(seen) && locations.contains(&seen.location));
            (cost, loads.copied().collect())
        };
        let costs = self.columns(Scope::Function, |_, column| {
            (column.is_any_of(&MISSES) || column.is_any_of(&[Limit::L1, Limit::Locked]))
                && column
                    .instruction
                    .is_some_and(|location| votes.get(&location).is_some_and(|vote| *vote > 0.0))
        });
        costs.into_iter().map(with_loads).collect()
    }

    /// The level that a cost waits for most: 1 for L2, up to 3 for DRAM.
    pub fn serving_level(&self, cost: &Cost, misses: &MissCounts) -> usize {
        let shares = LEVELS.map(|level| cost.share_in(|column| column.limit == Some(level)));
        // A store waits for its turn in the queue, and only its line for a level.
        let weights = if shares.iter().sum::<f64>() >= 0.25 {
            shares
        } else {
            [misses.l2, 4.0 * misses.l3, 20.0 * misses.dram]
        };
        (1..=3).max_by(|a, b| weights[a - 1].total_cmp(&weights[b - 1])).unwrap_or(3)
    }

    /// Such as "main memory (about 300 cycles away)".
    pub fn level_words(&self, level: usize) -> String {
        let name = ["the L1 cache", "the L2 cache", "the L3 cache", "main memory"][level];
        let cycles = self.machine().and_then(|machine| machine.latency_cycles.get(level));
        cycles.map_or(name.into(), |cycles| format!("{name} (about {cycles:.0} cycles away)"))
    }

    /// The size of the cache at `level`, such as "32 KB".
    pub fn cache_words(&self, level: usize) -> Option<String> {
        Some(format::bytes(*self.machine()?.cache_bytes.get(level)? as f64))
    }

    /// How much data the access goes through, where that is, and what the caches hold. `level` serves its misses.
    pub fn data_words(&self, access: &InstructionStalls, level: usize) -> Option<String> {
        let bytes = Some(access.misses.extent_bytes / access.misses.all()).filter(|bytes| *bytes > 0.0)?;
        let extent = extent_words(bytes, level, &self.machine()?.cache_bytes)?;
        let range = self
            .access(access.location)
            .and_then(|count| count.ranges.iter().max_by_key(|range| range.count));
        let name = range.map(|range| format!(" (the worst access is to {})", range.name)).unwrap_or_default();
        Some(format!(
            "The data come to {extent}{name}; L2 holds {}, and L3 about {} here.",
            self.cache_words(1)?,
            self.cache_words(2)?
        ))
    }
}

/// The size of the data is estimated from a trace, so the level that the measured time points to overrules it.
fn extent_words(bytes: f64, level: usize, cache_bytes: &[u64]) -> Option<String> {
    let is_more = bytes < *cache_bytes.get(level - 1)? as f64;
    // A cache that serves most of the accesses holds most of the data.
    let is_less = cache_bytes.get(level).is_some_and(|held| bytes > 2.0 * *held as f64);
    let size = format::bytes(bytes);
    (!is_less).then(|| {
        if is_more { format!("more than the {size} that a trace saw") } else { format!("about {size}") }
    })
}

#[test]
fn a_size_never_contradicts_the_serving_level() {
    let words =
        |megabytes: f64, level| extent_words(megabytes * 1048576.0, level, &[1 << 15, 1 << 20, 8 << 20]);
    assert_eq!(words(10.0, 1), None);
    assert_eq!(words(1.0, 1).unwrap(), "about 1 MB");
    assert_eq!(words(4.0, 3).unwrap(), "more than the 4 MB that a trace saw");
    assert_eq!(words(100.0, 3).unwrap(), "about 100 MB");
}
