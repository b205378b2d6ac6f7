//! Runs short windows of a trace again as the original machine code, and times them on the real core.
//!
//! The worker maps copies of a window's pages at the program's own addresses. It first runs the *lead-in*, the instructions
//! just before the window, so that the core knows the code. Then it runs the window with one stall after another removed:
//!
//! | Run | Data | Branches |
//! |---|---|---|
//! | First | In L1 | As unknown to the predictor as they are to the program's |
//! | Warm | In L1 | Learnt, by running the window again and again |
//!
//! Between runs the lines that the window stores to are put back. A window is known to follow its trace, since it has the
//! same registers and memory and no instruction that reads a clock, and its final registers are checked.

mod ending;
pub(super) mod native;
mod script;
mod window;

use std::time::{Duration, Instant};

use ending::Patches;
use script::Script;
use whyslow_isa::Trace;
use whyslow_isa::trace::Replayed;
use window::Window;

use super::guest::Guest;
use super::handoff::Side;
use super::layout::*;
use super::run::{Next, Progress};
use super::worker::Reply;
use super::{CpuState, Engine, Limits, PageSource};

/// The predictor has learnt a window well before the last runs, which are timed.
const RUNS: usize = 20;
const TIMED_RUNS: usize = 8;
/// A script takes well under a millisecond, so after this long its code has gone astray.
const PATIENCE: Duration = Duration::from_millis(300);
/// What each pass through a counter adds, and the most of a window's time that this may be.
const COUNTER_CYCLES: f64 = 3.0;
const MOST_OVERHEAD: f64 = 0.06;
/// A yardstick has so many turns, each of so many instructions.
const TURNS: u8 = 60;
const ADDITIONS: usize = 40;
const NOPS: usize = 119;
/// As long as the shortest prefetch.
const NOP: [u8; 3] = [0x0f, 0x1f, 0x00];

fn can_set_fs_base() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

/// A loop around `body` that leaves as a window does.
fn yardstick(body: &[u8], turns: u8) -> Vec<u8> {
    let mut code = [&[0xb9, turns, 0, 0, 0][..], body, &[0xff, 0xc9, 0x0f, 0x85]].concat();
    code.extend((1 - code.len() as i32).to_le_bytes());
    code.extend(ending::leave());
    code
}

/// Interrupts and neighbours only ever add, and the clock ticks coarsely.
fn mean_of_quickest(mut ticks: Vec<u64>) -> f64 {
    ticks.sort_unstable();
    let quickest = &ticks[..ticks.len().div_ceil(2)];
    quickest.iter().sum::<u64>() as f64 / quickest.len() as f64
}

impl Engine {
    /// Replays a window at about each of these positions in the trace, which are in order. Windows that cannot be replayed
    /// are left out. The trace stays as it is, but the copies do not.
    pub fn replay(
        &mut self,
        source: &mut dyn PageSource,
        starts: &[u64],
        deadline: Instant,
    ) -> Vec<Replayed> {
        let words = |from: u32, to: u32| {
            Trace::new(&self.cache.blocks, self.arena.words(from, to.saturating_sub(from) as usize / 8))
        };
        // Only the latest run's memory is left, and a run ends at a system call.
        let (_, mut position) = words(TRACE, self.run_start).prefix(u64::MAX);
        let windows = window::find(words(self.run_start, self.trace_end), position, starts);
        if windows.is_empty() || self.start.gs_base != 0 || !can_set_fs_base() {
            return Vec::new();
        }
        self.undo_stores();
        let (mut state, mut all) = (self.start.clone(), Vec::new());
        for window in &windows {
            let lead_in = self.skip(source, &state, window.lead_in.start - position, deadline);
            let Some((end, replayed)) =
                lead_in.and_then(|start| self.replay_one(source, window, start, deadline))
            else {
                break;
            };
            (state, position) = (end, window.timed.end);
            all.extend(replayed);
        }
        self.await_worker();
        self.rest();
        all
    }

    /// Runs exactly so many instructions in translation, and keeps no trace of them.
    fn skip(
        &mut self,
        source: &mut dyn PageSource,
        from: &CpuState,
        instructions: u64,
        deadline: Instant,
    ) -> Option<CpuState> {
        from.write_to(&mut self.arena);
        self.progress = Progress::new(&mut self.arena, Next::Guest(from.rip), TRACE_SLACK);
        self.execute(source, Limits { instructions, deadline }, &[]);
        let rip = self.progress.boundary.filter(|_| self.progress.instructions == instructions)?;
        Some(CpuState::read_from(&self.arena, rip))
    }

