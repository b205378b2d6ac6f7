//! Times a thread with no pause at all, where its code allows.
//!
//! Copying thousands of pages pulls the very lines that the thread is about to miss into the shared cache,
//! and pushes its page tables out. So for such code the thread is sampled first, and the engine then runs
//! from the first sample on memory as it is by now. If it meets the later samples, then what the thread
//! stored meanwhile did not change its path, and the counts between them hold.

use std::time::{Duration, Instant};

use whyslow_sys::Pid;

use super::chain::Stretch;
use super::events::{Sample, Timer};
use super::landmarks;
use crate::engine::{CpuState, Engine, Limits, PageSource};
use crate::target::TargetMemory;
use crate::{Rate, RateMethod};

const SAMPLES: u32 = 4;
const STACK_BYTES: u32 = 2048;

/// Live memory, with the top of the stack as it was at a sample.
struct WithOldStack<'a> {
    live: TargetMemory,
    sample: &'a Sample,
}

impl PageSource for WithOldStack<'_> {
    fn read_page(&mut self, address: u64, into: &mut [u8]) -> bool {
        let readable = self.live.read_page(address, into);
        let rsp = self.sample.probe.gprs[4];
        let old = self.sample.stack.iter().skip(address.saturating_sub(rsp) as usize);
        into.iter_mut()
            .skip(rsp.saturating_sub(address) as usize)
            .zip(old)
            .for_each(|(byte, old)| *byte = *old);
        readable
    }
}

/// `like` supplies the registers that samples lack and the length of the run, which takes the thread about
/// as long as `rough_rate` says.
pub fn rate(
    engine: &mut Engine,
    tid: Pid,
    like: &Stretch,
    rough_rate: f64,
    sample_ns: f64,
    time_allowed: Duration,
) -> Option<Rate> {
    let period_ns =
        ((like.instructions as f64 / rough_rate) as u64 / u64::from(SAMPLES)).clamp(50_000, 500_000);
    let timer = Timer::start(tid, period_ns, SAMPLES, STACK_BYTES).ok()?;
    std::thread::sleep(Duration::from_nanos(period_ns * u64::from(SAMPLES) + period_ns / 2));
    let samples = timer.samples();
    let first = samples.first()?;
    let start =
        CpuState { gprs: first.probe.gprs, rip: first.probe.rip, rflags: first.rflags, ..like.start.clone() };
    let limits = |instructions| Limits { instructions, deadline: Instant::now() + time_allowed };
    let mut memory = WithOldStack { live: TargetMemory::new(tid), sample: first };
    let rehearsed = engine.rehearse(&start, &mut memory, limits(like.instructions)).instructions;
    let probes: Vec<_> = samples.iter().map(|sample| sample.probe.clone()).collect();
    let occurrences = engine.search_again(&start, limits(rehearsed), &probes);
    let times: Vec<_> =
        (0..samples.len()).map(|sample| sample as f64 * (period_ns as f64 - sample_ns)).collect();
    let per_ns = landmarks::rate(&landmarks::consistent(&times, &occurrences), 0.0)?;
    Some(Rate { per_ns, method: RateMethod::Hindsight })
}
