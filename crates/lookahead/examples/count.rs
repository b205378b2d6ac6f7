//! Estimates how many instructions a single-threaded command executes.
//!
//!     count [--budget PERCENT] [--pause MILLISECONDS] [--ptrace-only] [--verbose] COMMAND...
//!
//! The budget is the time spent paused, as a share of the time that the command runs. This driver does not
//! repair a system call that its stop breaks, as a real recorder must.

use std::collections::BTreeMap;
use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

use whyslow_lookahead::{Burst, BurstLimits, Handback, Lookahead, Timing, estimate, measure_clock_hz};
use whyslow_sys::wait::{self, Change, Stop, Usage};
use whyslow_sys::{Pid, ptrace};

struct Options {
    budget: f64,
    pause: Duration,
    timing: Timing,
    verbose: bool,
    command: Vec<String>,
}

fn options() -> Result<Options, Box<dyn Error>> {
    let pause = Duration::from_millis(10);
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

/// Takes bursts until the process exits.
fn record(
    lookahead: &mut Lookahead,
    pid: Pid,
    options: &Options,
) -> Result<(Vec<Burst>, Usage), Box<dyn Error>> {
    let limits = BurstLimits { instructions: 20_000_000, pause: options.pause };
    let (mut bursts, mut due) = (Vec::new(), Instant::now() + options.pause);
    loop {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        _ = ptrace::seize(pid).and_then(|()| ptrace::interrupt(pid));
        let (change, stopped) = (wait::block_on(pid)?, Instant::now());
        let in_user_code = ptrace::registers(pid).is_ok_and(|regs| regs.syscall.is_none());
        let mut usage = None;
        if change == Change::Stopped(Stop::Interrupted) && in_user_code {
            let burst = lookahead.burst(pid, limits, |handback| usage = release(pid, handback))?;
            let paused = Duration::from_nanos(burst.paused.end - burst.paused.start);
            due = stopped + paused + paused.div_f64(options.budget);
            bursts.push(burst);
        } else {
            usage = release(pid, Handback::Consumed(change));
            due = stopped + Duration::from_millis(1);
        }
        if let Some(usage) = usage {
            return Ok((bursts, usage));
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = options()?;
    let (program, arguments) = options.command.split_first().ok_or("no command given")?;
    whyslow_sys::own_process::wake_promptly();
    let mut lookahead = Lookahead::new(options.timing)?;
    let started = Instant::now();
    let pid = Command::new(program).args(arguments).spawn()?.id() as Pid;
    let (bursts, usage) = record(&mut lookahead, pid, &options)?;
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
                rate.as_ref().map(|rate| (rate.per_ns(), rate.method)),
            );
        }
    }
    let rates: Vec<f64> = bursts.iter().filter_map(|burst| Some(burst.rate.as_ref()?.per_ns())).collect();
    let user_ns = usage.user_ns as f64;
    let count = estimate::total(&rates, bursts.len() - rates.len(), user_ns).ok_or("too few timed bursts")?;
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
