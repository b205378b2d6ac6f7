//! Stops on request.
//!
//! A timer that counts only in user mode is armed to fire once, and to signal the thread when it does. We attach just
//! before, to a thread that has just been seen in user code, and leave within microseconds if no stop comes.

use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use whyslow_sys::cpu_timer::RESERVED_SIGNAL;
use whyslow_sys::perf::{self, Event, Ring, Trigger};
use whyslow_sys::procfs::{self, Disposition, RunState, Status, ThreadFiles};
use whyslow_sys::ptrace::Sender;
use whyslow_sys::wait::{self, Peeked, Stop};
use whyslow_sys::{Pid, memory, ptrace};

use crate::inbox::Post;
use crate::stopped::{EAGER_WAIT, Goal, Reach, Step, receive_soon};
use crate::{Arrival, Inbox, Refusal, Stopped, foreign_signals};

/// An interrupt can take a third of this in a virtual machine, and a thread in the kernel gets one after another.
const PROMPT_TIMER: Duration = Duration::from_micros(50);
/// The CPU time that a thread may spend in the kernel before we give up on its timer.
const KERNEL_PATIENCE: Duration = Duration::from_micros(250);
/// How long a thread may stand in the queue for a CPU. It starts no system call meanwhile.
const QUEUE_PATIENCE: Duration = Duration::from_millis(10);
/// A signal that has been raised is taken within this time, unless the thread has blocked it.
const SIGNAL_PATIENCE: Duration = Duration::from_millis(10);
const POLL_INTERVAL: Duration = Duration::from_micros(30);
/// With no room in the queue the kernel would send `SIGIO`, which kills.
const SPARE_SIGNALS: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    UserTimer,
    /// `PTRACE_INTERRUPT`, which needs no perf_event, and which can cut a system call short.
    Interrupt,
}

pub struct Requests {
    method: Method,
    post: Post<Arrival>,
    tracers: FxHashMap<Pid, JoinHandle<()>>,
}

impl Requests {
    pub fn new(method: Method, inbox: &Inbox) -> Self {
        Self { method, post: inbox.0.post.clone(), tracers: FxHashMap::default() }
    }

    /// Nothing arrives if the thread does not run user code soon, or if someone else is tracing it.
    pub fn request(&mut self, pid: Pid, tid: Pid) {
        self.tracers.retain(|_, tracer| !tracer.is_finished());
        if self.is_pending(tid) {
            return;
        }
        let (method, post) = (self.method, self.post.clone());
        let trace = move || match Attachment::new(pid, tid, method) {
            Ok(attachment) => attachment.serve(&post),
            Err(why) => why.into_iter().for_each(|why| post.refuse(tid, why)),
        };
        let tracer =
            std::thread::Builder::new().name("whyslow-stop".into()).stack_size(128 << 10).spawn(trace);
        self.tracers.extend(tracer.map(|tracer| (tid, tracer)));
    }

    /// From the request until the thread has been let go.
    pub fn is_pending(&self, tid: Pid) -> bool {
        self.tracers.get(&tid).is_some_and(|tracer| !tracer.is_finished())
    }

    pub fn is_any_pending(&self) -> bool {
        self.tracers.values().any(|tracer| !tracer.is_finished())
    }
}

/// A signal that will stop the thread at once, and that would do nothing if we died before taking it.
fn harmless_signal(pid: Pid, tid: Pid) -> Result<i32, Option<Refusal>> {
    let status = Status::read(tid).map_err(|_| None)?;
    if status.disposition(libc::SIGCHLD) == Disposition::Default
        && !status.blocks(libc::SIGCHLD)
        && procfs::children_of_thread(pid, tid).into_iter().any(procfs::is_alive)
    {
        return Err(Some(Refusal::Children));
    }
    // A threaded program has the reserved one, even if it blocks all others. Its handler needs a system call to return.
    let reserved = (status.disposition(RESERVED_SIGNAL) != Disposition::Default
        && status.signal_queue_room > SPARE_SIGNALS
        && (status.ignores(RESERVED_SIGNAL) || !foreign_signals::is_sandboxed(&status)))
    .then_some(RESERVED_SIGNAL);
    let ignored = [libc::SIGURG, libc::SIGWINCH].into_iter().filter(|signal| status.ignores(*signal));
    // The C library blocks the reserved one only for a moment, while it starts or ends a thread.
    let refusal = reserved.is_none().then_some(Refusal::NoSignal);
    reserved.into_iter().chain(ignored).find(|signal| !status.blocks(*signal)).ok_or(refusal)
}

fn await_user_code(tid: Pid) -> Option<()> {
    let period_ns = 4 * PROMPT_TIMER.as_nanos() as u64;
    let timer = Event::open_one_shot(Trigger::Timer { period_ns }, tid, 0, None).ok()?;
    let mut rings = [Ring::map(timer, memory::page_size()).ok()?];
    rings[0].event().arm().ok()?;
    perf::wait_for_data(&mut rings, QUEUE_PATIENCE.as_nanos() as u64 / 2);
    let mut has_fired = false;
    rings[0].drain(|_| has_fired = true);
    has_fired.then_some(())
}

/// It lasts as long as the thread that made it.
struct Attachment {
    pid: Pid,
    tid: Pid,
    /// `None` for interrupts.
    signal: Option<i32>,
    files: ThreadFiles,
}

