//! The runs of one command. These types are stored in histories: fields are added with a default, and never changed.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub wall_s: f64,
    pub user_s: f64,
    pub system_s: f64,
    /// Of its largest process.
    pub peak_memory_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub command: String,
    /// In order of time.
    pub runs: Vec<Run>,
}

/// A figure from the output that is compared in place of the time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub pattern: String,
    /// Empty if the output gave none that is known.
    pub unit: String,
    pub higher_is_better: bool,
}

impl Run {
    /// What is compared.
    pub fn figure(&self) -> f64 {
        self.metric.unwrap_or(self.wall_s)
    }
}

impl Series {
    pub fn median(&self, of: impl Fn(&Run) -> f64) -> f64 {
        median(self.runs.iter().map(of).collect())
    }

    /// The least and the most of what is compared.
    pub fn range(&self) -> (f64, f64) {
        let figures = || self.runs.iter().map(Run::figure);
        (figures().fold(f64::INFINITY, f64::min), figures().fold(0.0, f64::max))
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.peak_memory_bytes).max().unwrap_or(0)
    }

    pub fn failures(&self) -> usize {
        self.runs.iter().filter(|run| run.failed).count()
    }

    /// In logarithms a ratio is a difference, and a slowdown is as large as the speed-up that undoes it.
    pub(crate) fn logarithms(&self) -> Vec<f64> {
        self.runs.iter().map(|run| run.figure().ln()).collect()
    }
}

/// NaN if there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let Some(upper) = values.get(values.len() / 2) else { return f64::NAN };
    values[(values.len() - 1) / 2].midpoint(*upper)
}
