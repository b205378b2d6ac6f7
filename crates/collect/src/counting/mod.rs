//! Counts events, on a command, on running processes or on the whole system.

mod access;
mod companion;
mod counters;
pub mod host;
pub mod install;
mod live;
#[cfg(test)]
mod tests;
mod totals;
pub mod verify;

use std::ffi::OsString;

pub use access::Access;
pub(crate) use companion::{Companion, capacity_beside_companion, working_tree};
pub use live::{Outcome, count, count_and_monitor};
pub use totals::Totals;
use whyslow_sys::Pid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The command, with its threads and descendants.
    Command,
    /// Running processes, with their threads and descendants.
    Processes(Vec<Pid>),
    Cpus(Vec<u32>),
}

/// What gets counts of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Nothing,
    Thread,
    Cpu,
    Core,
    Socket,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub target: Target,
    /// Launched, unless empty. With any target, counting ends when it does.
    pub command: Vec<OsString>,
    pub split: Split,
    pub interval_ns: Option<u64>,
    pub duration_ns: Option<u64>,
    /// Runs the command as often as it takes for no event to share a counter.
    pub reruns: bool,
}

impl Job {
    /// Totals, from start to end.
    pub fn new(target: Target, command: Vec<OsString>) -> Self {
        Self { target, command, split: Split::Nothing, interval_ns: None, duration_ns: None, reruns: false }
    }
}

/// The 8-bit shares of Intel's PERF_METRICS start afresh at each read, and lose precision the longer they gather.
const SHARE_READ_NS: u64 = 100 * crate::MILLISECOND_NS;
/// A count from less time on a counter than this says little about the rest.
const BRIEF_TURN_S: f64 = 0.02;
const IDLE: &str = "nothing ran where it counts";
