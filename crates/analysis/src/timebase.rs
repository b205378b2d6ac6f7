//! How much CPU time a selection has, and what its samples stand for, even where an event took the timer's place.

use rustc_hash::FxHashMap;
use whyslow_profile::{EventRole, Sample, SampleMode};

use crate::Selection;
use crate::events::scale_of;

/// For a recording that does not show its clock.
const USUAL_GHZ: f64 = 3.0;
const POSSIBLE_GHZ: std::ops::Range<f64> = 0.3..7.0;
const FEWEST_GAPS: usize = 16;
/// A thread that was off its CPU between two samples seems to have had a slower clock, so the faster gaps tell it.
const RUNNING_QUANTILE: f64 = 0.75;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timebase {
    pub ghz: f64,
    /// The CPU time that a unit of a sample's weight stands for. 0 if the samples are of something unlike time.
    pub ns_per_weight: f64,
    /// Of the selection. 0 in the same case.
    pub cpu_ns: f64,
}

/// In user code and in the kernel. Both are 0 if neither the kernel nor the samples tell.
pub(crate) fn cpu_time(selection: &Selection) -> (u64, u64) {
    let (profile, weighs_time) = (selection.profile, selection.weighs_time());
    // The kernel's count is exact, but misses processes that nobody waited for.
    let counted = profile.totals.user_ns.zip(profile.totals.system_ns).filter(|(user_ns, system_ns)| {
        selection.is_everything()
            && profile.unrecorded.is_empty()
            && (!weighs_time || (user_ns + system_ns) as f64 >= selection.total_ns as f64 * 0.95)
    });
    let sampled = |mode: SampleMode| {
        let busy =
            selection.samples.iter().filter(|sample| sample.mode == mode && !selection.is_idle(sample));
        busy.map(|sample| sample.weight_ns).sum()
    };
    counted
        .or_else(|| weighs_time.then(|| (sampled(SampleMode::User), sampled(SampleMode::Kernel))))
        .unwrap_or_default()
}

impl Timebase {
    pub fn new(selection: &Selection) -> Self {
        let ghz = counted_ghz(selection).or_else(|| sampled_ghz(selection)).unwrap_or(USUAL_GHZ);
        let (user_ns, system_ns) = cpu_time(selection);
        let counted_ns = (user_ns + system_ns) as f64;
        let is_busy = |sample: &&Sample| !selection.is_idle(sample);
        let busy =
            || selection.samples.iter().filter(is_busy).map(|sample| sample.weight_ns as f64).sum::<f64>();
        let (ns_per_weight, cpu_ns) = match selection.primary_event {
            None => (counted_ns / selection.total_ns.max(1) as f64, counted_ns),
            Some(primary_event) if primary_event.role() == EventRole::Clock => (1.0, busy()),
            Some(primary_event) if primary_event.role() == EventRole::Cycles => {
                (scale_of(primary_event) / ghz, busy() * scale_of(primary_event) / ghz)
            }
            Some(_) => (0.0, 0.0),
        };
        Self { ghz, ns_per_weight, cpu_ns }
    }
}

fn counted_ghz(selection: &Selection) -> Option<f64> {
    let profile = selection.profile;
    let cycles: Option<f64> = profile.counted.as_ref()?.cores.iter().map(|core| core.cycles).sum();
    Some(cycles? / profile.totals.user_ns? as f64).filter(|ghz| POSSIBLE_GHZ.contains(ghz))
}

/// From the cycles and the time between one sample of a thread and its next.
fn sampled_ghz(selection: &Selection) -> Option<f64> {
    const ENOUGH_SAMPLES: usize = 50_000;
    let profile = selection.profile;
    let cycles = profile.events.iter().find(|event| event.role() == EventRole::Cycles)?;
    let mut last_ns = FxHashMap::default();
    let samples = profile
        .event_samples
        .iter()
        .filter(|sample| sample.event == cycles.id)
        .take(ENOUGH_SAMPLES)
        .take_while(|sample| sample.samples == 1);
    let mut rates: Vec<_> = samples
        .filter_map(|sample| {
            let gap_ns = sample.time_ns.checked_sub(last_ns.insert(sample.thread, sample.time_ns)?)?;
            Some(sample.count as f64 / gap_ns as f64).filter(|ghz| POSSIBLE_GHZ.contains(ghz))
        })
        .collect();
    rates.sort_by(f64::total_cmp);
    (rates.len() >= FEWEST_GAPS).then(|| rates[(rates.len() as f64 * RUNNING_QUANTILE) as usize])
}
