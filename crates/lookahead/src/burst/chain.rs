//! The part of a burst for which the thread is held: copying its pages, running on them, following it through calls.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use whyslow_stops::Stopped;

use super::calls;
use super::forecast::{PageList, addresses};
use crate::End;
use crate::engine::{CpuState, Engine, Limits};
use crate::target::{TargetMemory, gprs, state_of};

/// What following a call takes.
const TIME_FOR_A_CALL: Duration = Duration::from_micros(250);
/// A call that blocks for longer ends the burst: waiting for it traces nothing, and would count as a pause.
const LONGEST_CALL: Duration = Duration::from_millis(1);
const SYSCALL_BYTES: u64 = 2;

pub struct Chain {
    pub end: End,
    /// In all its stretches, and in those before the last. A stretch ends at a system call.
    pub instructions: u64,
    pub followed_instructions: u64,
    /// The number of each call that was followed, and the instructions up to it.
    pub calls: Vec<(u64, u64)>,
    /// The calls that the real thread left with exactly the predicted registers.
    pub confirmed_calls: u32,
    /// The pages that stretches before the last stored to, as the first of those found them.
    pub first_versions: FxHashMap<u64, Vec<u8>>,
}

impl Chain {
    pub fn new() -> Self {
        let (calls, first_versions) = Default::default();
        Chain {
            end: End::TimeLimit,
            instructions: 0,
            followed_instructions: 0,
            calls,
            confirmed_calls: 0,
            first_versions,
        }
    }

    pub fn meets_calls(&self) -> bool {
        !self.calls.is_empty() || matches!(self.end, End::SystemCall(_))
    }

    /// Takes the last stretch further, up to `limits` for that alone. Returns the registers, as a run does.
    pub fn advance(
        &mut self,
        engine: &mut Engine,
        memory: &mut TargetMemory,
        limits: Limits,
    ) -> Option<CpuState> {
        let outcome = engine.advance(memory, limits);
        (self.end, self.instructions) = (outcome.end, self.followed_instructions + outcome.instructions);
        outcome.state
    }

    /// Returns the thread at the start of the last stretch. `None` if it did not come back from a call in time, and runs on.
    pub fn trace(
        &mut self,
        engine: &mut Engine,
        mut thread: Box<Stopped>,
        mut pages: PageList,
        limits: Limits,
    ) -> Option<Box<Stopped>> {
        let mut memory = TargetMemory::new(thread.tid);
        loop {
            let began = Instant::now();
            engine.begin(&state_of(&thread));
            engine.copy(&mut memory, &addresses(&pages));
            let copying = began.elapsed();
            engine.map(&mut memory, pages.iter().copied());
            let state = self.advance(engine, &mut memory, limits);
            let (End::SystemCall(_), Some(predicted)) = (self.end, state) else { return Some(thread) };
            let [number, _, rdx, _, _, _, rsi, rdi, r8, r9, r10, ..] = predicted.gprs;
            let left = limits.deadline.saturating_duration_since(Instant::now());
            if left < TIME_FOR_A_CALL + 2 * copying
                || self.instructions > limits.instructions
                || !thread.can_run_to_addresses()
                || !calls::may_follow(thread.tid, number, [rdi, rsi, rdx, r10, r8, r9])
            {
                return Some(thread);
            }
            engine.rest();
            self.remember_stores(engine, &mut pages);
            let patience = (left - copying).min(LONGEST_CALL + began.elapsed());
            let Some(returned) = thread.run_to(predicted.rip + SYSCALL_BYTES, patience) else {
                self.end = if Instant::now() >= limits.deadline { End::TimeLimit } else { End::ThreadEvent };
                return None;
            };
            thread = returned;
            self.calls.push((number, self.instructions));
            self.followed_instructions = self.instructions;
            // Another thread's stores can have sent the real thread through other calls on its way here.
            let is_confirmed = is_predicted(&thread.regs.raw, &predicted);
            self.confirmed_calls += u32::from(is_confirmed);
            if !is_confirmed || calls::may_change_code(number) {
                engine.distrust_code(|_| false);
            }
        }
    }

    fn remember_stores(&mut self, engine: &Engine, pages: &mut PageList) {
        for (page, _) in engine.written_pages() {
            if let Some([before, _]) = engine.versions(page) {
                self.first_versions.entry(page).or_insert_with(|| before.to_vec());
            }
            if let Err(index) = pages.binary_search_by_key(&page, |(page, _)| *page) {
                pages.insert(index, (page, true));
            }
        }
    }
}

fn is_predicted(after_call: &libc::user_regs_struct, predicted: &CpuState) -> bool {
    // The `syscall` instruction overwrites rcx and r11, and the kernel rax.
    let [rax, rcx, .., r11, _, _, _, _] = predicted.gprs;
    gprs(&libc::user_regs_struct { rax, rcx, r11, ..*after_call }) == predicted.gprs
}
