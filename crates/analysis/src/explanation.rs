//! The gist of a report, for one phase or region.

use whyslow_profile::WaitKind;

use crate::findings::heaviest;
use crate::{Breakdown, Finding, Overview, Selection, Summary, overview};

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation<'a> {
    pub summary: Summary<'a>,
    /// The user's function that most of the time goes to, running or waiting.
    pub function: Option<&'a str>,
    pub topdown: Option<Breakdown>,
    /// As in `Findings`.
    pub findings: Option<Vec<Finding<'a>>>,
}

pub(crate) fn explain<'a>(selection: &Selection<'a>) -> Explanation<'a> {
    let Overview { summary, topdown, findings, .. } = overview::of_code(selection, false);
    let blocked = || selection.waits().filter(|(wait, _)| wait.kind() == WaitKind::Blocked);
    // Threads that wait side by side, or while another runs, hold the program up only so long.
    let scale = crate::share(summary.idle_ns.unwrap_or(0), blocked().map(|(_, ns)| ns).sum()).min(1.0);
    let running = selection.stacks.iter().map(|((stack, _), ns)| (*stack, *ns as f64));
    let all = running.chain(blocked().map(|(wait, ns)| (wait.stack, ns as f64 * scale)));
    let functions = all
        .filter_map(|(stack, ns)| Some((selection.blamed_place(selection.locations(stack))?.function, ns)));
    Explanation {
        function: heaviest(functions).map(|(function, _)| function),
        topdown: topdown.ok().map(|known| known.run),
        findings: findings.list,
        summary,
    }
}
