//! Instructions and IPC for the run, each thread and each function.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use whyslow_profile::{Burst, FunctionId, LocationId, Sample, ThreadId};

use super::{Tally, Traces, Weighed, covers, merged, timed};
use crate::estimate::{self, Estimate};
use crate::weights::fraction;
use crate::{heaviest_first, share};

/// A function with less of the user time is seen by too few bursts to estimate.
pub(super) const MIN_FUNCTION_SHARE: f64 = 0.01;
/// Work that moves no gauge is taken to run as fast as work that does. This allows for that, as a share of the count.
const GAUGE_ERROR: f64 = 0.17;
/// The instructions that unremarkable code runs in a nanosecond.
const ORDINARY_PER_NS: f64 = 2.0;

/// Instructions, and instructions per cycle of user time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throughput {
    pub instructions: Estimate,
    pub ipc: Option<Estimate>,
}

/// How lookahead itself fared.
#[derive(Clone, Debug, PartialEq)]
pub struct BurstStatistics<'a> {
    pub bursts: usize,
    pub timed: usize,
    /// Those in which the real thread was seen to do what the trace predicted.
    pub confirmed: usize,
    pub traced_instructions: u64,
    /// Of the traced threads alone.
    pub pause_ns: u64,
    pub longest_pause_ns: u64,
    /// The share of user samples that fell in traced code.
    pub covered_share: f64,
    /// Why the traces ended, and how many for each reason.
    pub ends: Vec<(&'a str, u64)>,
}

fn instructions<'w>(bursts: impl IntoIterator<Item = &'w Weighed<'w>>, user_ns: f64) -> Option<Estimate> {
    let bursts = Vec::from_iter(bursts);
    let observations: Vec<_> =
        bursts.iter().filter_map(|weighed| Some(weighed.observation(weighed.rate?, 1.0))).collect();
    estimate::total(&observations, bursts.len() - observations.len(), user_ns)
}

