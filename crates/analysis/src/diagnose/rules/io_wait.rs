//! Blocked on a disk, the network or a timer.

use whyslow_profile::{Awaited, Target};

use crate::KernelEntry;
use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::weights::heaviest;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let waits = cost.pieces().iter().filter_map(|piece| Some((piece.row.wait()?, piece.wall_ns)));
        let ((reason, awaited), _) =
            heaviest(waits.map(|(wait, ns)| ((wait.reason.as_str(), wait.awaited()), ns)))?;
        let facts = [format!(
            "It waited {} for {reason}; for {} no thread ran at all.",
            words::seconds(cost.thread_ns(|row| row.wait().is_some())),
            words::seconds(evidence.summary.idle_ns.unwrap_or(0) as f64)
        )];
        let advice = match awaited {
            Awaited::Sync => "Sync less often: write a batch, then sync once.",
            Awaited::Timer => "Do not sleep to wait: block on the event itself, or shorten the sleep.",
            Awaited::Events => {
                "Its event loop has nothing to do until a reply or a timer comes. Shorten its sleeps, keep several requests under way, or profile the other end."
            }
            Awaited::File => {
                "Use fewer and larger transfers, or overlap them with the work from another thread."
            }
            _ => {
                "The other end sets the pace. Make fewer round trips, keep several requests under way, or profile the other end."
            }
        };
        Some(cost.explain(Gain::Work, format!("is blocked, waiting for {reason}"), facts, advice))
    };
    let awaited = |row: &Row| row.wait().map(|wait| wait.awaited());
    let mut costs = evidence.rows(|row| {
        awaited(row).is_some_and(Awaited::is_disk) || row.entry().is_some_and(KernelEntry::is_sync)
    });
    // A service that waits for requests is not slow, and nor is a runtime's spare thread.
    if evidence.summary.run.target() == Target::Command {
        for kind in [Awaited::Timer, Awaited::Events, Awaited::Other] {
            costs.extend(
                evidence.rows(|row| awaited(row) == Some(kind) && !evidence.selection.is_idling(row.stack)),
            );
        }
    }
    costs.into_iter().filter_map(draft).collect()
}
