//! The views of the traces that a user can ask for.

use std::collections::BTreeSet;

use super::{AccessRow, BlockRow, BranchRow, Mix, PathRow, Traces};
use crate::{Error, Selection};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceKind {
    Mix,
    Blocks,
    Branches,
    Paths,
    Memory,
}

/// Each list is hottest first.
#[derive(Clone, Debug, PartialEq)]
pub enum TraceView<'a> {
    Mix(Box<Mix>),
    Blocks(Vec<BlockRow<'a>>),
    Branches(Vec<BranchRow<'a>>),
    Paths(Vec<PathRow<'a>>),
    Memory(Vec<AccessRow<'a>>),
}

pub fn trace_view<'a>(
    selection: &Selection<'a>,
    kind: TraceKind,
    limit: usize,
) -> Result<TraceView<'a>, Error> {
    let traces = Traces::new(selection).ok_or_else(|| Error::NoTraces(why_none(selection)))?;
    let kinds: BTreeSet<_> =
        selection.profile.operations.iter().map(|operation| operation.kind.as_str()).collect();
    if let Some(unknown) = selection.filter.kinds.iter().find(|kind| !kinds.contains(kind.as_str())) {
        return Err(Error::NoSuchKind(unknown.clone(), Vec::from_iter(kinds).join(", ")));
    }
    Ok(match kind {
        TraceKind::Mix => TraceView::Mix(Box::new(traces.mix_of(None, limit))),
        TraceKind::Blocks => TraceView::Blocks(traces.blocks(limit)),
        TraceKind::Branches => TraceView::Branches(traces.branches_of(None, limit)),
        TraceKind::Paths => TraceView::Paths(traces.paths(limit)),
        TraceKind::Memory => TraceView::Memory(traces.accesses_of(None, limit)),
    })
}

/// Why the selection has no burst.
pub(crate) fn why_none(selection: &Selection) -> String {
    match selection.profile.totals.without_lookahead.as_str() {
        _ if !selection.profile.bursts.is_empty() => "no burst is of the selected threads and times".into(),
        "" => "the program ran too briefly for lookahead to take a burst".into(),
        why => why.into(),
    }
}
