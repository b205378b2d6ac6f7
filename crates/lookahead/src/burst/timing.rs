//! Chooses how to measure the real thread's instruction rate.
//!
//! A trace is over in microseconds of the thread's time, which is too short to time, and those are slowed by the pause.
//! So the trace only gives the instructions for each step of something that the thread counts, and that is watched
//! afterwards. Code that counts nothing is timed by landmarks, which cost far more of our own time.

use std::fs::File;
use std::time::{Duration, Instant};

use whyslow_stops::Stopped;
use whyslow_sys::Pid;

use super::events::{self, Timer};
use super::gauges::Gauges;
use super::habits::Habits;
use super::landmarks::{self, Landmark};
use super::overhead::SampleCost;
use super::recurrence::Recurrence;
use super::{IMPOSSIBLE_INSTRUCTIONS_PER_NS, counter, stops};
use crate::engine::{Engine, Limits, Occurrence, Probe};
use crate::target::TargetMemory;
use crate::{Burst, End, Rate, RateMethod, Timing};

const LANDMARK_SAMPLES: u32 = 4;
/// What the engine may take to look for landmarks.
const SEARCH_TIME: Duration = Duration::from_millis(40);

pub struct Stopwatch {
    /// `None` if there are no perf timers to be had.
    cost: Option<SampleCost>,
    _idle_event: Option<File>,
}

/// Samples of the real thread as it ran on from the pause.
pub struct Samples {
    pub probes: Vec<Probe>,
    /// The user time from the end of the pause, less the cost of sampling.
    pub times_ns: Vec<f64>,
    pub method: RateMethod,
}

/// Landmarks that are being taken, or have been.
pub enum Sampling {
    Timer(Timer, SampleCost),
    Stops { samples: Samples, are_ticks: bool },
}

impl Stopwatch {
    pub fn new(timing: Timing) -> Self {
        let idle_event = (timing == Timing::Best).then(events::keep_kernel_ready).and_then(Result::ok);
        let cost = idle_event.as_ref().and_then(|_| SampleCost::measure());
        Stopwatch { cost, _idle_event: idle_event }
    }

    /// Lets the thread go, with a timer if landmarks may be wanted. `on_running` is called as it sets off.
    pub fn release(
        &self,
        thread: Box<Stopped>,
        habits: &mut Habits,
        deadline: Instant,
        on_running: impl FnOnce(),
    ) -> Option<Sampling> {
        if !(habits.lacks_counters && habits.landmarks.is_due()) {
            drop(thread);
            on_running();
            return None;
        }
        // Only a stop gives memory and registers of one moment.
        let timer = self.cost.filter(|_| !habits.states_recur).and_then(|cost| {
            Some(Sampling::Timer(
                Timer::start(thread.tid, cost.shortest_period_ns(), LANDMARK_SAMPLES).ok()?,
                cost,
            ))
        });
        if timer.is_some() {
            drop(thread);
            on_running();
            return timer;
        }
        let (cost, are_ticks) = (self.cost.unwrap_or_default(), thread.tick().is_some());
        thread.await_start_of(
            Duration::from_nanos(u64::from(LANDMARK_SAMPLES) * cost.shortest_period_ns()),
            deadline,
        );
        on_running();
        let stored = habits.forecast.most_stored(thread.regs.sp());
        Some(Sampling::Stops { samples: stops::sample(thread, cost, &stored), are_ticks })
    }

    /// Gives a burst in which no gauge could be read a rate, if there is another way.
    pub fn time(
        &self,
        engine: &mut Engine,
        tid: Pid,
        sampling: Option<Sampling>,
        habits: &mut Habits,
        burst: &mut Burst,
    ) {
        // A register is seldom left alone from one system call to the next.
        let has_calls = burst.system_calls > 0 || matches!(burst.end, End::SystemCall(_));
        burst.rate = burst.rate.or_else(|| {
            let (cost, recurrence) = (self.cost.filter(|_| !has_calls)?, Recurrence::of(engine.trace()));
            counter::rate(tid, &counter::find(&recurrence), &recurrence, cost)
        });
        let lacks_gauges = habits.gauges.get(&tid).is_none_or(Gauges::is_empty);
        habits.lacks_counters = burst.rate.is_none() && lacks_gauges && !has_calls;
        if let Some((samples, are_ticks)) = sampling.filter(|_| habits.lacks_counters).map(Sampling::finish) {
            burst.rate = by_landmarks(engine, tid, &samples, are_ticks, habits, burst);
            habits.landmarks.note(burst.rate.is_some());
        }
        habits.tolerates_late_pages &= habits.lacks_counters;
    }
}

impl Sampling {
    /// Also says whether the samples are scheduler ticks.
    fn finish(self) -> (Samples, bool) {
        match self {
            Sampling::Stops { samples, are_ticks } => (samples, are_ticks),
            Sampling::Timer(timer, cost) => {
                let (probes, user_ns) = (timer.await_samples(), cost.shortest_period_ns() as f64 - cost.0);
                let times_ns = (1..=probes.len()).map(|sample| sample as f64 * user_ns).collect();
                (Samples { probes, times_ns, method: RateMethod::Landmarks }, false)
            }
        }
    }
}

fn by_landmarks(
    engine: &mut Engine,
    tid: Pid,
    samples: &Samples,
    are_ticks: bool,
    habits: &mut Habits,
    burst: &mut Burst,
) -> Option<Rate> {
    let instructions = (samples.times_ns.last()? * IMPOSSIBLE_INSTRUCTIONS_PER_NS / 2.0) as u64;
    let limits = Limits { instructions, deadline: Instant::now() + SEARCH_TIME };
    let occurrences = engine.search(&mut TargetMemory::new(tid), limits, &samples.probes);
    let mut landmarks = landmarks::consistent(&samples.times_ns, &occurrences);
    habits.states_recur |= landmarks.len() < 2 && occurrences.contains(&Occurrence::Repeatedly);
    burst.confirmations += landmarks.len() as u32;
    let goes_further = landmarks.last().is_some_and(|last| last.position > 2 * burst.instructions);
    let is_shown = goes_further && (habits.tolerates_late_pages || burst.end == End::StaleMemory);
    // Once can be luck: the late copies may happen to hold what the thread had read.
    habits.tolerates_late_pages = std::mem::replace(&mut habits.has_outrun_a_cut, is_shown) && is_shown;
    habits.is_predictable |= habits.tolerates_late_pages;
    // Ticks are so far apart that one may be all that there is time to reach.
    if are_ticks && landmarks.len() == 1 {
        landmarks.insert(0, Landmark { sample: 0, user_ns: 0.0, position: 0 });
    }
    landmarks::settled_rate(&landmarks).map(|per_ns| Rate {
        per_ns,
        includes_kernel: false,
        method: samples.method,
    })
}
