//! False sharing as hardware samples show it: loads take a line from a core that wrote other bytes of it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::findings::evidence::{Evidence, heaviest, heaviest_place};
use crate::findings::{Draft, Gain, words};
use crate::sampled::{Seen, Sharing, line_of, samples_by_line, sharing};
use crate::traces::Cost;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    Vec::from_iter(draft(evidence))
}

fn draft<'a>(evidence: &Evidence<'_, 'a>) -> Option<Draft<'a>> {
    let selection = evidence.selection;
    let loads: Vec<_> = evidence.loads.iter().map(|(seen, _)| *seen).collect();
    let lines =
        samples_by_line(selection, &loads).into_iter().filter(|(_, seen)| sharing(seen) == Sharing::False);
    let lines: FxHashMap<_, _> = lines.collect();
    let on_lines = evidence.loads.iter().filter_map(|(seen, ns)| {
        let line = line_of(selection, seen).filter(|line| lines.contains_key(line))?;
        Some((line, evidence.place(seen.location), seen, *ns))
    });
    let on_lines: Vec<_> = on_lines.collect();
    let (place, _) = heaviest_place(on_lines.iter().map(|(_, place, _, ns)| (place, *ns)))?;
    let here = || on_lines.iter().filter(|(_, own, ..)| *own == place);
    let (line, _) = heaviest(here().map(|(line, .., ns)| (*line, *ns)))?;
    let own = here().find(|(own, ..)| *own == line)?.2;
    let is_other =
        |seen: &&Seen| seen.sample.thread != own.sample.thread && seen.access.address != own.access.address;
    let other = lines[&line].iter().find(is_other)?;
    let tid = |seen: &Seen| selection.thread(seen.sample.thread).tid;
    let facts = [
        format!(
            "{} sampled loads took their line from a core that had just written to it.",
            on_lines.iter().filter(|(_, _, seen, _)| seen.access.contended).count()
        ),
        format!(
            "Thread {} uses {:#x} in {}, and thread {} uses bytes only {} away, at {}.",
            tid(own),
            own.access.address,
            selection.profile.data_names[own.access.data as usize],
            tid(other),
            own.access.address.abs_diff(other.access.address),
            words::line(&evidence.place(other.location))
        ),
    ];
    let advice = "Give each thread's data a 64-byte line of its own (alignas(64), #[repr(align(64))]), or work on a local and store it once at the end.";
    let ns = on_lines.iter().map(|(.., ns)| ns).sum();
    let claims: FxHashSet<_> =
        on_lines.iter().map(|(_, _, seen, _)| evidence.selection.function_at(seen.location)).collect();
    let draft = evidence.draft(Some(place), Cost { ns, saved_ns: ns }, Gain::About);
    Some(Draft { claims, ..draft }.saying(
        "shares a cache line with another thread that writes other bytes of it",
        facts,
        advice,
    ))
}
