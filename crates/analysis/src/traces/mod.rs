//! Scales what the bursts traced up to the whole run.
//!
//! Each timed burst stands for the user samples nearest to it. Anything that its trace counts, per instruction, times
//! its measured rate, times that user time, estimates the run's count; the spread between bursts gives the interval.

mod branches;
mod memory;
mod mix;
pub(crate) mod modelling;
mod rates;
mod totals;
mod view;

use std::ops::Range;

pub use branches::{BlockRow, BranchRow, PathRow, Trips};
pub use memory::AccessRow;
pub use mix::{Mix, MixRow};
pub use modelling::{FunctionTopDown, HotLoop, MissCounts, RoofPoint, Roofline, TopDown, Vectorizing};
use rates::Rate;
use rustc_hash::FxHashMap;
pub use totals::{BurstStatistics, Throughput};
pub(crate) use view::why_none;
pub use view::{TraceView, trace_view};
use whyslow_profile::{
    Block, Burst, Location, LocationId, ModuleId, OperationId, Profile, Sample, SampleMode, ThreadId,
};

use crate::estimate::{self, Estimate, Observation};
use crate::timebase::cpu_time;
use crate::{Filter, Ratio, Selection, Site, share};

/// A count in each burst's trace, by the burst's index in `Traces::bursts`.
#[derive(Clone, Default)]
pub(crate) struct Tally(Vec<(usize, f64)>);

impl Tally {
    /// Bursts are added in order.
    fn add(&mut self, burst: usize, count: f64) {
        match self.0.last_mut() {
            Some((last, sum)) if *last == burst => *sum += count,
            _ => self.0.push((burst, count)),
        }
    }

    fn at(&self, burst: usize) -> f64 {
        self.0.binary_search_by_key(&burst, |(index, _)| *index).map_or(0.0, |found| self.0[found].1)
    }
}

#[derive(Clone)]
struct Weighed<'a> {
    burst: &'a Burst,
    /// Sorted and disjoint.
    code: Vec<(ModuleId, Range<u64>)>,
    rate: Option<Rate>,
    /// In user samples of the mean weight. 0 unless it was timed.
    weight: f64,
    /// What one execution in its trace stands for, relative to the other bursts.
    scale: f64,
}

pub(crate) struct Traces<'s, 'a> {
    pub(crate) selection: &'s Selection<'a>,
    /// Those whose traces were kept, by thread and then by time.
    bursts: Vec<Weighed<'a>>,
    /// With those that were only timed too, and weighed among them all.
    all_bursts: Vec<Weighed<'a>>,
    /// Of the selected threads and times, whatever code is selected.
    user_ns: f64,
    user_samples: Vec<(Sample, LocationId)>,
    /// Median, least and most.
    pub clock_hz: Option<Estimate>,
}

fn covers(code: &[(ModuleId, Range<u64>)], Location { module, address }: Location) -> bool {
    let before = &code[..code.partition_point(|(other, range)| (*other, range.start) <= (module, address))];
    before.last().is_some_and(|(other, range)| *other == module && address < range.end)
}

fn extent(profile: &Profile, block: &Block) -> (ModuleId, Range<u64>) {
    let Location { module, address } = profile.locations[block.location as usize];
    (module, address..address.saturating_add(block.lengths.iter().map(|length| u64::from(*length)).sum()))
}

/// How often a trace ran the instructions at these locations.
pub(crate) fn executions_at(profile: &Profile, burst: &Burst, locations: &[LocationId]) -> u64 {
    let held = |block: &Block| {
        let code = [extent(profile, block)];
        locations.iter().filter(|location| covers(&code, profile.locations[**location as usize])).count()
            as u64
    };
    burst
        .blocks
        .iter()
        .map(|count| count.executions.saturating_mul(held(&profile.blocks[count.block as usize])))
        .fold(0, u64::saturating_add)
}

fn merged(mut code: Vec<(ModuleId, Range<u64>)>) -> Vec<(ModuleId, Range<u64>)> {
    code.sort_unstable_by_key(|(module, range)| (*module, range.start));
    code.dedup_by(|(module, next), (other, range)| {
        let joins = module == other && next.start <= range.end;
        range.end = if joins { range.end.max(next.end) } else { range.end };
        joins
    });
    code
}

impl Weighed<'_> {
    /// Of something that its trace has `per_instruction` of.
    fn observation(&self, rate: Rate, per_instruction: f64) -> Observation {
        let (per_ns, own_per_ns) = (rate.per_ns * per_instruction, rate.own_per_ns * per_instruction);
        Observation { per_ns, noise: own_per_ns - per_ns, weight: self.weight, time_share: None }
    }
}

fn timed<'w, 'a>(bursts: &'w [Weighed<'a>]) -> impl Iterator<Item = (usize, &'w Weighed<'a>, Rate)> {
    bursts.iter().enumerate().filter_map(|(index, weighed)| Some((index, weighed, weighed.rate?)))
}

