//! Takes bursts, back to back, from programs that check their own behaviour.

#![cfg(target_arch = "x86_64")]

mod support;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use iced_x86::Mnemonic;
use whyslow_lookahead::summary::Summary;
use whyslow_lookahead::{Burst, BurstLimits, End, Lookahead, RateMethod, Timing};
use whyslow_stops::{Arrival, Inbox, Method, Requests};
use whyslow_sys::{Pid, perf, procfs};

const LIMITS: BurstLimits = BurstLimits {
    instructions: 2_000_000,
    pause: Duration::from_millis(200),
    aftermath: Duration::from_millis(200),
};
const SHORT: BurstLimits = BurstLimits { pause: Duration::from_millis(3), ..LIMITS };
/// Far more bursts than any test needs, even on a busy machine.
const PATIENCE: usize = 5000;

struct Subject {
    child: Child,
    output: BufReader<ChildStdout>,
    lookahead: Lookahead,
    stopper: Stopper,
}

struct Stopper {
    requests: Requests,
    inbox: Inbox,
}

/// Stops come from perf_event, so where that is refused each test says that it is skipped.
fn is_skipped() -> bool {
    let refusal = perf::Event::open_one_shot(perf::Trigger::PageFault, 0, 0, None).err();
    refusal.inspect(|error| whyslow_testkit::skip(&format!("perf_event is refused: {error}"))).is_some()
}

/// Following a thread through a call takes a debug register.
fn cannot_follow_calls() -> bool {
    let refusal = perf::Event::open_one_shot(perf::Trigger::Breakpoint { address: 4096 }, 0, 0, None).err();
    refusal.inspect(|error| whyslow_testkit::skip(&format!("breakpoints are refused: {error}"))).is_some()
}

impl Stopper {
    fn new() -> Self {
        let inbox = Inbox::new().unwrap();
        Self { requests: Requests::new(Method::UserTimer, &inbox), inbox }
    }

