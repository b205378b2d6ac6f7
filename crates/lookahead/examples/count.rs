//! Estimates how many instructions a single-threaded command executes.
//!
//!     count [--budget PERCENT] [--pause MILLISECONDS] [--ptrace-only] [--verbose] COMMAND...
//!
//! The budget is the time spent paused, as a share of the time that the command runs. This driver does not
//! repair a system call that its stop breaks, as a real recorder must.

use std::collections::{BTreeMap, HashSet};
use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

use whyslow_lookahead::estimate::Observation;
use whyslow_lookahead::trace::Trace;
use whyslow_lookahead::{Burst, BurstLimits, Handback, Lookahead, Rate, Timing, estimate, measure_clock_hz};
use whyslow_sys::perf::{Event, RecordBody, Ring, Scope, TimerConfig};
use whyslow_sys::wait::{self, Change, Stop, Usage};
use whyslow_sys::{Pid, procfs, ptrace};

struct Options {
    budget: f64,
    pause: Duration,
    timing: Timing,
    verbose: bool,
    command: Vec<String>,
}

fn options() -> Result<Options, Box<dyn Error>> {
    let pause = Duration::from_millis(25);
    let mut options =
        Options { budget: 0.4, pause, timing: Timing::Best, verbose: false, command: Vec::new() };
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        let mut number = || arguments.next().unwrap_or_default().parse::<f64>();
        match argument.as_str() {
            "--budget" => options.budget = number()? / 100.0,
            "--pause" => options.pause = Duration::try_from_secs_f64(number()? / 1000.0)?,
            "--ptrace-only" => options.timing = Timing::PtraceOnly,
            "--verbose" => options.verbose = true,
            _ => options.command = [argument].into_iter().chain(&mut arguments).collect(),
        }
    }
    Ok(options)
}

/// Lets the thread go. Returns its usage if it has exited instead.
fn release(pid: Pid, handback: Handback) -> Option<Usage> {
    match handback {
        Handback::Consumed(Change::Exited { usage, .. }) => return Some(usage),
        Handback::Consumed(Change::Stopped(Stop::Signal(signal))) => _ = ptrace::detach(pid, signal),
        _ => _ = ptrace::detach(pid, 0),
    }
    None
}

struct Recording {
    bursts: Vec<Burst>,
    /// The addresses of the instructions in each burst's trace.
    code: Vec<HashSet<u64>>,
    /// The time and address of each ordinary timer sample.
    samples: Vec<(u64, u64)>,
    usage: Usage,
}

/// One ring per CPU, or none where perf_event is refused.
fn start_sampling(pid: Pid) -> Vec<Ring> {
    let config = TimerConfig {
        period_ns: 997_000,
        sample_kernel: false,
        stack_bytes: 0,
        wakeup_bytes: 1 << 16,
        enable_on_exec: false,
    };
    let start = |cpu| {
        let ring = Ring::map(Event::open_timer(&config, Scope::Thread(pid), cpu).ok()?, 1 << 17).ok()?;
        ring.event().enable().ok().map(|()| ring)
    };
    procfs::online_cpus().into_iter().filter_map(start).collect()
}

/// Takes bursts until the process exits.
fn record(lookahead: &mut Lookahead, pid: Pid, options: &Options) -> Result<Recording, Box<dyn Error>> {
    let limits = BurstLimits { instructions: 16_000_000, pause: options.pause };
    let (mut bursts, mut code, mut records) = (Vec::new(), Vec::new(), Vec::new());
    let (mut rings, mut due) = (start_sampling(pid), Instant::now() + options.pause);
    let usage = loop {
        lookahead.prepare()?;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        _ = ptrace::seize(pid).and_then(|()| ptrace::interrupt(pid));
        let (change, stopped) = (wait::block_on(pid)?, Instant::now());
        let in_user_code = ptrace::registers(pid).is_ok_and(|regs| regs.syscall.is_none());
        let mut usage = None;
        if change == Change::Stopped(Stop::Interrupted) && in_user_code {
            let burst = lookahead.burst(pid, limits, |handback| usage = release(pid, handback))?;
            let paused = Duration::from_nanos(burst.paused.end - burst.paused.start);
            // The jitter keeps bursts from falling into step with the program.
            let jitter = 0.75 + (burst.paused.end % 1000) as f64 / 2000.0;
            due = stopped + paused + paused.mul_f64(jitter / options.budget);
            bursts.push(burst);
            code.push(executed_addresses(lookahead.trace()));
        } else {
            usage = release(pid, Handback::Consumed(change));
            due = stopped + Duration::from_millis(1);
        }
        rings.iter_mut().for_each(|ring| ring.drain(&mut records));
        if let Some(usage) = usage {
            break usage;
        }
    };
    let samples = records.into_iter().filter_map(|record| match record.body {
        RecordBody::Sample(sample) => Some((record.time_ns, sample.ip)),
        _ => None,
    });
    Ok(Recording { bursts, code, samples: samples.collect(), usage })
}

