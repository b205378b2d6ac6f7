//! Tells apart the reasons for which an instruction waits for memory, so that each wait has one cause.

use whyslow_profile::Limit;

use super::evidence::{Culprit, Evidence};
use crate::MissCounts;
use crate::format;
use crate::traces::Spot;

pub const LINE_BYTES: f64 = 64.0;
const WAITS: [Limit; 5] = [Limit::L2, Limit::L3, Limit::Dram, Limit::Tlb, Limit::Stores];
const MOSTLY: f64 = 0.6;
/// A stride wastes a line if it uses no more of it than this.
const LITTLE_OF_A_LINE: f64 = 24.0;
/// How many times as many scattered misses as streamed ones leave a stream no room.
const CROWDING: f64 = 4.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MissKind {
    Conflict,
    Stride,
    Translation,
    Store,
    Stream,
    Scatter,
}

impl MissCounts {
    pub(super) fn is_prefetched(&self) -> bool {
        self.prefetched > MOSTLY * self.all()
    }
}

impl<'e, 'a> Evidence<'e, 'a> {
    pub fn miss_kind(&self, spot: &Spot) -> MissKind {
        let (misses, all) = (&spot.misses, spot.misses.all());
        let has = |limit: Limit| spot.cost(&[limit]).ns > MOSTLY * spot.cost(&WAITS).ns;
        let stride =
            self.access(spot.location).and_then(|access| access.stride).filter(|stride| *stride != 0);
        let wastes_lines =
            stride.is_some() && misses.used_bytes < LITTLE_OF_A_LINE * all && misses.dependent < MOSTLY * all;
        match () {
            _ if misses.conflicts > MOSTLY * all => MissKind::Conflict,
            _ if wastes_lines && (!has(Limit::Tlb) || self.returns_to_lines(spot)) => MissKind::Stride,
            _ if has(Limit::Tlb) => MissKind::Translation,
            _ if has(Limit::Stores) => MissKind::Store,
            _ if misses.is_prefetched() && !self.is_crowded_out(spot) => MissKind::Stream,
            _ => MissKind::Scatter,
        }
    }

    /// A thin stream waits because the scattered misses beside it have taken all the room for misses.
    fn is_crowded_out(&self, stream: &Spot) -> bool {
        let beside = self.spots.iter().filter(|spot| spot.function == stream.function);
        let far_misses = |is_prefetched: bool| {
            let alike = beside.clone().filter(|spot| spot.misses.is_prefetched() == is_prefetched);
            alike.map(|spot| spot.misses.l3 + spot.misses.dram).sum::<f64>()
        };
        far_misses(false) > CROWDING * far_misses(true)
    }

    /// It comes back for more of each line later, as a walk down the columns of a matrix does.
    pub fn returns_to_lines(&self, spot: &Spot) -> bool {
        let at_once = spot.misses.used_bytes / spot.misses.all().max(f64::MIN_POSITIVE);
        self.access(spot.location)
            .is_some_and(|access| access.used_bytes as f64 >= 1.9 * at_once * access.lines as f64)
    }

    /// Each culprit has its misses with it. The time saved is that of having the data, and its page, at hand.
    pub fn waiting_for_memory(&self, kind: MissKind) -> Vec<(Culprit<'e, 'a>, MissCounts)> {
        let with_misses = |mut culprit: Culprit<'e, 'a>| {
            let mut misses = MissCounts::default();
            culprit.spots.iter().for_each(|spot| misses.merge(spot.misses));
            // What a replay with no misses saves has the translations in it.
            let [data, pages] = [&[Limit::L2, Limit::L3, Limit::Dram, Limit::Stores][..], &[Limit::Tlb]]
                .map(|limits| culprit.spots.iter().map(|spot| spot.cost(limits).saved_ns).sum::<f64>());
            culprit.cost.saved_ns = if kind == MissKind::Translation { pages } else { data.max(pages) };
            (culprit, misses)
        };
        self.culprits(&WAITS, |spot| self.miss_kind(spot) == kind).into_iter().map(with_misses).collect()
    }

    /// The level that the culprit's function waits for most: 1 for L2, up to 3 for DRAM.
    pub fn serving_level(&self, culprit: &Culprit) -> usize {
        use crate::Node;
        let spot = culprit.spots[0];
        // The function's breakdown has been set right by measured time, and the spot's own costs have not.
        let fitted = self
            .functions
            .get(&spot.function)
            .map(|own| [Node::L2, Node::L3, Node::Dram].map(|node| own.ns(node)));
        let counts = [spot.misses.l2, 4.0 * spot.misses.l3, 20.0 * spot.misses.dram];
        let weights =
            fitted.filter(|times| times.iter().sum::<f64>() >= culprit.cost.ns / 4.0).unwrap_or(counts);
        (1..=3).max_by(|a, b| weights[a - 1].total_cmp(&weights[b - 1])).unwrap_or(3)
    }

    /// Such as "main memory (about 300 cycles away)".
    pub fn level_words(&self, level: usize) -> String {
        let name = ["the L1 cache", "the L2 cache", "the L3 cache", "main memory"][level];
        let cycles = self.machine.and_then(|machine| machine.latency_cycles.get(level));
        cycles.map_or(name.into(), |cycles| format!("{name} (about {cycles:.0} cycles away)"))
    }

    /// The size of the cache at `level`, such as "32 KB".
    pub fn cache_words(&self, level: usize) -> Option<String> {
        Some(format::bytes(*self.machine?.cache_bytes.get(level)? as f64))
    }

    /// How much data the spot goes through, where that is, and what the caches hold. `level` serves its misses.
    pub fn data_words(&self, spot: &Spot, level: usize) -> Option<String> {
        let bytes = Some(spot.misses.extent_bytes / spot.misses.all()).filter(|bytes| *bytes > 0.0)?;
        // A trace shows only a part of the data, and the measured time can tell that there is more.
        let is_more = bytes < *self.machine?.cache_bytes.get(level - 1)? as f64;
        let extent = format!("{} {}", if is_more { "at least" } else { "about" }, format::bytes(bytes));
        let range = self
            .access(spot.location)
            .and_then(|access| access.ranges.iter().max_by_key(|range| range.count));
        let name = range.map(|range| format!(" (the worst access is to {})", range.name)).unwrap_or_default();
        Some(format!(
            "The data come to {extent}{name}; L2 holds {}, and L3 about {} here.",
            self.cache_words(1)?,
            self.cache_words(2)?
        ))
    }
}
