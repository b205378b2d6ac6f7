//! Blocked on a disk, the network or a timer.

use whyslow_profile::Target;

use crate::awaited::Awaited;
use crate::findings::evidence::{Evidence, heaviest, heaviest_place};
use crate::findings::{Draft, Gain, words};
use crate::traces::Cost;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let (selection, is_launched) = (evidence.selection, evidence.summary.run.target() == Target::Command);
    let all = selection.holding_waits(|wait| match Awaited::of(wait) {
        Awaited::Sync | Awaited::File => true,
        // A service that waits for requests is not slow.
        Awaited::Timer | Awaited::Events | Awaited::Other => is_launched,
        Awaited::Thread | Awaited::Child | Awaited::Process | Awaited::Page | Awaited::Cpu => false,
    });
    let waits = all.iter();
    let Some((reason, _)) = heaviest(waits.clone().map(|(wait, ns)| (wait.reason.as_str(), *ns as f64)))
    else {
        return Vec::new();
    };
    let awaited = Awaited::named(reason);
    let waits =
        waits.filter(|(wait, _)| wait.reason == reason || awaited.is_disk() && Awaited::of(wait).is_disk());
    let places = evidence.wait_places(waits.clone());
    let place = heaviest_place(places.iter().map(|(place, ns)| (place, *ns))).map(|(place, _)| place);
    let (waited_ns, idle_ns) =
        (waits.map(|(_, ns)| *ns as f64).sum::<f64>(), evidence.summary.blocked_ns() as f64);
    let flushing = evidence
        .stacks
        .iter()
        .filter(|stack| matches!(stack.entry, Some("fsync" | "fdatasync")) && awaited.is_disk());
    let ns = waited_ns.min(idle_ns) + flushing.map(|stack| stack.ns).sum::<f64>() * evidence.wall_per_cpu;
    let facts = [format!(
        "It waited {} for {reason}; for {} no thread ran at all.",
        words::seconds(waited_ns),
        words::seconds(idle_ns)
    )];
    let advice = match awaited {
        Awaited::Sync => "Sync less often: write a batch, then sync once.",
        Awaited::Timer => "Do not sleep to wait: block on the event itself, or shorten the sleep.",
        Awaited::Events => {
            "Its event loop has nothing to do until a reply or a timer comes. Shorten its sleeps, keep several requests under way, or profile the other end."
        }
        Awaited::File => "Use fewer and larger transfers, or overlap them with the work from another thread.",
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
