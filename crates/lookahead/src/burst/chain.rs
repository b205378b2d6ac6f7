//! Traces a paused thread, across system calls if they come too soon for a stretch to be timed.

use std::time::{Duration, Instant};

use whyslow_sys::Pid;

use super::calls;
use super::thread::{self, Followed, alive};
use crate::Handback;
use crate::engine::{CpuState, Engine, Limits};
use crate::target::{TargetMemory, gprs, read_state};
use crate::trace::End;

/// A stretch that the real thread runs in less time than this holds too few samples.
const SHORTEST_TIMED_NS: u64 = 50_000;
/// One that is shorter than this is over before the thread has warmed up, so the next is worth a try.
const SHORTEST_KEPT_NS: u64 = 400_000;
/// What following a call takes, with the stop that may have to end it.
const TIME_FOR_A_CALL: Duration = Duration::from_micros(300);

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

    fn is_long(&self) -> bool {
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
    /// The calls that the real thread made with exactly the predicted registers.
    pub confirmed_calls: u32,
    pub ahead: Result<Stretch, Handback>,
}

pub fn trace(engine: &mut Engine, tid: Pid, start: CpuState, limits: Limits) -> Chain {
    let mut chain = Chain {
        end: End::ThreadEvent,
        instructions: 0,
        pages_copied: 0,
        system_calls: 0,
        confirmed_calls: 0,
        ahead: Err(Handback::Clean),
    };
    chain.ahead = chain.extend(engine, tid, start, limits);
    if chain.ahead.is_err() {
        chain.end = if Instant::now() >= limits.deadline { End::TimeLimit } else { End::ThreadEvent };
    }
    engine.rest();
    chain
}

impl Chain {
    fn extend(
        &mut self,
        engine: &mut Engine,
        tid: Pid,
        mut start: CpuState,
        limits: Limits,
    ) -> Followed<Stretch> {
        let mut memory = TargetMemory::new(tid);
        loop {
            let instructions = limits.instructions.saturating_sub(self.instructions);
            let began = Instant::now();
            let outcome = engine.run(&start, &mut memory, Limits { instructions, ..limits });
            self.end = outcome.end;
            self.instructions += outcome.instructions;
            self.pages_copied += outcome.pages_copied;
            let stretch = Stretch { start, instructions: outcome.instructions, pages: outcome.pages_copied };
            let (End::SystemCall(_), Some(predicted)) = (outcome.end, outcome.state) else {
                return Ok(stretch);
            };
            if Instant::now() + TIME_FOR_A_CALL > limits.deadline {
                self.end = End::TimeLimit;
                return Ok(stretch);
            }
            let [number, _, rdx, _, _, _, rsi, rdi, r8, r9, r10, ..] = predicted.gprs;
            // Another like it would not fit, and a piece of one may be too short to time.
            let is_last_whole = stretch.can_be_timed()
                && (stretch.instructions * 2 > instructions
                    || Instant::now() + 2 * began.elapsed() > limits.deadline);
            let args = [rdi, rsi, rdx, r10, r8, r9];
            if stretch.is_long() || is_last_whole || !calls::may_follow(tid, number, args) {
                return Ok(stretch);
            }
            engine.rest();
            let entry = thread::run_to_call_entry(tid, limits.deadline)?;
            self.confirmed_calls += u32::from(is_predicted(&entry.raw, &predicted));
            // Another thread's stores can send the real thread to any call at all.
            let real = (entry.raw.orig_rax, entry.args());
            if real != (number, args) && !calls::may_follow(tid, real.0, real.1) {
                return Err(thread::give_up_after_call(tid, &entry));
            }
            thread::run_to_call_exit(tid, &entry, limits.deadline)?;
            self.system_calls += 1;
            if real.0 != number || calls::may_change_code(number) {
                engine.distrust_code();
            }
            start = alive(read_state(tid))?;
        }
    }
}

fn is_predicted(entry: &libc::user_regs_struct, predicted: &CpuState) -> bool {
    // The `syscall` instruction overwrites rcx and r11, and the kernel rax.
    let before = libc::user_regs_struct {
        rax: entry.orig_rax,
        rcx: predicted.gprs[1],
        r11: predicted.gprs[11],
        ..*entry
    };
    entry.rip == predicted.rip + 2 && gprs(&before) == predicted.gprs
}
