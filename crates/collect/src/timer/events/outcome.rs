//! Judges each event by what it did. One that misbehaved is dropped, with a reason.

use whyslow_profile::{Event, EventRole};
use whyslow_sys::perf::{Interval, Reading};

use super::request::EventRequest;
use crate::MILLISECOND_NS;

/// A counter that has counted this many periods has had every chance to take a sample.
const SILENT_PERIODS: u64 = 20;
/// Intel's driver starts a calibrated event as if it happened this often in a second, and lowers the period only by an
/// eighth at each tick. The first is for cycles, instructions and branches, and the second is enough for all else.
const STARTING_RATES: [u64; 2] = [500_000_000, 25_000_000];
/// A thread that runs for this long has seen every group get a turn.
const ROTATION_NS: u64 = 500 * MILLISECOND_NS;
const PROVING_NS: u64 = 20 * MILLISECOND_NS;
/// Less time on a counter says too little about the rest to be scaled up.
const LEAST_COVERAGE: f64 = 0.01;

/// What an event counted on one type of core.
pub(super) struct Tally {
    count: u64,
    /// On one CPU, where it has a period of its own.
    highest_count: u64,
    running_ns: u64,
    /// The program's time on such cores.
    due_ns: u64,
    /// At most. `None` for the kernel's own events, which cannot fail to interrupt.
    first_period: Option<u64>,
    always_happens: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub threads: u64,
    /// Whether any hardware event took a sample.
    pub has_interrupted: bool,
}

impl Tally {
    pub fn new(
        request: &EventRequest,
        interval: Interval,
        due_ns: u64,
        readings: impl Iterator<Item = Reading>,
    ) -> Self {
        let is_common = request.event.generic_name.is_some_and(|name| {
            ["cycles", "instructions", "branch"].iter().any(|common| name.contains(common))
        });
        let first_period = match interval {
            Interval::Period(period) => period,
            Interval::Rate(hz) => STARTING_RATES[usize::from(!is_common)] / hz.max(1),
        };
        let readings = Vec::from_iter(readings);
        let counts = || readings.iter().map(|reading| reading.count);
        Self {
            count: counts().fold(0, u64::saturating_add),
            highest_count: counts().max().unwrap_or(0),
            running_ns: readings.iter().map(|reading| reading.running_ns).sum(),
            due_ns,
            first_period: request.is_hardware().then_some(first_period),
            always_happens: request.event.always_happens && !request.event.attr.exclude_user,
        }
    }

    fn coverage(&self) -> f64 {
        (self.running_ns as f64 / self.due_ns.max(1) as f64).min(1.0)
    }
}

/// The share of its count that it saw. The types of core differ in their turns, and in how often it happens.
fn coverage(tallies: &[Tally]) -> Option<f64> {
    let sum =
        |part: &dyn Fn(&Tally) -> f64| tallies.iter().filter(|tally| tally.due_ns > 0).map(part).sum::<f64>();
    let whole = sum(&|tally| if tally.running_ns > 0 { tally.count as f64 / tally.coverage() } else { 0.0 });
    let (count, due_ns) = (sum(&|tally| tally.count as f64), sum(&|tally| tally.due_ns as f64));
    let by_time = || sum(&|tally| tally.coverage() * tally.due_ns as f64) / due_ns;
    (due_ns > 0.0).then(|| if count > 0.0 && whole > 0.0 { (count / whole).min(1.0) } else { by_time() })
}

/// No core comes near these, even at 10 GHz.
fn most_per_ns(role: EventRole) -> f64 {
    match role {
        EventRole::BranchMisses | EventRole::CacheMisses | EventRole::TlbMisses | EventRole::CodeMisses => {
            5.0
        }
        EventRole::Cycles => 10.0,
        _ => 10_000.0,
    }
}

/// The event's final description, and what there is to say about it.
pub(super) fn judge(
    event: &Event,
    samples: u64,
    tallies: &[Tally],
    circumstances: Circumstances,
) -> (Event, Option<String>) {
    let sum = |part: fn(&Tally) -> u64| tallies.iter().map(part).fold(0, u64::saturating_add);
    let (count, running_ns, due_ns) = (sum(|t| t.count), sum(|t| t.running_ns), sum(|t| t.due_ns));
    let coverage = coverage(tallies);
    let is_hardware = tallies.iter().any(|tally| tally.first_period.is_some());
    let is_impossible = is_hardware
        && running_ns > MILLISECOND_NS
        && count as f64 > running_ns as f64 * most_per_ns(event.role());
    let is_starved = coverage.is_some_and(|coverage| coverage < LEAST_COVERAGE);
    // Each thread leaves a period unfinished.
    let periods = SILENT_PERIODS + 2 * circumstances.threads;
    let is_mute = samples == 0
        && tallies
            .iter()
            .any(|tally| tally.first_period.is_some_and(|period| tally.highest_count / periods > period));
    let is_dead = count == 0 && tallies.iter().any(|tally| tally.always_happens);
    let fault = if is_impossible {
        Some("counted faster than any processor can".into())
    } else if is_mute && circumstances.has_interrupted {
        Some("counted many periods and took no sample".into())
    } else if is_mute {
        Some("took no sample: this machine's counters cannot interrupt; use `whyslow stat`".into())
    } else if event.is_automatic && is_starved {
        (due_ns / circumstances.threads.max(1) >= ROTATION_NS)
            .then(|| "had next to no time on a counter, since something else holds them".into())
    } else if event.is_automatic {
        (is_dead && running_ns >= PROVING_NS).then(|| "read 0, so this machine only pretends to count".into())
    } else if samples > 0 {
        None
    } else if due_ns > 0 && running_ns == 0 {
        Some("never had a counter: something else holds them, or its group is too large".into())
    } else if count == 0 {
        Some("counted nothing: either it never happened, or this machine only pretends to have it".into())
    } else {
        Some(format!("happened {count} times, too few for a sample; use a lower -c"))
    };
    let is_dropped = is_impossible || event.is_automatic && is_starved;
    let is_quiet = samples == 0 && running_ns > 0 && !(is_dropped || is_mute || is_dead);
    (Event { coverage, is_dropped, is_quiet, ..event.clone() }, fault)
}

/// One line for each kind of fault. `faults` has an entry for each event.
pub(super) fn warnings(events: &[Event], faults: Vec<Option<String>>) -> Vec<String> {
    let mut kinds: Vec<(String, Vec<&Event>)> = Vec::new();
    for (event, fault) in events.iter().zip(faults).filter_map(|(event, fault)| Some((event, fault?))) {
        match kinds.iter_mut().find(|(known, _)| *known == fault && event.is_automatic) {
            Some((_, alike)) => alike.push(event),
            None => kinds.push((fault, vec![event])),
        }
    }
    let line = |(fault, alike): (String, Vec<&Event>)| {
        let (first, others) = (&alike[0].name, alike.len() - 1);
        let more = if others > 0 { format!(" and {others} more") } else { String::new() };
        let left_out = if alike[0].is_automatic || alike[0].is_dropped { "Left out: " } else { "" };
        format!("{left_out}{first}{more} {fault}.")
    };
    kinds.into_iter().map(line).collect()
}
