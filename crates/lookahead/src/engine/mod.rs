//! Runs x86-64 code from given registers on a private copy of its memory, and records a trace.
//!
//! The parent translates blocks and copies pages into an arena that it shares with a sandboxed worker.
//! The worker only runs the translations. Nothing here knows about ptrace or about time in the target.

mod arena;
mod asm;
mod cache;
mod decode;
mod exit;
mod gather;
mod guest;
mod handoff;
mod layout;
mod pages;
mod placement;
mod run;
mod sandbox;
mod scratch;
mod search;
mod state;
mod strings;
mod translate;
mod worker;

use std::arch::x86_64::__cpuid;
use std::time::Instant;

use arena::Arena;
use cache::CodeCache;
use guest::Guest;
use layout::{MAX_PROBES, POOL, POOL_BYTES, TRACE, TRACE_BYTES, TRACE_SLACK, WARM_ENDS};
use pages::Pages;
pub use pages::{PAGE_BYTES, PageSource};
use placement::Urgency;
use run::{Progress, Run};
use search::Search;
pub use search::{Occurrence, Probe};
pub use state::{CpuState, GUEST_FLAGS};
use worker::{Reply, Worker};

use whyslow_isa::Trace;

use crate::{End, Error};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A run stops before the first block that would exceed this.
    pub instructions: u64,
    pub deadline: Instant,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub end: End,
    /// A `rep` instruction counts once, and a final system call counts.
    pub instructions: u64,
    /// The final registers, unless the run ended inside a block. At a system call, those before it.
    pub state: Option<CpuState>,
    pub pages_copied: usize,
}

pub struct Engine {
    worker: Option<Worker>,
    /// A run gave up waiting for the worker, which may still be using the arena.
    worker_busy: bool,
    arena: Arena,
    pages: Pages,
    cache: CodeCache,
    trace_end: u32,
    /// How much of the pool and of the trace has memory behind it.
    warm_bytes: [u32; 2],
}

impl Engine {
    /// Starts the worker, which lives no longer than the calling thread.
    pub fn new() -> Result<Self, Error> {
        const LAHF: u32 = 1;
        const RDTSCP: u32 = 1 << 27;
        let extended = __cpuid(0x8000_0001);
        if !is_x86_feature_detected!("xsave") || extended.ecx & LAHF == 0 || extended.edx & RDTSCP == 0 {
            return Err(Error::Unavailable("this processor lacks xsave, lahf or rdtscp"));
        }
        let mut arena = Arena::new().map_err(Error::Worker)?;
        let cache = CodeCache::new(&mut arena);
        let pages = Pages::default();
        let mut engine = Engine {
            worker: None,
            worker_busy: false,
            arena,
            pages,
            cache,
            trace_end: TRACE,
            warm_bytes: [0; 2],
        };
        engine.start_trace()?;
        Ok(engine)
    }

    pub fn worker_pid(&self) -> Option<i32> {
        self.worker.as_ref().map(Worker::pid)
    }

    /// Empties the trace, stops trusting translated code, and replaces the worker if it was lost.
    pub fn start_trace(&mut self) -> Result<(), Error> {
        self.await_worker();
        if self.worker.as_mut().is_none_or(Worker::has_died) {
            self.worker = None;
            self.worker = Some(Worker::spawn(&self.arena).map_err(Error::Worker)?);
        }
        if self.cache.is_crowded() {
            self.cache = CodeCache::new(&mut self.arena);
        }
        self.warm_up();
        self.distrust_code();
        self.pages.clear(&mut self.arena);
        self.place_worker(Urgency::TargetPaused);
        self.trace_end = TRACE;
        Ok(())
    }

    /// Gives memory to as much of the pool and the trace as the next run is likely to need. Page faults on a
    /// virtual machine would otherwise take most of each pause until the buffers stop growing.
    fn warm_up(&mut self) {
        const FIRST_BYTES: u32 = 4 << 20;
        let used = [self.pages.pool_used(), self.trace_end - TRACE];
        for (index, (start, limit)) in [(POOL, POOL_BYTES), (TRACE, TRACE_BYTES)].into_iter().enumerate() {
            let warm = &mut self.warm_bytes[index];
            let wanted = (used[index] + used[index].min(8 * FIRST_BYTES) + FIRST_BYTES).min(limit);
            while *warm < wanted {
                self.arena.set(start + *warm, 0);
                *warm += PAGE_BYTES as u32;
            }
            self.arena.set(WARM_ENDS + 8 * index as u32, (start + *warm).into());
        }
    }

