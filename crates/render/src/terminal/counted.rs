//! The header's lines from hardware counters.

use whyslow_analysis::{Counts, Overview};

use super::text::duration;
use super::traces::amount;

const LEVEL_1: [&str; 4] = ["front end", "bad speculation", "back end", "retiring"];
/// The children that are worth naming, under each of those.
const LEVEL_2: [&[(&str, &str)]; 4] = [
    &[("fetch_latency", "fetch latency"), ("fetch_bandwidth", "fetch bandwidth")],
    &[("machine_clears", "pipeline restarts")],
    &[("memory_bound", "memory"), ("core_bound", "core")],
    &[("heavy_operations", "microcode")],
];

pub(super) fn instructions(overview: &Overview) -> Option<String> {
    let (counts, paused_ns) = (overview.counts?, overview.summary.paused_ns);
    let ipc = counts.ipc().map(|ipc| format!(", IPC {ipc:.2}")).unwrap_or_default();
    let pause =
        if paused_ns > 0 { format!("; {} of pauses left out", duration(paused_ns)) } else { String::new() };
    Some(format!("{} instructions{ipc}, counted{pause}", amount(counts.instructions()?)))
}

/// Level 1, largest first, with the child that makes up most of the largest.
pub(super) fn topdown(counts: &Counts) -> Option<String> {
    let mut nodes: Vec<_> = counts.level_1()?.into_iter().zip(LEVEL_1.into_iter().zip(LEVEL_2)).collect();
    nodes.extend(counts.share("smt_contention").map(|share| (share, ("other thread", &[][..]))));
    nodes.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    nodes.retain(|(share, _)| *share >= 0.005);
    let parts = nodes.into_iter().enumerate().map(|(rank, (share, (name, children)))| {
        let is_most = |child: &str| rank == 0 && counts.share(child).is_some_and(|own| own > 0.6 * share);
        let main = children.iter().find(|(child, _)| is_most(child)).map(|(_, name)| format!(" ({name})"));
        format!("{:.0}% {name}{}", share * 100.0, main.unwrap_or_default())
    });
    Some(format!("counters: {}", parts.collect::<Vec<_>>().join(", ")))
}
