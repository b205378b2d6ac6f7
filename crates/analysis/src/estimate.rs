//! Turns the rates of many bursts, and the user time that they stand for, into a count with an interval.
//!
//! A count is the user time multiplied by the mean of the bursts' rates, each weighted by the time that it
//! stands for. The same works for anything that a trace counts: instructions, FLOPs, bytes.

use std::sync::OnceLock;

/// Sampling error shrinks with more bursts; the errors of the timing itself do not. This allows for them, as
/// a share of the count at 95% confidence. `docs/measurements.md` has the measurements behind it.
pub const SYSTEMATIC_ERROR: f64 = 0.10;

/// Fewer timed bursts say too little about their own spread.
pub const FEWEST_BURSTS: usize = 3;

/// A count and its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// The part of the interval's half-width that more bursts would shrink, as a share of the value.
    pub sampling_error: f64,
}

impl Estimate {
    pub(crate) fn exact(value: f64) -> Self {
        Self { value, low: value, high: value, sampling_error: 0.0 }
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, low: self.low * factor, high: self.high * factor, ..self }
    }

    /// With a further, independent error, given as a share of the value.
    pub(crate) fn widened(self, error: f64) -> Self {
        let margin = (self.high - self.value).hypot(self.value * error);
        Self { low: (self.value - margin).max(0.0), high: self.value + margin, ..self }
    }
}

/// What one timed burst saw.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Observation {
    /// Its rate, times the count of interest in its trace per traced instruction.
    pub per_ns: f64,
    /// If its rate is a mean of several bursts', by how much it alone would have had `per_ns` differ.
    pub noise: f64,
    /// The user time that it stands for, in any unit. Equal for bursts that were evenly spread.
    pub weight: f64,
    /// For [`group`]: the share of its `sampled_addresses` that lie in the group, if it has any.
    pub time_share: Option<f64>,
}

/// Weighs each of a thread's timed bursts by the timer samples that it stands for.
///
/// A sample, given by its time, address and weight, goes to the burst before or after it: to the one whose trace
/// `covers` the address, or else to the nearer. So bursts need not be evenly spread, and a short phase gets
/// its true weight. `burst_times` are in order.
pub fn weights(
    burst_times: &[u64],
    samples: impl IntoIterator<Item = (u64, u64, f64)>,
    covers: impl Fn(usize, u64) -> bool,
) -> Vec<f64> {
    let mut weights = vec![0.0; burst_times.len()];
    for (time, address, weight) in samples {
        let next = burst_times.partition_point(|&burst| burst < time);
        let neighbours = next.saturating_sub(1)..(next + 1).min(burst_times.len());
        if let Some(burst) =
            neighbours.min_by_key(|&burst| (!covers(burst, address), burst_times[burst].abs_diff(time)))
        {
            weights[burst] += weight;
        }
    }
    weights
}

/// The count for a run or a thread, from its timed bursts in order of time, thread by thread.
///
/// `untimed` is the number of its bursts that gave no rate. They may have met quite different code, so they
/// widen the interval.
pub fn total(observations: &[Observation], untimed: usize, user_ns: f64) -> Option<Estimate> {
    interval(mean(observations, |o| o.per_ns), observations, |o| o.per_ns, untimed, user_ns)
}

/// The count for a group of code, such as a function, that has `group_ns` of the `user_ns`. It takes the same
/// bursts as [`total`], including those that saw nothing of the group.
///
/// The timer samples know the group's share of the time far better than a few bursts do. So the mean is
/// corrected, by regression, for how much more or less of the group the bursts happened to meet.
pub fn group(observations: &[Observation], untimed: usize, group_ns: f64, user_ns: f64) -> Option<Estimate> {
    if observations.iter().filter(|observation| observation.per_ns > 0.0).count() < FEWEST_BURSTS {
        return None;
    }
    let true_share = group_ns / user_ns;
    let share = |observation: &Observation| observation.time_share.unwrap_or(true_share);
    let (mean_rate, mean_share) = (mean(observations, |o| o.per_ns), mean(observations, share));
    let variance = mean(observations, |o| (share(o) - mean_share).powi(2));
    let covariance = mean(observations, |o| (share(o) - mean_share) * (o.per_ns - mean_rate));
    // The slope is the group's own rate. Where the shares hardly differ, noise would make it anything.
    let slope = if variance > 1e-12 {
        (covariance / variance).min(2.0 * mean_rate / mean_share).max(0.0)
    } else {
        0.0
    };
    let shift = true_share - mean_share;
    let leverage = if slope > 0.0 { (1.0 + shift * shift / variance).sqrt() } else { 1.0 };
    let residual = |o: &Observation| (o.per_ns - slope * share(o)) * leverage;
    interval(mean_rate + slope * shift, observations, residual, untimed, user_ns)
}

fn mean(observations: &[Observation], value: impl Fn(&Observation) -> f64) -> f64 {
    let weight: f64 = observations.iter().map(|o| o.weight).sum();
    observations.iter().map(|o| o.weight * value(o)).sum::<f64>() / weight
}

