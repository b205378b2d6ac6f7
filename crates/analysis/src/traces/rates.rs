//! Gives each burst its thread's instructions per nanosecond of user time.
//!
//! A gauge's speed over its movement for each instruction is a rate. But a trace is short, so that movement varies far
//! more than the speed does, and the mean of such quotients would be too high. So both are first added up over nearby
//! bursts in which the gauge moved about as fast, which are those of the same phase.

use rustc_hash::FxHashMap;
use whyslow_profile::{Burst, GaugeReading, Sample, SampleMode};

/// The readings either side of one that may be added to it.
const NEIGHBOURS: usize = 20;
/// Speeds that are further apart are of different work.
const ALIKE: f32 = 1.5;
const POSSIBLE_PER_NS: std::ops::Range<f64> = 1e-9..60.0;
/// A gauge's weight is one over the relative variance of its mean movement, to which each reading adds at least this.
const LEAST_VARIANCE: f64 = 0.1;
/// A gauge that moves in fits must have been seen to move in about this many traces.
const FEWEST_UNEVEN: f64 = 2.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rate {
    pub per_ns: f64,
    /// What this burst alone added to the sums, as a rate. These vary as independent measurements would.
    pub own_per_ns: f64,
}

/// `bursts` are by thread, then by time. `samples` are all those of their threads.
pub(super) fn of(bursts: &[&Burst], samples: &[Sample]) -> Vec<Option<Rate>> {
    let mut by_gauge = FxHashMap::<u32, Vec<(usize, GaugeReading)>>::default();
    for (index, burst) in bursts.iter().enumerate() {
        burst
            .gauges
            .iter()
            .for_each(|reading| by_gauge.entry(reading.gauge).or_default().push((index, *reading)));
    }
    let mut votes = vec![Vec::new(); bursts.len()];
    for readings in by_gauge.values() {
        // A gauge is found in a trace that moves it more than most do. Its movement there is the unit.
        let first_fair = usize::from(readings.len() > 1 && readings[0].1.per_instruction == 1.0);
        for (at, (index, reading)) in readings.iter().enumerate() {
            let around = &readings
                [at.saturating_sub(NEIGHBOURS).max(first_fair)..readings.len().min(at + NEIGHBOURS + 1)];
            votes[*index].extend(pooled(*reading, around.iter().map(|(_, other)| *other), at >= first_fair));
        }
    }
    let rate = |(burst, votes): (&&Burst, Vec<(Rate, f64)>)| {
        let rate = if burst.gauges.is_empty() {
            burst.rate.map(|per_ns| Rate { per_ns, own_per_ns: per_ns })?
        } else {
            let median = |value: fn(&Rate) -> f64| {
                weighted_median(votes.iter().map(|(rate, weight)| (value(rate), *weight)).collect())
            };
            Rate { per_ns: median(|rate| rate.per_ns)?, own_per_ns: median(|rate| rate.own_per_ns)? }
        };
        (rate.per_ns > 0.0 && rate.own_per_ns.is_finite() && burst.instructions > 0).then_some(rate)
    };
    let mut rates: Vec<_> = bursts.iter().zip(votes).map(rate).collect();
    leave_out_kernel_time(bursts, &mut rates, samples);
    rates
}

/// The rate by one gauge, and how far it can be trusted. `None` if most traces missed its steps.
/// `is_among` says whether `own` is one of the readings `around` it.
fn pooled(
    own: GaugeReading,
    around: impl Iterator<Item = GaugeReading>,
    is_among: bool,
) -> Option<(Rate, f64)> {
    let (mut count, mut speeds, mut movements, mut squares) = (0.0, 0.0, 0.0, 0.0);
    for other in around.filter(|other| (1.0 / ALIKE..=ALIKE).contains(&(other.per_ns / own.per_ns))) {
        let movement = f64::from(other.per_instruction);
        (count, speeds) = (count + 1.0, speeds + f64::from(other.per_ns));
        (movements, squares) = (movements + movement, squares + movement * movement);
    }
    // As many equal readings would say as much as these do.
    let effective = movements * movements / squares;
    // Beale's correction, for a quotient of few uneven numbers is still too high.
    let excess = if count > 1.0 { (count / effective - 1.0) / (count - 1.0) } else { 0.0 };
    let per_ns = speeds / movements / (1.0 + excess);
    let own_share = f64::from(own.per_ns) / speeds - f64::from(own.per_instruction) / movements;
    let rate = Rate { per_ns, own_per_ns: per_ns * (1.0 + if is_among { count * own_share } else { 0.0 }) };
    let weight = if count > 1.0 { 1.0 / (excess + LEAST_VARIANCE / count) } else { 1.0 };
    let is_founded = effective >= (count / 4.0).max(FEWEST_UNEVEN.min(0.75 * count));
    (POSSIBLE_PER_NS.contains(&per_ns) && is_founded).then_some((rate, weight))
}

