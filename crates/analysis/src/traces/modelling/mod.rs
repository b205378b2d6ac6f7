//! Joins the model's results with the timer samples.
//!
//! The model gives each function's cycles per instruction, the bursts give its instructions, and the samples its
//! time. Together they say how well the model fits that function, and its time is divided accordingly.

mod loops;
mod spots;

use std::hash::Hash;
use std::ops::Range;

pub(crate) use loops::LoopEvidence;
use rustc_hash::{FxHashMap, FxHashSet};
pub use spots::MissCounts;
pub(crate) use spots::{Cost, Spot};
use whyslow_profile::{
    Burst, FunctionId, Location, LocationId, Machine, Modelled, ModelledBlock, ModelledInstruction, ModuleId,
    ThreadId,
};

use super::totals::MIN_FUNCTION_SHARE;
use super::{Traces, covers, merged};
use crate::topdown::{Breakdown, Cycles, Division, shared_cycles};

/// A sample for a slow instruction lands within this distance of its start.
const SKID_BYTES: u64 = 16;

/// A function with enough time to be judged alone, or `None` for all the others together.
pub(crate) type Group = Option<FunctionId>;

pub(crate) struct Modelling<'t, 's, 'a> {
    traces: &'t Traces<'s, 'a>,
    pub machine: &'a Machine,
    bursts: Vec<ModelledBurst<'a>>,
    /// For each location.
    groups: Vec<Group>,
    /// By how much a group's own fit differs from that of the bursts that it ran in.
    corrections: FxHashMap<Group, f64>,
    /// The code at and just after each access that misses L2 or the TLB. Sorted and disjoint.
    near_misses: Vec<(ModuleId, Range<u64>)>,
    everywhere: FxHashMap<Group, Seen>,
    pub divisions: FxHashMap<Group, Division>,
    pub spots: Vec<Spot>,
    /// Largest first.
    pub loops: Vec<LoopEvidence<'a>>,
}

struct ModelledBurst<'a> {
    burst: &'a Burst,
    modelled: &'a Modelled,
    /// What one execution in its windows stands for in the run.
    scale: f64,
    /// The model's time over the measured time, if it was timed.
    fit: Option<f64>,
}

/// Some code, in some bursts.
#[derive(Clone, Copy, Default)]
struct Seen {
    cycles: Cycles,
    /// The part of `cycles` that is from timed bursts, and the measured cycles that those had for it.
    timed: f64,
    measured: f64,
}

impl Seen {
    fn add(&mut self, burst: &ModelledBurst, block: &ModelledBlock) {
        self.cycles.add(block, burst.scale);
        if let Some(fit) = burst.fit {
            self.timed += burst.scale * shared_cycles(block);
            self.measured += burst.scale * shared_cycles(block) / fit;
        }
    }

    fn fit(&self) -> Option<f64> {
        (self.measured > 0.0).then(|| self.timed / self.measured)
    }
}

impl<'t, 's, 'a> Modelling<'t, 's, 'a> {
    /// `None` if no selected burst was modelled.
    pub fn new(traces: &'t Traces<'s, 'a>) -> Option<Self> {
        let mut modelling = Self::of_time_alone(traces)?;
        modelling.spots = modelling.pool_spots();
        modelling.loops = modelling.pool_loops();
        Some(modelling)
    }