/// Bursts are spread over the run, so slow changes of phase add little error. The variance therefore comes
/// from the differences between neighbours, as is usual for a systematic sample.
fn interval(
    rate: f64,
    observations: &[Observation],
    noisy_part: impl Fn(&Observation) -> f64,
    untimed: usize,
    user_ns: f64,
) -> Option<Estimate> {
    /// How far the untimed bursts' mean rate may be from the others', as a share of it.
    const UNTIMED_DIFFERENCE: f64 = 0.4;
    let (bursts, value) = (observations.len(), rate * user_ns);
    // Those that could be timed are no fair sample if they are few among the others.
    if bursts < FEWEST_BURSTS.max(untimed / 2) || !value.is_finite() || value <= 0.0 {
        return None;
    }
    let weight: f64 = observations.iter().map(|o| o.weight).sum();
    let pair_variance = |pair: &[Observation]| {
        let squared_weight = (pair[0].weight.powi(2) + pair[1].weight.powi(2)) / 2.0;
        squared_weight * (noisy_part(&pair[1]) + pair[1].noise - noisy_part(&pair[0]) - pair[0].noise).powi(2)
            / 2.0
    };
    let variance =
        observations.windows(2).map(pair_variance).sum::<f64>() * bursts as f64 / (bursts - 1) as f64;
    // Neighbouring differences share a burst, which leaves two thirds of the degrees of freedom.
    let sampling_error = student_t(2 * bursts / 3) * variance.sqrt() / weight / rate;
    let untimed_error = UNTIMED_DIFFERENCE * untimed as f64 / (untimed + bursts) as f64;
    let error = sampling_error.hypot(SYSTEMATIC_ERROR).hypot(untimed_error);
    Some(Estimate { value, low: value * (1.0 - error).max(0.0), high: value * (1.0 + error), sampling_error })
}

/// The two-sided 95% point of Student's t distribution.
pub fn student_t(freedom: usize) -> f64 {
    // The series is long, every row of a report asks, and beyond this the point hardly moves.
    static POINTS: [OnceLock<f64>; 1000] = [const { OnceLock::new() }; _];
    let freedom = freedom.clamp(1, POINTS.len() - 1);
    *POINTS[freedom].get_or_init(|| whyslow_bench::student_quantile(freedom, 0.05))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evenly(rates: &[f64]) -> Vec<Observation> {
        rates
            .iter()
            .map(|&per_ns| Observation { per_ns, noise: 0.0, weight: 1.0, time_share: None })
            .collect()
    }

    #[test]
    fn the_sampling_error_holds_the_truth_19_times_in_20() {
        let mut state = 1u64;
        let mut uniform = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 11) as f64 / (1u64 << 53) as f64
        };
        let holds = |_: &i32| {
            let estimate = total(&evenly(&[(); 20].map(|()| 1.0 + 2.0 * uniform())), 0, 1.0).unwrap();
            (estimate.value - 2.0).abs() <= estimate.sampling_error * estimate.value
        };
        assert!((1860..1940).contains(&(0..2000).filter(holds).count()));
    }

    #[test]
    fn identical_rates_leave_the_systematic_error_and_untimed_bursts_add_to_it() {
        let high = |untimed| total(&evenly(&[2.0; 50]), untimed, 100.0).unwrap().high;
        assert!((high(0) - 200.0 * (1.0 + SYSTEMATIC_ERROR)).abs() < 1e-9);
        assert!(high(50) > 240.0);
    }

    #[test]
    fn too_little_evidence_gives_nothing() {
        assert_eq!(total(&evenly(&[1.0, 2.0]), 0, 100.0), None);
        assert_eq!(total(&evenly(&[1.0, 2.0, f64::NAN]), 0, 100.0), None);
        assert_eq!(group(&evenly(&[0.0, 0.0, 0.0, 1.0]), 0, 10.0, 100.0), None);
        assert_eq!(group(&evenly(&[1.0; 5]), 0, 0.0, 0.0), None);
    }

    #[test]
    fn a_phase_that_the_bursts_oversampled_is_corrected() {
        // The group runs at 4 per nanosecond for a fifth of the time, but half of the bursts met it.
        let inside = Observation { per_ns: 4.0, noise: 0.0, weight: 1.0, time_share: Some(1.0) };
        let outside = Observation { per_ns: 0.0, noise: 0.0, weight: 1.0, time_share: Some(0.0) };
        let estimate = group(&[inside, outside].repeat(10), 0, 200.0, 1000.0).unwrap();
        assert!((estimate.value - 800.0).abs() < 1e-6);
    }

    #[test]
    fn a_group_that_is_nearly_everything_has_nearly_everything() {
        let fast = Observation { per_ns: 4.0, noise: 0.0, weight: 1.0, time_share: Some(1.0) };
        let slow = Observation { per_ns: 2.0, noise: 0.0, weight: 1.0, time_share: Some(0.99) };
        let estimate = group(&[fast, slow].repeat(10), 0, 980.0, 1000.0).unwrap();
        assert!((2850.0..3000.0).contains(&estimate.value), "{estimate:?}");
    }

    #[test]
    fn a_sample_goes_to_the_burst_that_saw_its_code() {
        // The code changes from address 0 to address 1 at time 20, long before the second burst.
        let samples = (0..100).map(|time| (time, u64::from(time >= 20), 1.0));
        assert_eq!(
            weights(&[10, 90], samples.clone(), |burst, address| burst as u64 == address),
            [20.0, 80.0]
        );
        assert_eq!(weights(&[10, 90], samples, |_, _| false), [51.0, 49.0]);
        assert_eq!(weights(&[10, 90], [(5, 0, 0.25), (6, 0, 0.25), (95, 0, 2.5)], |_, _| true), [0.5, 2.5]);
    }
}
