//! The thread that takes bursts.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use whyslow_lookahead::summary::Summary;
use whyslow_lookahead::{Burst, BurstLimits, Error, Lookahead, Timing, measure_clock_hz, measure_width};
use whyslow_model::Addresses;
use whyslow_model::core::Core;
use whyslow_profile::{Modelled, Work};
use whyslow_stops::Stopped;
use whyslow_sys::own_process::Placement;
use whyslow_sys::procfs::ThreadFiles;
use whyslow_sys::{Pid, clock, own_process};

use super::denormals;
use super::modelling::Modeller;

/// The clock rate moves slowly, and takes a moment to measure.
const BURSTS_PER_READING: u32 = 6;
/// About what the stop after a followed system call cost the thread. The rest of its time is its own work.
const FOLLOWED_CALL_NS: u64 = 20_000;

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub pid: Pid,
    pub tid: Pid,
    pub limits: BurstLimits,
    pub wants_details: bool,
    /// The program leaves no CPU free, so all of the burst's work holds it up.
    pub is_crowded: bool,
}

/// What takes most of a burst's CPU time to work out.
pub(super) struct Details {
    pub summary: Summary,
    pub modelled: Option<(Modelled, Addresses)>,
    /// The instructions whose data are denormal numbers.
    pub denormals: Vec<u64>,
    pub work: (Work, Addresses),
}

pub(super) struct Taken {
    pub burst: Burst,
    pub details: Option<Details>,
    pub clock_hz: Option<f64>,
    pub sp: u64,
    pub overhead_ns: u64,
    pub competed: Option<Range<u64>>,
    /// Ours and the worker's since the last burst.
    pub cpu_ns: u64,
}

/// The thread says first that it is ready. Then each job gets one of the others.
pub(super) enum Message {
    Ready,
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
    /// Of the thread that takes bursts, which chooses its own CPU.
    pub tid: AtomicI32,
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
    jobs: Sender<(Job, Box<Stopped>)>,
    messages: Receiver<Message>,
}

impl Runner {
    pub fn start(has_timer: bool, core: Core) -> io::Result<Self> {
        let ((jobs, inbox), (outbox, messages)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::<Shared>::default();
        let mut taker = Taker {
            shared: shared.clone(),
            modeller: Modeller::new(core),
            taken: 0,
            width: None,
            avoided: None,
            cpu_ns: 0,
        };
        std::thread::Builder::new().name("whyslow-bursts".into()).spawn(move || {
            own_process::raise_priority();
            taker.shared.tid.store(own_process::tid(), Ordering::Release);
            let timing = if has_timer { Timing::Best } else { Timing::PtraceOnly };
            if let Err(error) =
                Lookahead::new(timing).and_then(|lookahead| taker.run(lookahead, &inbox, &outbox))
            {
                let _ = outbox.send(Message::Failed(error.to_string()));
            }
        })?;
        Ok(Self { shared, jobs, messages })
    }

    pub fn send(&self, job: Job, thread: Box<Stopped>) {
        self.shared.is_attached.store(true, Ordering::Release);
        self.shared.is_held_up.store(true, Ordering::Release);
        // If the thread has crashed, `try_receive` says so.
        let _ = self.jobs.send((job, thread));
    }

    pub fn try_receive(&self) -> Option<Message> {
        let message = match self.messages.try_recv() {
            Err(TryRecvError::Disconnected) => {
                Message::Failed("lookahead crashed; please report this".into())
            }
            result => result.ok()?,
        };
        if let Message::Failed(_) = message {
            self.shared.is_attached.store(false, Ordering::Release);
            self.shared.is_held_up.store(false, Ordering::Release);
        }
        Some(message)
    }
}

/// Of the calling thread and the worker.
fn own_cpu_ns(lookahead: &Lookahead) -> u64 {
    clock::own_cpu_ns() + lookahead.worker_pid().and_then(clock::process_cpu_ns).unwrap_or(0)
}

struct Taker {
    shared: Arc<Shared>,
    modeller: Modeller,
    taken: u32,
    width: Option<f64>,
    /// The CPU of the latest burst's thread, which that will want back.
    avoided: Option<(u32, Option<Placement>)>,
    cpu_ns: u64,
}

impl Taker {
    fn run(
        &mut self,
        mut lookahead: Lookahead,
        jobs: &Receiver<(Job, Box<Stopped>)>,
        messages: &Sender<Message>,
    ) -> Result<(), Error> {
        let mut message = Message::Ready;
        self.cpu_ns = own_cpu_ns(&lookahead);
        loop {
            self.shared.worker_pid.store(lookahead.worker_pid().unwrap_or(0), Ordering::Release);
            let Some((job, thread)) = messages.send(message).ok().and_then(|()| jobs.recv().ok()) else {
                return Ok(());
            };
            let start_ns = thread.since_ns;
            let taken = self.take(job, thread, &mut lookahead);
            self.shared.end_hold_up(start_ns);
            message = Message::Taken(Box::new(taken?));
        }
    }

    /// Moves off the CPU that a thread has just left. For the model, it first measures how wide that core is just now.
    fn make_way(&mut self, cpu: u32, wants_details: bool) {
        if wants_details {
            self.avoided = None;
            self.width = Placement::on(own_process::tid(), cpu).and_then(|_there| measure_width());
        }
        if self.avoided.take_if(|(avoided, _)| *avoided != cpu).is_some() || self.avoided.is_none() {
            self.avoided = Some((cpu, Placement::avoiding(own_process::tid(), cpu)));
        }
    }

    fn take(&mut self, job: Job, thread: Box<Stopped>, lookahead: &mut Lookahead) -> Result<Taken, Error> {
        let (start_ns, sp) = (thread.since_ns, thread.regs.sp());
        let mut files = ThreadFiles::new(job.pid, job.tid, true);
        let on_cpu_ns = |files: &mut ThreadFiles| files.schedstat().map_or(0, |times| times.on_cpu_ns);
        let (cpu_before_ns, mut cpu_after_ns) = (on_cpu_ns(&mut files), 0);
        let cpu = files.stat().ok().map(|stat| stat.cpu);
        cpu.into_iter().for_each(|cpu| self.make_way(cpu, job.wants_details));
        let burst = lookahead.burst(thread, cpu, job.limits, || {
            if !job.is_crowded {
                self.shared.end_hold_up(start_ns);
            }
            self.shared.is_attached.store(false, Ordering::Release);
            cpu_after_ns = on_cpu_ns(&mut files);
        })?;
        let details = (job.wants_details && !burst.is_stunted && burst.instructions > 0).then(|| {
            let summary = Summary::of(lookahead.trace());
            Details {
                modelled: self.modeller.model(job, &burst, lookahead, self.width),
                denormals: if burst.met_denormals { denormals::find(job.tid, &summary) } else { Vec::new() },
                summary,
                work: self.modeller.study(job, lookahead),
            }
        });
        let clock_hz = self.taken.is_multiple_of(BURSTS_PER_READING).then(measure_clock_hz).flatten();
        self.taken += 1;
        // Now, so that the next burst starts when it is due.
        lookahead.prepare()?;
        let cpu_ns = own_cpu_ns(lookahead);
        Ok(Taken {
            details,
            clock_hz,
            sp,
            overhead_ns: cpu_after_ns
                .saturating_sub(cpu_before_ns)
                .min(u64::from(burst.system_calls) * FOLLOWED_CALL_NS),
            competed: job.is_crowded.then(|| burst.paused.end..clock::now_ns()),
            cpu_ns: cpu_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, cpu_ns)),
            burst,
        })
    }
}