    /// Without `spots` and `loops`, which are most of the work.
    pub fn of_time_alone(traces: &'t Traces<'s, 'a>) -> Option<Self> {
        let profile = traces.selection.profile;
        let machine = profile.bursts.iter().find_map(|burst| burst.modelled.as_ref()?.machine.as_ref())?;
        let weight: f64 = traces.bursts.iter().map(|weighed| weighed.weight).sum();
        let modelled = |weighed: &super::Weighed<'a>| {
            let (burst, modelled) = (weighed.burst, weighed.burst.modelled.as_ref()?);
            let instructions: f64 = modelled.blocks.iter().map(|block| f64::from(block.instructions)).sum();
            let cycles: f64 = modelled.blocks.iter().map(shared_cycles).sum();
            let fit = burst
                .rate
                .zip(traces.clock_hz)
                .map(|(rate, clock)| rate * cycles / instructions * 1e9 / clock.value);
            let scale =
                weighed.scale * burst.instructions as f64 / instructions * traces.user_ns / weight.max(1.0);
            (cycles > 0.0 && scale.is_finite()).then_some(ModelledBurst {
                burst,
                modelled,
                scale,
                fit: fit.filter(|fit| fit.is_normal()),
            })
        };
        let bursts: Vec<_> = traces.bursts.iter().filter_map(modelled).collect();
        bursts.first()?;
        let times = traces.user_ns_by(|_, location| traces.selection.function_at(location));
        let hot: FxHashSet<_> = times
            .into_iter()
            .filter(|(_, ns)| *ns >= traces.user_ns * MIN_FUNCTION_SHARE)
            .map(|(id, _)| id)
            .collect();
        let group =
            |location| Some(traces.selection.function_at(location)).filter(|function| hot.contains(function));
        let groups = (0..profile.locations.len() as LocationId).map(group).collect();
        let misses_far = |own: &&ModelledInstruction| {
            own.misses.is_some_and(|misses| misses.l3 + misses.dram + misses.page_walks > 0)
        };
        let after = |own: &ModelledInstruction| {
            let Location { module, address } = profile.locations[own.location as usize];
            (module, address..address.saturating_add(SKID_BYTES))
        };
        let near_misses = merged(
            bursts.iter().flat_map(|own| &own.modelled.instructions).filter(misses_far).map(after).collect(),
        );
        let (corrections, everywhere, divisions, spots, loops) = Default::default();
        let mut modelling = Modelling {
            traces,
            machine,
            bursts,
            groups,
            near_misses,
            corrections,
            everywhere,
            divisions,
            spots,
            loops,
        };
        modelling.divide_groups();
        Some(modelling)
    }

    pub fn group_at(&self, location: LocationId) -> Group {
        self.groups[location as usize]
    }

    pub fn is_timed(&self) -> bool {
        self.bursts.iter().any(|burst| burst.fit.is_some())
    }

    /// Of all the selected threads and times.
    pub fn fit(&self) -> Option<f64> {
        let (timed, measured) = self
            .everywhere
            .values()
            .fold((0.0, 0.0), |sums, seen| (sums.0 + seen.timed, sums.1 + seen.measured));
        Seen { timed, measured, ..Seen::default() }.fit()
    }

    pub fn whole(&self) -> Breakdown {
        let mut whole = Breakdown::default();
        self.divisions.values().for_each(|division| whole.merge(&division.breakdown));
        whole
    }

    /// The share of the core's slots that its other hardware thread took.
    pub fn sibling_share(&self) -> f64 {
        self.bursts.iter().map(|own| f64::from(own.modelled.sibling_share)).sum::<f64>()
            / self.bursts.len() as f64
    }

    /// The loads and stores whose data were seen to be denormal numbers.
    pub fn denormals(&self) -> Vec<LocationId> {
        self.bursts.iter().flat_map(|own| &own.modelled.denormals).copied().collect()
    }

    /// The threads that have met denormal numbers.
    pub fn threads_with_denormals(&self) -> FxHashSet<ThreadId> {
        self.bursts.iter().filter(|own| own.modelled.met_denormals).map(|own| own.burst.thread).collect()
    }

    fn seen_by<K: Hash + Eq>(&self, key: impl Fn(&Burst, LocationId) -> K) -> FxHashMap<K, Seen> {
        let mut seen = FxHashMap::<_, Seen>::default();
        for burst in &self.bursts {
            for block in &burst.modelled.blocks {
                seen.entry(key(burst.burst, block.location)).or_default().add(burst, block);
            }
        }
        seen
    }

    /// The code's own fit over that of its bursts, less what chance could have made of it.
    fn correction(&self, seen: &Seen, ns: f64, is_inside: &dyn Fn(LocationId) -> bool) -> f64 {
        let corrected = || {
            let throughput = self.traces.throughput_of(is_inside, ns)?;
            let own_fit = throughput.ipc?.value * seen.cycles.shared / seen.cycles.instructions;
            let samples = ns / self.traces.user_ns * self.traces.user_samples.len() as f64;
            let chance = (throughput.instructions.sampling_error / 2.0).hypot(1.0 / samples.sqrt());
            let difference = (own_fit / seen.fit()?).ln();
            Some((difference - difference.clamp(-chance, chance)).exp()).filter(|factor| factor.is_normal())
        };
        corrected().unwrap_or(1.0)
    }

    /// By `key`, the share of the samples that fall at or just after a miss.
    fn at_misses<K: Hash + Eq + Copy>(&self, key: impl Fn(LocationId) -> K) -> FxHashMap<K, f64> {
        let is_near = |location: LocationId| {
            covers(&self.near_misses, self.traces.selection.profile.locations[location as usize])
        };
        let times = self.traces.user_ns_by(|_, location| (key(location), is_near(location)));
        let share =
            |(&(key, _), ns): (&(K, bool), &f64)| (key, ns / (ns + times.get(&(key, false)).unwrap_or(&0.0)));
        times.iter().filter(|((_, is_near), _)| *is_near).map(share).collect()
    }

    fn divide_groups(&mut self) {
        self.everywhere = self.seen_by(|_, location| self.group_at(location));
        let times = self.traces.user_ns_by(|_, location| self.group_at(location));
        for (group, seen) in &self.everywhere {
            let ns = times.get(group).copied().unwrap_or(0.0);
            self.corrections
                .insert(*group, self.correction(seen, ns, &|location| self.group_at(location) == *group));
        }
        self.divisions =
            self.divide(|_, _| ()).into_iter().map(|(((), group), division)| (group, division)).collect();
    }

    /// `key` sorts bursts and samples by their thread and time. Each key's own bursts serve it where they can.
    fn divide<K: Hash + Eq + Copy>(&self, key: impl Fn(ThreadId, u64) -> K) -> Vec<((K, Group), Division)> {
        let nearby =
            self.seen_by(|burst, location| (key(burst.thread, burst.paused.end_ns), self.group_at(location)));
        let times = self.traces.user_ns_by(|sample, location| {
            self.traces
                .selection
                .has_location(location)
                .then(|| (key(sample.thread, sample.time_ns), self.group_at(location)))
        });
        let at_misses = self.at_misses(|location| self.group_at(location));
        let divide = |(slice, ns): (Option<(K, Group)>, f64)| {
            let (slice @ (_, group), none) = (slice?, Seen::default());
            let everywhere = self.everywhere.get(&group).unwrap_or(&none);
            let seen = nearby.get(&slice).filter(|seen| seen.fit().is_some()).unwrap_or(everywhere);
            let fit = seen.fit().map(|fit| fit * self.corrections.get(&group).unwrap_or(&1.0));
            Some((
                slice,
                seen.cycles.divide(ns, fit, at_misses.get(&group).copied().unwrap_or(0.0), self.machine),
            ))
        };
        times.into_iter().filter_map(divide).collect()
    }

    /// In order of `key`, which is of a thread and a time.
    pub fn slices<K: Hash + Ord + Copy>(&self, key: impl Fn(ThreadId, u64) -> K) -> Vec<(K, Breakdown)> {
        let mut slices = std::collections::BTreeMap::<K, Breakdown>::new();
        for ((key, _), division) in self.divide(key) {
            slices.entry(key).or_default().merge(&division.breakdown);
        }
        slices.into_iter().collect()
    }
}
