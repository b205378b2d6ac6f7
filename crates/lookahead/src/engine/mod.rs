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
mod read_ahead;
mod replay;
mod run;
mod sandbox;
mod scratch;
mod search;
mod state;
mod strings;
mod translate;
mod worker;

use std::arch::x86_64::__cpuid;
use std::time::{Duration, Instant};

use arena::Arena;
use cache::CodeCache;
use guest::Guest;
use layout::*;
use pages::Pages;
pub use pages::{PAGE_BYTES, PageSource, page_of};
use read_ahead::ReadAhead;
use run::{Next, Progress, Run};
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
}

pub struct Engine {
    worker: Option<Worker>,
    arena: Arena,
    pages: Pages,
    cache: CodeCache,
    read_ahead: ReadAhead,
    /// The registers that the latest run began with, and how far it is.
    start: CpuState,
    progress: Progress,
    /// The pool's copies from here on were made after the target had moved on.
    late_from: u32,
    /// Where the latest run's records begin, and where they end.
    run_start: u32,
    trace_end: u32,
    /// How much of each of `WARMED` has memory behind it.
    warm_bytes: [u32; 4],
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
            progress: Progress::new(&mut arena, Next::Ended(End::WorkerLost), TRACE),
            arena,
            pages,
            cache,
            read_ahead: ReadAhead::default(),
            start: CpuState::default(),
            late_from: u32::MAX,
            run_start: TRACE,
            trace_end: TRACE,
            warm_bytes: [0; 4],
        };
        engine.start_trace()?;
        engine.limber_up();
        engine.start_trace()?;
        Ok(engine)
    }

    /// The first run builds the decoder's tables and faults in the arena's, which would take several pauses.
    fn limber_up(&mut self) {
        /// `add [rax], eax; push rax; ret`, and then zeros.
        struct Exercise;
        impl PageSource for Exercise {
            fn read_page(&mut self, _: u64, into: &mut [u8]) -> bool {
                into.fill(0);
                into[..4].copy_from_slice(&[0x01, 0x00, 0x50, 0xc3]);
                true
            }
        }
        let state =
            CpuState { rip: PAGE_BYTES as u64, gprs: [4 * PAGE_BYTES as u64; 16], ..CpuState::default() };
        self.place_worker(None);
        self.run(
            &state,
            &mut Exercise,
            Limits { instructions: 4, deadline: Instant::now() + Duration::from_secs(1) },
        );
        self.distrust_code(|_| false);
        self.rest();
    }

    pub fn worker_pid(&self) -> Option<i32> {
        self.worker.as_ref().map(Worker::pid)
    }

    /// Empties the trace, and replaces the worker if it was lost.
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
        self.pages.clear(&mut self.arena);
        self.read_ahead = ReadAhead::default();
        (self.run_start, self.trace_end) = (TRACE, TRACE);
        Ok(())
    }

    /// Gives memory to as much of the arena as the next run is likely to need. Page faults on a
    /// virtual machine would otherwise take most of each pause until the buffers stop growing.
    fn warm_up(&mut self) {
        const SPARE_BYTES: u32 = 1 << 20;
        let used = [
            self.pages.pool_used(),
            self.trace_end - TRACE,
            self.cache.code_bytes(),
            TLB_ENTRIES * TLB_ENTRY_BYTES,
        ];
        for (index, (start, limit)) in WARMED.into_iter().enumerate() {
            let (warm, wanted) = (&mut self.warm_bytes[index], (used[index] + SPARE_BYTES).min(limit));
            if *warm + SPARE_BYTES / 2 < wanted {
                self.arena.populate(start + *warm, (wanted - *warm) as usize);
                *warm = wanted.next_multiple_of(PAGE_BYTES as u32);
                self.arena.set(WARM_ENDS + 8 * index as u32, (start + *warm).into());
            }
        }
        if let Some(worker) = &mut self.worker {
            worker.catch_up(&mut self.arena, self.warm_bytes);
        }
    }

    /// Has the next run compare its code with the target's again, except on the pages that are trusted.
    pub fn distrust_code(&mut self, is_trusted: impl Fn(u64) -> bool) {
        self.cache.close_all_but(&mut self.arena, is_trusted);
    }

    /// Moves the worker to this CPU, or else to the caller's.
    pub fn place_worker(&self, cpu: Option<u32>) {
        let is_apart = self.worker_pid().is_some_and(|worker| placement::place(worker, cpu));
        self.arena.handoff().expect_worker(is_apart);
    }

    /// Runs from `state` on fresh copies of all of `source`, code included, and appends to the trace.
    pub fn run(&mut self, state: &CpuState, source: &mut dyn PageSource, limits: Limits) -> Outcome {
        self.distrust_code(|_| false);
        self.begin(state);
        self.advance(source, limits)
    }

    /// Starts a run from `state`, with no page copied yet.
    pub fn begin(&mut self, state: &CpuState) {
        self.await_worker();
        self.pages.clear(&mut self.arena);
        (self.start, self.late_from, self.run_start) = (state.clone(), u32::MAX, self.trace_end);
        self.restart(self.run_start);
    }

    /// Copies pages that the run is likely to need.
    pub fn copy(&mut self, source: &mut dyn PageSource, pages: &[u64]) {
        self.pages.copy_all(&mut self.arena, source, pages);
    }

    /// Spares a run that has yet to advance its exits for these copied pages. Each says if it will be stored to.
    pub fn map(&mut self, source: &mut dyn PageSource, pages: impl Iterator<Item = (u64, bool)>) {
        let Self { arena, pages: copies, cache, read_ahead, .. } = self;
        let mut guest = Guest { arena, pages: copies, cache, read_ahead, source };
        pages.for_each(|(page, expects_stores)| guest.map(page, expects_stores));
    }

    /// Takes the run further, and appends to the trace. One that ends at its deadline can be advanced again.
    pub fn advance(&mut self, source: &mut dyn PageSource, limits: Limits) -> Outcome {
        let (end, _) = self.execute(source, limits, &[]);
        let Progress { instructions, cursor, boundary, .. } = self.progress;
        self.trace_end = cursor.min(TRACE_SLACK);
        Outcome { end, instructions, state: boundary.map(|rip| CpuState::read_from(&self.arena, rip)) }
    }

    /// Notes that the target is moving on, so that a page that is copied from now on may hold its future.
    pub fn fall_behind(&mut self) {
        self.late_from = self.late_from.min(POOL + self.pages.pool_used());
    }

    pub fn is_late(&self, page: u64) -> bool {
        self.pages.existing_copy(page).is_some_and(|copy| copy >= self.late_from)
    }

    /// Takes the run and its trace back to their start. The pages keep the contents that they were copied with.
    pub fn rewind(&mut self) {
        self.undo_stores();
        self.trace_end = self.run_start;
        self.restart(self.run_start);
    }

    /// Repeats the run, perhaps further than before, and looks for the first 64 of `probes`. The trace stays as it is.
    pub fn search(
        &mut self,
        source: &mut dyn PageSource,
        limits: Limits,
        probes: &[Probe],
    ) -> Vec<Occurrence> {
        self.undo_stores();
        self.restart(TRACE_SLACK);
        let probes = &probes[..probes.len().min(MAX_PROBES)];
        self.cache.insert_probes(&mut self.arena, search::watches(probes, &self.pages));
        let (_, occurrences) = self.execute(source, limits, probes);
        self.await_worker();
        self.cache.remove_probes(&mut self.arena);
        self.rest();
        occurrences
    }

    /// Repeats the run with its values recorded, perhaps further than before. `read` gets one piece of that trace after
    /// another, until it returns false. The earlier trace is lost.
    pub fn retrace(
        &mut self,
        source: &mut dyn PageSource,
        deadline: Instant,
        mut read: impl FnMut(Trace) -> bool,
    ) -> Outcome {
        self.undo_stores();
        self.restart(TRACE);
        self.cache.records_values = true;
        let mut instructions = 0;
        let outcome = loop {
            let piece = self.advance(source, Limits { instructions: RETRACE_SLICE, deadline });
            instructions += piece.instructions;
            let goes_on = read(self.trace()) && piece.end == End::InstructionLimit;
            let Some(next) = self.progress.boundary.filter(|_| goes_on) else { break piece };
            self.progress = Progress::new(&mut self.arena, Next::Guest(next), TRACE);
        };
        self.await_worker();
        self.cache.records_values = false;
        self.rest();
        Outcome { instructions, ..outcome }
    }

    fn undo_stores(&mut self) {
        self.await_worker();
        self.pages.rewind(&mut self.arena);
        for (page, _) in self.pages.written() {
            self.cache.close(&mut self.arena, page);
        }
    }

    fn restart(&mut self, cursor: u32) {
        self.start.write_to(&mut self.arena);
        self.progress = Progress::new(&mut self.arena, Next::Guest(self.start.rip), cursor);
    }

    fn execute(
        &mut self,
        source: &mut dyn PageSource,
        limits: Limits,
        probes: &[Probe],
    ) -> (End, Vec<Occurrence>) {
        let Self { worker, arena, pages, cache, read_ahead, progress, .. } = self;
        let search = Search::new(arena, probes);
        let Some(worker) = worker else { return (End::WorkerLost, search.occurrences) };
        let guest = Guest { arena, pages, cache, read_ahead, source };
        let mut run = Run { guest, worker, limits, search, progress };
        let (end, occurrences) = (run.execute(), run.search.occurrences);
        if end == End::WorkerLost {
            self.worker = None;
        }
        (end, occurrences)
    }

    /// Ends a run that gave up waiting for the worker, which may still be using the arena.
    fn await_worker(&mut self) {
        if self.progress.next == Next::Reply {
            self.worker.take_if(|worker| worker.wait(&self.arena, None) != Reply::Answered);
            self.progress.next = Next::Ended(End::TimeLimit);
        }
    }

    /// Whether the copies are as the trace leaves them, rather than in the middle of the worker's turn.
    pub fn is_idle(&self) -> bool {
        self.progress.next != Next::Reply
    }

    /// Sends the worker to sleep at once. Otherwise it spins for a moment, in case another run follows.
    pub fn rest(&self) {
        self.arena.handoff().rest();
    }

    pub fn trace(&self) -> Trace<'_> {
        Trace::new(&self.cache.blocks, self.arena.words(TRACE, (self.trace_end - TRACE) as usize / 8))
    }

    /// A page as it was copied and as it is now, if the latest run may have stored to it.
    pub fn versions(&self, page: u64) -> Option<[&[u8]; 2]> {
        self.pages.versions(page).map(|copies| copies.map(|copy| self.arena.bytes(copy, PAGE_BYTES)))
    }

    /// The address and the final contents of each page that the latest run may have stored to, earliest first.
    pub fn written_pages(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.pages.written().into_iter().map(|(page, copy)| (page, self.arena.bytes(copy, PAGE_BYTES)))
    }
}
