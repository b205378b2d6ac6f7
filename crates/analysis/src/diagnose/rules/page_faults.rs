//! Time goes to faulting memory in, and to giving it back.

use whyslow_profile::Awaited;

use crate::KernelEntry;
use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::weights::heaviest;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let faults = |row: &Row| row.entry() == Some(KernelEntry::PageFault);
    let maps = |row: &Row| row.entry().is_some_and(KernelEntry::is_mapping);
    // Memory that is given back only at the end takes a far smaller share.
    let mapping_share = evidence.thread_ns(maps) / evidence.thread_ns(faults).max(1.0);
    let mappers = evidence.all_rows().filter(|row| maps(row) && mapping_share > 1.0 / 12.0);
    let returns = heaviest(
        mappers.filter_map(|row| Some((evidence.selection.own_place(row.stack)?, row.time.thread_ns))),
    );
    let draft = |mut cost: Cost<'e, 'a>| {
        let (fault_ns, blocked_ns) = (cost.thread_ns(faults), cost.thread_ns(|row| !faults(row)));
        cost.saved_ns *= 1.0 + mapping_share * fault_ns / (fault_ns + blocked_ns);
        let facts = [
            Some(format!(
                "The kernel spent {} providing pages on their first touch.",
                words::seconds(fault_ns)
            )),
            returns.as_ref().map(|(place, _)| {
                format!(
                    "Another {} went to mapping memory and giving it back, from {}.",
                    words::seconds(mapping_share * fault_ns),
                    words::place(place)
                )
            }),
            (blocked_ns > fault_ns / 4.0).then(|| {
                format!("Threads waited {} for pages from disk or swap.", words::seconds(blocked_ns))
            }),
        ];
        let advice = if blocked_ns > fault_ns {
            "The data do not fit in memory, or are not in it yet. Use less memory, or read ahead with madvise(MADV_WILLNEED)."
        } else if returns.is_some() {
            "Keep the buffer and reuse it, rather than freeing it and allocating another."
        } else {
            "Touch less memory, or have it mapped in bulk: huge pages (madvise with MADV_HUGEPAGE) or MAP_POPULATE."
        };
        cost.explain(Gain::Work, "touches memory that the kernel first has to provide", facts, advice)
    };
    let costs =
        evidence.rows(|row| faults(row) || row.wait().is_some_and(|wait| wait.awaited() == Awaited::Page));
    costs.into_iter().map(draft).collect()
}
