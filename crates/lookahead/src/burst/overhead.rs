//! What a timer sample and a breakpoint hit cost the thread that takes them, measured on this one.
//!
//! Both trap to the hypervisor in a VM, and take microseconds there.

use std::hint::black_box;

use whyslow_sys::clock::now_ns;

use super::events::{HitCounter, Timer};

const THIS_THREAD: i32 = 0;

fn median(mut values: Vec<u64>) -> Option<f64> {
    values.sort_unstable();
    values.get(values.len() / 2).map(|&value| value as f64)
}

/// `None` where perf_event is refused, or opens but delivers nothing.
pub fn sample_ns() -> Option<f64> {
    const PERIOD_NS: u64 = 50_000;
    const SAMPLES: u32 = 30;
    const SHORTEST_GAP_NS: u64 = 400;
    let timer = Timer::start(THIS_THREAD, PERIOD_NS, SAMPLES, 0).ok()?;
    let mut gaps = Vec::with_capacity(256);
    let (mut previous, mut spun) = (now_ns(), 0);
    while spun < PERIOD_NS * u64::from(SAMPLES) {
        let now = now_ns();
        gaps.extend(Some(now - previous).filter(|&gap| gap > SHORTEST_GAP_NS));
        // Time off the CPU brings no samples.
        spun += (now - previous).min(PERIOD_NS);
        previous = now;
    }
    (!timer.samples().is_empty()).then(|| median(gaps).unwrap_or(0.0))
}

/// `None` where there are no debug registers to be had.
pub fn hit_ns() -> Option<f64> {
    const CALLS: u64 = 31;
    #[inline(never)]
    fn marked() -> u64 {
        black_box(now_ns())
    }
    let marked: fn() -> u64 = black_box(marked);
    let mut counter = HitCounter::start(THIS_THREAD, marked as usize as u64).ok()?;
    let time_one = |_| {
        let start = now_ns();
        marked() - start
    };
    let times = (0..CALLS).map(time_one).collect();
    median(times).filter(|_| counter.read().is_ok_and(|hits| hits.count == CALLS))
}
