//! Measures the core that the calling thread is on: its clock, which differs from the time-stamp counter's under turbo
//! or throttling, and how much of it another hardware thread leaves.

use std::arch::asm;
use std::time::Instant;

const PER_TURN: u64 = 120;

/// The seconds for each of a loop's instructions.
macro_rules! seconds_each {
    ($turns:expr, $instruction:literal) => {{
        let start = Instant::now();
        // SAFETY: this only changes the registers that it declares.
        unsafe {
            asm!(
                "2:", ".rept {count}", $instruction, ".endr", "dec rcx", "jnz 2b",
                count = const PER_TURN,
                inout("rax") 0u64 => _,
                inout("rcx") $turns => _,
                options(nomem, nostack),
            );
        }
        start.elapsed().as_secs_f64() / (PER_TURN * $turns) as f64
    }};
}

/// Each addition takes one cycle and needs the one before. Adding a constant would not do: recent Intel cores fold
/// those away.
fn cycle_seconds(turns: u64) -> f64 {
    seconds_each!(turns, "add rax, rcx")
}

/// The clock rate just now. Takes about half a millisecond.
pub fn measure_clock_hz() -> Option<f64> {
    const TRIALS: usize = 31;
    let mut seconds = [(); TRIALS].map(|()| cycle_seconds(400));
    // Interrupts and a busy sibling thread only ever lengthen a trial.
    seconds.sort_by(f64::total_cmp);
    Some(1.0 / seconds[TRIALS / 8]).filter(|hz| hz.is_finite())
}

/// The instructions a cycle that the core takes from this thread just now: its width, unless a sibling is busy. A
/// virtual machine cannot see its siblings in any other way. Takes about 50 microseconds.
pub fn measure_width() -> Option<f64> {
    let cycle = cycle_seconds(100).min(cycle_seconds(100));
    let mut slots = [(); 5].map(|()| seconds_each!(600u64, "nop"));
    slots.sort_by(f64::total_cmp);
    Some(cycle / slots[2]).filter(|width| width.is_normal())
}
