//! Holds the ranges that findings promise against the gains that fixes really have.

use serde_json::Value;

use crate::scoreboard::{Scoreboard, at_least, median, percent};

#[derive(Clone, Copy)]
pub struct Promise {
    low: f64,
    /// Infinite if it grows with the input.
    high: f64,
    measured: f64,
}

impl Promise {
    /// The medians of the ends, of the findings that have a range. With none, it never holds.
    pub fn new<'a>(findings: impl Iterator<Item = &'a Value>, measured: f64) -> Self {
        let ends = |finding: &Value| {
            Some((finding["speedup_low"].as_f64()?, finding["speedup_high"].as_f64().unwrap_or(f64::MAX)))
        };
        let (lows, highs): (Vec<_>, Vec<_>) = findings.filter_map(ends).unzip();
        let [low, high] = [lows, highs].map(|ends| if ends.is_empty() { f64::NAN } else { median(&ends) });
        Promise { low, high: if high > 1e6 { f64::INFINITY } else { high }, measured }
    }

    fn holds(&self) -> bool {
        (self.low..=self.high).contains(&self.measured)
    }

    fn is_narrow(&self) -> bool {
        self.high / self.low <= 3.01 || 1.0 / self.low - 1.0 / self.high <= 0.251
    }

    pub fn words(&self) -> String {
        format!("{:.1}-{:.1}{}", self.low, self.high, if self.holds() { ' ' } else { '!' })
    }

    pub fn check(all: &[Promise], board: &mut Scoreboard) {
        board.check("the range holds the measured gain, %", &[percent(all, Promise::holds)], at_least(80.0));
        let closed = all.iter().filter(|promise| promise.high.is_finite());
        board.check(
            "its ends are within 3 times or 25 points, %",
            &[percent(closed, Promise::is_narrow)],
            at_least(80.0),
        );
    }
}
