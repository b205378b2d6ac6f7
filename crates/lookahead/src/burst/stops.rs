//! Samples a thread with ptrace stops, where there is no perf_event or where registers alone say too little.

use std::time::Duration;

use whyslow_sys::procfs::ThreadFiles;
use whyslow_sys::{Pid, memory};

use super::thread::{Followed, alive, run_for};
use super::timing::Samples;
use crate::engine::{PAGE_BYTES, Probe};
use crate::target::gprs;
use crate::{Handback, RateMethod};

const STOPS: u64 = 10;
const PAGES_PER_STOP: usize = 24;

/// Takes the registers and the first of the `written` pages at each stop, and leaves the thread in the last.
pub fn sample(tid: Pid, guess_ns: u64, written: &[u64]) -> (Samples, Handback) {
    let mut samples = Samples { probes: Vec::new(), times_ns: Vec::new(), method: RateMethod::StopLandmarks };
    let followed = take(tid, guess_ns, written, &mut samples);
    (samples, followed.err().unwrap_or(Handback::Clean))
}

fn take(tid: Pid, guess_ns: u64, written: &[u64], samples: &mut Samples) -> Followed<()> {
    let mut files = ThreadFiles::new(tid, tid, true);
    let Ok(mut previous) = files.schedstat() else { return Ok(()) };
    let mut run = |duration| {
        let regs = run_for(tid, duration)?.raw;
        let now = alive(files.schedstat())?;
        Ok((regs, now.on_cpu_ns.saturating_sub(std::mem::replace(&mut previous, now).on_cpu_ns) as f64))
    };
    // A stop that is already pending costs the thread the same trip through the kernel, and no user time.
    let stop_ns = run(Duration::ZERO)?.1.min(run(Duration::ZERO)?.1);
    let mut user_ns = 0.0;
    for _ in 0..STOPS {
        let (regs, cpu_ns) = run(Duration::from_nanos(guess_ns / 6))?;
        user_ns += (cpu_ns - stop_ns).max(0.0);
        let read = |&page: &u64| Some((page, memory::read_array::<PAGE_BYTES>(tid, page).ok()?.to_vec()));
        let pages = written.iter().take(PAGES_PER_STOP).filter_map(read).collect();
        samples.probes.push(Probe { rip: regs.rip, gprs: gprs(&regs), pages });
        samples.times_ns.push(user_ns);
        if user_ns > 2.0 * guess_ns as f64 {
            break;
        }
    }
    Ok(())
}
