//! An async task blocks the thread that the other tasks need.

use whyslow_profile::WaitKind;

use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::weights::heaviest;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let selection = evidence.selection;
    let blocks = |row: &Row| {
        row.wait().is_some_and(|wait| wait.kind() == WaitKind::Blocked)
            && selection.task_of(row.stack).is_some()
    };
    let draft = |cost: Cost<'e, 'a>| {
        let (reason, _) = heaviest(
            cost.pieces().iter().filter_map(|piece| Some((piece.row.wait()?.reason.as_str(), piece.wall_ns))),
        )?;
        let facts = [format!(
            "It waited {} without yielding. Meanwhile that thread ran no other task, and may have kept them all from their input.",
            words::seconds(cost.thread_ns(|_| true))
        )];
        let advice = "Await the executor's own form of the call, such as tokio::time::sleep or tokio::fs, or move it into spawn_blocking.";
        Some(cost.explain(
            Gain::Work,
            format!("blocks an executor's thread, waiting for {reason}"),
            facts,
            advice,
        ))
    };
    evidence.rows(blocks).into_iter().filter_map(draft).collect()
}
