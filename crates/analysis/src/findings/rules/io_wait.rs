//! Blocked on a disk, the network or a timer.

use whyslow_profile::{Target, Wait, WaitKind};

use crate::findings::evidence::{Evidence, heaviest, heaviest_place};
use crate::findings::{Draft, Gain, words};
use crate::traces::Cost;

/// These waits are for the program itself, or belong to other causes.
const NOT_OURS: [&str; 5] = ["a lock", "a child", "a signal", "a semaphore", "a page"];
/// A thread with less of the busiest one's CPU time is idle, and holds nobody up.
const BUSY_SHARE: f64 = 0.1;

pub fn is_disk(reason: &str) -> bool {
    reason.starts_with("the disk") || reason.starts_with("input from /") || reason.starts_with("output to /")
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let (selection, times) = (evidence.selection, evidence.thread_times());
    // A service that waits for requests is not slow.
    let is_ours = |wait: &Wait| match evidence.summary.run.target() {
        Target::Command => {
            wait.kind() == WaitKind::Blocked && !NOT_OURS.iter().any(|other| wait.reason.starts_with(other))
        }
        _ => is_disk(&wait.reason),
    };
    let all: Vec<_> = selection.waits().filter(|(wait, _)| is_ours(wait)).collect();
    let busiest_ns = all.iter().map(|(wait, _)| times[wait.thread as usize].0).fold(0.0, f64::max);
    let waits = all.iter().filter(|(wait, _)| times[wait.thread as usize].0 >= BUSY_SHARE * busiest_ns);
    let Some((reason, _)) = heaviest(waits.clone().map(|(wait, ns)| (wait.reason.as_str(), *ns as f64)))
    else {
        return Vec::new();
    };
    let waits = waits.filter(|(wait, _)| wait.reason == reason || is_disk(reason) && is_disk(&wait.reason));
    let places: Vec<_> = waits
        .clone()
        .filter_map(|(wait, ns)| Some((selection.blamed_place(selection.locations(wait.stack))?, *ns as f64)))
        .collect();
    let place = heaviest_place(places.iter().map(|(place, ns)| (place, *ns))).map(|(place, _)| place);
    let (waited_ns, idle_ns) =
        (waits.map(|(_, ns)| *ns as f64).sum::<f64>(), evidence.summary.idle_ns.unwrap_or(0) as f64);
    let flushing = evidence
        .stacks
        .iter()
        .filter(|stack| matches!(stack.entry, Some("fsync" | "fdatasync")) && is_disk(reason));
    let ns = waited_ns.min(idle_ns) + flushing.map(|stack| stack.ns).sum::<f64>() * evidence.wall_per_cpu;
    let facts = [format!(
        "It waited {} for {reason}; for {} no thread ran at all.",
        words::seconds(waited_ns),
        words::seconds(idle_ns)
    )];
    let advice = match reason {
        _ if reason.starts_with("the disk") => "Sync less often: write a batch, then sync once.",
        _ if reason.contains("timer") => {
            "Do not sleep to wait: block on the event itself, or shorten the sleep."
        }
        _ if is_disk(reason) => {
            "Use fewer and larger transfers, or overlap them with the work from another thread."
        }
        _ => {
            "The other end sets the pace. Make fewer round trips, keep several requests under way, or profile the other end."
        }
    };
    let draft = Draft {
        cost: Cost { ns, saved_ns: ns },
        source: "timer",
        ..evidence.draft(place, Cost::default(), Gain::AtMost)
    };
    vec![draft.saying(format!("is blocked, waiting for {reason}"), facts, advice)]
}