    /// Has the next run compare its code with the target's again.
    pub fn distrust_code(&mut self) {
        self.cache.close_all(&mut self.arena);
    }

    /// Runs from `state` on fresh copies of the pages of `source`, and appends to the trace.
    pub fn run(&mut self, state: &CpuState, source: &mut dyn PageSource, limits: Limits) -> Outcome {
        self.await_worker();
        self.pages.clear(&mut self.arena);
        let (end, progress, _) = self.execute(state, source, limits, &[], self.trace_end);
        self.trace_end = progress.cursor.min(TRACE_SLACK);
        Outcome {
            end,
            instructions: progress.instructions,
            state: progress.boundary.map(|rip| CpuState::read_from(&self.arena, rip)),
            pages_copied: self.pages.count(),
        }
    }

    /// Repeats the latest run, which began at `state`, on the pages that it copied, and looks for the first
    /// 64 of `probes`. The trace stays as it is.
    pub fn search_again(&mut self, state: &CpuState, limits: Limits, probes: &[Probe]) -> Vec<Occurrence> {
        struct NoMorePages;
        impl PageSource for NoMorePages {
            fn read_page(&mut self, _: u64, _: &mut [u8]) -> bool {
                false
            }
        }
        self.await_worker();
        self.place_worker(Urgency::Background);
        self.pages.rewind(&mut self.arena);
        let probes = &probes[..probes.len().min(MAX_PROBES)];
        for (page, _) in self.pages.written() {
            self.cache.close(&mut self.arena, page);
        }
        self.cache.insert_probes(&mut self.arena, &search::watches(probes, &self.pages));
        let (.., occurrences) = self.execute(state, &mut NoMorePages, limits, probes, TRACE_SLACK);
        self.await_worker();
        self.cache.remove_probes(&mut self.arena);
        self.rest();
        occurrences
    }

    /// Like [`Engine::run`], but leaves the trace as it is. It prepares for [`Engine::search_again`].
    pub fn rehearse(&mut self, state: &CpuState, source: &mut dyn PageSource, limits: Limits) -> Outcome {
        let trace_end = self.trace_end;
        let outcome = self.run(state, source, limits);
        self.trace_end = trace_end;
        outcome
    }

    fn execute(
        &mut self,
        state: &CpuState,
        source: &mut dyn PageSource,
        limits: Limits,
        probes: &[Probe],
        cursor: u32,
    ) -> (End, Progress, Vec<Occurrence>) {
        let progress = Progress::new(cursor);
        let search = Search::new(&mut self.arena, probes);
        let Some(worker) = &mut self.worker else { return (End::WorkerLost, progress, search.occurrences) };
        state.write_to(&mut self.arena);
        let guest = Guest { arena: &mut self.arena, pages: &mut self.pages, cache: &mut self.cache, source };
        let mut run = Run { guest, worker, limits, search, progress };
        let end = run.execute(state.rip);
        let Run { progress, search: Search { occurrences, .. }, .. } = run;
        self.worker_busy = progress.worker_busy;
        if end == End::WorkerLost {
            self.worker = None;
        }
        (end, progress, occurrences)
    }

    fn place_worker(&self, urgency: Urgency) {
        if let Some(worker) = self.worker_pid() {
            placement::place(worker, urgency);
        }
    }

    fn await_worker(&mut self) {
        if std::mem::take(&mut self.worker_busy) {
            self.worker.take_if(|worker| worker.wait(&self.arena, None) != Reply::Answered);
        }
    }

    /// Sends the worker to sleep at once. Otherwise it spins for a moment, in case another run follows.
    pub fn rest(&self) {
        self.arena.handoff().rest();
    }

    pub fn trace(&self) -> Trace<'_> {
        Trace::new(&self.cache.blocks, self.arena.words(TRACE, (self.trace_end - TRACE) as usize / 8))
    }

    /// The address and the final contents of each page that the latest run may have stored to, earliest first.
    pub fn written_pages(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.pages.written().into_iter().map(|(page, copy)| (page, self.arena.bytes(copy, PAGE_BYTES)))
    }
}
