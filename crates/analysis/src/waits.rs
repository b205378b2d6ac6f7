//! Time off the CPU, by stack and by what was waited for.

use rustc_hash::FxHashMap;
use whyslow_profile::WaitKind;

use crate::{Place, Selection, heaviest_first};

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
}

pub(crate) fn waits<'a>(selection: &Selection<'a>) -> Vec<WaitRow<'a>> {
    let mut by_stack = FxHashMap::<_, u64>::default();
    for (wait, waited_ns) in selection.waits() {
        *by_stack
            .entry((wait.kind == WaitKind::Runnable as i32, wait.reason.as_str(), wait.stack, wait.truncated))
            .or_default() += waited_ns;
    }
    // Stacks that differ only in addresses inside libraries read the same.
    let mut by_names = FxHashMap::default();
    for ((is_runnable, reason, stack, truncated), waited_ns) in by_stack {
        let names: Vec<_> = selection
            .locations(stack)
            .flatten()
            .map(|frame| selection.function(frame.function).name.as_str())
            .collect();
        *by_names.entry((is_runnable, reason, names, truncated, selection.own_place(stack))).or_default() +=
            waited_ns;
    }
    let rows = heaviest_first(by_names).into_iter().map(
        |((is_runnable, reason, stack, truncated, caller), waited_ns)| {
            let kind = if is_runnable { WaitKind::Runnable } else { WaitKind::Blocked };
            WaitRow { kind, reason, stack, truncated, caller, waited_ns }
        },
    );
    rows.collect()
}
