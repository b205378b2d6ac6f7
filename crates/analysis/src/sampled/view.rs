//! The views that the processor's own records give.

use super::branch_records::{self, RecordedBlock, RecordedBranch};
use super::memory::{self, SampledMemory};
use super::paths::{self, RecordedPath};
use crate::Selection;

/// A view that traces and hardware samples can both give.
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
pub enum SampledView<'a> {
    Blocks(Vec<RecordedBlock<'a>>),
    Branches(Vec<RecordedBranch<'a>>),
    /// If there is an event, these are the paths that led to its samples.
    Paths(Vec<RecordedPath<'a>>, Option<&'a str>),
    Memory(Box<SampledMemory<'a>>),
}

/// `None` if no sample has what the view needs.
pub(crate) fn view<'a>(selection: &Selection<'a>, kind: TraceKind, limit: usize) -> Option<SampledView<'a>> {
    let records = || branch_records::BranchRecords::new(selection);
    Some(match kind {
        TraceKind::Mix => return None,
        TraceKind::Blocks => SampledView::Blocks(records()?.blocks(limit)?),
        TraceKind::Branches => SampledView::Branches(records()?.branches(None, limit)),
        TraceKind::Paths => {
            paths::view(selection, limit).map(|(paths, event)| SampledView::Paths(paths, event))?
        }
        TraceKind::Memory => SampledView::Memory(memory::view(selection, limit)?.into()),
    })
}
