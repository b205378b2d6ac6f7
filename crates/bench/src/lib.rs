//! Timed runs in, verdicts out. Nothing here starts a process or opens a file.
#![forbid(unsafe_code)]

mod checks;
mod history;
mod interval;
mod metric;
mod series;
mod trial;

pub use checks::{Problem, Symptom};
pub use history::{History, HistoryError, Machine, Step};
pub use interval::{Interval, student_quantile};
pub use metric::{Metric, MetricError};
pub use series::{Measure, Run, Series, median};
pub use trial::{Comparison, Ending, Outcome, Rules, Trial, Verdict};
