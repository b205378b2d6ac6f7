//! Chooses how to measure the real thread's instruction rate.
//!
//! Landmarks work on almost any code, but they time the thread just after a pause has cooled its caches
//! and predictors. That is soon over for a small working set. For a large one, a method that times the
//! thread later is tried too, and preferred.

use std::fs::File;
use std::time::{Duration, Instant};

use whyslow_stops::Stopped;
use whyslow_sys::Pid;
use whyslow_sys::clock::now_ns;

use super::chain::Stretch;
use super::events::{self, Timer};
use super::landmarks::{self, Landmark};
use super::recurrence::Recurrence;
use super::{counter, hindsight, marker, overhead, stops};
use crate::engine::{Engine, Limits, Occurrence, Probe};
use crate::{Burst, End, Rate, RateMethod, Timing};

const SAMPLES: u32 = 48;
/// Fetching this much again, one miss after another, can outlast the landmarks. A counter disturbs nothing.
const MEDIUM_WORKING_SET_PAGES: usize = 48;
/// About a megabyte: more than a core's own caches hold.
const LARGE_WORKING_SET_PAGES: usize = 256;
/// A thread that reaches a new page more often than this is much disturbed by the copying.
const INSTRUCTIONS_PER_PAGE_FOR_HINDSIGHT: u64 = 1000;
/// A thread that makes system calls more often than this is taken for a server.
const INSTRUCTIONS_PER_CALL_OF_A_SERVER: u64 = 50_000;
/// A marker's rate is of other work than was traced unless it is within these multiples of the landmarks'.
const PLAUSIBLE_RECOVERY: std::ops::Range<f64> = 0.7..3.0;

pub struct Stopwatch {
    /// What a perf timer sample costs, if they can be had.
    sample_ns: Option<f64>,
    /// What a breakpoint hit costs, if they can be counted.
    hit_ns: Option<f64>,
    /// Registers alone have failed to tell the moments of a trace apart.
    states_recur: bool,
    _idle_event: Option<File>,
}

/// Samples of the real thread as it ran the traced stretch.
pub struct Samples {
    pub probes: Vec<Probe>,
    /// The user time from the end of the pause, less the cost of sampling.
    pub times_ns: Vec<f64>,
    pub method: RateMethod,
}

impl Stopwatch {
    pub fn new(timing: Timing) -> Self {
        let idle_event = (timing == Timing::Best).then(events::keep_kernel_ready).and_then(Result::ok);
        let sample_ns = idle_event.as_ref().and_then(|_| overhead::sample_ns());
        let hit_ns = sample_ns.and_then(|_| overhead::hit_ns());
        Stopwatch { sample_ns, hit_ns, states_recur: false, _idle_event: idle_event }
    }

    /// Releases the thread, and fills in the burst's rate and what goes with it.
    pub fn time(
        &mut self,
        engine: &mut Engine,
        tid: Pid,
        ahead: Option<(Stretch, Box<Stopped>)>,
        burst: &mut Burst,
        on_release: impl FnOnce(),
    ) {
        // A tick cannot be aimed at a short stretch.
        let can_be_timed = |(stretch, thread): &(Stretch, Box<Stopped>)| {
            if thread.tick().is_some() { stretch.is_long() } else { stretch.can_be_timed() }
        };
        let Some((stretch, thread)) = ahead.filter(can_be_timed) else {
            on_release();
            burst.rate = self.rate_later(engine, tid, burst, 0);
            return;
        };
        let has_ticks = thread.tick().is_some();
        let samples = self.release_and_sample(engine, thread, &stretch, burst, on_release);
        burst.disturbed.push(burst.paused.end..now_ns());
        let large = burst.pages_copied >= LARGE_WORKING_SET_PAGES;
        let later = match burst.pages_copied {
            ..MEDIUM_WORKING_SET_PAGES => None,
            _ if large => self.rate_later(engine, tid, burst, stretch.guess_ns()),
            _ => self.sample_ns.and_then(|sample_ns| {
                let recurrence = Recurrence::of(engine.trace());
                counter::rate(tid, &counter::choose(&recurrence)?, &recurrence, sample_ns)
            }),
        };

        let time_allowed = 4 * Duration::from_nanos(burst.paused.end - burst.paused.start);
        let mut landmarks = self.find_landmarks(engine, &stretch, &samples, time_allowed, burst);
        // Ticks are so far apart that one may be all that the stretch holds.
        if has_ticks && landmarks.len() == 1 {
            landmarks.insert(0, Landmark { sample: 0, user_ns: 0.0, position: 0 });
        }
        let early = landmarks::settled_rate(&landmarks);
        let plausible = |later: &Rate| {
            later.method != RateMethod::Marker
                || early.is_none_or(|early| PLAUSIBLE_RECOVERY.contains(&(later.per_ns / early)))
        };
        let in_hindsight = || {
            let dense = stretch.instructions < stretch.pages as u64 * INSTRUCTIONS_PER_PAGE_FOR_HINDSIGHT;
            let sample_ns = self.sample_ns.filter(|_| dense)?;
            hindsight::rate(engine, tid, &stretch, early?, sample_ns, time_allowed)
        };
        let by_landmarks = || {
            let per_ns = if large { landmarks::recovered_rate(&landmarks) } else { early };
            per_ns.map(|per_ns| Rate { per_ns, method: samples.method })
        };
        burst.rate = later.filter(plausible).or_else(in_hindsight).or_else(by_landmarks);
    }

