//! What single instructions missed, mispredicted and cost, over the whole run.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{FunctionId, Limit, LocationId, Misses, ModelledBlock};

use super::Modelling;
use crate::topdown::is_miss;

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

    pub(crate) fn times(mut self, factor: f64) -> Self {
        self.fields().into_iter().for_each(|field| *field *= factor);
        self
    }

    pub(crate) fn merge(&mut self, mut other: MissCounts) {
        self.fields().into_iter().zip(other.fields()).for_each(|(own, more)| *own += *more);
    }
}

/// CPU time that was spent waiting for something, and how much would be saved without that limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    pub ns: f64,
    pub saved_ns: f64,
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Cost>>(costs: I) -> Cost {
        costs.fold(Cost::default(), |sum, cost| Cost {
            ns: sum.ns + cost.ns,
            saved_ns: sum.saved_ns + cost.saved_ns,
        })
    }
}

/// One instruction. The counts are of the stretches in which it was among those that stalled most.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spot {
    pub location: LocationId,
    pub function: FunctionId,
    pub executions: f64,
    pub mispredicts: f64,
    pub misses: MissCounts,
    /// By `Limit`.
    pub costs: [Cost; Limit::COUNT],
    /// The taken branches that most often lead up to its misses or mispredicts, oldest first.
    pub path: Vec<LocationId>,
    /// The store that its loads are blocked by or alias with.
    pub store: Option<LocationId>,
}

impl Spot {
    pub fn cost(&self, limits: &[Limit]) -> Cost {
        limits.iter().map(|limit| self.costs[*limit as usize]).sum()
    }
}

impl Modelling<'_, '_, '_> {
    /// In order of location.
    pub(super) fn pool_spots(&self) -> Vec<Spot> {
        // Each with the most events that any one burst had there.
        let mut spots = FxHashMap::<LocationId, (Spot, f64)>::default();
        for burst in &self.bursts {
            for own in burst
                .modelled
                .instructions
                .iter()
                .filter(|own| self.traces.selection.has_location(own.location))
            {
                let (location, scale) = (own.location, burst.scale);
                let (spot, most_events) = spots.entry(location).or_insert_with(|| {
                    (
                        Spot {
                            location,
                            function: self.traces.selection.function_at(location),
                            ..Spot::default()
                        },
                        0.0,
                    )
                });
                let misses = MissCounts::of(&own.misses.unwrap_or_default()).times(scale);
                spot.executions += scale * f64::from(own.executions);
                spot.mispredicts += scale * f64::from(own.mispredicts);
                spot.misses.merge(misses);
                spot.store = own.store.or(spot.store);
                let events = misses.all() + scale * f64::from(own.mispredicts);
                if events > *most_events {
                    (spot.path, *most_events) = (own.path.clone(), events);
                }
                let division = self.divisions.get(&self.group_at(location)).copied().unwrap_or_default();
                for stall in &own.stalls {
                    let ns = scale
                        * if is_miss(stall.limit()) {
                            division.ns_per_miss_cycle
                        } else {
                            division.ns_per_cycle
                        };
                    let cost = &mut spot.costs[stall.limit() as usize];
                    cost.ns += ns * f64::from(stall.cycles);
                    cost.saved_ns += ns * f64::from(stall.saved);
                }
            }
        }
        let mut spots: Vec<_> = spots.into_values().map(|(spot, _)| spot).collect();
        spots.sort_by_key(|spot| spot.location);
        keep_within(&mut spots, &self.time_of_bursts_by_function());
        spots
    }

    /// For each function, the measured time that the bursts in which it stalls stand for.
    fn time_of_bursts_by_function(&self) -> FxHashMap<FunctionId, f64> {
        let mut times = FxHashMap::default();
        for burst in &self.bursts {
            let ns_of = |block: &ModelledBlock| {
                let group = self.group_at(block.location);
                let share = burst.scale * f64::from(block.cycles) / self.everywhere.get(&group)?.cycles.total;
                Some(share * self.divisions.get(&group)?.breakdown.total_ns()).filter(|ns| ns.is_finite())
            };
            let ns: f64 = burst.modelled.blocks.iter().filter_map(ns_of).sum();
            let stalling = burst.modelled.instructions.iter().map(|own| own.location);
            let functions = FxHashSet::from_iter(stalling.map(|at| self.traces.selection.function_at(at)));
            functions.into_iter().for_each(|function| *times.entry(function).or_default() += ns);
        }
        times
    }
}

/// An instruction is blamed for the cycles of the functions that it holds up, at its own function's time for a cycle.
/// That can come to more time than all of them took.
fn keep_within(spots: &mut [Spot], most_ns: &FxHashMap<FunctionId, f64>) {
    let mut sums = FxHashMap::<FunctionId, f64>::default();
    for spot in &*spots {
        *sums.entry(spot.function).or_default() += spot.costs.iter().copied().sum::<Cost>().ns;
    }
    for spot in spots {
        let factor = (most_ns[&spot.function] / sums[&spot.function]).min(1.0);
        spot.costs = spot.costs.map(|cost| Cost { ns: cost.ns * factor, saved_ns: cost.saved_ns * factor });
    }
}

#[test]
fn a_function_costs_no_more_than_the_time_that_it_ran_in() {
    let spot = |function: FunctionId, ns: f64| {
        let mut spot = Spot { function, ..Spot::default() };
        spot.costs[Limit::Locked as usize] = Cost { ns, saved_ns: ns / 2.0 };
        spot
    };
    let mut spots = [spot(1, 600.0), spot(1, 200.0), spot(2, 50.0), spot(3, 0.0)];
    keep_within(&mut spots, &FxHashMap::from_iter([(1, 200.0), (2, 200.0), (3, 0.0)]));
    let costs = spots.map(|spot| spot.cost(&[Limit::Locked])).map(|cost| [cost.ns, cost.saved_ns]);
    assert_eq!(costs, [[150.0, 75.0], [50.0, 25.0], [50.0, 25.0], [0.0, 0.0]]);
}
