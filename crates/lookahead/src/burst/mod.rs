//! One burst from start to finish: trace the paused thread, let it go, and time it.

mod calls;
mod chain;
mod counter;
mod events;
mod hindsight;
mod landmarks;
mod marker;
mod overhead;
mod recurrence;
mod stops;
mod timing;

use std::time::{Duration, Instant};

use timing::Stopwatch;
use whyslow_isa::Trace;
use whyslow_stops::Stopped;
use whyslow_sys::Pid;
use whyslow_sys::clock::now_ns;

use crate::engine::{Engine, Limits};
use crate::{Burst, BurstLimits, Error, Timing, target};

/// Kept back from the pause, for noticing the deadline and starting the timer.
const WIND_DOWN: Duration = Duration::from_micros(600);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Takes bursts from any number of threads and processes, one at a time.
pub struct Lookahead {
    engine: Engine,
    stopwatch: Stopwatch,
}

impl Lookahead {
    /// Starts the worker, and measures what timing costs here. Takes a few milliseconds.
    pub fn new(timing: Timing) -> Result<Self, Error> {
        Ok(Lookahead { engine: Engine::new()?, stopwatch: Stopwatch::new(timing) })
    }

    /// The worker is a child of this process, and a burst may replace it.
    pub fn worker_pid(&self) -> Option<Pid> {
        self.engine.worker_pid()
    }

    /// The latest burst's trace.
    pub fn trace(&self) -> Trace<'_> {
        self.engine.trace()
    }

    /// Discards the trace and tidies up, which now and then takes milliseconds. Call it before stopping a
    /// thread, or the next burst does the same during its pause.
    pub fn prepare(&mut self) -> Result<(), Error> {
        self.engine.start_trace()
    }

    /// Takes a burst from a thread, and calls `on_release` as soon as that runs freely again. The burst then times
    /// the running thread, and returns some milliseconds plus up to a few times the pause later.
    pub fn burst(
        &mut self,
        thread: Box<Stopped>,
        limits: BurstLimits,
        on_release: impl FnOnce(),
    ) -> Result<Burst, Error> {
        let (started, tid) = (now_ns(), thread.tid);
        // Timing by ticks starts with a wait for the right moment.
        let pause = limits.pause.min(LONGEST_PAUSE);
        let wind_down = WIND_DOWN + thread.tick().unwrap_or_default() / 2;
        let deadline = Instant::now() + pause - wind_down.min(pause / 2);
        self.prepare()?;
        let met_denormals = target::state_of(&thread).met_denormals();
        let chain =
            chain::trace(&mut self.engine, thread, Limits { instructions: limits.instructions, deadline });
        let mut burst = Burst {
            end: chain.end,
            instructions: chain.instructions,
            system_calls: chain.system_calls,
            pages_copied: chain.pages_copied,
            confirmations: chain.confirmed_calls,
            rate: None,
            met_denormals,
            sampled_addresses: Vec::new(),
            paused: started..now_ns(),
            disturbed: Vec::new(),
        };
        self.stopwatch.time(&mut self.engine, tid, chain.ahead, &mut burst, on_release);
        Ok(burst)
    }
}
