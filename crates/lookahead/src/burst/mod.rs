//! One burst from start to finish: copy from the paused thread, let it go, finish the trace, and time the thread.
//!
//! The thread is held only for what cannot wait: copying the pages that it is about to change. Where earlier traces
//! foretell those, that is all. Otherwise the engine runs in the pause, to find them. The run goes on after the release,
//! on pages that are copied late. That is sound for a page that the trace only loads from, or only stores to. One that
//! it does both to may already hold the real thread's stores, so the trace is cut where it first touches such a page.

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

use std::time::{Duration, Instant};

use chain::Chain;
use footprint::Footprint;
use habits::Habits;
use rustc_hash::FxHashMap;
use timing::Stopwatch;
use whyslow_isa::Trace;
use whyslow_stops::Stopped;
use whyslow_sys::Pid;
use whyslow_sys::clock::now_ns;
use whyslow_sys::procfs::{self, Mapping};

use crate::engine::{Engine, Limits};
use crate::target::{TargetMemory, state_of};
use crate::{Burst, BurstLimits, End, Error, Timing};

/// More than any core retires, so a measurement that implies it is false.
const IMPOSSIBLE_INSTRUCTIONS_PER_NS: f64 = 60.0;
/// Kept back from the pause, for noticing the deadline, starting a timer and waking the thread.
const WIND_DOWN: Duration = Duration::from_micros(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The pause that it takes to afford one page of those that are copied in advance.
const PAUSE_PER_PAGE: Duration = Duration::from_micros(5);
const MOST_LATE_PAGES: usize = 2000;
/// Code from a file can be patched in memory, though that is rare. All code is compared once in so many bursts.
const BURSTS_PER_CODE_CHECK: u32 = 32;
const MOST_PROCESSES: usize = 64;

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
        Ok(Lookahead { engine: Engine::new()?, stopwatch: Stopwatch::new(timing), habits, trusted_code, taken: 0 })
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
        if self.habits.len() > MOST_PROCESSES {
            self.habits.retain(|pid, _| procfs::is_alive(*pid));
        }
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
        let (pid, tid, since_ns, start) = (thread.pid, thread.tid, thread.since_ns, state_of(&thread));
        let (pause, sp) = (limits.pause.min(LONGEST_PAUSE), thread.regs.sp());
        let held = Duration::from_nanos(now_ns() - since_ns);
        let deadline = Instant::now() + pause.saturating_sub(held + WIND_DOWN);
        if self.engine.trace().steps().next().is_some() || self.engine.worker_pid().is_none() {
            self.prepare()?;
        }
        self.distrust_changed_code(pid);
        let (engine, habits) = (&mut self.engine, self.habits.entry(pid).or_default());
        let (mut chain, mut memory) = (Chain::new(), TargetMemory::new(tid));
        let most_pages = pause.div_duration_f64(PAUSE_PER_PAGE) as usize;
        let guarded = habits.forecast.stored(sp, most_pages);
        let only_copies = habits.is_predictable && habits.copying_only.is_due() && crate::knob("COPY", 1) == 1;
        let t0 = now_ns();
        let thread = if only_copies {
            engine.begin(&start);
            engine.copy(&mut memory, &Vec::from_iter(guarded.iter().map(|(page, _)| *page)));
            Some(thread)
        } else {
            engine.place_worker(cpu);
            let limits = Limits { instructions: limits.instructions, deadline };
            let thread = chain.trace(engine, thread, habits.forecast.likely(sp, most_pages), limits);
            engine.rest();
            thread
        };
        engine.fall_behind();
        let t1 = now_ns();
        let exact = chain.instructions;
        let (has_returned, mut released_ns) = (thread.is_some(), now_ns());
        let sampling = thread.and_then(|thread| self.stopwatch.release(thread, habits, deadline, || released_ns = now_ns()));
        on_release();
        let disturbed = Vec::from_iter(sampling.as_ref().map(|_| released_ns..now_ns()));
        engine.place_worker(None);

        let later = || Limits { instructions: limits.instructions, deadline: Instant::now() + limits.aftermath };
        let in_pause = chain.instructions;
        let goes_on = has_returned && chain.end == End::TimeLimit && (only_copies || habits.going_on.is_due());
        let limits_after = later();
        if only_copies {
            let likely = habits.forecast.likely(sp, MOST_LATE_PAGES);
            engine.copy(&mut memory, &Vec::from_iter(likely.iter().map(|(page, _)| *page)));
            engine.map(&mut memory, guarded.iter().chain(&likely).copied());
        }
        if goes_on {
            chain.advance(engine, &mut memory, limits_after);
        }
        let t2 = now_ns();
        let ran = chain.instructions;
        let mut footprint = Footprint::of(engine.trace());
        let t3 = now_ns();
        let is_unguarded = |page: u64| guarded.binary_search_by_key(&page, |(page, _)| *page).is_err();
        let surprise = footprint.first_touch(|page, used| used.feeds_back() && is_unguarded(page));
        habits.forecast.learn(&footprint);
        // A run that has gone astray may end before its store to the page that misled it.
        let has_crashed = matches!(chain.end, End::Fault(_) | End::UnreadableMemory | End::Unsupported(_));
        let doubt = footprint.first_touch(|page, used| engine.is_late(page) && (has_crashed || used.feeds_back()));
        if doubt.is_some() || !engine.is_idle() {
            let instructions = doubt.unwrap_or(chain.instructions).max(in_pause) - chain.followed_instructions;
            let end = if doubt.is_some() { End::StaleMemory } else { chain.end };
            engine.rewind();
            chain.advance(engine, &mut memory, Limits { instructions, deadline: Instant::now() + limits.aftermath + pause });
            (chain.end, footprint) = (end, Footprint::of(engine.trace()));
        }
        engine.rest();
        let is_enough = |instructions: u64| 2 * instructions >= ran;
        let meets_calls = !chain.calls.is_empty() || matches!(chain.end, End::SystemCall(_));
        habits.is_predictable = surprise.is_none_or(is_enough) && !meets_calls && !has_crashed;
        if only_copies {
            habits.copying_only.note(habits.is_predictable);
        } else if goes_on {
            habits.going_on.note(4 * chain.instructions > 5 * in_pause);
        }
        let t4 = now_ns();

        let mut burst = Burst {
            end: chain.end,
            instructions: chain.instructions,
            system_calls: chain.calls.len() as u32,
            pages: footprint.pages.len(),
            confirmations: chain.confirmed_calls,
            rate: None,
            met_denormals: start.met_denormals(),
            mappings: Vec::new(),
            paused: since_ns..released_ns,
            disturbed,
        };
        let gauges = if engine.is_idle() && (footprint.is_repetitive(chain.instructions) || !chain.calls.is_empty()) { gauges::find(engine, &chain, &footprint) } else { Vec::new() };
        self.stopwatch.time(engine, (pid, tid), &gauges, sampling, habits, &mut burst);
        let t5 = now_ns();
        burst.mappings = procfs::mappings(tid).unwrap_or_default();
        self.trusted_code = habits::fixed_code(&burst.mappings);
        let before = std::mem::replace(&mut habits.fixed_code, self.trusted_code.clone());
        if !burst.mappings.is_empty() && before.iter().any(|mapping| !self.trusted_code.contains(mapping)) {
            // After an exec or a `dlclose`, the trace may be of code that is gone.
            self.habits.remove(&pid);
            self.trusted_code.clear();
            engine.start_trace()?;
            burst = Burst { end: End::StaleMemory, instructions: 0, rate: None, ..burst };
        }
        if crate::knob("DBG", 0) == 1 { eprintln!("B {{\"copy\":{},\"wake\":{},\"held\":{},\"pause\":{},\"after\":{},\"foot\":{},\"redo\":{},\"time\":{},\"exact\":{exact},\"ran\":{ran},\"kept\":{},\"pages\":{},\"calls\":{},\"gauges\":{},\"end\":\"{:?}\",\"rate\":{},\"how\":\"{:?}\"}}",
          only_copies as u8, (t0-since_ns)/1000, (t1-t0)/1000, (released_ns-since_ns)/1000, (t2-released_ns)/1000, (t3-t2)/1000, (t4-t3)/1000, (t5-t4)/1000, burst.instructions, burst.pages, burst.system_calls, gauges.len(), burst.end, burst.rate.map_or(0.0, |r| r.per_ns), burst.rate.map(|r| (r.method, r.includes_kernel))); }
        Ok(burst)
    }

    /// Code stays trusted if it is from a file that both this process and that of the last burst had in the same place.
    fn distrust_changed_code(&mut self, pid: Pid) {
        self.taken += 1;
        let own = self.habits.get(&pid).filter(|_| !self.taken.is_multiple_of(BURSTS_PER_CODE_CHECK));
        self.trusted_code.retain(|mapping| own.is_some_and(|habits| habits.fixed_code.contains(mapping)));
        let code = &self.trusted_code;
        self.engine.distrust_code(|page| {
            code.get(code.partition_point(|mapping| mapping.end <= page)).is_some_and(|mapping| mapping.start <= page)
        });
    }
}
