//! What samples say about time, where cycles or some other event took the timer's place.

use rustc_hash::FxHashMap;
use whyslow_profile::{EventRole, Sample};

use super::counts::scale_of;
use crate::{Selection, Summary};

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

impl Timebase {
    pub fn new(selection: &Selection, summary: &Summary) -> Self {
        let ghz = counted_ghz(selection).or_else(|| sampled_ghz(selection)).unwrap_or(USUAL_GHZ);
        let counted_ns = (summary.user_ns + summary.system_ns) as f64;
        let is_busy = |sample: &&Sample| !selection.is_idle(sample);
        let busy =
            || selection.samples.iter().filter(is_busy).map(|sample| sample.weight_ns as f64).sum::<f64>();
        let (ns_per_weight, cpu_ns) = match selection.lead {
            None => (counted_ns / selection.total_ns.max(1) as f64, counted_ns),
            Some(lead) if lead.role() == EventRole::Clock => (1.0, busy()),
            Some(lead) if lead.role() == EventRole::Cycles => {
                (scale_of(lead) / ghz, busy() * scale_of(lead) / ghz)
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
    let own = profile.event_samples.iter().filter(|sample| sample.event == cycles.id).take(ENOUGH_SAMPLES);
    let mut rates: Vec<_> = own
        .filter_map(|sample| {
            let gap_ns = sample.time_ns.checked_sub(last_ns.insert(sample.thread, sample.time_ns)?)?;
            Some(sample.count as f64 / gap_ns as f64).filter(|ghz| POSSIBLE_GHZ.contains(ghz))
        })
        .collect();
    rates.sort_by(f64::total_cmp);
    (rates.len() >= FEWEST_GAPS).then(|| rates[(rates.len() as f64 * RUNNING_QUANTILE) as usize])
}
