//! What single instructions missed, mispredicted and cost, over the whole run.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{FunctionId, LocationId, Misses};

use super::bursts::ModelledBurst;
use super::limits::ByLimit;
use crate::Selection;

/// The fields are those of [`Misses`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MissCounts {
    pub l2: f64,
    pub l3: f64,
    pub dram: f64,
    pub prefetched: f64,
    pub conflicts: f64,
    pub dependent: f64,
    pub stores: f64,
    pub used_bytes: f64,
    pub page_walks: f64,
    /// Summed over the misses.
    pub(crate) extent_bytes: f64,
}

impl MissCounts {
    /// The misses of L1.
    pub fn all(&self) -> f64 {
        self.l2 + self.l3 + self.dram
    }

    /// Most of them are in a pattern that the prefetcher follows.
    pub(crate) fn is_prefetched(&self) -> bool {
        self.prefetched > 0.6 * self.all()
    }

    fn of(misses: &Misses) -> Self {
        let counts = MissCounts {
            l2: misses.l2.into(),
            l3: misses.l3.into(),
            dram: misses.dram.into(),
            prefetched: misses.prefetched.into(),
            conflicts: misses.conflicts.into(),
            dependent: misses.dependent.into(),
            stores: misses.stores.into(),
            used_bytes: misses.used_bytes.into(),
            page_walks: misses.page_walks.into(),
            extent_bytes: 0.0,
        };
        MissCounts { extent_bytes: misses.extent_bytes as f64 * counts.all(), ..counts }
    }

    fn fields(&mut self) -> [&mut f64; 10] {
        let MissCounts {
            l2,
            l3,
            dram,
            prefetched,
            conflicts,
            dependent,
            stores,
            used_bytes,
            page_walks,
            extent_bytes,
        } = self;
        [l2, l3, dram, prefetched, conflicts, dependent, stores, used_bytes, page_walks, extent_bytes]
    }

    /// Applies `Division::moves`, so that the counts agree with the time.
    pub(super) fn move_levels(&mut self, moves: &[(usize, usize, f64)]) {
        let mut levels = [self.l2, self.l3, self.dram];
        for &(from, to, share) in moves {
            (levels[from], levels[to]) = (levels[from] * (1.0 - share), levels[to] + levels[from] * share);
        }
        [self.l2, self.l3, self.dram] = levels;
    }

    pub(crate) fn times(mut self, factor: f64) -> Self {
        self.fields().into_iter().for_each(|field| *field *= factor);
        self
    }

    pub(crate) fn merge(&mut self, mut other: MissCounts) {
        self.fields().into_iter().zip(other.fields()).for_each(|(sum, more)| *sum += *more);
    }
}

/// The counts are of the stretches in which it was among those that stalled most.
#[derive(Clone, Debug, Default)]
pub(crate) struct InstructionStalls {
    pub location: LocationId,
    pub function: FunctionId,
    pub executions: f64,
    pub mispredicts: f64,
    pub misses: MissCounts,
    /// The model's cycles on the critical path, and those that lifting each limit saved. They are not time: the
    /// account uses them to divide time that was sampled.
    pub cycles: ByLimit,
    pub saved: ByLimit,
    /// The taken branches that most often lead up to its misses or mispredicts, oldest first.
    pub path: Vec<LocationId>,
    /// The store that its loads are blocked by or alias with.
    pub store: Option<LocationId>,
    /// The most events that any one burst had here. That burst gave `path`.
    most_events: f64,
}

pub(super) fn pool(
    selection: &Selection,
    bursts: &[ModelledBurst],
) -> BTreeMap<LocationId, Box<InstructionStalls>> {
    let mut all = FxHashMap::default();
    for burst in bursts {
        for seen in burst.modelled.instructions.iter().filter(|seen| selection.has_location(seen.location)) {
            let (location, scale) = (seen.location, burst.scale);
            let function = selection.function_at(location);
            let sums = all
                .entry(location)
                .or_insert_with(|| Box::new(InstructionStalls { location, function, ..Default::default() }));
            let misses = MissCounts::of(&seen.misses.unwrap_or_default()).times(scale);
            sums.executions += scale * f64::from(seen.executions);
            sums.mispredicts += scale * f64::from(seen.mispredicts);
            sums.misses.merge(misses);
            sums.store = seen.store.or(sums.store);
            let events = misses.all() + scale * f64::from(seen.mispredicts);
            if events > sums.most_events {
                (sums.path, sums.most_events) = (seen.path.clone(), events);
            }
            for stall in &seen.stalls {
                sums.cycles[stall.limit() as usize] += scale * f64::from(stall.cycles);
                sums.saved[stall.limit() as usize] += scale * f64::from(stall.saved);
            }
        }
    }
    all.into_iter().collect()
}
