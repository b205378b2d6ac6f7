//! Time goes to faulting memory in, and to giving it back.

use crate::awaited::Awaited;
use crate::findings::evidence::{Evidence, Stack};
use crate::findings::{Draft, words};
use crate::traces::Cost;

const FAULT: &str = "page fault";
const MAPPING_CALLS: [&str; 6] = ["mmap", "mmap_pgoff", "munmap", "mremap", "brk", "madvise"];

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let faults = evidence.stacks.iter().filter(|stack| stack.entry == Some(FAULT));
    let Some((mut draft, share)) = evidence.draft_for(faults.clone()) else { return Vec::new() };
    let mapping = evidence
        .stacks
        .iter()
        .filter(|stack| stack.entry.is_some_and(|entry| MAPPING_CALLS.contains(&entry)));
    let sum = |stacks: &mut dyn Iterator<Item = &Stack>| stacks.map(|stack| stack.ns).sum::<f64>();
    let (fault_ns, mapping_ns) = (sum(&mut faults.clone()), sum(&mut mapping.clone()));
    let blocked_ns: f64 = evidence
        .selection
        .waits()
        .filter(|(wait, _)| Awaited::of(wait) == Awaited::Page)
        .map(|(_, ns)| ns as f64)
        .sum();
    let ns = draft.cost.ns
        + mapping_ns * evidence.wall_per_cpu
        + blocked_ns.min(evidence.summary.blocked_ns() as f64);
    draft.cost = Cost { ns, saved_ns: ns };
    // Memory that is given back only at the end takes a far smaller share.
    let returns =
        evidence.draft_for(mapping).and_then(|(own, _)| own.place).filter(|_| mapping_ns > fault_ns / 12.0);
    let facts = [
        Some(format!("The kernel spent {} providing pages on their first touch.", words::seconds(fault_ns))),
        returns.as_ref().map(|place| {
            format!(
                "Another {} went to mapping memory and giving it back, from {}.",
                words::seconds(mapping_ns),
                words::place(place)
            )
        }),
        (blocked_ns > fault_ns / 4.0)
            .then(|| format!("Threads waited {} for pages from disk or swap.", words::seconds(blocked_ns))),
    ];
    let advice = match () {
        _ if blocked_ns > fault_ns => {
            "The data do not fit in memory, or are not in it yet. Use less memory, or read ahead with madvise(MADV_WILLNEED)."
        }
        _ if returns.is_some() => {
            "Keep the buffer and reuse it, rather than freeing it and allocating another."
        }
        _ => {
            "Touch less memory, or have it mapped in bulk: huge pages (madvise with MADV_HUGEPAGE) or MAP_POPULATE."
        }
    };
    vec![
        draft
            .saying(
                "touches memory that the kernel first has to provide",
                facts.into_iter().flatten(),
                advice,
            )
            .pooled(share),
    ]
}
