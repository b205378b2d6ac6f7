//! A thread burns CPU while it waits.

use whyslow_isa::Instruction;
use whyslow_profile::LoopShape;

use crate::KernelEntry;
use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let polling =
        Vec::from_iter(evidence.loops().filter(|found| found.model.shown.shape == LoopShape::Polling));
    let costs = evidence.rows(|row| {
        polling.iter().any(|found| evidence.is_in_loop(row, *found))
            || row.entry() == Some(KernelEntry::SystemCall("sched_yield"))
            || evidence.is_near(row, Instruction::is_pause)
    });
    let draft = |cost: Cost<'e, 'a>| {
        let (ns, queued_ns) = (cost.thread_ns(|_| true), evidence.selection.queued_ns());
        // With a CPU to spare, spinning wastes it but holds nobody up.
        let holds_up = queued_ns > ns / 4.0;
        let yields = cost.thread_ns(|row| !row.is_user()) > ns / 2.0;
        let how =
            if yields { "calls to sched_yield" } else { "a loop that only checks whether it may go on" };
        let facts = [
            format!("{} of CPU time goes to {how}.", words::seconds(ns)),
            if holds_up {
                format!("Meanwhile threads waited {} for a CPU.", words::seconds(queued_ns))
            } else {
                "No thread was short of a CPU, so this costs CPU time rather than wall time.".into()
            },
        ];
        let advice = "Block instead: wait on a condition variable, a channel or a timer. If it must spin, do so for a few microseconds and then block.";
        cost.explain(
            if holds_up { Gain::Work } else { Gain::Unknown },
            "burns CPU while it waits",
            facts,
            advice,
        )
    };
    costs.into_iter().map(draft).collect()
}
