//! The level above the code: what the machine did, the program's phases, and limits outside the CPU.

mod concurrency;
mod limits;
mod phases;

pub use limits::OutsideLimit;
pub use phases::Phase;

use crate::account::Account;
use crate::monitor::{Series, selected_range, series};
use crate::share;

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

pub(crate) fn system<'a>(account: &Account<'_, 'a>) -> System<'a> {
    let (selection, summary) = (account.selection, &account.summary);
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
        limit: limits::outside_limit(account, &series),
        series,
        monitor_cost,
    }
}
