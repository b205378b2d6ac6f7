//! The events to sample, and how often.
//!
//! Unless a period is given, the kernel calibrates it: at every tick it sets each thread's period from that thread's
//! recent rate, and each sample carries the period that it stands for. Nothing else reaches a child that has inherited
//! the event, or follows a program through phases whose rates differ a thousandfold. As the period keeps changing, it
//! cannot keep step with a loop, nor can the same miss always fall in the shadow of the sample before it.

use whyslow_pmu::{Catalog, Counter, Event, Machine};
use whyslow_profile::Metric;
use whyslow_sys::perf::Interval;

/// A shorter period is taken as it is, since the next prime could be far from it.
const ADJUSTED_PERIODS: std::ops::Range<u64> = 100..1 << 40;
const HIGHEST_RATE_HZ: u64 = 1_000_000;
/// AMD's IBS refuses any period but a multiple of this.
const IBS_PERIOD_STEP: u64 = 16;

/// Events that are on their counters at the same times. The first leads.
pub(super) type Group = Vec<EventRequest>;

#[derive(Clone, Debug, Default)]
pub(crate) struct EventsRequest {
    pub(super) machine: Machine,
    pub(super) catalog: Catalog,
    /// The user's.
    pub(super) groups: Vec<Group>,
    /// whyslow chooses the events: they go alongside the timer, and those that cannot be opened are left out.
    pub(super) is_automatic: bool,
    pub(super) rate_hz: u32,
    pub(super) least_latency: u16,
    pub(super) warnings: Vec<String>,
}

/// What to open, once the free counters are known.
#[derive(Default)]
pub(super) struct Plan {
    /// The most useful first. The groups of a set are of no use without each other.
    pub sets: Vec<Vec<Group>>,
    pub metrics: Vec<Metric>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct EventRequest {
    pub event: Event,
    pub with_access: bool,
    pub with_branches: bool,
    /// It counts nothing, and is there because the next in its group needs it.
    pub is_helper: bool,
    /// What the metrics know it by.
    pub term: Option<u32>,
}

impl EventRequest {
    pub fn new(event: Event) -> Self {
        Self { event, ..Self::default() }
    }

    pub fn is_hardware(&self) -> bool {
        self.event.counter != Counter::Kernel
    }

    /// A core's events for accesses count nothing unless they are precise.
    pub fn must_be_precise(&self) -> bool {
        self.with_access && self.event.counter == Counter::Core
    }

    /// Whether its samples land after their cause, at any level of precision.
    pub fn skids(&self) -> bool {
        self.event.counter == Counter::Core && !self.event.can_be_precise && !self.must_be_precise()
    }

    pub fn interval(&self, rate_hz: u32) -> Interval {
        let rate_hz = self.event.frequency_hz.unwrap_or(rate_hz.into()).clamp(1, HIGHEST_RATE_HZ);
        let step = if self.event.pmu.starts_with("ibs_") { IBS_PERIOD_STEP } else { 1 };
        match self.event.period {
            // A prime shares no factor with the length of any shorter loop.
            Some(period) if ADJUSTED_PERIODS.contains(&period) => {
                Interval::Period(step * prime_from(period.div_ceil(step)))
            }
            Some(period) => Interval::Period(period.max(1).checked_next_multiple_of(step).unwrap_or(period)),
            // Nor should the rate be in step with a program's timers.
            None => Interval::Rate(prime_from(rate_hz * 99 / 100).min(rate_hz)),
        }
    }
}

fn prime_from(least: u64) -> u64 {
    (least.max(2)..).find(|number| (2..=number.isqrt()).all(|factor| number % factor != 0)).unwrap_or(least)
}

#[test]
fn a_period_visits_every_instruction_of_a_loop() {
    let event = |period: u64| Event { period: Some(period), ..Default::default() };
    let period =
        |given: u64| match (EventRequest { event: event(given), ..EventRequest::default() }).interval(1000) {
            Interval::Period(period) => period,
            Interval::Rate(_) => panic!("a period was given"),
        };
    assert_eq!([1, 99, 100_000, 2_000_003].map(period), [1, 99, 100_003, 2_000_003]);
    for length in [4, 10, 25, 64] {
        let visited: std::collections::BTreeSet<_> =
            (0..length).map(|sample| sample * period(1_000_000) % length).collect();
        assert_eq!(visited.len() as u64, length);
    }
    assert_eq!(
        [1, 1000].map(|hz| EventRequest::default().interval(hz)),
        [Interval::Rate(1), Interval::Rate(991)]
    );
}