impl<'a> Traces<'_, 'a> {
    fn throughput(&self, instructions: Estimate, user_ns: f64) -> Throughput {
        let weight = |is_counted: fn(&Burst) -> bool| -> f64 {
            self.all_bursts
                .iter()
                .filter(|weighed| is_counted(weighed.burst))
                .map(|weighed| weighed.weight)
                .sum()
        };
        let by_gauges = fraction(weight(|burst| !burst.gauges.is_empty()), weight(|_| true));
        let instructions =
            if by_gauges > 0.0 { instructions.widened(GAUGE_ERROR * by_gauges) } else { instructions };
        let ipc = self
            .clock_hz
            .filter(|_| user_ns > 0.0)
            .map(|clock| instructions.times(1e9 / (user_ns * clock.value)));
        Throughput { instructions, ipc }
    }

    /// Of the selected threads and times, whatever code is selected.
    pub fn total(&self) -> Option<Throughput> {
        let count = instructions(&self.all_bursts, self.user_ns)?.widened(self.untimed_phases_share());
        // Code that no timed trace met was given its neighbours' rate, and may have been far quicker.
        let untimed_ns =
            (1.0 - self.share_covered_by(timed(&self.bursts).map(|(_, weighed, _)| weighed))) * self.user_ns;
        let shortfall = untimed_ns * (ORDINARY_PER_NS - count.value / self.user_ns).max(0.0);
        let high = count.value + (count.high - count.value).hypot(shortfall);
        Some(self.throughput(Estimate { high, ..count }, self.user_ns))
    }

    /// The share of the user samples that lie where several bursts in a row could not be timed. Such a phase was given
    /// the rate of another.
    fn untimed_phases_share(&self) -> f64 {
        let mut bursts: Vec<_> = self
            .all_bursts
            .iter()
            .map(|weighed| (weighed.burst.paused.end_ns, weighed.rate.is_some()))
            .collect();
        bursts.sort_unstable();
        let is_in_untimed_phase = |(sample, _): &&(Sample, LocationId)| {
            let next = bursts.partition_point(|(time_ns, _)| *time_ns < sample.time_ns);
            let around = &bursts[next.saturating_sub(2)..bursts.len().min(next + 2)];
            around.iter().filter(|(_, is_timed)| *is_timed).count() < around.len().div_ceil(4)
        };
        self.share_of_samples(is_in_untimed_phase)
    }

    fn share_of_samples(&self, is_counted: impl Fn(&&(Sample, LocationId)) -> bool) -> f64 {
        let ns = |(sample, _): &(Sample, LocationId)| sample.weight_ns;
        share(
            self.user_samples.iter().filter(is_counted).map(ns).sum(),
            self.user_samples.iter().map(ns).sum(),
        )
    }

    /// Of the user samples.
    fn share_covered_by<'w>(&self, bursts: impl Iterator<Item = &'w Weighed<'w>>) -> f64 {
        let code = merged(bursts.flat_map(|weighed| weighed.code.iter().cloned()).collect());
        let locations = &self.selection.profile.locations;
        self.share_of_samples(|(_, location)| covers(&code, locations[*location as usize]))
    }

    /// By process and thread id, for those with enough bursts of their own.
    pub(crate) fn by_thread(&self) -> FxHashMap<(i32, i32), Throughput> {
        let ids = |thread: ThreadId| (self.selection.thread(thread).pid, self.selection.thread(thread).tid);
        let mut by_thread = FxHashMap::<_, Vec<&Weighed>>::default();
        self.all_bursts
            .iter()
            .for_each(|weighed| by_thread.entry(ids(weighed.burst.thread)).or_default().push(weighed));
        let estimate = |(thread, user_ns): ((i32, i32), f64)| {
            let count = instructions(by_thread.get(&thread)?.iter().copied(), user_ns)?;
            Some((thread, self.throughput(count, user_ns)))
        };
        self.user_ns_by(|sample, _| ids(sample.thread)).into_iter().filter_map(estimate).collect()
    }

    /// For the functions, as compiled, that enough bursts saw.
    pub(crate) fn by_function(&self) -> FxHashMap<FunctionId, Throughput> {
        let tallies = self.instructions_by(|location| self.selection.function_at(location));
        let estimate = |(function, own_ns): (FunctionId, f64)| {
            let tally = tallies.get(&function).filter(|_| own_ns >= self.user_ns * MIN_FUNCTION_SHARE)?;
            Some((
                function,
                self.group_throughput(tally, own_ns, &|location| {
                    self.selection.function_at(location) == function
                })?,
            ))
        };
        self.user_ns_by(|_, location| self.selection.function_at(location))
            .into_iter()
            .filter_map(estimate)
            .collect()
    }

    /// The instructions that each burst ran in the code of each key.
    pub(super) fn instructions_by<K: Hash + Eq>(&self, key: impl Fn(LocationId) -> K) -> FxHashMap<K, Tally> {
        let mut tallies = FxHashMap::<_, Tally>::default();
        for (index, burst) in self.each_burst() {
            for count in &burst.blocks {
                let block = &self.selection.profile.blocks[count.block as usize];
                let instructions = count.executions as f64 * block.lengths.len() as f64;
                tallies.entry(key(block.location)).or_default().add(index, instructions);
            }
        }
        tallies
    }

    /// For any code that has `own_ns` of the user time.
    pub(super) fn group_throughput(
        &self,
        tally: &Tally,
        own_ns: f64,
        is_inside: &dyn Fn(LocationId) -> bool,
    ) -> Option<Throughput> {
        let time_share = |burst: &Burst| {
            let inside = burst.sampled.iter().filter(|location| is_inside(**location)).count();
            (!burst.sampled.is_empty()).then(|| inside as f64 / burst.sampled.len() as f64)
        };
        let observations = self.observations(tally, time_share);
        let instructions =
            estimate::group(&observations, self.bursts.len() - observations.len(), own_ns, self.user_ns)?;
        // Its time is itself known only from its samples.
        let samples = own_ns / self.user_ns * self.user_samples.len() as f64;
        let Throughput { instructions, ipc } = self.throughput(instructions, own_ns);
        Some(Throughput { instructions, ipc: ipc.map(|ipc| ipc.widened(1.96 / samples.sqrt())) })
    }

    pub(crate) fn statistics(&self) -> BurstStatistics<'a> {
        let bursts = || self.all_bursts.iter().map(|weighed| weighed.burst);
        let pauses = || bursts().map(|burst| burst.paused.end_ns.saturating_sub(burst.paused.start_ns));
        let mut ends = FxHashMap::default();
        bursts().for_each(|burst| *ends.entry(burst.end.as_str()).or_default() += 1);
        BurstStatistics {
            bursts: self.all_bursts.len(),
            timed: timed(&self.all_bursts).count(),
            confirmed: bursts().filter(|burst| burst.confirmations > 0).count(),
            traced_instructions: bursts().map(|burst| burst.instructions).sum(),
            pause_ns: pauses().sum(),
            longest_pause_ns: pauses().max().unwrap_or(0),
            covered_share: self.share_covered_by(self.bursts.iter()),
            ends: heaviest_first(ends),
        }
    }
}