fn weighted_median(mut values: Vec<(f64, f64)>) -> Option<f64> {
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut rest = values.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    let is_middle = |(_, weight): &(f64, f64)| {
        rest -= weight;
        rest <= 0.0
    };
    values.into_iter().find(is_middle).map(|(value, _)| value)
}

/// Turns each rate per CPU time into one per user time, by the samples of its thread that are nearest to it.
fn leave_out_kernel_time(bursts: &[&Burst], rates: &mut [Option<Rate>], samples: &[Sample]) {
    let mut timed: Vec<_> = bursts.iter().zip(rates).filter(|(_, rate)| rate.is_some()).collect();
    if !timed.iter().any(|(burst, _)| burst.includes_kernel) {
        return;
    }
    let keys: Vec<_> = timed.iter().map(|(burst, _)| (burst.thread, burst.paused.end_ns)).collect();
    // For each timed burst, the user time and the kernel time.
    let mut times = vec![[0.0; 2]; timed.len()];
    for sample in samples {
        let next = keys.partition_point(|key| *key < (sample.thread, sample.time_ns));
        let own =
            (next.saturating_sub(1)..keys.len().min(next + 1)).filter(|at| keys[*at].0 == sample.thread);
        if let Some(at) = own.min_by_key(|at| keys[*at].1.abs_diff(sample.time_ns)) {
            times[at][usize::from(sample.mode != SampleMode::User)] += sample.weight_ns as f64;
        }
    }
    for (at, (_, rate)) in timed.iter_mut().enumerate().filter(|(_, (burst, _))| burst.includes_kernel) {
        // A burst's own samples are few, so its neighbours' count too.
        let around =
            (at.saturating_sub(2)..keys.len().min(at + 3)).filter(|other| keys[*other].0 == keys[at].0);
        let [user_ns, kernel_ns] =
            around.fold([0.0; 2], |sums, at| [sums[0] + times[at][0], sums[1] + times[at][1]]);
        let factor = Some(1.0 + kernel_ns / user_ns).filter(|factor: &f64| factor.is_finite());
        **rate = rate.zip(factor).map(|(rate, factor)| Rate {
            per_ns: rate.per_ns * factor,
            own_per_ns: rate.own_per_ns * factor,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A burst for each movement in its trace and speed afterwards, of one gauge.
    fn rates(readings: &[(f32, f32)]) -> Vec<f64> {
        let burst = |&(per_instruction, per_ns): &(f32, f32)| Burst {
            instructions: 1,
            gauges: vec![GaugeReading { gauge: 0, per_instruction, per_ns }],
            ..Burst::default()
        };
        let bursts: Vec<_> = readings.iter().map(burst).collect();
        of(&Vec::from_iter(&bursts), &[]).into_iter().map(|rate| rate.unwrap().per_ns).collect()
    }

    #[test]
    fn a_gauge_that_moves_in_fits_gives_the_true_rate() {
        let found = rates(&[(0.25, 3.0), (1.75, 3.0), (0.0, 3.0), (2.0, 3.0)].repeat(10));
        assert!(found.iter().all(|rate| (2.7..3.2).contains(rate)), "{found:?}");
    }

    #[test]
    fn a_gauge_that_was_seen_to_move_only_once_gives_no_rate() {
        let reading = |per_instruction| GaugeReading { gauge: 0, per_instruction, per_ns: 6.0 };
        assert_eq!(pooled(reading(2.0), [2.0, 0.0, 0.0].map(reading).into_iter(), true), None);
    }

    #[test]
    fn the_trace_that_a_gauge_was_found_in_does_not_count() {
        assert_eq!(rates(&[(1.0, 0.75), (0.25, 0.75), (0.25, 0.75)]), [3.0; 3]);
    }

    #[test]
    fn phases_are_kept_apart() {
        assert_eq!(rates(&[(1.0, 3.0), (1.0, 3.0), (10.0, 10.0), (10.0, 10.0)]), [3.0, 3.0, 1.0, 1.0]);
    }

    #[test]
    fn a_rate_that_includes_the_kernel_is_raised_by_its_share() {
        let burst = Burst { instructions: 1, rate: Some(0.5), includes_kernel: true, ..Burst::default() };
        let samples = crate::test_profile::profile(&[("work", 4)]).samples;
        let in_kernel = |(index, sample): (usize, Sample)| Sample {
            mode: if index > 0 { SampleMode::Kernel } else { SampleMode::User },
            ..sample
        };
        let samples: Vec<_> = samples.into_iter().enumerate().map(in_kernel).collect();
        assert_eq!(of(&[&burst], &samples)[0].unwrap().per_ns, 2.0);
    }
}
