//! Prints figures against their targets, and remembers the misses.

use std::ops::RangeInclusive;
use std::process::ExitCode;

#[derive(Default)]
pub struct Scoreboard {
    misses: usize,
}

/// The percentage of the items that pass the test, or NaN if there are none.
pub fn percent<T>(items: impl IntoIterator<Item = T>, test: impl Fn(T) -> bool) -> f64 {
    let outcomes: Vec<_> = items.into_iter().map(test).collect();
    100.0 * outcomes.iter().filter(|passed| **passed).count() as f64 / outcomes.len() as f64
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// The median, and the least and the most.
pub fn spread(values: &[f64]) -> String {
    let (least, most) =
        (values.iter().copied().fold(f64::NAN, f64::min), values.iter().copied().fold(f64::NAN, f64::max));
    format!("{:.2} ({least:.2} to {most:.2})", median(values))
}

impl Scoreboard {
    /// Judges the median of `values`.
    pub fn check(&mut self, what: &str, values: &[f64], target: RangeInclusive<f64>) {
        let is_met = target.contains(&median(values));
        self.misses += usize::from(!is_met);
        let target = match target.into_inner() {
            (low, f64::INFINITY) => format!("at least {low}"),
            (f64::NEG_INFINITY, high) => format!("at most {high}"),
            (low, high) => format!("{low} to {high}"),
        };
        println!(
            "{} {what:<58} {:<28} target {target}",
            if is_met { "ok  " } else { "MISS" },
            spread(values)
        );
    }

    pub fn verdict(&self) -> ExitCode {
        println!("{} missed", self.misses);
        ExitCode::from(u8::from(self.misses > 0))
    }
}

pub fn at_most(limit: f64) -> RangeInclusive<f64> {
    f64::NEG_INFINITY..=limit
}

pub fn at_least(limit: f64) -> RangeInclusive<f64> {
    limit..=f64::INFINITY
}
