//! The thread that takes bursts. It is the tracer of the thread that it is lent, from the stop to the release.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use whyslow_lookahead::summary::Summary;
use whyslow_lookahead::{
    Burst, BurstLimits, Error, Handback, Lookahead, Timing, measure_clock_hz, measure_width,
    will_never_report,
};
use whyslow_model::Addresses;
use whyslow_model::core::Core;
use whyslow_profile::Modelled;
use whyslow_sys::own_process::Placement;
use whyslow_sys::procfs::{self, Mapping, RunState, ThreadFiles};
use whyslow_sys::regs::DWARF_SP;
use whyslow_sys::wait::{self, Change};
use whyslow_sys::{Pid, clock, own_process, ptrace};

use super::denormals;
use super::modelling::Modeller;
use crate::watch::{Stopped, Stops};

/// The clock rate moves slowly, and takes a moment to measure.
const BURSTS_PER_CLOCK_READING: u32 = 4;
/// About what the two stops around a followed system call cost the thread. The rest of its time is its own work.
const FOLLOWED_CALL_NS: u64 = 20_000;
const EAGER_WAIT_NS: u64 = 200_000;

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub pid: Pid,
    pub tid: Pid,
    pub pause_ns: u64,
    pub instructions: u64,
    /// Take no burst if the stop lands at the end of a system call.
    pub wants_user_code: bool,
    /// The program leaves no CPU free, so all of the burst's work holds it up.
    pub is_crowded: bool,
}

pub(super) struct Taken {
    pub burst: Burst,
    pub summary: Summary,
    pub modelled: Option<(Modelled, Addresses)>,
    /// The instructions whose data are denormal numbers.
    pub denormals: Vec<u64>,
    pub clock_hz: Option<f64>,
    pub mappings: Vec<Mapping>,
    pub sp: u64,
    pub overhead_ns: u64,
    pub competed: Option<Range<u64>>,
}

/// Each job gets one of the last three.
pub(super) enum Message {
    Exited(Change),
    NoBurst,
    Failed(String),
    Taken(Box<Taken>),
}

#[derive(Default)]
pub(super) struct Shared {
    /// From the sending of a job until its thread is released.
    pub is_attached: AtomicBool,
    /// The program is paused, or competing with the burst.
    pub is_held_up: AtomicBool,
    /// For how long it has been, until the last time that it ceased to be.
    pub held_up_ns: AtomicU64,
    pub worker_pid: AtomicI32,
}

impl Shared {
    /// Ends a hold-up that began at `start_ns`, unless it has ended already.
    fn end_hold_up(&self, start_ns: u64) {
        if self.is_held_up.load(Ordering::Acquire) {
            self.held_up_ns.fetch_add(clock::now_ns() - start_ns, Ordering::AcqRel);
            self.is_held_up.store(false, Ordering::Release);
        }
    }
}

pub(super) struct Runner {
    pub shared: Arc<Shared>,
    jobs: Sender<Job>,
    messages: Receiver<Message>,
}

impl Runner {
    pub fn start(has_timer: bool, core: Core) -> io::Result<Self> {
        let ((jobs, inbox), (outbox, messages)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::<Shared>::default();
        let tracer_shared = shared.clone();
        std::thread::Builder::new().name("whyslow-bursts".into()).spawn(move || {
            own_process::raise_priority();
            let mut tracer = Tracer {
                shared: tracer_shared,
                outbox,
                stops: Stops::new(true),
                modeller: Modeller::new(core),
                taken: 0,
            };
            let mut lookahead = None;
            for job in inbox {
                // Only now, so that a run too short for a burst pays nothing.
                let message = match lookahead.get_or_insert_with(|| {
                    Lookahead::new(if has_timer { Timing::Best } else { Timing::PtraceOnly })
                }) {
                    Ok(lookahead) => tracer.run(job, lookahead),
                    Err(error) => Message::Failed(error.to_string()),
                };
                tracer.shared.is_attached.store(false, Ordering::Release);
                let _ = tracer.outbox.send(message);
            }
        })?;
        Ok(Self { shared, jobs, messages })
    }

    pub fn send(&self, job: Job) {
        self.shared.is_attached.store(true, Ordering::Release);
        // If the thread has crashed, `try_receive` says so.
        let _ = self.jobs.send(job);
    }

    pub fn try_receive(&self) -> Option<Message> {
        match self.messages.try_recv() {
            // The kernel has let go of whatever the dead thread was tracing.
            Err(TryRecvError::Disconnected) => {
                self.shared.is_attached.store(false, Ordering::Release);
                self.shared.is_held_up.store(false, Ordering::Release);
                Some(Message::Failed("lookahead crashed; please report this".into()))
            }
            result => result.ok(),
        }
    }
}

/// How wide the core is that a stopped thread has just left. Where no CPU is free, any core has to stand for it.
fn width_beside(job: Job, files: &mut ThreadFiles) -> Option<f64> {
    let Some(cpu) = files.stat().ok().map(|stat| stat.cpu).filter(|_| !job.is_crowded) else {
        return measure_width();
    };
    let width = Placement::on(own_process::tid(), cpu).and_then(|_there| measure_width());
    // The thread will want its CPU back.
    drop(Placement::avoiding(own_process::tid(), cpu));
    width
}

struct Tracer {
    shared: Arc<Shared>,
    outbox: Sender<Message>,
    stops: Stops,
    modeller: Modeller,
    taken: u32,
}

impl Tracer {
    fn run(&mut self, job: Job, lookahead: &mut Lookahead) -> Message {
        if let Err(error) = lookahead.prepare() {
            return Message::Failed(error.to_string());
        }
        self.shared.worker_pid.store(lookahead.worker_pid().unwrap_or(0), Ordering::Release);
        let mut files = ThreadFiles::new(job.pid, job.tid, true);
        // A thread that has blocked since it was chosen may be in a call with a time-out.
        let is_running = files.run_state().map_or_else(
            |_| files.stat().is_ok_and(|stat| stat.state == b'R'),
            |state| state == RunState::Running,
        );
        let Some(stopped) = (is_running && self.stops.request(job.pid, job.tid))
            .then(|| self.await_stop(job, None))
            .flatten()
        else {
            return Message::NoBurst;
        };
        let Some(regs) = stopped.regs.filter(|regs| regs.syscall.is_none() || !job.wants_user_code) else {
            self.release(job, stopped);
            return Message::NoBurst;
        };

        let start_ns = clock::now_ns();
        self.shared.is_held_up.store(true, Ordering::Release);
        let taken = self.take(job, stopped, regs.dwarf()[DWARF_SP], start_ns, lookahead);
        self.shared.end_hold_up(start_ns);
        match taken {
            Ok(taken) => Message::Taken(Box::new(taken)),
            Err(error @ Error::Worker(_)) => Message::Failed(error.to_string()),
            Err(_) => Message::NoBurst,
        }
    }

