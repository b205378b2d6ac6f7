//! Divides the sampled time of each hot loop and function by the model's cycles.
//!
//! The model gives the code's cycles per instruction, the bursts give its instructions, and the samples its time.
//! Together they say how well the model fits that code, and its time is divided accordingly.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use whyslow_profile::{Burst, FunctionId, Location, LocationId, Machine, ModelledInstruction, ThreadId};

use super::bursts::{BlockSums, ModelledBurst, modelled_bursts};
use super::divide::Division;
use super::instructions::{self, InstructionStalls};
use super::loops::{self, HotLoop, LoopEvidence};
use super::roofline::Roofline;
use crate::Breakdown;
use crate::traces::totals::MIN_FUNCTION_SHARE;
use crate::traces::{Tally, Traces, covers, merged};
use crate::weights::{fraction, sums};

/// A sample for a slow instruction lands within this distance of its start.
const SKID_BYTES: u64 = 16;

/// Code whose time is divided as one. All else is a sum of groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Group {
    /// `None` for all those with too little time to be judged alone.
    pub function: Option<FunctionId>,
    /// Its position in `Modelling::loops`.
    pub hot_loop: Option<usize>,
}

pub(crate) struct Modelling<'t, 'a> {
    traces: &'t Traces<'t, 'a>,
    pub machine: &'a Machine,
    bursts: Vec<ModelledBurst<'a>>,
    groups: Vec<Group>,
    /// For each location, the position of its group.
    group_of: Vec<u32>,
    /// What each burst saw of each group.
    seen: Vec<(&'a Burst, Group, BlockSums)>,
    /// By how much a group's own fit differs from that of the bursts that it ran in.
    corrections: FxHashMap<Group, f64>,
    /// The share of a group's samples that fall at or just after an access that misses L2 or the TLB.
    at_misses: BTreeMap<Group, f64>,
    everywhere: FxHashMap<Group, BlockSums>,
    pub divisions: BTreeMap<Group, Division>,
    pub instructions: BTreeMap<LocationId, Box<InstructionStalls>>,
    pub loops: Vec<LoopEvidence<'a>>,
}

impl<'t, 'a> Modelling<'t, 'a> {
    /// `None` if no selected burst was modelled.
    pub fn new(traces: &'t Traces<'t, 'a>) -> Option<Self> {
        let mut modelling = Self::of_time_alone(traces)?;
        let mut instructions = instructions::pool(traces.selection, &modelling.bursts);
        for instruction in instructions.values_mut() {
            let division = modelling.divisions.get(&modelling.group_at(instruction.location));
            instruction.misses.move_levels(division.map_or(&[], |division| &division.moves));
        }
        modelling.instructions = instructions;
        Some(modelling)
    }

    /// Without `instructions`, which are most of the work.
    pub fn of_time_alone(traces: &'t Traces<'t, 'a>) -> Option<Self> {
        let (selection, profile) = (traces.selection, traces.selection.profile);
        let machine = profile.bursts.iter().find_map(|burst| burst.modelled.as_ref()?.machine.as_ref())?;
        let bursts = Some(modelled_bursts(traces)).filter(|bursts| !bursts.is_empty())?;
        let times = Vec::from_iter(traces.user_ns_by(|_, location| location));
        let loops = loops::hot_loops(traces, &bursts, machine, &times);
        let by_function = sums(times.iter().map(|(location, ns)| (selection.function_at(*location), *ns)));
        let mut is_hot = vec![false; profile.functions.len()];
        for (function, ns) in by_function {
            is_hot[function as usize] = ns >= traces.user_ns * MIN_FUNCTION_SHARE;
        }
        let in_loops = merged(loops.iter().flat_map(|found| found.code.iter().cloned()).collect());
        let (mut groups, mut positions) = (Vec::new(), FxHashMap::default());
        let position = |(id, location): (LocationId, &Location)| {
            let find_loop = || loops.iter().position(|found| found.contains(*location));
            let group = Group {
                function: Some(selection.function_at(id)).filter(|function| is_hot[*function as usize]),
                hot_loop: covers(&in_loops, *location).then(find_loop).flatten(),
            };
            *positions.entry(group).or_insert_with(|| {
                groups.push(group);
                groups.len() as u32 - 1
            })
        };
        let group_of: Vec<_> = (0..).zip(&profile.locations).map(position).collect();
        let mut seen = Vec::new();
        for burst in &bursts {
            let mut sums = FxHashMap::<_, BlockSums>::default();
            for block in &burst.modelled.blocks {
                sums.entry(group_of[block.location as usize]).or_default().add(burst, block);
            }
            seen.extend(sums.into_iter().map(|(group, sums)| (burst.burst, groups[group as usize], sums)));
        }
        let (corrections, at_misses, everywhere, divisions, instructions) = Default::default();
        let mut modelling = Modelling {
            traces,
            machine,
            bursts,
            groups,
            group_of,
            seen,
            corrections,
            at_misses,
            everywhere,
            divisions,
            instructions,
            loops,
        };
        modelling.divide_groups(&times);
        modelling.time_loops();
        Some(modelling)
    }

