//! Varies the rate of sampling: quick at first, so that a short command gets a useful table, and slow in a long run.
//!
//! A sample interrupts the program for a few microseconds, and in a virtual machine for up to 25. A timer's period cannot
//! be changed, since children keep the one that they inherited. So the slowest timer always runs, and *boosts* are
//! further timers that are turned on and off, which reaches the children too. At any moment only the samples of the
//! fastest one that is on count, each with the weight of its own period.
//!
//! A thread's last part of a period is never sampled. So each new thread earns a boost more time, and a program that
//! starts many short ones keeps the nominal rate.

use std::io;
use std::ops::Range;

use whyslow_sys::perf::{Event, Scope, TimerConfig};
use whyslow_sys::{clock, procfs};

use super::SharedDecoder;
use crate::options::detuned_period_ns;
use crate::{MILLISECOND_NS, Options};

const FAST_HZ: u64 = 8000;
const FAST_SAMPLES_FOR_A_RUN: u64 = 256;
/// A buffer must hold the samples of this long, or the reader could not keep up.
const LEAST_BUFFERED_NS: u64 = 8 * MILLISECOND_NS;
/// The nominal rate lasts for this much CPU time, and for at least this much wall time.
const NOMINAL_NS: u64 = 750 * MILLISECOND_NS;
const SHORTEST_TURN_NS: u64 = 500 * MILLISECOND_NS;
/// What a new thread earns, and what it takes to turn the nominal rate on again.
const BIRTH_NS: u64 = 50 * MILLISECOND_NS;
const RETURN_NS: u64 = 4 * BIRTH_NS;
/// Running threads need an event each for each CPU. So many give samples enough at the slowest rate.
const MOST_EVENTS: usize = 1024;

/// When a boost counts.
struct Schedule {
    /// The CPU time that it is still wanted for.
    due_ns: u64,
    /// Births can bring it back.
    may_return: bool,
    /// The last is open while it is on.
    turns: Vec<Range<u64>>,
}

impl Schedule {
    fn is_on(&self) -> bool {
        self.covers(u64::MAX - 1)
    }

    fn covers(&self, time_ns: u64) -> bool {
        self.turns.iter().rfind(|turn| turn.start <= time_ns).is_some_and(|turn| time_ns < turn.end)
    }

    /// Returns whether it has been turned on or off.
    fn revise(&mut self, now_ns: u64) -> bool {
        let shortest_ns = if self.may_return { SHORTEST_TURN_NS } else { 0 };
        match self.turns.last_mut().filter(|turn| turn.end == u64::MAX) {
            Some(turn) if self.due_ns == 0 && now_ns >= turn.start + shortest_ns => turn.end = now_ns,
            None if self.may_return && self.due_ns >= RETURN_NS => self.turns.push(now_ns..u64::MAX),
            _ => return false,
        }
        true
    }
}

struct Boost {
    config: TimerConfig,
    /// In the decoder.
    position: Option<usize>,
    events: Vec<Event>,
    schedule: Schedule,
}

impl Boost {
    fn cover(&mut self, scope: Scope, owners: &[(u32, Event)], decoder: &SharedDecoder) -> io::Result<()> {
        for (cpu, owner) in owners {
            let event = Event::open_bare_timer(&self.config, scope, *cpu)?;
            self.position = Some(decoder.add(&event, self.position)?);
            event.share_ring(owner)?;
            if self.schedule.is_on() && !self.config.enable_on_exec {
                event.enable()?;
            }
            self.events.push(event);
        }
        Ok(())
    }

