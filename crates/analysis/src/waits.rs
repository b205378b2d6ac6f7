//! Time off the CPU, by stack and by what was waited for.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{EMPTY_STACK, WaitKind};

use crate::wall_time::BUSY_SHARE;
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

pub(crate) fn waits<'a>(selection: &Selection<'a>) -> Vec<WaitRow<'a>> {
    let times = selection.thread_times();
    let busiest_ns = times.iter().map(|thread| thread.cpu_ns).max().unwrap_or(0);
    let mut by_stack = FxHashMap::<_, (u64, u64)>::default();
    for (wait, waited_ns) in selection.waits() {
        let (all_ns, busy_ns) =
            by_stack.entry((wait.kind, wait.reason.as_str(), wait.stack, wait.truncated)).or_default();
        *all_ns += waited_ns;
        *busy_ns +=
            if share(times[wait.thread as usize].cpu_ns, busiest_ns) >= BUSY_SHARE { waited_ns } else { 0 };
    }
    let profile = selection.profile;
    let has_runtime =
        crate::libraries::has_scripts(profile) || profile.waits.iter().any(|wait| wait.waiters > 0);
    // Stacks that differ only in addresses inside libraries read the same.
    let mut by_names = BTreeMap::<_, (u64, u64)>::new();
    for ((kind, reason, stack, truncated), (all_ns, busy_ns)) in by_stack {
        let names: Vec<_> = selection
            .locations(stack)
            .flatten()
            .map(|frame| selection.function(frame.function).name.as_str())
            .collect();
        // A runtime's own threads and goroutines wait all the time.
        let is_runtimes = has_runtime
            && stack != EMPTY_STACK
            && selection.own_frames(selection.locations(stack)).next().is_none();
        let key = (
            kind,
            reason,
            names,
            truncated,
            selection.own_place(stack),
            is_runtimes || selection.is_idling(stack),
        );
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
