//! Where the centre of some values lies.
//!
//! This is the Hodges-Lehmann estimate with the interval of Wilcoxon's signed-rank test: both are quantiles of the
//! averages of all pairs of values. It assumes only that the values are symmetric about their centre, and running
//! two commands in random order makes their differences so, whatever else the machine does. Too few values to reach
//! the level by rank get Student's interval, which assumes that they are normal.

use std::f64::consts::FRAC_PI_2;

/// Up to this many values, the distribution of the rank sum is worked out exactly.
const EXACT_COUNT: usize = 100;
/// With this many degrees of freedom, Student's distribution serves as the normal one.
const NORMAL_FREEDOM: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub(crate) fn half_width(self) -> f64 {
        (self.high - self.low) / 2.0
    }

    pub(crate) fn exp(self) -> Self {
        Self { value: self.value.exp(), low: self.low.exp(), high: self.high.exp() }
    }

    /// For independent estimates.
    pub(crate) fn minus(self, other: Self) -> Self {
        let value = self.value - other.value;
        Self {
            value,
            low: value - (self.value - self.low).hypot(other.high - other.value),
            high: value + (self.high - self.value).hypot(other.value - other.low),
        }
    }

    pub(crate) fn widened(self, margin: f64) -> Self {
        Self { low: self.low - margin, high: self.high + margin, ..self }
    }
}

/// Whether `count` values can give an interval at `level` by their ranks.
pub(crate) fn can_rank(count: usize, level: f64) -> bool {
    0.5f64.powf(count as f64) <= level / 2.0
}

/// The interval misses the centre with a chance of at most `level`. One value gives an endless one.
pub(crate) fn centre(values: &[f64], level: f64) -> Interval {
    if !can_rank(values.len(), level) {
        return student(values, level);
    }
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (pairs, outside) = (sorted.len() * (sorted.len() + 1) / 2, critical_rank_sum(sorted.len(), level));
    let at = |rank: usize| pair_average(&sorted, rank);
    Interval {
        value: at((pairs - 1) / 2).midpoint(at(pairs / 2)),
        low: at(outside),
        high: at(pairs - 1 - outside),
    }
}

fn student(values: &[f64], level: f64) -> Interval {
    let count = values.len() as f64;
    let value = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|each| (each - value).powi(2)).sum::<f64>() / (count - 1.0);
    let margin = match values.len() {
        ..=1 => f64::INFINITY,
        length => student_quantile(length - 1, level) * (variance / count).sqrt(),
    };
    Interval { value, low: value - margin, high: value + margin }
}

/// The largest sum of ranks that random signs stay at or under with a chance of at most half of `level`.
fn critical_rank_sum(count: usize, level: f64) -> usize {
    let pairs = count * (count + 1) / 2;
    if count > EXACT_COUNT {
        // The true tails are thinner than the normal ones, so this errs on the safe side.
        let deviation = (pairs as f64 * (2 * count + 1) as f64 / 12.0).sqrt();
        return (pairs as f64 / 2.0 - 0.5 - student_quantile(NORMAL_FREEDOM, level) * deviation) as usize;
    }
    let mut chances = vec![0.0; pairs + 1];
    chances[0] = 0.5f64.powf(count as f64);
    for rank in 1..=count {
        (rank..=pairs).rev().for_each(|sum| chances[sum] += chances[sum - rank]);
    }
    let mut total = 0.0;
    let is_in_tail = |chance: &&f64| {
        total += *chance;
        total <= level / 2.0
    };
    chances.iter().take_while(is_in_tail).count().saturating_sub(1)
}

/// The average at `rank`, from 0, among those of all pairs. They are too many to list, so it is found by bisection.
fn pair_average(sorted: &[f64], rank: usize) -> f64 {
    // How many averages are at most `limit`, and the largest of those.
    let up_to = |limit: f64| {
        let (mut count, mut largest, mut end) = (0, f64::NEG_INFINITY, sorted.len());
        for (start, first) in sorted.iter().enumerate() {
            while end > start && first.midpoint(sorted[end - 1]) > limit {
                end -= 1;
            }
            if end <= start {
                break;
            }
            (count, largest) = (count + end - start, largest.max(first.midpoint(sorted[end - 1])));
        }
        (count, largest)
    };
    up_to(bisect(sorted[0], sorted[sorted.len() - 1], |limit| up_to(limit).0 > rank)).1
}

/// The least value from `low` to `high` that passes `test`.
fn bisect(mut low: f64, mut high: f64, test: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..50 {
        let middle = low.midpoint(high);
        *(if test(middle) { &mut high } else { &mut low }) = middle;
    }
    high
}

/// The two-sided point of Student's distribution, from its finite series in the angle whose tangent is t / √freedom.
pub fn student_quantile(freedom: usize, level: f64) -> f64 {
    let inside = |angle: f64| {
        let (is_odd, (sine, cosine)) = (freedom % 2 == 1, angle.sin_cos());
        let (mut term, mut sum) = (if is_odd { cosine } else { 1.0 }, 0.0);
        for power in (freedom % 2..freedom - 1).step_by(2) {
            sum += term;
            term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
        }
        if is_odd { (angle + sine * sum) / FRAC_PI_2 } else { sine * sum }
    };
    bisect(0.0, FRAC_PI_2, |angle| inside(angle) >= 1.0 - level).tan() * (freedom as f64).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_are_those_of_the_tables() {
        for (freedom, level, t) in [(1, 0.05, 12.706), (2, 0.01, 9.925), (5, 0.01, 4.032), (30, 0.05, 2.042)]
        {
            assert!((student_quantile(freedom, level) - t).abs() < 1e-3, "{freedom}");
        }
        let sums = [(8, 0.01), (10, 0.05), (20, 0.01), (50, 0.05)]
            .map(|(count, level)| critical_rank_sum(count, level));
        assert_eq!(sums, [0, 8, 37, 434]);
        assert!((1780..1830).contains(&critical_rank_sum(EXACT_COUNT + 1, 0.01)));
    }

    #[test]
    fn bisection_finds_what_a_list_would() {
        let sorted = [-3.0, -1.0, 0.0, 0.0, 0.25, 2.0, 40.0f64];
        let mut listed: Vec<_> =
            (0..7).flat_map(|i| (i..7).map(move |j| sorted[i].midpoint(sorted[j]))).collect();
        listed.sort_by(f64::total_cmp);
        assert_eq!((0..28).map(|rank| pair_average(&sorted, rank)).collect::<Vec<_>>(), listed);
        assert_eq!(centre(&[0.0; 20], 0.01), Interval { value: 0.0, low: 0.0, high: 0.0 });
    }
}
