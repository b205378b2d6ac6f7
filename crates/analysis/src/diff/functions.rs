//! Which functions' own time changed beyond noise.
//!
//! One profile of each side cannot show how much runs vary, so three kinds of noise are allowed for:
//!
//! - Sampling. A function's time is a sum of sample weights, and the sum of their squares is its variance. Probes
//!   miss nothing, but their own cost, which is taken out, is known only roughly.
//! - The machine's speed, which moves all functions together. The middle one of their ratios estimates it, and a
//!   change must stand out whether or not that shift is the machine's doing.
//! - Each function's own luck with neighbours, alignment and placement in memory, as a fixed share.

use std::borrow::Cow;

use super::basis::Scaling;
use super::matching::Matching;
use crate::Selection;

/// Standard errors. It is high because every function is a chance of a false alarm.
const Z: f64 = 3.5;
const FUNCTION_NOISE: f64 = 0.20;
/// Of the time that was taken out for probes.
const PROBE_NOISE: f64 = 0.75;
/// A common shift beyond this factor is the program's, as when optimization is turned on.
const MOST_DRIFT: f64 = 1.3;
/// Only functions with this many samples on each side, and only this many such functions, show a common shift.
const DRIFT_SAMPLES: f64 = 30.0;
const DRIFT_FUNCTIONS: usize = 3;
/// Probes also time functions that are over too soon to show it.
const DRIFT_LEAST_NS: f64 = 1e6;
/// Of the larger side's CPU time. A smaller change matters to nobody.
const LEAST_SHARE: f64 = 0.01;

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionChange<'a> {
    pub name: Cow<'a, str>,
    pub module: &'a str,
    pub before_ns: f64,
    pub after_ns: f64,
    /// Before and after, if both profiles counted calls.
    pub calls: Option<[u64; 2]>,
    /// Either count may leave calls out.
    pub may_miss_calls: bool,
    /// The largest change in this direction that would count as noise.
    pub noise_ns: f64,
    pub is_beyond_noise: bool,
}

#[derive(Clone, Copy, Default)]
struct Time {
    ns: f64,
    variance: f64,
    /// What the probes may have added or taken.
    probe_error_ns: f64,
    calls: u64,
    may_miss_calls: bool,
}

pub(super) fn changes<'a>(sides: [&Selection<'a>; 2], scaling: &Scaling) -> Vec<FunctionChange<'a>> {
    let matching = Matching::new(sides);
    let mut times = vec![[Time::default(); 2]; matching.functions.len()];
    for (side, selection) in sides.into_iter().enumerate() {
        for (sample, count) in selection.counted_samples() {
            let Some(leaf) = selection.compiled(sample.stack).next() else { continue };
            let (time, ns) = (
                &mut times[matching.position(side, leaf)][side],
                sample.weight_ns as f64 * scaling.of_stack(side, sample.stack),
            );
            time.ns += ns;
            time.variance += if selection.profile.probes.is_some() { 0.0 } else { ns * ns / count as f64 };
        }
        for path in &selection.profile.call_paths {
            let Some(leaf) = selection.compiled(path.stack).next() else { continue };
            let time = &mut times[matching.position(side, leaf)][side];
            time.probe_error_ns += path.probe_ns as f64 * PROBE_NOISE * scaling.of_stack(side, path.stack);
            time.calls = time.calls.saturating_add(path.count);
        }
        let singles = selection.profile.probes.iter().flat_map(|probes| &probes.times);
        for single in singles.filter(|single| single.may_miss_calls) {
            times[matching.position(side, selection.function_at(single.location))][side].may_miss_calls =
                true;
        }
    }
    let has_calls = sides.iter().all(|side| side.profile.probes.is_some());
    let drift = drift(&times);
    let largest_ns =
        (sides[0].total_ns as f64 * scaling.totals[0]).max(sides[1].total_ns as f64 * scaling.totals[1]);
    let mut changes = Vec::new();
    for (function, [before, after]) in matching.functions.into_iter().zip(times) {
        let (shorter_ns, change_ns) = (before.ns.min(after.ns), after.ns - before.ns);
        let common = if change_ns > 0.0 { drift } else { 1.0 / drift }.max(1.0);
        let sampling_ns =
            Z * (before.variance + after.variance).sqrt() + before.probe_error_ns + after.probe_error_ns;
        let noise_ns = shorter_ns * (common - 1.0) + sampling_ns.hypot(shorter_ns * common * FUNCTION_NOISE);
        let noise_ns = noise_ns.max(largest_ns * LEAST_SHARE);
        changes.extend((before.ns + after.ns > 0.0).then_some(FunctionChange {
            name: function.name,
            module: function.module,
            before_ns: before.ns,
            after_ns: after.ns,
            calls: has_calls.then_some([before.calls, after.calls]),
            may_miss_calls: before.may_miss_calls || after.may_miss_calls,
            noise_ns,
            is_beyond_noise: change_ns.abs() > noise_ns,
        }));
    }
    let size = |change: &FunctionChange| (change.after_ns - change.before_ns).abs();
    changes.sort_by(|a, b| size(b).total_cmp(&size(a)).then_with(|| a.name.cmp(&b.name)));
    changes
}

/// The factor by which the machine may have slowed.
fn drift(times: &[[Time; 2]]) -> f64 {
    let is_well_sampled = |time: &Time| {
        time.ns >= DRIFT_LEAST_NS.max(time.probe_error_ns)
            && time.ns * time.ns >= DRIFT_SAMPLES * time.variance
    };
    let well_sampled = times.iter().filter(|pair| pair.iter().all(is_well_sampled));
    let mut ratios: Vec<_> = well_sampled.map(|[before, after]| after.ns / before.ns).collect();
    if ratios.len() < DRIFT_FUNCTIONS {
        return 1.0;
    }
    ratios.sort_by(f64::total_cmp);
    (ratios[(ratios.len() - 1) / 2] * ratios[ratios.len() / 2]).sqrt().clamp(1.0 / MOST_DRIFT, MOST_DRIFT)
}