    pub fn group_at(&self, location: LocationId) -> Group {
        self.groups[self.group_of[location as usize] as usize]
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
        BlockSums { timed, measured, ..BlockSums::default() }.fit()
    }

    pub fn whole(&self) -> Breakdown {
        self.of(|_| true).0
    }

    /// The sum of some groups, and the model's time over the measured time in them.
    pub fn of(&self, is_wanted: impl Fn(&Group) -> bool) -> (Breakdown, Option<f64>) {
        let (mut sum, mut timed_ns, mut modelled_ns) = (Breakdown::default(), 0.0, 0.0);
        for (_, division) in self.divisions.iter().filter(|(group, _)| is_wanted(group)) {
            sum.merge(&division.breakdown);
            timed_ns += division.fit.map_or(0.0, |_| division.breakdown.total_ns());
            modelled_ns += division.fit.unwrap_or(0.0) * division.breakdown.total_ns();
        }
        (sum, (timed_ns > 0.0).then(|| modelled_ns / timed_ns))
    }

    /// Those whose first instruction `is_wanted`, largest first.
    pub fn hot_loops(&self, is_wanted: impl Fn(LocationId) -> bool) -> Vec<HotLoop<'a>> {
        let wanted = self.loops.iter().filter(|found| is_wanted(found.header));
        let roofline = self.roofline();
        let placed = |found: &HotLoop<'a>| HotLoop {
            roof: roofline
                .as_ref()
                .and_then(|roofline| roofline.place(found.arithmetic, found.iterations?, &found.breakdown)),
            ..found.clone()
        };
        let mut loops: Vec<_> = wanted.map(|found| placed(&found.shown)).collect();
        loops.sort_by(|a, b| b.breakdown.total_ns().total_cmp(&a.breakdown.total_ns()));
        loops
    }

    pub fn roofline(&self) -> Option<Roofline> {
        Roofline::new(self.machine, self.traces.clock_hz?.value)
    }

    /// The run's instructions, if they were counted.
    pub fn all_instructions(&self) -> Option<f64> {
        Some(self.traces.total()?.instructions.value)
    }

    /// The share of the core's slots that its other hardware thread took.
    pub fn sibling_share(&self) -> f64 {
        self.bursts.iter().map(|seen| f64::from(seen.modelled.sibling_share)).sum::<f64>()
            / self.bursts.len() as f64
    }

    /// The loads and stores whose data were seen to be denormal numbers.
    pub fn denormals(&self) -> Vec<LocationId> {
        self.bursts.iter().flat_map(|seen| &seen.modelled.denormals).copied().collect()
    }

    /// The threads that have met denormal numbers.
    pub fn threads_with_denormals(&self) -> Vec<ThreadId> {
        self.bursts.iter().filter(|seen| seen.modelled.met_denormals).map(|seen| seen.burst.thread).collect()
    }

    fn seen_by<K: Hash + Eq>(&self, key: impl Fn(&Burst, Group) -> K) -> FxHashMap<K, BlockSums> {
        let mut seen = FxHashMap::<_, BlockSums>::default();
        self.seen
            .iter()
            .for_each(|(burst, group, sums)| seen.entry(key(burst, *group)).or_default().merge(sums));
        seen
    }

    /// The code's own fit over that of its bursts, less what chance could have made of it.
    fn correction(
        &self,
        seen: &BlockSums,
        ran: &Tally,
        ns: f64,
        is_inside: &dyn Fn(LocationId) -> bool,
    ) -> f64 {
        let corrected = || {
            let throughput = self.traces.group_throughput(ran, ns, is_inside)?;
            let own_fit = throughput.ipc?.value * seen.cycles.shared / seen.cycles.instructions;
            let samples = ns / self.traces.user_ns * self.traces.user_samples.len() as f64;
            let chance = (throughput.instructions.sampling_error / 2.0).hypot(1.0 / samples.sqrt());
            let difference = (own_fit / seen.fit()?).ln();
            Some((difference - difference.clamp(-chance, chance)).exp()).filter(|factor| factor.is_normal())
        };
        corrected().unwrap_or(1.0)
    }

    fn divide_groups(&mut self, times: &[(LocationId, f64)]) {
        let locations = &self.traces.selection.profile.locations;
        let misses_far = |instruction: &&ModelledInstruction| {
            instruction.misses.is_some_and(|misses| misses.l3 > 0 || misses.dram > 0 || misses.page_walks > 0)
        };
        let after = |instruction: &ModelledInstruction| {
            let Location { module, address } = locations[instruction.location as usize];
            (module, address..address.saturating_add(SKID_BYTES))
        };
        let missing = self.bursts.iter().flat_map(|burst| &burst.modelled.instructions).filter(misses_far);
        let near_misses = merged(missing.map(after).collect());
        let by_group = sums(times.iter().map(|(location, ns)| (self.group_at(*location), *ns)));
        let near = times.iter().filter(|(location, _)| covers(&near_misses, locations[*location as usize]));
        self.at_misses = sums(near.map(|(location, ns)| {
            (self.group_at(*location), fraction(*ns, by_group[&self.group_at(*location)]))
        }));
        self.everywhere = self.seen_by(|_, group| group);
        let mut ran = self.traces.instructions_by(|location| self.group_of[location as usize]);
        for (position, group) in (0..).zip(&self.groups) {
            let Some((seen, ns)) = self.everywhere.get(group).zip(by_group.get(group)) else { continue };
            let is_inside = |location: LocationId| self.group_of[location as usize] == position;
            self.corrections.insert(
                *group,
                self.correction(seen, &ran.remove(&position).unwrap_or_default(), *ns, &is_inside),
            );
        }
        self.divisions =
            self.divide(|_, _| ()).into_iter().map(|(((), group), division)| (group, division)).collect();
    }

    fn time_loops(&mut self) {
        for index in 0..self.loops.len() {
            let (breakdown, fit) = self.of(|group| group.hot_loop == Some(index));
            let seen = self.everywhere.iter().filter(|(group, _)| group.hot_loop == Some(index));
            let (alone, shared) = seen.fold((0.0, 0.0), |sums, (_, seen)| {
                (sums.0 + seen.cycles.total, sums.1 + seen.cycles.shared)
            });
            let shown = &mut self.loops[index].shown;
            shown.breakdown = breakdown;
            shown.iterations = fit.zip(self.traces.clock_hz).map(|(fit, clock)| {
                breakdown.total_ns() * fit * clock.value / 1e9 / (shown.cycles * shared / alone)
            });
        }
    }

    /// `key` sorts bursts and samples by their thread and time. Each key's own bursts serve it where they can.
    fn divide<K: Hash + Eq + Copy>(&self, key: impl Fn(ThreadId, u64) -> K) -> Vec<((K, Group), Division)> {
        let nearby = self.seen_by(|burst, group| (key(burst.thread, burst.paused.end_ns), group));
        let times = self.traces.user_ns_by(|sample, location| {
            self.traces
                .selection
                .has_location(location)
                .then(|| (key(sample.thread, sample.time_ns), self.group_at(location)))
        });
        let divide = |(slice, ns): (Option<(K, Group)>, f64)| {
            let (slice @ (_, group), none) = (slice?, BlockSums::default());
            let everywhere = self.everywhere.get(&group).unwrap_or(&none);
            let seen = nearby.get(&slice).filter(|seen| seen.fit().is_some()).unwrap_or(everywhere);
            let fit = seen.fit().map(|fit| fit * self.corrections.get(&group).unwrap_or(&1.0));
            Some((
                slice,
                seen.cycles.divide(ns, fit, self.at_misses.get(&group).copied().unwrap_or(0.0), self.machine),
            ))
        };
        times.into_iter().filter_map(divide).collect()
    }

    /// In order of `key`, which is of a thread and a time.
    pub fn slices<K: Hash + Ord + Copy>(&self, key: impl Fn(ThreadId, u64) -> K) -> Vec<(K, Breakdown)> {
        let mut slices = BTreeMap::<K, Breakdown>::new();
        for ((key, _), division) in self.divide(key) {
            slices.entry(key).or_default().merge(&division.breakdown);
        }
        slices.into_iter().collect()
    }
}