/// A sample goes to a burst of its own thread, or if that has none, of any.
fn weigh(bursts: &mut [Weighed], user_samples: &[(Sample, LocationId)], locations: &[Location]) {
    let mut pools = FxHashMap::<Option<ThreadId>, (Vec<usize>, Vec<(u64, u64, f64)>)>::default();
    for (index, weighed, _) in timed(bursts) {
        [None, Some(weighed.burst.thread)]
            .into_iter()
            .for_each(|pool| pools.entry(pool).or_default().0.push(index));
    }
    let mean_ns = user_samples.iter().map(|(sample, _)| sample.weight_ns as f64).sum::<f64>()
        / user_samples.len() as f64;
    for (sample, location) in user_samples {
        let pool = Some(sample.thread).filter(|thread| pools.contains_key(&Some(*thread)));
        pools.entry(pool).or_default().1.push((
            sample.time_ns,
            (*location).into(),
            sample.weight_ns as f64 / mean_ns,
        ));
    }
    for (mut members, samples) in pools.into_values() {
        members.sort_by_key(|index| bursts[*index].burst.paused.end_ns);
        let times: Vec<_> = members.iter().map(|index| bursts[*index].burst.paused.end_ns).collect();
        let weights = estimate::weights(&times, samples, |member, location| {
            let Weighed { burst, code, .. } = &bursts[members[member]];
            burst.is_only_timed || covers(code, locations[location as usize])
        });
        members.iter().zip(weights).for_each(|(index, weight)| bursts[*index].weight += weight);
    }
    // An untimed trace still shows which way branches go: it counts as an average one.
    let work = |weighed: &Weighed| Some(weighed.weight.max(1.0) * weighed.rate?.per_ns);
    let (count, sum) =
        bursts.iter().filter_map(work).fold((0.0, 0.0), |(count, sum), work| (count + 1.0, sum + work));
    let mean = if count > 0.0 { sum / count } else { 1.0 };
    // If it is also shorter than the timed ones, it knows less of the caches, and counts only for its length.
    let timed_length = timed(bursts).map(|(_, weighed, _)| weighed.burst.instructions as f64).sum::<f64>()
        / f64::max(count, 1.0);
    for weighed in bursts {
        let length = weighed.burst.instructions.max(1) as f64;
        weighed.scale = work(weighed).map_or(mean / length.max(timed_length), |work| work / length);
    }
}

impl<'s, 'a> Traces<'s, 'a> {
    /// `None` if the selected threads and times have no burst.
    pub fn new(selection: &'s Selection<'a>) -> Option<Self> {
        let profile = selection.profile;
        let weighed = |(burst, rate): (&&'a Burst, Option<Rate>)| {
            let code = merged(
                burst
                    .blocks
                    .iter()
                    .map(|count| extent(profile, &profile.blocks[count.block as usize]))
                    .collect(),
            );
            Weighed { burst, code, rate, weight: 0.0, scale: 0.0 }
        };
        let mut selected: Vec<_> = selection.bursts().collect();
        selected.iter().find(|burst| !burst.is_only_timed)?;
        selected.sort_by_key(|burst| (burst.thread, burst.paused.end_ns));

        let Filter { threads, processes, time_ns, regions, .. } = Filter::clone(&selection.filter);
        let of_all_code = Filter { threads, processes, time_ns, regions, ..Filter::default() };
        let wider = (of_all_code != *selection.filter).then(|| selection.with(of_all_code));
        let whole = wider.as_ref().unwrap_or(selection);
        let in_user_code = whole
            .samples
            .iter()
            .filter(|sample| sample.mode == SampleMode::User && !sample.inferred && sample.weight_ns > 0);
        let user_samples: Vec<_> =
            in_user_code.filter_map(|sample| Some((*sample, profile.stack(sample.stack).next()?))).collect();
        let mut clocks: Vec<_> =
            profile.bursts.iter().filter_map(|burst| burst.clock_hz).filter(|hz| *hz > 0.0).collect();
        clocks.sort_by(f64::total_cmp);
        let clock_hz = clocks.first().map(|low| Estimate {
            value: clocks[clocks.len() / 2],
            low: *low,
            high: clocks[clocks.len() - 1],
            sampling_error: 0.0,
        });
        let mut all_bursts: Vec<_> =
            selected.iter().zip(rates::of(&selected, &whole.samples)).map(weighed).collect();
        let mut bursts: Vec<_> =
            all_bursts.iter().filter(|weighed| !weighed.burst.is_only_timed).cloned().collect();
        [&mut bursts, &mut all_bursts]
            .into_iter()
            .for_each(|bursts| weigh(bursts, &user_samples, &profile.locations));
        Some(Self {
            selection,
            bursts,
            all_bursts,
            user_ns: cpu_time(whole).0 as f64,
            user_samples,
            clock_hz,
        })
    }

    fn observations(&self, tally: &Tally, time_share: impl Fn(&Burst) -> Option<f64>) -> Vec<Observation> {
        let observe = |(index, weighed, rate): (usize, &Weighed, Rate)| Observation {
            time_share: time_share(weighed.burst),
            ..weighed.observation(rate, tally.at(index) / weighed.burst.instructions as f64)
        };
        timed(&self.bursts).map(observe).collect()
    }