    fn take(
        &mut self,
        job: Job,
        stopped: Stopped,
        sp: u64,
        start_ns: u64,
        lookahead: &mut Lookahead,
    ) -> Result<Taken, Error> {
        let mut files = ThreadFiles::new(job.pid, job.tid, true);
        let on_cpu_ns = |files: &mut ThreadFiles| files.schedstat().map_or(0, |times| times.on_cpu_ns);
        let (cpu_before_ns, mut cpu_after_ns, mut avoided) = (on_cpu_ns(&mut files), 0, None);
        let width = width_beside(job, &mut files);
        let pause = Duration::from_nanos(job.pause_ns.saturating_sub(clock::now_ns() - start_ns));
        let limits = BurstLimits { instructions: job.instructions, pause };
        let burst = lookahead.burst(job.tid, limits, |handback| {
            cpu_after_ns = on_cpu_ns(&mut files);
            if !job.is_crowded {
                self.shared.end_hold_up(start_ns);
            }
            let last = match handback {
                Handback::Clean => Some(stopped),
                Handback::Consumed(change) => self.await_stop(job, Some(change)),
                Handback::Gone => self.await_stop(job, None),
            };
            last.into_iter().for_each(|stopped| self.release(job, stopped));
            self.shared.is_attached.store(false, Ordering::Release);
            // At once: the session moves the rest of us at its next poll.
            avoided = files.stat().ok().and_then(|stat| Placement::avoiding(own_process::tid(), stat.cpu));
        })?;
        self.taken += 1;
        let summary = Summary::of(lookahead.trace());
        let mappings = procfs::mappings(job.tid).unwrap_or_default();
        let taken = Taken {
            modelled: self.modeller.model(job, &burst, lookahead.trace(), &mappings, width),
            denormals: if burst.met_denormals { denormals::find(job.tid, &summary) } else { Vec::new() },
            mappings,
            summary,
            clock_hz: (self.taken % BURSTS_PER_CLOCK_READING == 1).then(measure_clock_hz).flatten(),
            sp,
            overhead_ns: cpu_after_ns
                .saturating_sub(cpu_before_ns)
                .min(u64::from(burst.system_calls) * FOLLOWED_CALL_NS),
            competed: None,
            burst,
        };
        // Now, so that the next burst starts when it is due.
        lookahead.prepare()?;
        drop(avoided);
        Ok(Taken { competed: job.is_crowded.then(|| taken.burst.paused.end..clock::now_ns()), ..taken })
    }

    /// A thread that was killed in its stop cannot be detached from, and is reaped here. Another thread's exec waits
    /// for that, and meanwhile blocks the session if it tries to seize any thread of the process.
    fn release(&mut self, job: Job, stopped: Stopped) {
        self.stops.release(stopped);
        if ptrace::interrupt(job.tid).is_ok()
            && let Some(dying) = self.await_stop(job, None)
        {
            self.stops.release(dying);
        }
    }

    /// Follows the thread, from `change` if one was already taken, to a stop in which it can be released.
    /// `None` if it is gone.
    fn await_stop(&mut self, job: Job, mut change: Option<Change>) -> Option<Stopped> {
        let start_ns = clock::now_ns();
        loop {
            match change.take().map_or_else(|| wait::poll(job.tid), |change| Ok(Some(change))) {
                Ok(Some(Change::Stopped(stop))) => match self.stops.arrived(job.tid, stop) {
                    None => continue,
                    stopped => return stopped,
                },
                Ok(Some(exit)) => {
                    let _ = self.outbox.send(Message::Exited(exit));
                    break;
                }
                Ok(None) if clock::now_ns() - start_ns < EAGER_WAIT_NS => std::thread::yield_now(),
                Ok(None) if will_never_report(job.tid) => {
                    // It may have died since the poll.
                    change = wait::poll(job.tid).ok().flatten();
                    if change.is_none() {
                        break;
                    }
                }
                Ok(None) => std::thread::sleep(Duration::from_nanos(EAGER_WAIT_NS)),
                Err(_) => {
                    // An exec gives a thread its process's id, under which it is still ours.
                    while ptrace::interrupt(job.pid).is_ok()
                        && ptrace::detach(job.pid, 0).is_err()
                        && procfs::stat(job.pid).is_ok_and(|stat| !stat.is_dead())
                    {
                        std::thread::yield_now();
                    }
                    break;
                }
            }
        }
        self.stops.forget(job.tid);
        None
    }
}
