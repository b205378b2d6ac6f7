//! One stage of a pipeline is always at work, and the others wait for it.

use whyslow_profile::{Awaited, FunctionId, StackId};

use crate::Selection;
use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::libraries::Role;
use crate::weights::{heaviest, sums};

/// Of the run: how long the slow stage runs, and how long another waits.
const LEAST_BUSY: f64 = 0.7;
const LEAST_STARVED: f64 = 0.4;
/// Of the slow stage's time. A thread that does less is idle rather than starved.
const LEAST_WORK: f64 = 0.02;

/// What a thread or a goroutine was started to do.
fn stage(selection: &Selection, stack: StackId) -> Option<FunctionId> {
    selection.own_frames(selection.locations(stack)).last().map(|frame| frame.function)
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let (selection, cpus) = (evidence.selection, f64::from(evidence.summary.run.cpus));
    let is_starved = |row: &&Row| {
        row.wait().is_some_and(|wait| wait.awaited() == Awaited::Thread)
            && !matches!(evidence.role(row), Some(Role::Locks | Role::Joins | Role::Idles))
    };
    let by_stage = |rows: &mut dyn Iterator<Item = &Row>| {
        sums(rows.filter_map(|row| Some((stage(selection, row.stack)?, row.time.thread_ns))))
    };
    let waited = by_stage(&mut evidence.all_rows().filter(is_starved));
    let spare = 1.0 - evidence.summary.cores_used() / cpus;
    if spare < 0.2 || waited.values().all(|ns| *ns < LEAST_STARVED * evidence.span_ns) {
        return Vec::new();
    }
    let worked = by_stage(&mut evidence.all_rows().filter(|row| row.wait().is_none()));
    let busy = |(stage, _): (FunctionId, f64)| {
        Some((stage, worked[&stage])).filter(|(_, ns)| *ns >= LEAST_BUSY * evidence.span_ns)
    };
    let Some((slow, slow_ns)) = heaviest(worked.clone()).and_then(busy) else { return Vec::new() };
    let works = |stage: &FunctionId| {
        *stage != slow && worked.get(stage).is_some_and(|ns| *ns >= LEAST_WORK * slow_ns)
    };
    let Some(starved_ns) = waited
        .iter()
        .filter(|(stage, _)| works(stage))
        .map(|(_, ns)| *ns)
        .reduce(f64::max)
        .filter(|ns| *ns >= LEAST_STARVED * evidence.span_ns)
    else {
        return Vec::new();
    };
    let draft = |mut cost: Cost<'e, 'a>| {
        cost.saved_ns *= spare;
        let facts = [format!(
            "Its stage ran for {}, while another waited {} for it, and {:.1} of {cpus} cores were in use.",
            words::seconds(slow_ns),
            words::seconds(starved_ns),
            evidence.summary.cores_used()
        )];
        let advice = "Run this stage on more threads, move some of its work to the stages that wait, or make it faster. The others gain nothing until then.";
        cost.explain(Gain::Work, "sets the pace of a pipeline, whose other stages wait for it", facts, advice)
    };
    evidence
        .rows(|row| row.wait().is_none() && stage(selection, row.stack) == Some(slow))
        .into_iter()
        .map(draft)
        .collect()
}