    /// Takes a burst, unless the thread does not stop.
    fn try_burst(
        &mut self,
        lookahead: &mut Lookahead,
        pid: Pid,
        limits: BurstLimits,
        on_release: impl FnOnce(),
    ) -> Option<Burst> {
        self.requests.request(pid, pid);
        while self.requests.is_pending(pid) {
            if let Some(Arrival::Stopped(thread)) = self.inbox.try_receive() {
                return Some(lookahead.burst(thread, None, limits, on_release).unwrap());
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        None
    }
}

impl Subject {
    fn start(name: &str, timing: Timing) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(support::compile("subject", folder.path()));
        let mut child = command.arg(name).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        Subject { child, output, lookahead: Lookahead::new(timing).unwrap(), stopper: Stopper::new() }
    }

    /// Takes bursts until `count` of them have been what is wanted.
    fn burst_until(&mut self, count: usize, limits: BurstLimits, wanted: impl Fn(&Burst, &Self) -> bool) {
        let mut found = 0;
        for _ in 0..PATIENCE {
            if let Some(burst) =
                self.stopper.try_burst(&mut self.lookahead, self.child.id() as Pid, limits, || ())
            {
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
fn a_shared_counter_stays_exact_and_times_the_thread() {
    if is_skipped() {
        return;
    }
    for timing in [Timing::Best, Timing::PtraceOnly] {
        let mut subject = Subject::start("count", timing);
        subject.burst_until(4, LIMITS, |burst, subject| {
            assert_eq!(Summary::of(subject.lookahead.trace()).instructions, burst.instructions);
            burst.rate.is_some_and(|rate| rate.method == RateMethod::Gauges)
        });
        subject.finish();
    }
}

#[test]
fn code_that_counts_nothing_is_timed_by_landmarks() {
    if is_skipped() {
        return;
    }
    // In the second, only memory tells the turns apart.
    for (name, method) in [("scramble", RateMethod::Landmarks), ("memory", RateMethod::StopLandmarks)] {
        let mut subject = Subject::start(name, Timing::Best);
        subject.burst_until(2, LIMITS, |burst, _| {
            burst.confirmations >= 2 && burst.rate.is_some_and(|rate| rate.method == method)
        });
        subject.finish();
    }
}

#[test]
fn a_trace_goes_on_after_the_pause_but_never_reads_its_own_future() {
    if is_skipped() {
        return;
    }
    let no_pause = BurstLimits { pause: Duration::ZERO, ..LIMITS };
    let mut subject = Subject::start("scramble", Timing::Best);
    subject.burst_until(3, no_pause, |burst, _| burst.end == End::InstructionLimit);
    subject.finish();

    let mut subject = Subject::start("stamp", Timing::Best);
    // Late pages are trusted once landmarks have borne them out twice, which lucky copies can bring about.
    let borne_out = std::cell::Cell::new(0);
    subject.burst_until(5, no_pause, |burst, subject| {
        let executed = subject.lookahead.trace().steps().flat_map(|step| &step.block.instructions);
        assert!(
            borne_out.get() >= 2
                || executed.into_iter().all(|instruction| instruction.mnemonic() != Mnemonic::Bswap)
        );
        borne_out.set(borne_out.get() + u32::from(burst.confirmations > 0));
        burst.end == End::StaleMemory
    });
    subject.finish();
}

#[test]
fn clock_reads_do_not_end_a_burst() {
    if is_skipped() {
        return;
    }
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
    if cannot_follow_calls() {
        return;
    }
    let mut subject = Subject::start("serve", Timing::Best);
    subject.burst_until(5, LIMITS, |burst, _| {
        burst.system_calls >= 10 && burst.confirmations >= burst.system_calls
    });
    // It is let go in a call that blocks.
    subject.burst_until(10, LIMITS, |burst, _| burst.end == End::ThreadEvent);
    subject.burst_until(10, SHORT, |burst, _| burst.end == End::TimeLimit);
    subject.finish();
}

#[test]
fn a_signal_that_a_burst_meets_is_passed_on() {
    if cannot_follow_calls() {
        return;
    }
    let mut subject = Subject::start("signals", Timing::Best);
    subject.burst_until(20, LIMITS, |burst, _| burst.system_calls > 0);
    subject.finish();
}

#[test]
fn a_call_that_was_not_foreseen_confirms_nothing() {
    if cannot_follow_calls() {
        return;
    }
    let mut subject = Subject::start("unforeseen", Timing::Best);
    subject.burst_until(5, LIMITS, |burst, _| burst.system_calls > burst.confirmations);
    subject.finish();
}

#[test]
fn an_exec_may_end_the_thread_of_a_burst() {
    if is_skipped() {
        return;
    }
    let mut subject = Subject::start("replaced", Timing::Best);
    let has_been_replaced = |subject: &Subject| {
        procfs::command_line(subject.child.id() as Pid).unwrap().contains(&"count".into())
    };
    subject.burst_until(1, LIMITS, |_, subject| has_been_replaced(subject));
    subject.output.read_line(&mut String::new()).unwrap();
    subject.burst_until(1, LIMITS, |burst, _| burst.instructions > 0);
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
    println!("\nworker {worker}");
    let mut stopper = Stopper::new();
    // Dies just as it lets go of a thread that it has followed through system calls.
    loop {
        stopper.try_burst(&mut lookahead, pid, BurstLimits { instructions: 300_000, ..LIMITS }, || {
            // SAFETY: this process ends itself.
            unsafe { libc::raise(libc::SIGKILL) };
        });
    }
}

#[test]
fn killing_the_tracer_in_a_pause_ends_the_worker_and_spares_the_program() {
    if is_skipped() {
        return;
    }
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

#[test]
fn windows_of_a_trace_run_again_natively_and_leave_it_as_it_was() {
    if is_skipped() {
        return;
    }
    let mut subject = Subject::start("turns", Timing::Best);
    let replays = (0..PATIENCE / 50).find_map(|_| {
        subject.burst_until(1, LIMITS, |burst, _| burst.end == End::InstructionLimit);
        let before = Summary::of(subject.lookahead.trace()).instructions;
        let replays =
            subject.lookahead.replay(subject.child.id() as Pid, &[100_000, 200_000], Duration::from_secs(5));
        assert_eq!(Summary::of(subject.lookahead.trace()).instructions, before);
        Some(replays).filter(|replays| replays.len() == 2)
    });
    for (replay, start) in replays.expect("both windows are replayed").iter().zip([100_000, 200_000]) {
        assert!(
            (start..start + 3500).contains(&replay.instructions.start) && !replay.instructions.is_empty(),
            "{replay:?}"
        );
    }
    subject.finish();
}
