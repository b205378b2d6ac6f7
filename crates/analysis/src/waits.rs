//! Time off the CPU, by stack and by what was waited for.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::WaitKind;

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
}

/// A thread is busy if it has this share of the busiest one's CPU time.
const BUSY_SHARE: f64 = 0.1;

pub(crate) fn waits<'a>(selection: &Selection<'a>) -> Vec<WaitRow<'a>> {
    let mut cpu_ns = vec![0; selection.profile.threads.len()];
    selection.samples.iter().for_each(|sample| cpu_ns[sample.thread as usize] += sample.weight_ns);
    let busiest_ns = cpu_ns.iter().copied().max().unwrap_or(0);
    let mut by_stack = FxHashMap::<_, (u64, u64)>::default();
    for (wait, waited_ns) in selection.waits() {
        let (all_ns, busy_ns) =
            by_stack.entry((wait.kind, wait.reason.as_str(), wait.stack, wait.truncated)).or_default();
        *all_ns += waited_ns;
        *busy_ns += if share(cpu_ns[wait.thread as usize], busiest_ns) >= BUSY_SHARE { waited_ns } else { 0 };
    }
    // Stacks that differ only in addresses inside libraries read the same.
    let mut by_names = BTreeMap::<_, (u64, u64)>::new();
    for ((kind, reason, stack, truncated), (all_ns, busy_ns)) in by_stack {
        let names: Vec<_> = selection
            .locations(stack)
            .flatten()
            .map(|frame| selection.function(frame.function).name.as_str())
            .collect();
        let sums = by_names.entry((kind, reason, names, truncated, selection.own_place(stack))).or_default();
        *sums = (sums.0 + all_ns, sums.1 + busy_ns);
    }
    let row = |((kind, reason, stack, truncated, caller), (waited_ns, in_busy_threads_ns))| {
        let kind = WaitKind::try_from(kind).unwrap_or_default();
        WaitRow { kind, reason, stack, truncated, caller, waited_ns, in_busy_threads_ns }
    };
    let mut rows: Vec<_> = by_names.into_iter().map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.waited_ns));
    rows
}