impl Attachment {
    fn new(pid: Pid, tid: Pid, method: Method) -> Result<Self, Option<Refusal>> {
        let mut signal = None;
        if method == Method::UserTimer {
            // Twice, since calls such as `ppoll` lift the thread's mask for as long as they last.
            harmless_signal(pid, tid)?;
            await_user_code(tid).ok_or(None)?;
            signal = Some(harmless_signal(pid, tid)?);
        }
        Ok(Self { pid, tid, signal, files: ThreadFiles::new(pid, tid, true) })
    }

    fn serve(mut self, post: &Post<Arrival>) {
        let reach = if self.signal.is_some() { Reach::AnyAddress } else { Reach::AnyTime };
        let (orders, resumptions) = mpsc::channel();
        let mut step: Option<Step> = None;
        while self.run(step.as_ref().map(|step| step.goal)).is_some() {
            let orders = orders.clone();
            let Ok(stopped) =
                Stopped::read(self.pid, self.tid, reach, Box::new(move |step| _ = orders.send(step)))
            else {
                break;
            };
            step = match step {
                Some(step) => {
                    let _ = step.reply.send(stopped);
                    receive_soon(&resumptions, Duration::MAX).flatten()
                }
                None => {
                    post.send(Arrival::Stopped(stopped));
                    resumptions.recv().ok().flatten()
                }
            };
            if step.is_none() {
                // This is only quicker than ending the thread.
                let _ = ptrace::detach(self.tid, 0);
                break;
            }
        }
    }

    /// Brings the thread to a stop of ours: from an earlier one if there is a `goal`, or else from outside.
    fn run(&mut self, goal: Option<Goal>) -> Option<()> {
        let tid = self.tid;
        let start = || if goal.is_some() { ptrace::resume(tid, 0) } else { ptrace::seize(tid) }.ok();
        let timer = |period: Duration| {
            (
                Trigger::Timer { period_ns: period.max(PROMPT_TIMER).as_nanos() as u64 },
                period + KERNEL_PATIENCE,
            )
        };
        let (trigger, patience) = match goal {
            None => timer(PROMPT_TIMER),
            Some(Goal::Time(duration)) => timer(duration),
            Some(Goal::Address { address, patience }) => (Trigger::Breakpoint { address }, patience),
        };
        let Some(signal) = self.signal else {
            start()?;
            if let Some(Goal::Time(duration)) = goal {
                std::thread::sleep(duration);
            }
            self.is_running().then(|| ptrace::interrupt(tid).ok())??;
            return self.await_stop(None, |_, waited| waited > 10 * QUEUE_PATIENCE);
        };
        let event = Event::open_one_shot(trigger, tid, 0, None).ok()?;
        let sender = Sender::Descriptor(event.send_signal_to(tid, signal).ok()?);
        // The signal must not come while nobody is attached, nor the goal pass while nothing is armed.
        match goal {
            None => start().and_then(|()| event.arm().ok()),
            Some(_) => event.arm().ok().and_then(|()| start()),
        }?;
        let may_block = matches!(trigger, Trigger::Breakpoint { .. });
        let has_run_out =
            || event.reading().map_or(true, |reading| Duration::from_nanos(reading.running_ns) > patience);
        let is_over = |request: &mut Self, waited: Duration| {
            if request.is_running() {
                waited > patience && has_run_out() || waited > patience + QUEUE_PATIENCE
            } else {
                !may_block || waited > patience
            }
        };
        self.await_stop(Some((signal, sender)), is_over).or_else(|| {
            drop(event);
            // The signal leaves this set and the thread stops in one step, so one of the two looks finds it.
            let is_coming = Status::read(tid).is_ok_and(|status| status.is_pending(signal));
            self.await_stop(Some((signal, sender)), |_, waited| !is_coming || waited > SIGNAL_PATIENCE)
        })
    }

    /// A thread that has just stopped for us does not count.
    fn is_running(&mut self) -> bool {
        self.files.run_state().map_or_else(
            |_| self.files.stat().is_ok_and(|stat| stat.state == b'R'),
            |state| state == RunState::Running,
        )
    }

    /// Waits for the stop that this signal and sender bring, or else for an interrupt's.
    fn await_stop(
        &mut self,
        ours: Option<(i32, Sender)>,
        is_over: impl Fn(&mut Self, Duration) -> bool,
    ) -> Option<()> {
        let (tid, start) = (self.tid, Instant::now());
        loop {
            match (wait::peek(tid).ok()?, ours) {
                (Some(Peeked::Stopped(Stop::Signal(signal))), _) => {
                    if ours.is_some()
                        && ours == ptrace::signal_sender(tid).ok().map(|sender| (signal, sender))
                    {
                        break;
                    }
                    foreign_signals::pass_on(tid, signal);
                }
                (Some(Peeked::Stopped(Stop::Trap)), None) => break,
                // Job control, or its end.
                (Some(_), _) => return None,
                (None, _) if is_over(self, start.elapsed()) => return None,
                (None, _) if start.elapsed() < EAGER_WAIT => std::thread::yield_now(),
                (None, _) => std::thread::sleep(POLL_INTERVAL),
            }
        }
        wait::acknowledge(tid);
        // An interrupt can land in a call. So can our signal, if the thread blocked it just as it came.
        foreign_signals::restart_if(tid, |_| true);
        Some(())
    }
}