    fn release_and_sample(
        &self,
        engine: &Engine,
        thread: Box<Stopped>,
        stretch: &Stretch,
        burst: &mut Burst,
        on_release: impl FnOnce(),
    ) -> Samples {
        // Only a stop gives memory and registers of one moment. Stops are kept from code with system calls,
        // whose time they would count, and from large working sets, where registers seldom recur.
        let makes_calls = burst.system_calls > 0 || matches!(burst.end, End::SystemCall(_));
        let needs_memory = self.states_recur && stretch.pages < LARGE_WORKING_SET_PAGES && !makes_calls;
        let timer = self.sample_ns.filter(|_| !needs_memory).and_then(|sample_ns| {
            let period_ns = (stretch.guess_ns() / 12).max(5 * sample_ns as u64).max(20_000);
            Some((Timer::start(thread.tid, period_ns, SAMPLES, 0).ok()?, period_ns, sample_ns))
        });
        thread.await_start_of(Duration::from_nanos(stretch.guess_ns()));
        burst.paused.end = now_ns();
        let Some((timer, period_ns, sample_ns)) = timer else {
            let written: Vec<u64> = engine.written_pages().map(|(page, _)| page).collect();
            let samples = stops::sample(thread, stretch.guess_ns(), &written);
            on_release();
            return samples;
        };
        drop(thread);
        on_release();
        std::thread::sleep(Duration::from_nanos(
            (period_ns * u64::from(SAMPLES)).min(4 * stretch.guess_ns()),
        ));
        let probes: Vec<_> = timer.samples().into_iter().map(|sample| sample.probe).collect();
        let times_ns =
            (1..=probes.len()).map(|sample| sample as f64 * (period_ns as f64 - sample_ns)).collect();
        Samples { probes, times_ns, method: RateMethod::Landmarks }
    }

    fn find_landmarks(
        &mut self,
        engine: &mut Engine,
        stretch: &Stretch,
        samples: &Samples,
        time_allowed: Duration,
        burst: &mut Burst,
    ) -> Vec<Landmark> {
        if samples.probes.is_empty() {
            return Vec::new();
        }
        let limits = Limits { instructions: stretch.instructions, deadline: Instant::now() + time_allowed };
        let occurrences = engine.search_again(&stretch.start, limits, &samples.probes);
        let landmarks = landmarks::consistent(&samples.times_ns, &occurrences);
        self.states_recur |= landmarks.len() < 2 && occurrences.contains(&Occurrence::Repeatedly);
        let covered = landmarks.last().map_or(0, |last| last.sample + 1);
        burst.sampled_addresses = samples.probes[..covered].iter().map(|probe| probe.rip).collect();
        burst.confirmations += landmarks.len() as u32;
        landmarks
    }

    /// Tries the methods that need no landmarks. `guess_ns` is about how long the trace takes to run.
    fn rate_later(&self, engine: &Engine, tid: Pid, burst: &mut Burst, guess_ns: u64) -> Option<Rate> {
        let sample_ns = self.sample_ns?;
        let recurrence = Recurrence::of(engine.trace());
        if let Some(counter) = counter::choose(&recurrence) {
            // A thread takes tens of milliseconds to win back a large working set, and is paused again soon after.
            // Only a random moment of that cycle gives its mean rate.
            if burst.pages_copied >= LARGE_WORKING_SET_PAGES {
                let cycle_ns = 2 * (burst.paused.end - burst.paused.start);
                std::thread::sleep(Duration::from_nanos(
                    now_ns().wrapping_mul(0x9e37_79b9) % cycle_ns.max(1),
                ));
            }
            return counter::rate(tid, &counter, &recurrence, sample_ns);
        }
        let hit_ns = self.hit_ns?;
        let marker = if burst.instructions < u64::from(burst.system_calls) * INSTRUCTIONS_PER_CALL_OF_A_SERVER
        {
            marker::per_request(&recurrence, burst.system_calls)
        } else if guess_ns == 0 {
            // An armed breakpoint can slow a tight loop threefold, and there are no landmarks here to show it.
            None
        } else {
            // Hits may add an eighth to the thread's time.
            let trace_ns = guess_ns.max(burst.instructions / Stretch::INSTRUCTIONS_PER_NS);
            marker::most_regular(&recurrence, (trace_ns as f64 / (8.0 * hit_ns)) as u64)
        }?;
        let started = now_ns();
        let rate = marker::rate(tid, &marker, hit_ns);
        burst.disturbed.push(started..now_ns());
        rate
    }
}
