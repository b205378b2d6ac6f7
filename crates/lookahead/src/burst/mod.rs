//! One burst from start to finish: trace the paused thread, let it go, and time it.

mod calls;
mod chain;
mod events;
mod hindsight;
mod landmarks;
mod marker;
mod overhead;
mod stops;
mod thread;

use std::time::{Duration, Instant};

use chain::Stretch;
use events::Timer;
use whyslow_sys::clock::now_ns;
use whyslow_sys::{Pid, ptrace};

use crate::engine::{CpuState, Engine, Limits, Probe, Sighting};
use crate::trace::Trace;
use crate::{Burst, BurstLimits, Error, Handback, RateMethod, Timing, target};

/// Kept back from the pause, for noticing the deadline and starting the timer.
const WIND_DOWN: Duration = Duration::from_micros(400);
const SAMPLES: u32 = 40;
/// The share of a stretch that is not timed, because caches and predictors are still cold.
const WARM_UP: f64 = 0.4;
/// A thread that reaches a new page more often than this is much disturbed by the copying.
const INSTRUCTIONS_PER_PAGE_FOR_HINDSIGHT: u64 = 1000;

/// Takes bursts from any number of threads and processes, one at a time.
pub struct Lookahead {
    engine: Engine,
    /// What a perf timer sample costs, if they can be had.
    sample_ns: Option<f64>,
    /// What a breakpoint hit costs, if they can be counted.
    hit_ns: Option<f64>,
}

/// Samples of the real thread as it ran the traced stretch.
struct Samples {
    probes: Vec<Probe>,
    times_ns: Vec<f64>,
    method: RateMethod,
}

impl Lookahead {
    /// Starts the worker, and measures what timing costs here. Takes a few milliseconds.
    pub fn new(timing: Timing) -> Result<Self, Error> {
        let engine = Engine::new()?;
        let sample_ns = (timing == Timing::Best).then(overhead::sample_ns).flatten();
        Ok(Lookahead { engine, sample_ns, hit_ns: sample_ns.and_then(|_| overhead::hit_ns()) })
    }

    /// The worker is a child of this process, and a burst may replace it.
    pub fn worker_pid(&self) -> Option<Pid> {
        self.engine.worker_pid()
    }

