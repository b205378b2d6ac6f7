//! Traces a paused thread, across system calls if they come too soon for a stretch to be timed.

use std::time::{Duration, Instant};

use whyslow_stops::Stopped;

use super::calls;
use crate::End;
use crate::engine::{CpuState, Engine, Limits};
use crate::target::{TargetMemory, gprs, state_of};

/// A stretch that the real thread runs in less time than this holds too few samples.
const SHORTEST_TIMED_NS: u64 = 50_000;
/// One that is shorter than this is over before the thread has warmed up, so the next is worth a try.
const SHORTEST_KEPT_NS: u64 = 400_000;
/// What following a call takes.
const TIME_FOR_A_CALL: Duration = Duration::from_micros(300);
/// A call that blocks for longer ends the burst: waiting for it traces nothing, and would count as a pause.
const LONGEST_CALL: Duration = Duration::from_millis(1);
const SYSCALL_BYTES: u64 = 2;

/// Code that has been traced, and that the real thread has yet to run.
pub struct Stretch {
    pub start: CpuState,
    pub instructions: u64,
    pub pages: usize,
}

impl Stretch {
    /// What fast code reaches.
    pub const INSTRUCTIONS_PER_NS: u64 = 8;

    /// A low guess at the time that the real thread needs. It only sets the spacing of samples.
    pub fn guess_ns(&self) -> u64 {
        const NS_PER_PAGE: u64 = 80;
        self.instructions / Self::INSTRUCTIONS_PER_NS + self.pages as u64 * NS_PER_PAGE
    }

    pub fn is_long(&self) -> bool {
        self.guess_ns() >= SHORTEST_KEPT_NS
    }

    pub fn can_be_timed(&self) -> bool {
        self.guess_ns() >= SHORTEST_TIMED_NS
    }
}

pub struct Chain {
    pub end: End,
    pub instructions: u64,
    pub pages_copied: usize,
    pub system_calls: u32,
    /// The calls that the real thread left with exactly the predicted registers.
    pub confirmed_calls: u32,
    /// `None` if the thread did not come back from a call in time, and runs on.
    pub ahead: Option<(Stretch, Box<Stopped>)>,
}

pub fn trace(engine: &mut Engine, thread: Box<Stopped>, limits: Limits) -> Chain {
    let mut chain = Chain {
        end: End::ThreadEvent,
        instructions: 0,
        pages_copied: 0,
        system_calls: 0,
        confirmed_calls: 0,
        ahead: None,
    };
    chain.ahead = chain.extend(engine, thread, limits);
    if chain.ahead.is_none() {
        chain.end = if Instant::now() >= limits.deadline { End::TimeLimit } else { End::ThreadEvent };
    }
    engine.rest();
    chain
}

impl Chain {
    fn extend(
        &mut self,
        engine: &mut Engine,
        mut thread: Box<Stopped>,
        limits: Limits,
    ) -> Option<(Stretch, Box<Stopped>)> {
        let mut memory = TargetMemory::new(thread.tid);
        loop {
            let start = state_of(&thread);
            let instructions = limits.instructions.saturating_sub(self.instructions);
            let began = Instant::now();
            let outcome = engine.run(&start, &mut memory, Limits { instructions, ..limits });
            self.end = outcome.end;
            self.instructions += outcome.instructions;
            self.pages_copied += outcome.pages_copied;
            let stretch = Stretch { start, instructions: outcome.instructions, pages: outcome.pages_copied };
            let (End::SystemCall(_), Some(predicted)) = (outcome.end, outcome.state) else {
                return Some((stretch, thread));
            };
            if Instant::now() + TIME_FOR_A_CALL > limits.deadline {
                self.end = End::TimeLimit;
                return Some((stretch, thread));
            }
            let [number, _, rdx, _, _, _, rsi, rdi, r8, r9, r10, ..] = predicted.gprs;
            // Another like it would not fit, and a piece of one may be too short to time.
            let is_last_whole = stretch.can_be_timed()
                && (stretch.instructions * 2 > instructions
                    || Instant::now() + 2 * began.elapsed() > limits.deadline);
            let args = [rdi, rsi, rdx, r10, r8, r9];
            let may_follow = || thread.can_run_to_addresses() && calls::may_follow(thread.tid, number, args);
            if stretch.is_long() || is_last_whole || !may_follow() {
                return Some((stretch, thread));
            }
            engine.rest();
            let patience =
                limits.deadline.saturating_duration_since(Instant::now()).min(LONGEST_CALL + began.elapsed());
            thread = thread.run_to(predicted.rip + SYSCALL_BYTES, patience)?;
            self.system_calls += 1;
            // Another thread's stores can have sent the real thread through other calls on its way here.
            let is_confirmed = is_predicted(&thread.regs.raw, &predicted);
            self.confirmed_calls += u32::from(is_confirmed);
            if !is_confirmed || calls::may_change_code(number) {
                engine.distrust_code();
            }
        }
    }
}

fn is_predicted(after_call: &libc::user_regs_struct, predicted: &CpuState) -> bool {
    // The `syscall` instruction overwrites rcx and r11, and the kernel rax.
    let [rax, rcx, .., r11, _, _, _, _] = predicted.gprs;
    gprs(&libc::user_regs_struct { rax, rcx, r11, ..*after_call }) == predicted.gprs
}
