//! Makes a burst's trace, with as little of the work as possible done in the pause.
//!
//! The thread is held only for what cannot wait: copying the pages that it is about to change. Where earlier traces
//! foretell those, that is all. Otherwise the engine runs in the pause, to find them. The run goes on after the release,
//! on pages that are copied late. That is sound for a page that the trace only loads from, or only stores to. One that
//! it does both to may already hold the real thread's stores, so the trace is cut where it first touches such a page,
//! unless landmarks have shown that this program's path does not depend on those stores.

use std::time::{Duration, Instant};

use whyslow_stops::Stopped;

use super::chain::Chain;
use super::footprint::Footprint;
use super::forecast::{PageList, addresses};
use super::habits::Habits;
use crate::engine::{Engine, Limits};
use crate::target::{TargetMemory, state_of};
use crate::{BurstLimits, End};

/// The pause that it takes to afford one of the pages that are copied in advance.
const PAUSE_PER_PAGE: Duration = Duration::from_micros(5);
/// The same for the time after the pause.
const AFTERMATH_PER_PAGE: Duration = Duration::from_micros(2);
const PAGES_AT_ONCE: usize = 256;
/// Of the worker, with its wait for a CPU.
const LONGEST_TURN: Duration = Duration::from_millis(20);

pub struct Tracing {
    chain: Chain,
    memory: TargetMemory,
    limits: BurstLimits,
    sp: u64,
    /// The pages that a pause copies if it does nothing else.
    guarded: PageList,
    only_copies: bool,
    /// The thread came back from each call that it was followed through.
    has_returned: bool,
}

impl Tracing {
    /// The part in the pause, for which `cpu` is free. Returns the thread too, unless it has run on already.
    pub fn start(
        engine: &mut Engine,
        habits: &mut Habits,
        thread: Box<Stopped>,
        cpu: Option<u32>,
        limits: BurstLimits,
        deadline: Instant,
    ) -> (Self, Option<Box<Stopped>>) {
        let (mut chain, mut memory, sp) = (Chain::new(), TargetMemory::new(thread.tid), thread.regs.sp());
        let most_pages = limits.pause.div_duration_f64(PAUSE_PER_PAGE) as usize;
        let guarded = habits.forecast.stored(sp, most_pages);
        let only_copies = habits.is_predictable && habits.copying_only.is_due();
        let thread = if only_copies {
            engine.begin(&state_of(&thread));
            engine.copy(&mut memory, &addresses(&guarded));
            Some(thread)
        } else {
            engine.place_worker(cpu);
            let limits = Limits { instructions: limits.instructions, deadline };
            let thread = chain.trace(engine, thread, habits.forecast.likely(sp, most_pages), limits);
            engine.rest();
            thread
        };
        engine.fall_behind();
        (Self { chain, memory, limits, sp, guarded, only_copies, has_returned: thread.is_some() }, thread)
    }

    pub fn only_copies(&self) -> bool {
        self.only_copies
    }

    /// The part after the release.
    pub fn finish(mut self, engine: &mut Engine, habits: &mut Habits) -> (Chain, Footprint) {
        engine.place_worker(None);
        // A run that needed the pause is soon cut after it.
        let aftermath = if self.only_copies {
            self.limits.aftermath
        } else {
            self.limits.aftermath.min(2 * self.limits.pause)
        };
        let (in_pause, deadline) = (self.chain.instructions, Instant::now() + aftermath);
        if self.only_copies {
            let likely =
                habits.forecast.likely(self.sp, aftermath.div_duration_f64(AFTERMATH_PER_PAGE) as usize);
            let has_time = |_: &&[u64]| Instant::now() + aftermath / 3 < deadline;
            for pages in addresses(&likely).chunks(PAGES_AT_ONCE).take_while(has_time) {
                engine.copy(&mut self.memory, pages);
            }
            engine.map(&mut self.memory, self.guarded.iter().chain(&likely).copied());
        }
        let goes_on = self.has_returned
            && self.chain.end == End::TimeLimit
            && (self.only_copies || habits.going_on.is_due());
        if goes_on {
            self.chain.advance(
                engine,
                &mut self.memory,
                Limits { instructions: self.limits.instructions, deadline },
            );
        }
        // Where no CPU is free, the worker's turn outlasts the deadline. It may be all that the trace has.
        if self.has_returned && !engine.is_idle() {
            let no_further = Limits { instructions: 0, deadline: Instant::now() + LONGEST_TURN };
            self.chain.advance(engine, &mut self.memory, no_further);
            if self.chain.end == End::InstructionLimit {
                self.chain.end = End::TimeLimit;
            }
        }
        let mut footprint = Footprint::of(engine.trace());
        // A run that has gone astray may end before its store to the page that misled it.
        let has_crashed =
            matches!(self.chain.end, End::Fault(_) | End::UnreadableMemory | End::Unsupported(_));
        habits.is_predictable = !has_crashed && self.needs_only_copies(&footprint, habits);
        habits.forecast.learn(&footprint);
        let doubt = footprint
            .first_touch(|page, used| engine.is_late(page) && (has_crashed || habits.can_mislead(used)));
        if self.has_returned && (doubt.is_some() || !engine.is_idle()) {
            let end = if doubt.is_some() { End::StaleMemory } else { self.chain.end };
            self.run_again(engine, doubt.unwrap_or(self.chain.instructions).max(in_pause));
            (self.chain.end, footprint) = (end, Footprint::of(engine.trace()));
        }
        engine.rest();
        if self.only_copies {
            habits.copying_only.note(habits.is_predictable);
        } else if goes_on {
            habits.going_on.note(4 * self.chain.instructions > 5 * in_pause);
        }
        (self.chain, footprint)
    }

    /// Whether a pause that only copied would have given at least half of this trace.
    fn needs_only_copies(&self, footprint: &Footprint, habits: &Habits) -> bool {
        let is_guarded = |page: u64| self.guarded.binary_search_by_key(&page, |(page, _)| *page).is_ok();
        let surprise = footprint.first_touch(|page, used| habits.can_mislead(used) && !is_guarded(page));
        !self.chain.meets_calls() && surprise.is_none_or(|position| 2 * position >= self.chain.instructions)
    }

    /// Makes the trace anew with this length, so that the copies are as it leaves them.
    fn run_again(&mut self, engine: &mut Engine, instructions: u64) {
        engine.rewind();
        let instructions = instructions.saturating_sub(self.chain.followed_instructions);
        let deadline = Instant::now() + self.limits.aftermath + self.limits.pause;
        self.chain.advance(engine, &mut self.memory, Limits { instructions, deadline });
    }
}