    /// The latest burst's trace.
    pub fn trace(&self) -> Trace<'_> {
        self.engine.trace()
    }

    /// Takes a burst from a thread that the caller has seized with [`ptrace::seize`] and stopped, in user code
    /// or after a finished system call.
    ///
    /// `release` is called exactly once, even on an error, and has to detach at once. The burst then times the
    /// running thread, and returns up to about twice the length of the pause later.
    pub fn burst(
        &mut self,
        tid: Pid,
        limits: BurstLimits,
        release: impl FnOnce(Handback),
    ) -> Result<Burst, Error> {
        let started = now_ns();
        let tracing_time = limits.pause.saturating_sub(WIND_DOWN).clamp(limits.pause / 2, Duration::MAX);
        let deadline = Instant::now() + tracing_time.min(Duration::from_secs(60));
        let start = match self.prepare(tid) {
            Ok(start) => start,
            Err(error) => {
                release(Handback::Clean);
                return Err(error);
            }
        };
        let chain = chain::trace(
            &mut self.engine,
            tid,
            start,
            Limits { instructions: limits.instructions, deadline },
        );
        let mut burst = Burst {
            end: chain.end,
            instructions: chain.instructions,
            system_calls: chain.system_calls,
            pages_copied: chain.pages_copied,
            confirmations: chain.confirmed_calls,
            rate: None,
            sampled_addresses: Vec::new(),
            paused: started..now_ns(),
            disturbed: Vec::new(),
        };
        match chain.ahead {
            Ok(stretch) if stretch.can_be_timed() => {
                self.time_by_landmarks(tid, &stretch, &mut burst, release)
            }
            ahead => {
                release(ahead.err().unwrap_or(Handback::Clean));
                self.time_by_marker(tid, &mut burst);
            }
        }
        Ok(burst)
    }

    fn prepare(&mut self, tid: Pid) -> Result<CpuState, Error> {
        if thread::call_is_broken(&ptrace::registers(tid).map_err(Error::Registers)?) {
            return Err(Error::InSystemCall);
        }
        self.engine.start_trace()?;
        target::read_state(tid).map_err(Error::Registers)
    }

    fn time_by_landmarks(
        &mut self,
        tid: Pid,
        stretch: &Stretch,
        burst: &mut Burst,
        release: impl FnOnce(Handback),
    ) {
        let samples = self.release_and_sample(tid, stretch, burst, release);
        burst.disturbed.push(burst.paused.end..now_ns());
        let time_allowed = 4 * Duration::from_nanos(burst.paused.end - burst.paused.start);
        let limits = Limits { instructions: stretch.instructions, deadline: Instant::now() + time_allowed };
        let sightings = match samples.probes.is_empty() {
            true => Vec::new(),
            false => self.engine.search_again(&stretch.start, limits, &samples.probes),
        };
        let landmarks = landmarks::consistent(&samples.times_ns, &sightings);
        if std::env::var_os("LA_DEBUG").is_some() {
            eprintln!(
                "{:?} of {} guess {}",
                landmarks
                    .windows(2)
                    .map(|w| (
                        w[1].sample,
                        ((w[1].position - w[0].position) as f64 / (w[1].user_ns - w[0].user_ns) * 100.0)
                            as u32
                    ))
                    .collect::<Vec<_>>(),
                sightings.len(),
                stretch.guess_ns()
            );
        }
        burst.confirmations += landmarks.len() as u32;
        burst.rate = landmarks::rate(&landmarks, WARM_UP, samples.method);
        let last_seen = || sightings.iter().rposition(|sighting| *sighting != Sighting::Never);
        let covered =
            landmarks.last().map(|landmark| landmark.sample).or_else(last_seen).map_or(0, |last| last + 1);
        burst.sampled_addresses = samples.probes[..covered].iter().map(|probe| probe.rip).collect();

        if stretch.instructions < stretch.pages as u64 * INSTRUCTIONS_PER_PAGE_FOR_HINDSIGHT
            && let (Some(sample_ns), Some(rate)) = (self.sample_ns, &burst.rate)
            && std::env::var_os("LA_NOHIND").is_none()
        {
            let stretch_ns = stretch.instructions as f64 / rate.per_ns();
            std::thread::sleep(Duration::from_micros(
                std::env::var("LA_REC").map_or(2000, |v| v.parse().unwrap()),
            ));
            if let Some((samples, period_ns)) = hindsight::sample(tid, stretch_ns) {
                let net_period_ns = period_ns as f64 - sample_ns;
                let later =
                    hindsight::rate(&mut self.engine, tid, stretch, &samples, net_period_ns, time_allowed);
                burst.rate = later.or(burst.rate.take());
            }
        }
    }

    fn release_and_sample(
        &self,
        tid: Pid,
        stretch: &Stretch,
        burst: &mut Burst,
        release: impl FnOnce(Handback),
    ) -> Samples {
        let timer = self.sample_ns.and_then(|sample_ns| {
            let period_ns = (stretch.guess_ns() / 8).max(5 * sample_ns as u64).max(20_000);
            Some((Timer::start(tid, period_ns, SAMPLES, 0).ok()?, period_ns, sample_ns))
        });
        burst.paused.end = now_ns();
        let Some((timer, period_ns, sample_ns)) = timer else {
            let (mut probes, mut times_ns) = (Vec::new(), Vec::new());
            let followed = stops::sample(tid, stretch.guess_ns(), &mut probes, &mut times_ns);
            release(followed.err().unwrap_or(Handback::Clean));
            return Samples { probes, times_ns, method: RateMethod::StopLandmarks };
        };
        release(Handback::Clean);
        std::thread::sleep(Duration::from_nanos(
            (period_ns * u64::from(SAMPLES)).min(4 * stretch.guess_ns()),
        ));
        let probes: Vec<_> = timer.samples().iter().map(|sample| sample.probe).collect();
        let times_ns =
            (1..=probes.len()).map(|sample| sample as f64 * (period_ns as f64 - sample_ns)).collect();
        Samples { probes, times_ns, method: RateMethod::Landmarks }
    }

    fn time_by_marker(&mut self, tid: Pid, burst: &mut Burst) {
        if let Some(hit_ns) = self.hit_ns
            && burst.system_calls > 0
            && let Some(marker) = marker::choose(self.trace(), burst.system_calls)
        {
            burst.rate = marker::rate(tid, &marker, hit_ns);
            burst.disturbed.push(burst.paused.end..now_ns());
        }
    }
}
