//! One burst from start to finish: copy from the paused thread, let it go, finish the trace, and time the thread.

mod calls;
mod chain;
mod counter;
mod events;
mod footprint;
mod forecast;
mod gauges;
mod habits;
mod landmarks;
mod overhead;
mod recurrence;
mod stops;
mod timing;
mod tracing;

use std::time::{Duration, Instant};

use gauges::Traced;
use habits::Habits;
use rustc_hash::FxHashMap;
use timing::Stopwatch;
use tracing::Tracing;
use whyslow_isa::trace::{Replayed, Trace};
use whyslow_stops::Stopped;
use whyslow_sys::Pid;
use whyslow_sys::clock::now_ns;
use whyslow_sys::procfs::{self, Mapping};

use crate::engine::Engine;
use crate::target::{TargetMemory, state_of};
use crate::{Burst, BurstLimits, End, Error, Timing};

/// More than any core retires, so a measurement that implies it is false.
const IMPOSSIBLE_INSTRUCTIONS_PER_NS: f64 = 60.0;
/// Kept back from the pause, for noticing the deadline, starting a timer and waking the thread.
const WIND_DOWN: Duration = Duration::from_micros(400);
/// After a pause, the thread needs this long to win back its core's caches and predictors.
const SETTLING: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A trace that is cut before this shows only the moment of the stop.
const FEWEST_INSTRUCTIONS: u64 = 20_000;
const FEW_PAGES: usize = 100;
/// Code from a file can be patched in memory, though that is rare. All code is compared once in so many bursts.
const BURSTS_PER_CODE_CHECK: u32 = 32;
/// With more than this many processes or threads remembered, those that have ended are forgotten.
const MOST_REMEMBERED: usize = 64;

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len().checked_sub(1)? / 2)?.midpoint(values[values.len() / 2]))
}

fn forget_the_dead<T>(by_id: &mut FxHashMap<Pid, T>) {
    if by_id.len() > MOST_REMEMBERED && by_id.len().is_power_of_two() {
        by_id.retain(|id, _| procfs::is_alive(*id));
    }
}

/// Takes bursts from any number of threads and processes, one at a time.
pub struct Lookahead {
    engine: Engine,
    stopwatch: Stopwatch,
    habits: FxHashMap<Pid, Habits>,
    /// The mappings that the engine's trusted code is from.
    trusted_code: Vec<Mapping>,
    taken: u32,
}

impl Lookahead {
    /// Starts the worker, and measures what timing costs here. Takes a few milliseconds.
    pub fn new(timing: Timing) -> Result<Self, Error> {
        let (habits, trusted_code) = Default::default();
        Ok(Lookahead {
            engine: Engine::new()?,
            stopwatch: Stopwatch::new(timing),
            habits,
            trusted_code,
            taken: 0,
        })
    }

    /// The worker is a child of this process, and a burst may replace it.
    pub fn worker_pid(&self) -> Option<Pid> {
        self.engine.worker_pid()
    }

