//! The gist of a report, for one phase or region.

use whyslow_profile::Wait;

use crate::awaited::Awaited;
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
    // A wait for another thread is explained by what that thread waits for, if there is such a thing.
    let waited_ns = |waits: &[(&Wait, u64)]| waits.iter().map(|(_, ns)| ns).sum::<u64>();
    let blocked = Some(selection.holding_waits(|wait| !Awaited::of(wait).is_in_program()))
        .filter(|outside| waited_ns(outside) >= summary.blocked_ns() / 2)
        .unwrap_or_else(|| selection.holding_waits(|_| true));
    // Threads that wait side by side, or while another runs, hold the program up only so long.
    let scale = crate::share(summary.blocked_ns(), waited_ns(&blocked)).min(1.0);
    let running = selection.stacks.iter().map(|((stack, _), ns)| (*stack, *ns as f64));
    let all = running.chain(blocked.iter().map(|(wait, ns)| (wait.stack, *ns as f64 * scale)));
    let functions = all
        .filter_map(|(stack, ns)| Some((selection.blamed_place(selection.locations(stack))?.function, ns)));
    Explanation {
        function: heaviest(functions).map(|(function, _)| function),
        topdown: topdown.ok().map(|known| known.run),
        findings: findings.list,
        summary,
    }
}