    fn revise(&mut self) {
        if !self.schedule.revise(clock::now_ns()) {
            return;
        }
        let switched = match (self.schedule.is_on(), self.schedule.may_return) {
            // A child that is forked meanwhile can miss the first.
            (true, _) => self.events.iter().chain(&self.events).try_for_each(Event::enable),
            (false, true) => self.events.iter().try_for_each(Event::disable),
            (false, false) => return self.events.clear(),
        };
        if switched.is_err() {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        (self.schedule.due_ns, self.schedule.may_return) = (0, false);
        self.schedule.revise(clock::now_ns());
        self.events.clear();
    }

    fn is_over(&self) -> bool {
        !self.schedule.is_on() && !self.schedule.may_return
    }
}

pub(super) struct Pace {
    /// The fastest first.
    boosts: Vec<Boost>,
    slowest_ns: u64,
    /// The longest period so far, but no less than the nominal one.
    pub longest_ns: u64,
}

/// `None` if it would not be much faster than the nominal rate.
fn fast_period_ns(nominal_ns: u64, buffered_samples: u64, highest_hz: u64) -> Option<u64> {
    // Near its highest rate the kernel skips samples, which the weights would not allow for.
    let hz = FAST_HZ.min(highest_hz / 2).min(buffered_samples * 1000 * MILLISECOND_NS / LEAST_BUFFERED_NS);
    Some(detuned_period_ns(hz as u32)).filter(|period_ns| *period_ns < nominal_ns * 2 / 3)
}

impl Pace {
    /// `slowest` has buffers of `ring_bytes`. The boosts have no events until `cover`.
    pub fn new(options: &Options, slowest: TimerConfig, ring_bytes: usize) -> Self {
        let nominal_ns = options.period_ns();
        let boost = |period_ns, due_ns, may_return| Boost {
            config: TimerConfig { period_ns, ..slowest },
            position: None,
            events: Vec::new(),
            schedule: Schedule { due_ns, may_return, turns: Vec::from_iter(Some(clock::now_ns()..u64::MAX)) },
        };
        let highest_hz = procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(u64::MAX);
        let fast = fast_period_ns(nominal_ns, ring_bytes as u64 / u64::from(slowest.stack_bytes), highest_hz)
            .filter(|_| options.starts_fast())
            .map(|period_ns| {
                boost(period_ns, period_ns * FAST_SAMPLES_FOR_A_RUN * u64::from(options.runs), false)
            });
        let nominal = (slowest.period_ns > nominal_ns).then(|| boost(nominal_ns, NOMINAL_NS, true));
        Self {
            boosts: fast.into_iter().chain(nominal).collect(),
            slowest_ns: slowest.period_ns,
            longest_ns: nominal_ns,
        }
    }

    /// Follows `scope` too. If that would make more than `room` events in all, the boosts end.
    pub fn cover(&mut self, scope: Scope, owners: &[(u32, Event)], decoder: &SharedDecoder, room: usize) {
        let mut events = 0;
        for boost in self.boosts.iter_mut().filter(|boost| !boost.is_over()) {
            events += boost.events.len() + owners.len();
            let has_room = events <= room && boost.events.len() < MOST_EVENTS;
            let has_failed = |error: io::Error| error.raw_os_error() != Some(libc::ESRCH);
            if !has_room || boost.cover(scope, owners, decoder).is_err_and(has_failed) {
                boost.give_up();
            }
        }
    }

    pub fn is_boost(&self, position: usize) -> bool {
        self.boosts.iter().any(|boost| boost.position == Some(position))
    }

    /// The time that a sample of the timer at `position` stands for. `None` if it is another timer's turn.
    pub fn weigh(&mut self, position: usize, time_ns: u64) -> Option<u64> {
        let weight_ns = match self.boosts.iter().find(|boost| boost.schedule.covers(time_ns)) {
            Some(boost) => (boost.position == Some(position)).then_some(boost.config.period_ns),
            None => (position == super::TIMER).then_some(self.slowest_ns),
        }?;
        self.longest_ns = self.longest_ns.max(weight_ns);
        for boost in &mut self.boosts {
            boost.schedule.due_ns = boost.schedule.due_ns.saturating_sub(weight_ns);
            boost.revise();
        }
        Some(weight_ns)
    }

    pub fn count_birth(&mut self) {
        for boost in self.boosts.iter_mut().filter(|boost| boost.schedule.may_return) {
            boost.schedule.due_ns = (boost.schedule.due_ns + BIRTH_NS).min(NOMINAL_NS);
            boost.revise();
        }
    }

    /// The buffers have overflowed, so the fast start ends.
    pub fn relieve(&mut self) {
        self.boosts.iter_mut().filter(|boost| !boost.schedule.may_return).for_each(Boost::give_up);
    }
}

#[test]
fn the_fast_rate_is_one_that_the_buffers_and_the_kernel_allow() {
    let khz =
        |samples, highest_hz| fast_period_ns(MILLISECOND_NS, samples, highest_hz).map(|ns| 1_020_000 / ns);
    assert_eq!([khz(128, 100_000), khz(32, 100_000), khz(128, 6000)], [Some(8), Some(4), Some(3)]);
    assert_eq!([khz(128, 2000), khz(128, 1), khz(8, 100_000)], [None; 3]);
}

#[test]
fn a_late_sample_is_judged_by_its_own_time() {
    let mut schedule = Schedule { due_ns: 0, may_return: true, turns: Vec::from_iter(Some(0..u64::MAX)) };
    let [second, two, three] = [1, 2, 3].map(|seconds| seconds * 1000 * MILLISECOND_NS);
    assert!(!schedule.revise(SHORTEST_TURN_NS - 1) && schedule.revise(second) && !schedule.is_on());
    schedule.due_ns = RETURN_NS - 1;
    assert!(!schedule.revise(two));
    schedule.due_ns = RETURN_NS;
    assert!(schedule.revise(two) && schedule.is_on());
    assert_eq!(
        [0, second, two - 1, two, three].map(|ns| schedule.covers(ns)),
        [true, false, false, true, true]
    );
}
