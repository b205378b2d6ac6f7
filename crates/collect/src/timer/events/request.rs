//! The events to sample, and how often.
//!
//! Unless a period is given, the kernel calibrates it: at every tick it sets each thread's period from that thread's
//! recent rate, and each sample carries the period that it stands for. Nothing else reaches a child that has inherited
//! the event, or follows a program through phases whose rates differ a thousandfold. As the period keeps changing, it
//! cannot keep step with a loop, nor can the same miss always fall in the shadow of the sample before it.

use whyslow_sys::perf::Interval;

/// A shorter period is taken as it is, since the next prime could be far from it.
const SHORTEST_ADJUSTED_PERIOD: u64 = 100;

#[derive(Clone, Debug, Default)]
pub struct EventsRequest {
    /// The events of a group are on their counters at the same times.
    pub groups: Vec<Vec<EventRequest>>,
    /// whyslow chose them: they go alongside the timer, and a group that cannot be opened is left out.
    pub is_automatic: bool,
    pub rate_hz: u32,
    /// Formulas over the events' names, to be kept in the profile.
    pub metrics: Vec<whyslow_profile::Metric>,
}

#[derive(Clone, Debug, Default)]
pub struct EventRequest {
    pub name: String,
    /// One for each kind of core.
    pub encodings: Vec<Encoding>,
    /// Both false for every mode that we may sample.
    pub only_user: bool,
    pub only_kernel: bool,
    /// The most that works, unless given.
    pub precision: Option<u8>,
    pub period: Option<u64>,
    pub with_access: bool,
    pub with_branches: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Encoding {
    pub kind: u32,
    pub config: [u64; 3],
    /// `None` for all.
    pub cpus: Option<Vec<u32>>,
}

impl EventRequest {
    pub(super) fn interval(&self, rate_hz: u32) -> Interval {
        match self.period {
            Some(period @ ..SHORTEST_ADJUSTED_PERIOD) => Interval::Period(period),
            // A prime shares no factor with the length of any shorter loop.
            Some(period) => Interval::Period(prime_from(period)),
            // Nor should the rate be in step with a program's timers.
            None => Interval::Rate(prime_from(u64::from(rate_hz) * 99 / 100).min(rate_hz.into())),
        }
    }
}

fn prime_from(least: u64) -> u64 {
    (least.max(2)..).find(|number| (2..=number.isqrt()).all(|factor| number % factor != 0)).unwrap_or(least)
}

#[test]
fn a_period_visits_every_instruction_of_a_loop() {
    let period = |given: u64| match (EventRequest { period: Some(given), ..EventRequest::default() }).interval(1000) {
        Interval::Period(period) => period,
        Interval::Rate(_) => panic!("a period was given"),
    };
    assert_eq!([1, 99, 100_000, 2_000_003].map(period), [1, 99, 100_003, 2_000_003]);
    for length in [4, 10, 25, 64] {
        let visited: std::collections::BTreeSet<_> = (0..length).map(|sample| sample * period(1_000_000) % length).collect();
        assert_eq!(visited.len() as u64, length);
    }
    assert_eq!([1, 1000].map(|hz| EventRequest::default().interval(hz)), [Interval::Rate(1), Interval::Rate(991)]);
}
