//! Samples a thread with ptrace stops, where there is no perf_event.

use std::time::Duration;

use whyslow_sys::Pid;
use whyslow_sys::procfs::ThreadFiles;

use super::thread::{Followed, alive, run_for};
use crate::engine::Probe;
use crate::target::gprs;

const STOPS: u64 = 8;

/// Appends each stop's registers, and the CPU time up to it less that of stopping.
pub fn sample(tid: Pid, guess_ns: u64, probes: &mut Vec<Probe>, times_ns: &mut Vec<f64>) -> Followed<()> {
    let mut files = ThreadFiles::new(tid, tid, true);
    let Ok(mut previous) = files.schedstat() else { return Ok(()) };
    let mut run = |duration| {
        let regs = run_for(tid, duration)?.raw;
        let now = alive(files.schedstat())?;
        let cpu_ns = now.on_cpu_ns.saturating_sub(std::mem::replace(&mut previous, now).on_cpu_ns);
        Ok((Probe { rip: regs.rip, gprs: gprs(&regs) }, cpu_ns as f64))
    };
    // A stop that is already pending costs the thread the same trip through the kernel, and no user time.
    let stop_ns = run(Duration::ZERO)?.1.min(run(Duration::ZERO)?.1);
    let mut user_ns = 0.0;
    for _ in 0..STOPS {
        let (probe, cpu_ns) = run(Duration::from_nanos(guess_ns / 4))?;
        user_ns += (cpu_ns - stop_ns).max(0.0);
        probes.push(probe);
        times_ns.push(user_ns);
        if user_ns > 3.0 * guess_ns as f64 {
            break;
        }
    }
    Ok(())
}
