//! Time goes to malloc and free.

use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::libraries::Role;
use crate::weights::sums;
use crate::{KernelEntry, format};

/// With `--heap`, the lines under a cost's function that allocate most often.
fn sites(evidence: &Evidence, cost: &Cost) -> Option<String> {
    let (selection, function) = (evidence.selection, cost.places().0.map(|place| place.function));
    let is_under = |stack| {
        function.is_none_or(|name| {
            selection.locations(stack).flatten().any(|frame| selection.place_name(frame.function) == name)
        })
    };
    let under = selection.allocations().ok()?.filter(|sum| is_under(sum.stack));
    let mut sites = Vec::from_iter(sums(
        under.filter_map(|sum| Some((selection.allocation_site(sum.stack)?, sum.count as f64))),
    ));
    sites.sort_by(|a, b| b.1.total_cmp(&a.1));
    let most = sites.first()?.1;
    let notable = sites.iter().take(3).filter(|(_, count)| *count >= most / 10.0);
    let notable = notable
        .map(|(place, count)| format!("{} times in {}", format::grouped(*count, 0), words::place(place)));
    Some(format!("It allocates {}.", format::list(notable.collect())))
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let allocates = |row: &Row| evidence.role(row) == Some(Role::Allocates);
    let costs = evidence.rows(|row| {
        matches!(evidence.role(row), Some(Role::Allocates | Role::Frees))
            && (row.is_user() || row.entry() == Some(KernelEntry::SystemCall("futex")))
    });
    // Freeing often costs more, and happens at a closing brace. The line to change is the one that allocates.
    let (mut costs, freeing): (Vec<_>, Vec<_>) =
        costs.into_iter().partition(|cost| cost.thread_ns(allocates) > 0.1 * cost.thread_ns(|_| true));
    let (freed_ns, all_ns) = (
        freeing.iter().map(|cost| cost.saved_ns).sum::<f64>(),
        costs.iter().map(|cost| cost.saved_ns).sum::<f64>(),
    );
    let more = if costs.is_empty() { 0.0 } else { freed_ns / all_ns };
    if costs.is_empty() {
        costs = freeing;
    }
    let draft = |mut cost: Cost<'e, 'a>| {
        cost.point_at(evidence.selection, |piece| allocates(piece.row));
        let ns = cost.thread_ns(|_| true);
        cost.saved_ns *= 1.0 + more;
        let facts = [
            Some(format!("The allocator took {} of CPU time.", words::seconds(ns))),
            (more > 0.1).then(|| format!("Freeing took about {} more elsewhere.", words::seconds(ns * more))),
            sites(evidence, &cost),
        ];
        let advice = if cost.is_spread() {
            "The calls come from many places, so try a faster allocator (mimalloc, jemalloc) first; `whyslow --heap CMD` counts them by line."
        } else {
            "Allocate outside the loop and reuse the object, reserve capacity up front, or take small objects from an arena or the stack."
        };
        cost.explain(Gain::Work, "allocates and frees memory too often", facts, advice)
    };
    costs.into_iter().map(draft).collect()
}