    /// The run's count. `None` if too few bursts were timed.
    fn count(&self, tally: &Tally) -> Option<Estimate> {
        let observations = self.observations(tally, |_| None);
        estimate::total(&observations, self.bursts.len() - observations.len(), self.user_ns)
    }

    /// How often in a nanosecond of user time something happens, by those of the bursts that are wanted.
    pub(crate) fn frequency(
        &self,
        is_wanted: impl Fn(&Burst) -> bool,
        in_trace: impl Fn(&Burst) -> u64,
    ) -> Option<Estimate> {
        /// A trace's two ends each cut one short, and so rarer things cannot be counted.
        const FEWEST: u64 = 6;
        /// For too few bursts to tell their own spread.
        const ROUGH_ERROR: f64 = 0.3;
        let wanted = timed(&self.bursts).filter(|(_, weighed, _)| is_wanted(weighed.burst));
        let counted =
            Vec::from_iter(wanted.map(|(_, weighed, rate)| (weighed, rate, in_trace(weighed.burst))));
        (counted.iter().map(|(.., count)| count).sum::<u64>() >= FEWEST).then_some(())?;
        let observe = |(weighed, rate, count): &(&Weighed, Rate, u64)| {
            weighed.observation(*rate, *count as f64 / weighed.burst.instructions as f64)
        };
        let observations = Vec::from_iter(counted.iter().map(observe));
        let mean = observations.iter().map(|seen| seen.per_ns).sum::<f64>() / observations.len() as f64;
        Some(estimate::total(&observations, 0, 1.0).unwrap_or(Estimate::exact(mean).widened(ROUGH_ERROR)))
    }

    /// The count in a unit that serves only to rank and divide, and that untimed bursts add to.
    fn heat(&self, tally: &Tally) -> f64 {
        tally.0.iter().map(|(index, count)| count * self.bursts[*index].scale).sum()
    }

    /// Errors of timing cancel in a ratio, so its interval comes from the differences between bursts alone.
    fn ratio(&self, part: &Tally, whole: &Tally) -> Ratio {
        let (total, bursts) = (self.heat(whole), whole.0.len());
        let value = if total > 0.0 { self.heat(part) / total } else { 0.0 };
        let squares: f64 = whole
            .0
            .iter()
            .map(|(index, count)| ((part.at(*index) - value * count) * self.bursts[*index].scale).powi(2))
            .sum();
        let margin = || {
            estimate::student_t(bursts - 1) * (squares * bursts as f64 / (bursts - 1) as f64).sqrt() / total
        };
        Ratio {
            value,
            interval: (bursts >= estimate::FEWEST_BURSTS && total > 0.0)
                .then(margin)
                .map(|margin| ((value - margin).max(0.0), value + margin)),
        }
    }

    fn share(&self, part: &Tally, whole: &Tally) -> Ratio {
        let Ratio { value, interval } = self.ratio(part, whole);
        Ratio { value, interval: interval.map(|(low, high)| (low, high.min(1.0))) }
    }

    fn each_burst(&self) -> impl Iterator<Item = (usize, &'a Burst)> {
        self.bursts.iter().map(|weighed| weighed.burst).enumerate()
    }

    fn all_instructions(&self) -> Tally {
        Tally(self.each_burst().map(|(index, burst)| (index, burst.instructions as f64)).collect())
    }

    /// The address and operation of each instruction of a block.
    fn instructions_of(&self, block: &'a Block) -> impl Iterator<Item = (u64, OperationId)> + use<'a> {
        let mut next = self.selection.profile.locations[block.location as usize].address;
        block.lengths.iter().zip(&block.operations).map(move |(length, operation)| {
            let address = next;
            next = next.wrapping_add((*length).into());
            (address, *operation)
        })
    }

    fn user_ns_by<K: std::hash::Hash + Eq>(
        &self,
        key: impl Fn(&Sample, LocationId) -> K,
    ) -> FxHashMap<K, f64> {
        let total_ns: u64 = self.user_samples.iter().map(|(sample, _)| sample.weight_ns).sum();
        let mut times = FxHashMap::default();
        for (sample, location) in &self.user_samples {
            *times.entry(key(sample, *location)).or_default() +=
                share(sample.weight_ns, total_ns) * self.user_ns;
        }
        times
    }

    /// The entries whose tallies are hottest, hottest first.
    fn hottest<K: Ord, T>(
        &self,
        entries: FxHashMap<K, T>,
        tally: impl Fn(&T) -> &Tally,
        limit: usize,
    ) -> Vec<(K, T)> {
        let mut entries: Vec<_> =
            entries.into_iter().map(|(key, entry)| (self.heat(tally(&entry)), key, entry)).collect();
        entries.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        entries.into_iter().take(limit).map(|(_, key, entry)| (key, entry)).collect()
    }
}

/// What a count in the detailed start of a trace stands for in all of it.
fn detail_ratio(burst: &Burst) -> f64 {
    burst.instructions as f64 / burst.detailed_instructions.max(1) as f64
}
