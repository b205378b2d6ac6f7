//! Time off the CPU, by stack and by what was waited for.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{StackId, Wait, WaitKind};

use crate::libraries::{self, Role};
use crate::{Place, Selection, share};

#[derive(Clone, Debug, PartialEq)]
pub struct WaitRow<'a> {
    pub kind: WaitKind,
    pub reason: &'a str,
    /// Innermost first, with inlined functions.
    pub stack: Vec<&'a str>,
    pub truncated: bool,
    pub caller: Option<Place<'a>>,
    /// Summed over threads.
    pub waited_ns: u64,
    /// The part of that in threads that do a fair part of the work, rather than idle in a pool.
    pub in_busy_threads_ns: u64,
    /// It is how a runtime's spare threads pass the time, and says nothing about the program.
    pub is_idling: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadTimes {
    pub cpu_ns: u64,
    pub blocked_ns: u64,
    pub runnable_ns: u64,
}

/// A thread is busy if it has this share of the busiest one's CPU time.
const BUSY_SHARE: f64 = 0.1;

impl<'a> Selection<'a> {
    /// By thread.
    pub(crate) fn thread_times(&self) -> &[ThreadTimes] {
        self.thread_times.get_or_init(|| {
            let mut times = vec![ThreadTimes::default(); self.profile.threads.len()];
            self.samples.iter().for_each(|sample| times[sample.thread as usize].cpu_ns += sample.weight_ns);
            for (wait, waited_ns) in self.waits() {
                let own = &mut times[wait.thread as usize];
                match wait.kind() {
                    WaitKind::Blocked => own.blocked_ns += waited_ns,
                    WaitKind::Runnable => own.runnable_ns += waited_ns,
                }
            }
            times
        })
    }

    /// The time in the queue for a CPU, summed over threads.
    pub(crate) fn queued_ns(&self) -> f64 {
        self.thread_times().iter().map(|times| times.runnable_ns as f64).sum()
    }

    fn is_idling(&self, stack: StackId) -> bool {
        self.compiled(stack)
            .any(|function| libraries::role(&self.function(function).name) == Some(Role::Idles))
    }

    /// The blocked waits that are `wanted`, less those of threads that do little beside the others that have them.
    pub(crate) fn holding_waits(&self, wanted: impl Fn(&Wait) -> bool) -> Vec<(&'a Wait, u64)> {
        let mut idling = FxHashMap::default();
        let mut waits: Vec<_> = self
            .waits()
            .filter(|(wait, _)| wait.kind() == WaitKind::Blocked && wanted(wait))
            .filter(|(wait, _)| !*idling.entry(wait.stack).or_insert_with(|| self.is_idling(wait.stack)))
            .collect();
        let cpu_ns = |wait: &Wait| self.thread_times()[wait.thread as usize].cpu_ns as f64;
        let busiest_ns = waits.iter().map(|(wait, _)| cpu_ns(wait)).fold(0.0, f64::max);
        waits.retain(|(wait, _)| cpu_ns(wait) >= BUSY_SHARE * busiest_ns);
        waits
    }
}

pub(crate) fn waits<'a>(selection: &Selection<'a>) -> Vec<WaitRow<'a>> {
    let times = selection.thread_times();
    let busiest_ns = times.iter().map(|own| own.cpu_ns).max().unwrap_or(0);
    let mut by_stack = FxHashMap::<_, (u64, u64)>::default();
    for (wait, waited_ns) in selection.waits() {
        let (all_ns, busy_ns) =
            by_stack.entry((wait.kind, wait.reason.as_str(), wait.stack, wait.truncated)).or_default();
        *all_ns += waited_ns;
        *busy_ns +=
            if share(times[wait.thread as usize].cpu_ns, busiest_ns) >= BUSY_SHARE { waited_ns } else { 0 };
    }
    // Stacks that differ only in addresses inside libraries read the same.
    let mut by_names = BTreeMap::<_, (u64, u64)>::new();
    for ((kind, reason, stack, truncated), (all_ns, busy_ns)) in by_stack {
        let names: Vec<_> = selection
            .locations(stack)
            .flatten()
            .map(|frame| selection.function(frame.function).name.as_str())
            .collect();
        let key = (kind, reason, names, truncated, selection.own_place(stack), selection.is_idling(stack));
        let sums = by_names.entry(key).or_default();
        *sums = (sums.0 + all_ns, sums.1 + busy_ns);
    }
    let row = |((kind, reason, stack, truncated, caller, is_idling), (waited_ns, in_busy_threads_ns))| {
        let kind = WaitKind::try_from(kind).unwrap_or_default();
        WaitRow { kind, reason, stack, truncated, caller, waited_ns, in_busy_threads_ns, is_idling }
    };
    let mut rows: Vec<_> = by_names.into_iter().map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.waited_ns));
    rows
}
