//! Taking turns between the parent and the worker.
//!
//! A burst changes sides for every page that it copies, and waking a sleeper costs many times the copy.
//! So a side that waits spins at first, unless the other needs its CPU.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use std::{hint, ptr};

/// How long to spin, in time-stamp counter ticks: about as long as a turn can last.
const SPIN_TICKS: u64 = 500_000;

#[derive(Clone, Copy)]
pub enum Side {
    Worker = 0,
    Parent = 1,
}

impl Side {
    fn other(self) -> Side {
        match self {
            Side::Worker => Side::Parent,
            Side::Parent => Side::Worker,
        }
    }
}

#[repr(C)]
pub struct Handoff {
    turn: AtomicU32,
    cpu: [AtomicU32; 2],
    asleep: [AtomicBool; 2],
    /// No work is coming soon, and the worker's CPU may be the one that the target wants back.
    resting: AtomicBool,
}

impl Handoff {
    /// Prepares for a new worker, whose first turn is its start-up.
    pub fn reset(&self) {
        self.turn.store(Side::Worker as u32, SeqCst);
        self.rest();
    }

    /// Says where the worker will wake, before it can say so itself.
    pub fn expect_worker(&self, is_beside_parent: bool) {
        let cpu = if is_beside_parent { u32::MAX } else { ticks_and_cpu().1 };
        self.cpu[Side::Worker as usize].store(cpu, Relaxed);
    }

    pub fn rest(&self) {
        self.resting.store(true, Relaxed);
    }

    pub fn give_turn(&self, to: Side) {
        if matches!(to, Side::Worker) {
            self.resting.store(false, Relaxed);
        }
        self.turn.store(to as u32, SeqCst);
        if self.asleep[to as usize].load(SeqCst) {
            self.futex(libc::FUTEX_WAKE, 1, None);
        }
    }

    /// Whether the turn came. It may return early without it.
    pub fn await_turn(&self, side: Side, timeout: Option<Duration>) -> bool {
        let arrived = || self.turn.load(SeqCst) == side as u32;
        let other = side.other();
        let (start, cpu) = ticks_and_cpu();
        self.cpu[side as usize].store(cpu, Relaxed);
        while !arrived() {
            let in_the_way = self.cpu[other as usize].load(Relaxed) == cpu;
            if in_the_way || self.resting.load(Relaxed) || ticks_and_cpu().0.wrapping_sub(start) > SPIN_TICKS
            {
                self.asleep[side as usize].store(true, SeqCst);
                self.futex(libc::FUTEX_WAIT, other as u32, timeout);
                self.asleep[side as usize].store(false, SeqCst);
                self.cpu[side as usize].store(ticks_and_cpu().1, Relaxed);
                return arrived();
            }
            hint::spin_loop();
        }
        true
    }

    fn futex(&self, operation: i32, value: u32, timeout: Option<Duration>) {
        let timeout =
            timeout.map(|t| libc::timespec { tv_sec: t.as_secs() as _, tv_nsec: t.subsec_nanos().into() });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the word and the time-out outlive the call.
        unsafe { libc::syscall(libc::SYS_futex, self.turn.as_ptr(), operation, value, timeout) };
    }
}

fn ticks_and_cpu() -> (u64, u32) {
    let mut cpu = 0;
    // SAFETY: the engine starts only on processors that have `rdtscp`.
    let ticks = unsafe { std::arch::x86_64::__rdtscp(&mut cpu) };
    (ticks, cpu)
}
