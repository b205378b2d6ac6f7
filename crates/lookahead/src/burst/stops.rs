//! Samples a thread with stops, where there is no perf_event or where registers alone say too little.

use std::time::Duration;

use whyslow_stops::Stopped;
use whyslow_sys::memory;
use whyslow_sys::procfs::ThreadFiles;

use super::overhead::SampleCost;
use super::timing::Samples;
use crate::RateMethod;
use crate::engine::{PAGE_BYTES, Probe};
use crate::target::gprs;

const STOPS: u64 = 3;
const PAGES_PER_STOP: usize = 24;
/// About what the way into a stop and out of it adds to the thread's CPU time, besides the timer's interrupt.
const STOP_NS: f64 = 12_000.0;

/// Takes the registers and the first of the `written` pages at each stop, and lets the thread go.
pub fn sample(mut thread: Box<Stopped>, cost: SampleCost, written: &[u64]) -> Samples {
    let mut samples = Samples { probes: Vec::new(), times_ns: Vec::new(), method: RateMethod::StopLandmarks };
    let tid = thread.tid;
    let mut files = ThreadFiles::new(tid, tid, true);
    let mut on_cpu_ns = || files.schedstat().map_or(0.0, |times| times.on_cpu_ns as f64);
    let (mut before_ns, mut user_ns) = (on_cpu_ns(), 0.0);
    let step_ns = cost.shortest_period_ns();
    for _ in 0..STOPS {
        let Some(next) =
            thread.run_for(Duration::from_nanos(step_ns)).filter(|next| next.regs.syscall.is_none())
        else {
            break;
        };
        thread = next;
        let now_ns = on_cpu_ns();
        user_ns += (now_ns - std::mem::replace(&mut before_ns, now_ns) - STOP_NS - cost.0).max(0.0);
        let read = |&page: &u64| Some((page, memory::read_array::<PAGE_BYTES>(tid, page).ok()?.to_vec()));
        let pages = written.iter().take(PAGES_PER_STOP).filter_map(read).collect();
        samples.probes.push(Probe { rip: thread.regs.pc(), gprs: gprs(&thread.regs.raw), pages });
        samples.times_ns.push(user_ns);
        // A tick can be as much as the engine has time to run.
        if user_ns > (STOPS * step_ns) as f64 {
            break;
        }
    }
    samples
}
