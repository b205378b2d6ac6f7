//! Everything that the default report says.

use crate::{
    FunctionRow, KernelRow, Selection, Summary, ThreadRow, WaitRow, functions, kernel, summary, waits,
    warnings,
};

/// Each list is largest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Overview<'a> {
    pub summary: Summary<'a>,
    pub functions: Vec<FunctionRow<'a>>,
    pub threads: Vec<ThreadRow<'a>>,
    pub kernel: Vec<KernelRow<'a>>,
    /// Or why there are none.
    pub waits: Result<Vec<WaitRow<'a>>, &'static str>,
    pub warnings: Vec<String>,
}

/// With `split_inlined`, inlined functions are ranked like any other.
pub fn overview<'a>(selection: &Selection<'a>, split_inlined: bool) -> Overview<'a> {
    let summary = summary::summary(selection);
    let waits = match (summary.totals.waits_measured, selection.has_all_code()) {
        (false, _) => Err("Waiting is not measured system-wide; record a command, -p or --cgroup for it."),
        (_, false) => Err("Waiting is left out when filtering by module or name."),
        _ => Ok(waits::waits(selection)),
    };
    Overview {
        functions: functions::functions(selection, split_inlined, summary.effective_samples),
        threads: summary::threads(selection),
        kernel: kernel::kernel_time(selection),
        waits,
        warnings: warnings::warnings(selection, &summary),
        summary,
    }
}
