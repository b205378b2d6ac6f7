//! The level above the code: what the machine did, the program's phases, and limits outside the CPU.

mod concurrency;
mod limits;
mod phases;
mod series;

use std::ops::Range;

pub use limits::OutsideLimit;
pub use phases::{Activity, Phase};
pub use series::{Point, Series, Unit, series};

use crate::{Selection, Summary, share};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct System<'a> {
    /// Of the selected times. Empty if the recording had no monitor.
    pub series: Vec<Series>,
    /// In order of time. Empty if the selection is alike throughout.
    pub phases: Vec<Phase<'a>>,
    /// The wall time in which 0, 1, 2… of the selected threads were on a CPU. Empty if the samples cannot tell.
    pub running_threads_ns: Vec<u64>,
    pub limit: Option<OutsideLimit>,
    /// The share of one CPU that the monitor took.
    pub monitor_cost: Option<f64>,
}

fn selected_range(selection: &Selection) -> Range<u64> {
    let wall_ns = selection.profile.totals.wall_ns;
    let range = selection.filter.time_ns.clone().unwrap_or(0..u64::MAX);
    range.start.min(wall_ns)..range.end.min(wall_ns)
}

/// The CPUs that the program and whyslow use between them; 0 if the recording had no monitor.
pub(crate) fn cpus_with_recorder(selection: &Selection) -> f64 {
    series::our_cpus(&series(&selection.profile.intervals, &selected_range(selection)))
}

pub(crate) fn system<'a>(selection: &Selection<'a>, summary: &Summary) -> System<'a> {
    let (intervals, wall_ns) = (&selection.profile.intervals, selection.profile.totals.wall_ns);
    let range = selected_range(selection);
    let series = series(intervals, &range);
    let cost_ns = intervals.iter().fold(0u64, |sum, interval| sum.saturating_add(interval.cost_ns));
    let monitor_cost = intervals.first().map(|_| share(cost_ns, wall_ns));
    // These need every moment of the range, and samples that say when their time was used.
    if summary.idle_ns.is_none() || selection.windows.is_of_regions() || selection.profile.probes.is_some() {
        return System { series, monitor_cost, ..System::default() };
    }
    System {
        phases: phases::phases(selection, &range),
        running_threads_ns: concurrency::running_threads_ns(selection, summary, &range),
        limit: limits::outside_limit(selection, summary, &series),
        series,
        monitor_cost,
    }
}