    /// Returns the registers at the window's end too. `None` if no further window can be reached.
    fn replay_one(
        &mut self,
        source: &mut dyn PageSource,
        window: &Window,
        lead_in: CpuState,
        deadline: Instant,
    ) -> Option<(CpuState, Option<Replayed>)> {
        let Self { arena, pages, cache, read_ahead, .. } = self;
        let mut guest = Guest { arena, pages, cache, read_ahead, source };
        let copies = Vec::from_iter(window.pages.iter().map(|page| (*page, guest.locate(*page, false).ok())));
        let runs = Vec::from_iter(window.pages.chunk_by(|page, next| page + PAGE == *next));
        let mut script = Script::new(&mut self.arena);
        runs.iter().for_each(|run| script.map(run, run.iter().any(|page| window.is_code(*page))));
        for (page, copy) in copies {
            copy.into_iter().for_each(|copy| script.copy(page, copy.into(), PAGE));
        }
        let commands = script.finish();
        let done = self.run_script()?;

        let mut states = || {
            let start = self.skip(source, &lead_in, window.timed.start - window.lead_in.start, deadline)?;
            let end = self.skip(source, &start, window.timed.end - window.timed.start, deadline)?;
            Some((start, end))
        };
        let result = states().map(|(start, end)| {
            let replayed = (done == commands).then(|| self.time(window, [&lead_in, &start, &end])).flatten();
            (end, replayed)
        });
        self.await_worker();
        let mut script = Script::new(&mut self.arena);
        runs.iter().take(done).for_each(|run| script.unmap(run));
        script.finish();
        self.run_script().and(result)
    }

    fn time(&mut self, window: &Window, [lead_in, start, end]: [&CpuState; 3]) -> Option<Replayed> {
        let Patches { writes, registers, checked } = window.ending.patches(start, end)?;
        let mut script = Script::new(&mut self.arena);
        // Idle, one addition a cycle, and as many instructions a cycle as the core takes.
        let yardsticks =
            [(&[][..], 1), (&[0x48, 0x01, 0xc8].repeat(ADDITIONS), TURNS), (&[0x90; NOPS], TURNS)];
        let yardsticks = [0, 1, 2].map(|index| {
            let rip = window.scratch + 1024 + 256 * index as u64;
            script.write(rip, &yardstick(yardsticks[index].0, yardsticks[index].1));
            script.state(&CpuState { rip, ..start.clone() })
        });
        let [lines, stored] = [&window.lines, &window.stored_lines].map(|lines| script.lines(lines));
        let [lead_in_state, state] =
            [lead_in, &CpuState { gprs: registers, ..start.clone() }].map(|state| script.state(state));

        for (address, length) in &window.prefetches {
            script.write(*address, &[&[0x66].repeat(length - NOP.len())[..], &NOP].concat());
        }
        let undo = window.handover.patches(lead_in, start)?.writes;
        let undo = Vec::from_iter(undo.iter().map(|(address, bytes)| script.patch(*address, bytes)));
        script.run(lead_in_state);
        undo.into_iter().for_each(|(address, saved, length)| script.copy(address, saved, length));
        writes.iter().for_each(|(address, bytes)| script.write(*address, bytes));
        let saved = script.save(stored);
        let mut once = || {
            window.ending.rearm(&mut script);
            script.touch(lines);
            let result = script.run(state);
            script.restore(stored, saved);
            result
        };
        let results = [(); RUNS].map(|()| once());
        let final_registers = script.keep_registers();
        let yardsticks = yardsticks.map(|state| [(); 6].map(|()| script.run(state)));
        let commands = script.finish();
        self.run_script().filter(|done| *done == commands)?;

        let reached = self.arena.words(final_registers, 16);
        (0..16)
            .all(|register| checked >> register & 1 == 0 || reached[register] == end.gprs[register])
            .then_some(())?;
        let ticks = |results: &[u32]| {
            mean_of_quickest(results.iter().map(|result| u64::from(self.arena.get(*result) as u32)).collect())
        };
        let [idle, adding, nops] = yardsticks.map(|results| ticks(&results[1..]));
        let cycle = (adding - idle) / (f64::from(TURNS) * ADDITIONS as f64);
        let overhead = COUNTER_CYCLES * window.ending.counted() as f64;
        let cycles = |results: &[u32]| (ticks(results) - idle) / cycle - overhead;
        let warm = cycles(&results[RUNS - TIMED_RUNS..]);
        let replayed = Replayed {
            instructions: window.timed.clone(),
            warm_cycles: (overhead < MOST_OVERHEAD * warm).then_some(warm),
            mispredict_cycles: window.is_familiar.then(|| (cycles(&results[..1]) - warm).max(0.0)),
            width: f64::from(TURNS) * (NOPS + 1) as f64 * cycle / (nops - idle),
        };
        (cycle > 0.0 && nops > idle && replayed.warm_cycles.or(replayed.mispredict_cycles).is_some())
            .then_some(replayed)
    }

    /// Says how many of its commands were carried out.
    fn run_script(&mut self) -> Option<usize> {
        let worker = self.worker.as_mut()?;
        self.arena.set(RESUME, RUN_SCRIPT);
        self.arena.handoff().give_turn(Side::Worker);
        if worker.wait(&self.arena, Some(Instant::now() + PATIENCE)) != Reply::Answered {
            self.worker = None;
            return None;
        }
        Some(self.arena.get(SCRIPT_DONE) as usize)
    }
}
