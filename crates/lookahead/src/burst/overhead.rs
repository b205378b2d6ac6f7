//! What a timer sample costs the thread that takes it, measured on this one.
//!
//! It traps to the hypervisor in a VM, and takes anything from 2 to 25 microseconds.

use whyslow_sys::clock::now_ns;

use super::events::Timer;
use super::median;

const THIS_THREAD: i32 = 0;

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct SampleCost(pub f64);

impl SampleCost {
    /// `None` where perf_event is refused, or opens but delivers nothing.
    pub fn measure() -> Option<Self> {
        const PERIOD_NS: u64 = 70_000;
        const SAMPLES: u32 = 15;
        const SHORTEST_GAP_NS: u64 = 400;
        let timer = Timer::start(THIS_THREAD, PERIOD_NS, SAMPLES).ok()?;
        let mut gaps = Vec::with_capacity(256);
        let (mut previous, mut spun) = (now_ns(), 0);
        while spun < PERIOD_NS * u64::from(SAMPLES) {
            let now = now_ns();
            gaps.extend(Some(now - previous).filter(|&gap| gap > SHORTEST_GAP_NS).map(|gap| gap as f64));
            // Time off the CPU brings no samples.
            spun += (now - previous).min(PERIOD_NS);
            previous = now;
        }
        (!timer.samples().is_empty()).then(|| Self(median(gaps).unwrap_or(0.0)))
    }

    /// The cost varies by a quarter, which must not matter beside the time between samples.
    pub fn shortest_period_ns(self) -> u64 {
        ((8.0 * self.0) as u64).clamp(100_000, 400_000)
    }
}
