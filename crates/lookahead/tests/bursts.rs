//! Takes bursts, back to back, from programs that check their own behaviour.

#![cfg(target_arch = "x86_64")]

mod support;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use iced_x86::Mnemonic;
use whyslow_lookahead::summary::Summary;
use whyslow_lookahead::trace::End;
use whyslow_lookahead::{
    Burst, BurstLimits, Error, Handback, Lookahead, RateMethod, Timing, will_never_report,
};
use whyslow_sys::wait::{self, Change, Stop};
use whyslow_sys::{Pid, procfs, ptrace};

const LIMITS: BurstLimits = BurstLimits { instructions: 2_000_000, pause: Duration::from_millis(200) };
const SHORT: BurstLimits = BurstLimits { pause: Duration::from_millis(3), ..LIMITS };
/// Far more bursts than any test needs, even on a busy machine.
const PATIENCE: usize = 5000;

struct Subject {
    child: Child,
    output: BufReader<ChildStdout>,
    lookahead: Lookahead,
    handbacks: Vec<Handback>,
}

/// What a recorder does: passes on a signal, makes a broken call again, and detaches.
fn release(pid: Pid, handback: Handback) {
    let signal = match handback {
        Handback::Consumed(Change::Stopped(Stop::Signal(signal))) => signal,
        _ => 0,
    };
    if handback != Handback::Clean
        && let Ok(mut regs) = ptrace::registers(pid)
        && let Some(number) = regs.syscall.filter(|_| regs.result() == -i64::from(libc::EINTR))
    {
        regs.rewind_syscall(number);
        ptrace::set_registers(pid, &regs).unwrap();
    }
    ptrace::detach(pid, signal).unwrap();
}

/// Waits until the thread is running, since `release` starts a broken call's time-out afresh.
fn stop(pid: Pid) -> Change {
    std::thread::sleep(Duration::from_micros(300));
    while procfs::stat(pid).unwrap().state == b'S' {
        std::thread::sleep(Duration::from_micros(100));
    }
    ptrace::seize(pid).and_then(|()| ptrace::interrupt(pid)).and_then(|()| wait::block_on(pid)).unwrap()
}

/// Takes a burst, unless the stop finds the thread in a system call.
fn try_burst(lookahead: &mut Lookahead, pid: Pid, limits: BurstLimits) -> Option<(Burst, Handback)> {
    let change = stop(pid);
    if change != Change::Stopped(Stop::Interrupted) || ptrace::registers(pid).unwrap().syscall.is_some() {
        release(pid, Handback::Consumed(change));
        return None;
    }
    let mut seen = None;
    let burst = lookahead.burst(pid, limits, |handback| release(pid, *seen.insert(handback)));
    Some((burst.unwrap(), seen.expect("the thread was never released")))
}

impl Subject {
    fn start(name: &str, timing: Timing) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(support::compile("subject", folder.path()));
        let mut child = command.arg(name).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        Subject { child, output, lookahead: Lookahead::new(timing).unwrap(), handbacks: Vec::new() }
    }

    /// Takes bursts until `count` of them have been what is wanted.
    fn burst_until(&mut self, count: usize, limits: BurstLimits, wanted: impl Fn(&Burst, &Self) -> bool) {
        let mut found = 0;
        for _ in 0..PATIENCE {
            if let Some((burst, handback)) = try_burst(&mut self.lookahead, self.child.id() as Pid, limits) {
                self.handbacks.push(handback);
                found += usize::from(wanted(&burst, self));
            }
            if found == count {
                return;
            }
        }
        panic!("only {found} of the bursts were as wanted");
    }

    fn finish(mut self) {
        drop(self.child.stdin.take());
        let mut output = String::new();
        self.output.read_to_string(&mut output).unwrap();
        assert_eq!(output, "finished\n");
        assert!(self.child.wait().unwrap().success());
    }
}

#[test]
fn a_shared_counter_stays_exact_and_the_thread_is_timed() {
    for timing in [Timing::Best, Timing::PtraceOnly] {
        let mut subject = Subject::start("count", timing);
        subject.burst_until(4, LIMITS, |burst, subject| {
            assert_eq!(Summary::of(subject.lookahead.trace()).instructions, burst.instructions);
            let by_stops = |method| method == RateMethod::StopLandmarks;
            assert!(timing == Timing::Best || burst.rate.is_none_or(|rate| by_stops(rate.method)));
            burst.confirmations >= 2 && burst.rate.is_some()
        });
        subject.finish();
    }
}

#[test]
fn memory_tells_recurring_registers_apart() {
    let mut subject = Subject::start("memory", Timing::Best);
    subject.burst_until(3, LIMITS, |burst, _| {
        burst.rate.is_some_and(|rate| rate.method == RateMethod::StopLandmarks)
    });
    subject.finish();
}

