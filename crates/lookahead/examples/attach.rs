//! Takes bursts from a running server, and says how much of its sampled code the traces cover.
//!
//!     attach PID SECONDS [--ptrace-only]
//!
//! Its threads are paused for 5% of the time in all, and for at most 10 ms at once.

use std::collections::{BTreeMap, HashSet};
use std::error::Error;
use std::time::{Duration, Instant};

use whyslow_lookahead::summary::Summary;
use whyslow_lookahead::{BurstLimits, Handback, Lookahead, Timing};
use whyslow_sys::perf::{Event, Record, RecordBody, Ring, Scope, TimerConfig};
use whyslow_sys::wait::{self, Change, Stop};
use whyslow_sys::{Pid, procfs, ptrace};

const LIMITS: BurstLimits = BurstLimits { instructions: 12_000_000, pause: Duration::from_millis(10) };
const RUNNING_PER_PAUSE: u32 = 19;

/// Passes on a signal, has a call that the stop broke made again, and detaches.
fn release(tid: Pid, handback: Handback) {
    if let Handback::Consumed(Change::Stopped(Stop::Signal(signal))) = handback {
        _ = ptrace::detach(tid, signal);
        return;
    }
    if let Ok(mut regs) = ptrace::registers(tid)
        && let Some(number) = regs.syscall.filter(|_| regs.result() == -i64::from(libc::EINTR))
    {
        regs.rewind_syscall(number);
        _ = ptrace::set_registers(tid, &regs);
    }
    _ = ptrace::detach(tid, 0);
}

fn start_sampling(pid: Pid) -> Result<Vec<Ring>, Box<dyn Error>> {
    let config = TimerConfig {
        period_ns: 997_000,
        sample_kernel: false,
        stack_bytes: 0,
        wakeup_bytes: 1 << 15,
        enable_on_exec: false,
    };
    let mut rings = Vec::new();
    for tid in procfs::threads(pid)? {
        for cpu in procfs::online_cpus() {
            let ring = Ring::map(Event::open_timer(&config, Scope::Thread(tid), cpu)?, 1 << 16)?;
            ring.event().enable()?;
            rings.push(ring);
        }
    }
    Ok(rings)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [pid, seconds, options @ ..] = &arguments[..] else { return Err("usage: attach PID SECONDS".into()) };
    let timing = if options.iter().any(|option| option == "--ptrace-only") {
        Timing::PtraceOnly
    } else {
        Timing::Best
    };
    whyslow_sys::own_process::wake_promptly();
    let (mut lookahead, mut rings) = (Lookahead::new(timing)?, start_sampling(pid.parse()?)?);
    let (mut records, mut traced, mut tally) = (Vec::<Record>::new(), HashSet::new(), BTreeMap::new());
    let (mut pauses, mut rates, mut calls, mut confirmations) = (Vec::new(), Vec::new(), 0, 0);
    let (mut due, end) = (Instant::now(), Instant::now() + Duration::from_secs(seconds.parse()?));
    while due < end {
        lookahead.prepare()?;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        rings.iter_mut().for_each(|ring| ring.drain(&mut records));
        due = Instant::now() + Duration::from_millis(2);
        // The thread of the latest sample is a draw in proportion to user time.
        let Some(tid) = records.iter().max_by_key(|record| record.time_ns).map(|record| record.tid) else {
            continue;
        };
        ptrace::seize(tid).and_then(|()| ptrace::interrupt(tid))?;
        let change = wait::block_on(tid)?;
        if change != Change::Stopped(Stop::Interrupted) {
            release(tid, Handback::Consumed(change));
            continue;
        }
        let Ok(burst) = lookahead.burst(tid, LIMITS, |handback| release(tid, handback)) else { continue };
        let pause = Duration::from_nanos(burst.paused.end - burst.paused.start);
        due += pause * (RUNNING_PER_PAUSE + 1);
        let summary = Summary::of(lookahead.trace());
        traced.extend(summary.blocks.iter().flat_map(|block| &block.instructions).map(|i| i.address));
        *tally.entry(burst.end.reason()).or_insert(0) += 1;
        pauses.push(pause);
        rates.extend(burst.rate.map(|rate| rate.per_ns));
        (calls, confirmations) = (calls + burst.system_calls, confirmations + burst.confirmations);
    }
    let sampled = records.iter().filter_map(|record| match &record.body {
        RecordBody::Sample(sample) => Some(traced.contains(&sample.ip)),
        _ => None,
    });
    let (covered, samples) = (sampled.clone().filter(|&covered| covered).count(), sampled.count());
    pauses.sort();
    println!("{} bursts, which ended by {tally:?}", pauses.len());
    println!("{calls} system calls followed, {confirmations} confirmations");
    println!("longest pauses: {:.2?}", &pauses[pauses.len().saturating_sub(3)..]);
    println!(
        "{} timed, at {:.3} instructions per ns",
        rates.len(),
        rates.iter().sum::<f64>() / rates.len() as f64
    );
    println!("traces cover {covered} of {samples} user samples");
    Ok(())
}
