//! The views of the traces that a user can ask for.

use std::collections::BTreeSet;

use super::{AccessRow, BlockRow, BranchRow, Mix, PathRow, Traces};
use crate::{Error, SampledView, Selection, TraceKind, sampled};

/// Each list is hottest first.
#[derive(Clone, Debug, PartialEq)]
pub enum TraceView<'a> {
    Mix(Box<Mix>),
    Blocks(Vec<BlockRow<'a>>),
    Branches(Vec<BranchRow<'a>>),
    Paths(Vec<PathRow<'a>>),
    Memory(Vec<AccessRow<'a>>),
    /// Any of the last four, from the processor's own records.
    Sampled(SampledView<'a>),
}

pub fn trace_view<'a>(
    selection: &Selection<'a>,
    kind: TraceKind,
    limit: usize,
) -> Result<TraceView<'a>, Error> {
    let filter = &selection.filter;
    let asks_for_samples = filter.event.is_some() || filter.least_latency.is_some();
    let Some(traces) = Traces::new(selection).filter(|_| !asks_for_samples) else {
        return sampled_view(selection, kind, limit);
    };
    let kinds: BTreeSet<_> =
        selection.profile.operations.iter().map(|operation| operation.kind.as_str()).collect();
    if let Some(unknown) = selection.filter.kinds.iter().find(|kind| !kinds.contains(kind.as_str())) {
        return Err(Error::NoSuchKind(unknown.clone(), Vec::from_iter(kinds).join(", ")));
    }
    Ok(match kind {
        TraceKind::Mix => TraceView::Mix(Box::new(traces.mix_of(&traces.whole(), limit))),
        TraceKind::Blocks => TraceView::Blocks(traces.blocks(limit)),
        TraceKind::Branches => TraceView::Branches(traces.branches_of(&traces.whole(), limit)),
        TraceKind::Paths => TraceView::Paths(traces.paths(limit)),
        TraceKind::Memory => TraceView::Memory(traces.accesses_of(&traces.whole(), limit)),
    })
}

fn sampled_view<'a>(
    selection: &Selection<'a>,
    kind: TraceKind,
    limit: usize,
) -> Result<TraceView<'a>, Error> {
    let (kinds, lack): (&[&str], _) = match kind {
        TraceKind::Mix => (&[], ""),
        TraceKind::Memory => {
            (&["atomic", "load", "store"], "no sample has a memory access (`record --mem` takes those)")
        }
        TraceKind::Branches => {
            (&["branch", "call", "return"], "no sample has branch records (`record -b` takes those)")
        }
        _ => {
            (&["branch", "call", "return"], "no sample has records of all branches (`record -b` takes those)")
        }
    };
    let view = sampled::view(selection, kind, limit).ok_or_else(|| {
        Error::NoTraces(match selection.bursts().next() {
            Some(_) if lack.is_empty() => "only lookahead shows the mix; leave out --event".into(),
            Some(_) => lack.into(),
            None if lack.is_empty() || selection.profile.events.is_empty() => why_none(selection),
            None => format!("{lack}, and {}", why_none(selection)),
        })
    })?;
    match selection.filter.kinds.iter().find(|kind| !kinds.contains(&kind.as_str())) {
        Some(unknown) => Err(Error::NoSuchKind(unknown.clone(), kinds.join(", "))),
        None => Ok(TraceView::Sampled(view)),
    }
}

/// Why the selection has no burst.
pub(crate) fn why_none(selection: &Selection) -> String {
    match selection.profile.totals.without_lookahead.as_str() {
        _ if !selection.profile.bursts.is_empty() => "no burst is of the selected threads and times".into(),
        "" => "the program ran too briefly for lookahead to take a burst".into(),
        why => why.into(),
    }
}