    /// The latest burst's trace.
    pub fn trace(&self) -> Trace<'_> {
        self.engine.trace()
    }

    /// Times windows of the latest burst's trace on the real core, each at about one of these positions. The burst was of
    /// this thread.
    pub fn replay(&mut self, tid: Pid, starts: &[u64], time: Duration) -> Vec<Replayed> {
        self.engine.place_worker(None);
        self.engine.replay(&mut TargetMemory::new(tid), starts, Instant::now() + time)
    }

    /// Runs the latest burst again, with its values recorded, for as long as `read` wants more pieces of that trace.
    /// The burst was of this thread, and its own trace is lost.
    pub fn retrace(&mut self, tid: Pid, time: Duration, read: impl FnMut(Trace) -> bool) {
        self.engine.place_worker(None);
        self.engine.retrace(&mut TargetMemory::new(tid), Instant::now() + time, read);
    }

    /// Discards the trace and tidies up, which now and then takes milliseconds. Call it before stopping a
    /// thread, or the next burst does the same during its pause.
    pub fn prepare(&mut self) -> Result<(), Error> {
        forget_the_dead(&mut self.habits);
        self.habits.values_mut().for_each(|habits| forget_the_dead(&mut habits.gauges));
        self.engine.start_trace()
    }

    /// Takes a burst from a thread that has left `cpu` free, and calls `on_release` as soon as that runs freely again.
    /// The burst returns some milliseconds later.
    pub fn burst(
        &mut self,
        thread: Box<Stopped>,
        cpu: Option<u32>,
        limits: BurstLimits,
        on_release: impl FnOnce(),
    ) -> Result<Burst, Error> {
        let (pid, tid, since_ns) = (thread.pid, thread.tid, thread.since_ns);
        let met_denormals = state_of(&thread).met_denormals();
        let held = Duration::from_nanos(now_ns() - since_ns);
        let deadline = Instant::now() + limits.pause.min(LONGEST_PAUSE).saturating_sub(held + WIND_DOWN);
        if self.engine.trace().steps().next().is_some() || self.engine.worker_pid().is_none() {
            self.prepare()?;
        }
        self.distrust_changed_code(pid);
        let (engine, habits) = (&mut self.engine, self.habits.entry(pid).or_default());
        let (tracing, thread) = Tracing::start(engine, habits, thread, cpu, limits, deadline);
        let mut released_ns = now_ns();
        let sampling = thread
            .and_then(|thread| self.stopwatch.release(thread, habits, deadline, || released_ns = now_ns()));
        on_release();
        let disturbed = Vec::from_iter(sampling.as_ref().map(|_| released_ns..now_ns()));

        let only_copies = tracing.only_copies();
        let (chain, footprint) = tracing.finish(engine, habits);
        let is_stunted = match chain.end {
            End::StaleMemory => only_copies && chain.instructions < FEWEST_INSTRUCTIONS,
            end => {
                end == End::TimeLimit
                    && !only_copies
                    && habits.is_predictable
                    && footprint.pages.len() > FEW_PAGES
            }
        };
        std::thread::sleep(SETTLING.saturating_sub(Duration::from_nanos(now_ns() - released_ns)));
        let traced = Some(Traced { engine, chain: &chain, footprint: &footprint });
        let traced = traced.filter(|_| engine.is_idle() && chain.instructions > 0);
        let (rate, gauges) =
            traced.and_then(|traced| habits.gauges.entry(tid).or_default().read(pid, tid, &traced)).unzip();
        let mut burst = Burst {
            end: chain.end,
            instructions: chain.instructions,
            system_calls: chain.calls.len() as u32,
            pages: footprint.pages.len(),
            confirmations: chain.confirmed_calls,
            rate,
            gauges: gauges.unwrap_or_default(),
            is_stunted,
            met_denormals,
            mappings: procfs::mappings(tid).unwrap_or_default(),
            paused: since_ns..released_ns,
            disturbed,
        };
        self.stopwatch.time(engine, tid, sampling, habits, &mut burst);
        if self.has_lost_code(pid, &burst.mappings) {
            self.engine.start_trace()?;
            burst = Burst { end: End::StaleMemory, instructions: 0, rate: None, gauges: Vec::new(), ..burst };
        }
        Ok(burst)
    }

    /// Takes note of a process's mappings. After an exec or a `dlclose`, its trace may be of trusted code that is gone.
    fn has_lost_code(&mut self, pid: Pid, mappings: &[Mapping]) -> bool {
        let code = habits::fixed_code(mappings);
        let has_lost =
            !mappings.is_empty() && self.trusted_code.iter().any(|mapping| !code.contains(mapping));
        if has_lost {
            self.habits.remove(&pid);
        }
        self.trusted_code = if has_lost { Vec::new() } else { code };
        self.habits.entry(pid).or_default().fixed_code = self.trusted_code.clone();
        has_lost
    }

    /// Code stays trusted if it is from a file that both this process and that of the last burst had in the same place.
    fn distrust_changed_code(&mut self, pid: Pid) {
        self.taken += 1;
        let own = self.habits.get(&pid).filter(|_| !self.taken.is_multiple_of(BURSTS_PER_CODE_CHECK));
        self.trusted_code.retain(|mapping| own.is_some_and(|habits| habits.fixed_code.contains(mapping)));
        let code = &self.trusted_code;
        self.engine.distrust_code(|page| {
            code.get(code.partition_point(|mapping| mapping.end <= page))
                .is_some_and(|mapping| mapping.start <= page)
        });
    }
}
