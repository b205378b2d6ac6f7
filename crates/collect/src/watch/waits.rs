//! One thread's time off the CPU.
//!
//! Each look that finds the thread blocked credits the time since the last look to the stack that it is blocked on.
//! On a busy machine we get to look most easily when the thread has just blocked, so the credit is capped by what the
//! scheduler's counts leave over: elapsed time, less time on a CPU, less time in its queue.

use rustc_hash::FxHashMap;
use whyslow_profile::{Awaited, EMPTY_STACK, StackId, ThreadId, Wait, WaitKind};
use whyslow_sys::procfs::SchedStat;

use crate::MILLISECOND_NS;
use crate::stacks::Recorder;

/// Less time in the queue than this is carried over, rather than written.
const MIN_RUNNABLE_NS: u64 = MILLISECOND_NS;

/// Where a thread is blocked, and on what.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub stack: StackId,
    pub truncated: bool,
    pub reason: (Awaited, String),
    pub owner: Option<ThreadId>,
}

struct Span {
    start_ns: u64,
    end_ns: u64,
    waited_ns: u64,
}

pub(super) struct WaitLedger {
    since_ns: u64,
    credited_ns: u64,
    runnable_written_ns: u64,
    written_until_ns: u64,
    blocked: FxHashMap<Place, Span>,
}

impl WaitLedger {
    /// The times given to the other methods count from `since_ns`.
    pub fn new(since_ns: u64) -> Self {
        Self {
            since_ns,
            credited_ns: 0,
            runnable_written_ns: 0,
            written_until_ns: since_ns,
            blocked: FxHashMap::default(),
        }
    }

    pub fn credit(&mut self, place: &Place, since_look_ns: u64, now_ns: u64, times: SchedStat) {
        let off_cpu_ns = (now_ns - self.since_ns).saturating_sub(times.on_cpu_ns + times.runnable_ns);
        let waited_ns = off_cpu_ns.saturating_sub(self.credited_ns).min(since_look_ns);
        self.credited_ns += waited_ns;
        self.add(place, now_ns, waited_ns);
    }

    fn add(&mut self, place: &Place, end_ns: u64, waited_ns: u64) {
        match self.blocked.get_mut(place) {
            Some(span) => (span.end_ns, span.waited_ns) = (end_ns, span.waited_ns + waited_ns),
            None => drop(
                self.blocked.insert(place.clone(), Span { start_ns: end_ns - waited_ns, end_ns, waited_ns }),
            ),
        }
    }

    /// Raises the cap, for time that is being made up.
    pub fn allow(&mut self, extra_ns: u64) {
        self.since_ns = self.since_ns.saturating_sub(extra_ns);
    }

    /// Leaves this much time in the queue out of the profile.
    pub fn skip_runnable(&mut self, skipped_ns: u64) {
        self.runnable_written_ns += skipped_ns;
    }

    pub fn unwritten_runnable_ns(&self, times: SchedStat) -> u64 {
        times.runnable_ns.saturating_sub(self.runnable_written_ns)
    }

    pub fn has_news(&self, times: SchedStat) -> bool {
        !self.blocked.is_empty() || self.unwritten_runnable_ns(times) >= MIN_RUNNABLE_NS
    }

    pub fn write(&mut self, thread: ThreadId, now_ns: u64, times: SchedStat, recorder: &mut Recorder) {
        let waited_ns = self.unwritten_runnable_ns(times);
        let start_ns = self.written_until_ns.min(now_ns.saturating_sub(waited_ns));
        (self.runnable_written_ns, self.written_until_ns) = (self.runnable_written_ns + waited_ns, now_ns);
        let in_queue = Place {
            stack: EMPTY_STACK,
            truncated: false,
            reason: (Awaited::Cpu, "a free CPU".into()),
            owner: None,
        };
        let runnable = (WaitKind::Runnable, (in_queue, Span { start_ns, end_ns: now_ns, waited_ns }));
        let all = self.blocked.drain().map(|wait| (WaitKind::Blocked, wait)).chain([runnable]);
        let waits = all.filter(|(_, (_, span))| span.waited_ns > 0).map(|(kind, (place, span))| Wait {
            thread,
            kind: kind.into(),
            start_ns: span.start_ns.saturating_sub(recorder.origin_ns),
            end_ns: span.end_ns.saturating_sub(recorder.origin_ns),
            waited_ns: span.waited_ns,
            stack: place.stack,
            truncated: place.truncated,
            awaited: place.reason.0.into(),
            reason: place.reason.1,
            owner: place.owner,
            waiters: 0,
        });
        recorder.add_waits(waits.collect());
    }
}
