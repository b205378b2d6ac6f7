//! Measures the core's clock, which differs from the time-stamp counter's under turbo or throttling.

use std::arch::asm;
use std::time::Instant;

const ADDS_PER_TURN: u64 = 100;
const TURNS: u64 = 500;
const TRIALS: usize = 31;

/// The clock rate of the calling thread's core just now. Takes about half a millisecond.
pub fn measure_clock_hz() -> Option<f64> {
    let mut seconds = [(); TRIALS].map(|()| {
        let start = Instant::now();
        // SAFETY: this only changes the registers that it declares.
        unsafe {
            // Each addition takes one cycle and needs the one before. Adding a constant would not do:
            // recent Intel cores fold those away.
            asm!(
                "2:",
                ".rept {adds}",
                "add {sum}, {turns}",
                ".endr",
                "dec {turns}",
                "jnz 2b",
                adds = const ADDS_PER_TURN,
                sum = inout(reg) 0u64 => _,
                turns = inout(reg) TURNS => _,
                options(nomem, nostack),
            );
        }
        start.elapsed().as_secs_f64()
    });
    // Interrupts and a busy sibling thread only ever lengthen a trial.
    seconds.sort_by(f64::total_cmp);
    Some((ADDS_PER_TURN * TURNS) as f64 / seconds[TRIALS / 8]).filter(|hz| hz.is_finite())
}
