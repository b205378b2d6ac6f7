//! Turns the rates of many bursts, and the user time that they stand for, into a count with an interval.
//!
//! Bursts start at moments drawn evenly from user time, so a count is that time multiplied by the plain mean
//! of their rates. The same works for anything that a trace counts: instructions, FLOPs, bytes.

/// Sampling error shrinks with more bursts; the errors of the timing itself do not. This allows for them, as
/// a share of the count at 95% confidence. `docs/lookahead-engine.md` has the measurements behind it.
pub const SYSTEMATIC_ERROR: f64 = 0.06;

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

/// What one burst saw of a group of code, such as a function.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GroupObservation {
    /// The burst's instructions per nanosecond, times the group's count in its trace per traced instruction.
    pub per_ns: f64,
    /// The share of the burst's `sampled_addresses` that lie in the group, if it has any.
    pub time_share: Option<f64>,
}

/// The count for a run or a thread, from the rate per nanosecond of each of its timed bursts.
///
/// `untimed` is the number of its bursts that gave no rate. They may have met quite different code, so they
/// widen the interval.
pub fn total(rates: &[f64], untimed: usize, user_ns: f64) -> Option<Estimate> {
    let mean = mean(rates.iter().copied());
    let residuals = rates.iter().map(|rate| rate - mean);
    interval(mean, residuals, rates.len(), 1, untimed, user_ns)
}

/// The count for a group, from every timed burst of the run, including those that saw nothing of it.
///
/// The timer samples know the group's share of the time far better than a few bursts do. So the mean is
/// corrected, by regression, for how much more or less of the group the bursts happened to meet.
pub fn group(
    observations: &[GroupObservation],
    untimed: usize,
    group_ns: f64,
    user_ns: f64,
) -> Option<Estimate> {
    let true_share = group_ns / user_ns;
    let share = |observation: &GroupObservation| observation.time_share.unwrap_or(true_share);
    let mean_rate = mean(observations.iter().map(|observation| observation.per_ns));
    let mean_share = mean(observations.iter().map(share));
    let deviations = || observations.iter().map(|o| (share(o) - mean_share, o.per_ns - mean_rate));
    let spread: f64 = deviations().map(|(share, _)| share * share).sum();
    let slope = if spread > 1e-12 {
        deviations().map(|(share, rate)| share * rate).sum::<f64>() / spread
    } else {
        0.0
    };
    // More time in a group cannot mean fewer of its instructions.
    let slope = slope.max(0.0);
    let shift = true_share - mean_share;
    let leverage =
        if slope > 0.0 { (1.0 + observations.len() as f64 * shift * shift / spread).sqrt() } else { 1.0 };
    let residuals = deviations().map(|(share, rate)| (rate - slope * share) * leverage);
    let seen_in = observations.iter().filter(|observation| observation.per_ns > 0.0).count();
    let estimate = interval(mean_rate + slope * shift, residuals, observations.len(), 2, untimed, user_ns);
    estimate.filter(|_| seen_in >= FEWEST_BURSTS)
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len();
    values.sum::<f64>() / count as f64
}

fn interval(
    rate: f64,
    residuals: impl Iterator<Item = f64>,
    bursts: usize,
    fitted: usize,
    untimed: usize,
    user_ns: f64,
) -> Option<Estimate> {
    /// How far the untimed bursts' mean rate may be from the others', as a share of it.
    const UNTIMED_DIFFERENCE: f64 = 0.4;
    let value = rate * user_ns;
    if bursts < FEWEST_BURSTS || !value.is_finite() || value <= 0.0 {
        return None;
    }
    let freedom = bursts - fitted;
    let variance = residuals.map(|residual| residual * residual).sum::<f64>() / freedom as f64;
    let sampling_error = student_t(freedom) * (variance / bursts as f64).sqrt() / rate;
    let untimed_error = UNTIMED_DIFFERENCE * untimed as f64 / (untimed + bursts) as f64;
    let error = sampling_error.hypot(SYSTEMATIC_ERROR).hypot(untimed_error);
    Some(Estimate { value, low: value * (1.0 - error).max(0.0), high: value * (1.0 + error), sampling_error })
}

/// The two-sided 95% point of Student's t distribution.
fn student_t(freedom: usize) -> f64 {
    match freedom {
        ..=1 => 12.71,
        2 => 4.30,
        3 => 3.18,
        _ => 1.96 + 2.37 / freedom as f64 + 3.5 / (freedom * freedom) as f64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_matches_a_worked_example() {
        // The mean is 3, its standard error 0.7071, and t with 4 degrees of freedom 2.776.
        let estimate = total(&[1.0, 2.0, 3.0, 4.0, 5.0], 0, 1000.0).unwrap();
        assert_eq!(estimate.value, 3000.0);
        assert!((estimate.sampling_error - 2.776 * 0.5f64.sqrt() / 3.0).abs() < 0.005);
    }

    #[test]
    fn identical_rates_leave_the_systematic_error_and_untimed_bursts_add_to_it() {
        let high = |untimed| total(&[2.0; 50], untimed, 100.0).unwrap().high;
        assert!((high(0) - 200.0 * (1.0 + SYSTEMATIC_ERROR)).abs() < 1e-9);
        assert!(high(50) > 240.0);
    }

    #[test]
    fn too_little_evidence_gives_nothing() {
        assert_eq!(total(&[1.0, 2.0], 0, 100.0), None);
        assert_eq!(total(&[1.0, 2.0, f64::NAN], 0, 100.0), None);
        assert_eq!(group(&[GroupObservation::default(); 9], 0, 10.0, 100.0), None);
        assert_eq!(group(&[], 0, 0.0, 0.0), None);
    }

    #[test]
    fn a_phase_that_the_bursts_oversampled_is_corrected() {
        // The group runs at 4 per nanosecond for a fifth of the time, but half of the bursts met it.
        let inside = GroupObservation { per_ns: 4.0, time_share: Some(1.0) };
        let outside = GroupObservation { per_ns: 0.0, time_share: Some(0.0) };
        let estimate = group(&[inside, outside].repeat(10), 0, 200.0, 1000.0).unwrap();
        assert!((estimate.value - 800.0).abs() < 1e-6);
    }
}