fn executed_addresses(trace: Trace) -> HashSet<u64> {
    let mut seen = vec![false; trace.blocks().len()];
    let first_visits = trace.steps().filter(|step| !std::mem::replace(&mut seen[step.index], true));
    first_visits.flat_map(|step| &step.block.instructions).map(|instruction| instruction.ip()).collect()
}

fn observations(bursts: &[Burst], code: &[HashSet<u64>], samples: &[(u64, u64)]) -> Vec<Observation> {
    let timed: Vec<_> = bursts
        .iter()
        .zip(code)
        .filter_map(|(burst, code)| Some((burst.paused.end, burst.rate?, code)))
        .collect();
    let times: Vec<u64> = timed.iter().map(|(time, ..)| *time).collect();
    let weights = match samples {
        [] => vec![1.0; timed.len()],
        _ => estimate::weights(&times, samples.iter().copied(), |burst, address| {
            timed[burst].2.contains(&address)
        }),
    };
    let observe = |((_, rate, _), weight): (&(_, Rate, _), _)| Observation {
        per_ns: rate.per_ns,
        weight,
        time_share: None,
    };
    timed.iter().zip(weights).map(observe).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = options()?;
    let (program, arguments) = options.command.split_first().ok_or("no command given")?;
    whyslow_sys::own_process::wake_promptly();
    let mut lookahead = Lookahead::new(options.timing)?;
    let started = Instant::now();
    let pid = Command::new(program).args(arguments).spawn()?.id() as Pid;
    let Recording { bursts, code, samples, usage } = record(&mut lookahead, pid, &options)?;
    let wall = started.elapsed().as_secs_f64();

    let pause_ns = |burst: &Burst| (burst.paused.end - burst.paused.start) as f64;
    let mut tally = BTreeMap::new();
    for burst in &bursts {
        let method = burst.rate.as_ref().map_or("untimed".into(), |rate| format!("{:?}", rate.method));
        [burst.end.reason(), method].into_iter().for_each(|label| *tally.entry(label).or_insert(0) += 1);
        if options.verbose {
            let Burst { end, instructions, pages_copied, system_calls, confirmations, rate, .. } = burst;
            eprintln!(
                "{:.2} ms, {instructions} instructions, {pages_copied} pages, {system_calls} calls, \
                 {confirmations} confirmations, {end:?}, {:.3?}",
                pause_ns(burst) / 1e6,
                rate.as_ref().map(|rate| (rate.per_ns, rate.method)),
            );
        }
    }
    let observations = observations(&bursts, &code, &samples);
    let user_ns = usage.user_ns as f64;
    let count = estimate::total(&observations, bursts.len() - observations.len(), user_ns)
        .ok_or("too few timed bursts")?;
    let traced: u64 = bursts.iter().map(|burst| burst.instructions).sum();
    let pause_per_instruction = bursts.iter().map(pause_ns).sum::<f64>() / traced as f64;
    eprintln!(
        "instructions {:.0} low {:.0} high {:.0} user_s {:.3} wall_s {wall:.3} bursts {} slowdown {:.1} \
         longest_pause_ms {:.2} clock_ghz {:.2} {tally:?}",
        count.value,
        count.low,
        count.high,
        user_ns / 1e9,
        bursts.len(),
        pause_per_instruction * count.value / user_ns,
        bursts.iter().map(pause_ns).fold(0.0, f64::max) / 1e6,
        measure_clock_hz().unwrap_or(f64::NAN) / 1e9,
    );
    Ok(())
}