#[test]
fn clock_reads_do_not_end_a_burst() {
    let mut subject = Subject::start("clock", Timing::Best);
    subject.burst_until(3, LIMITS, |burst, subject| {
        assert!(
            !matches!(burst.end, End::UnreadableMemory | End::Unsupported(_) | End::Fault(_)),
            "{:?}",
            burst.end
        );
        // With some clock sources, each read is a system call.
        let reads_clock =
            |mnemonic| matches!(mnemonic, Mnemonic::Rdtsc | Mnemonic::Rdtscp | Mnemonic::Syscall);
        let executed = subject.lookahead.trace().steps().flat_map(|step| &step.block.instructions);
        executed.filter(|instruction| reads_clock(instruction.mnemonic())).count() > 10
    });
    subject.finish();
}

#[test]
fn a_server_is_followed_across_calls_and_sees_no_interruption() {
    for timing in [Timing::Best, Timing::PtraceOnly] {
        let mut subject = Subject::start("serve", timing);
        subject.burst_until(5, LIMITS, |burst, _| {
            burst.system_calls >= 10 && burst.confirmations >= burst.system_calls
        });
        let broken_call = Handback::Consumed(Change::Stopped(Stop::Syscall));
        subject.burst_until(10, SHORT, |_, subject| subject.handbacks.last() == Some(&broken_call));
        subject.finish();
    }
}

#[test]
fn a_signal_that_a_burst_meets_is_handed_back() {
    let mut subject = Subject::start("signals", Timing::Best);
    let signal = Handback::Consumed(Change::Stopped(Stop::Signal(libc::SIGRTMIN())));
    subject.burst_until(20, LIMITS, |_, subject| subject.handbacks.last() == Some(&signal));
    subject.finish();
}

#[test]
fn an_unforeseen_exec_is_not_made_under_ptrace() {
    let mut subject = Subject::start("unforeseen", Timing::Best);
    subject.burst_until(5, LIMITS, |burst, subject| {
        assert_eq!(burst.system_calls, 0);
        burst.end == End::ThreadEvent && subject.handbacks.last() == Some(&Handback::Clean)
    });
    subject.finish();
}

#[test]
fn a_main_thread_that_an_exec_replaces_is_not_waited_for() {
    let [mut lasting, mut replaced] = ["count", "replaced"].map(|name| Subject::start(name, Timing::Best));
    let pids = [&lasting, &replaced].map(|subject| subject.child.id() as Pid);
    pids.iter().for_each(|pid| ptrace::seize(*pid).unwrap());
    replaced.output.read_line(&mut String::new()).unwrap();
    assert_eq!(pids.map(|pid| wait::poll(pid).unwrap()), [None, None]);
    assert_eq!(pids.map(will_never_report), [false, true]);
    lasting.child.kill().unwrap();
    lasting.child.wait().unwrap();
    replaced.finish();
}

#[test]
fn a_thread_that_is_not_stopped_is_an_error() {
    let mut subject = Subject::start("count", Timing::Best);
    let mut released = false;
    let result = subject.lookahead.burst(subject.child.id() as Pid, LIMITS, |_| released = true);
    assert!(matches!(result, Err(Error::Registers(_))) && released);
    subject.finish();
}

/// Run in a process of its own by the next test. The subject inherits its input and output.
#[test]
#[ignore = "is the process that another test kills"]
fn doomed_tracer() {
    let Some(program) = std::env::var_os("SUBJECT") else { return };
    let pid = Command::new(program).arg("serve").spawn().unwrap().id() as Pid;
    let mut lookahead = Lookahead::new(Timing::Best).unwrap();
    std::thread::sleep(Duration::from_millis(20));
    let worker = lookahead.worker_pid().unwrap();
    // Dies just as it would hand back a thread that it has followed through system calls.
    loop {
        let change = stop(pid);
        if ptrace::registers(pid).unwrap().syscall.is_some() {
            release(pid, Handback::Consumed(change));
            continue;
        }
        let limits = BurstLimits { instructions: 300_000, ..LIMITS };
        _ = lookahead.burst(pid, limits, |handback| {
            if handback == Handback::Clean && ptrace::registers(pid).unwrap().syscall.is_some() {
                println!("\nworker {worker}");
                // SAFETY: this process ends itself.
                unsafe { libc::raise(libc::SIGKILL) };
            }
            release(pid, handback);
        });
    }
}

#[test]
fn killing_the_tracer_in_a_pause_ends_the_worker_and_spares_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "doomed_tracer", "--ignored", "--nocapture"]);
    command
        .env("SUBJECT", support::compile("subject", folder.path()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut tracer = command.spawn().unwrap();
    let (input, mut stdout) = (tracer.stdin.take(), tracer.stdout.take().unwrap());
    assert_eq!(tracer.wait().unwrap().code(), None);
    drop(input);
    let mut output = String::new();
    stdout.read_to_string(&mut output).unwrap();
    assert!(output.ends_with("finished\n"), "{output}");

    let worker = output.lines().find_map(|line| line.strip_prefix("worker ")).unwrap();
    let is_gone = |_| {
        std::thread::sleep(Duration::from_millis(1));
        !Path::new("/proc").join(worker).exists()
            || procfs::stat(worker.parse().unwrap()).is_ok_and(|stat| stat.is_dead())
    };
    assert!((0..PATIENCE).any(is_gone));
}
