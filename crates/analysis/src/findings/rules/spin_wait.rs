//! A thread burns CPU while it waits.

use rustc_hash::FxHashSet;
use whyslow_isa::Instruction;
use whyslow_profile::LoopShape;

use crate::findings::evidence::{Evidence, Stack, heaviest};
use crate::findings::{Draft, Gain, words};

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let polling: Vec<_> =
        evidence.loops.iter().filter(|found| found.shown.shape == LoopShape::Polling).collect();
    let in_loop: FxHashSet<_> =
        polling.iter().flat_map(|found| evidence.stacks_in(found)).map(|stack| stack.id).collect();
    let spins = |stack: &&Stack| {
        in_loop.contains(&stack.id)
            || stack.entry == Some("sched_yield")
            || evidence.is_near(stack, Instruction::is_pause)
    };
    let stacks = evidence.stacks.iter().filter(spins);
    let Some((draft, share)) = evidence.draft_for(stacks.clone()) else { return Vec::new() };
    let ns: f64 = stacks.clone().map(|stack| stack.ns).sum();
    let queued_ns = evidence.selection.queued_ns();
    // With a CPU to spare, spinning wastes it but holds nobody up.
    let holds_up = queued_ns > ns / 4.0;
    let yields = heaviest(stacks.clone().map(|stack| (stack.entry.is_some(), stack.ns)))
        .is_some_and(|(in_kernel, _)| in_kernel);
    let how = if yields { "calls to sched_yield" } else { "a loop that only checks whether it may go on" };
    let facts = [
        format!("{} of CPU time goes to {how}.", words::seconds(ns)),
        match holds_up {
            true => format!("Meanwhile threads waited {} for a CPU.", words::seconds(queued_ns)),
            false => "No thread was short of a CPU, so this costs CPU time rather than wall time.".into(),
        },
    ];
    let advice = "Block instead: wait on a condition variable, a channel or a timer. If it must spin, do so for a few microseconds and then block.";
    let draft = Draft { gain: if holds_up { Gain::AtMost } else { Gain::Unknown }, ..draft };
    // Only where spinning is most of what a function does are its other stalls a part of this.
    let own_ns = |stack: &Stack| {
        evidence
            .stacks
            .iter()
            .filter(|other| other.function == stack.function)
            .map(|other| other.ns)
            .sum::<f64>()
    };
    let claimed = stacks.filter(|stack| stack.ns > ns / 50.0 && own_ns(stack) < 2.0 * ns);
    vec![draft.claiming(claimed).saying("burns CPU while it waits", facts, advice).pooled(share)]
}
