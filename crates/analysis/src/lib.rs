//! A profile in, a report out. No I/O, and nothing about Linux or terminals.
#![forbid(unsafe_code)]

mod annotate;
mod awaited;
mod call_tree;
mod calls;
mod counted;
pub mod diff;
mod estimate;
mod explanation;
mod findings;
pub mod fleet;
pub mod format;
mod functions;
mod kernel;
mod libraries;
mod library_calls;
mod measures;
mod overview;
mod ownership;
mod pauses;
mod places;
mod plumbing;
mod regions;
mod sampled;
mod selection;
mod stable_names;
mod summary;
mod system;
mod table;
#[cfg(test)]
mod test_profile;
mod topdown;
mod traces;
mod tree;
mod waits;
mod warnings;
mod windows;

pub use annotate::{
    AnnotatedInstruction, Annotation, Listing, Loop, ModelledEvents, annotate, annotate_hottest,
};
pub use call_tree::{CallNode, CallTree, Origin, TreeFunction};
pub use calls::{CallPair, CallRow, CallStep, Calls, FunctionTimes};
pub use counted::Counts;
pub use estimate::Estimate;
pub use explanation::Explanation;
pub use findings::{Finding, Findings, causes};
pub use functions::{FunctionRow, HotLine};
pub use kernel::KernelRow;
pub use library_calls::LibraryCall;
pub use measures::{Measure, MeasureKind, Weight, measures};
pub use overview::{Overview, overview};
pub use places::{Place, SourcePosition};
pub use regions::{RegionCounts, RegionRow, Tail, TailRow, check_regions};
pub use sampled::{
    ContendedLine, EventCount, EventFigures, EventRatio, EventRow, Events, LatencyBand, LevelShare, LineUser,
    RecordedBlock, RecordedBranch, RecordedPath, RecordedTotals, SampledAccess, SampledInstruction,
    SampledMemory, SampledView, Service, Sharing, find_event,
};
pub use selection::{Filter, Selection, matches};
pub use summary::{ProgramRow, Summary, ThreadRow};
pub use system::{Activity, OutsideLimit, Phase, Point, Series, System, Unit, series};
pub use table::{Key, Table, TableRow, Value, table};
pub use topdown::{Breakdown, FunctionTopDown, HotLoop, Node, Source, Sources, TopDown};
pub use traces::MissCounts;
pub use traces::{
    AccessRow, BlockRow, BranchRow, BurstStatistics, Mix, MixRow, PathRow, Ratio, Site, Throughput,
    TraceKind, TraceView, Trips, trace_view,
};
pub use tree::{Tree, TreeKind, TreeNode, tree};
pub use waits::WaitRow;
pub use warnings::FEW_SAMPLES;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no sampled function is called `{0}`. `whyslow report --by function` lists them")]
    NoSuchFunction(String),
    #[error(
        "the profile has no code for `{0}`: only user code that has samples of its own is kept. Try `whyslow report --callees`"
    )]
    NoCode(String),
    #[error("a profile of `{0}` does not say where time goes. Record without -e, or add cpu-clock")]
    NoTime(String),
    #[error("there are no traces to show: {0}")]
    NoTraces(String),
    #[error("there is no top-down analysis: {0}")]
    NoTopDown(String),
    #[error("no traced instruction is of the kind `{0}`; there are {1}")]
    NoSuchKind(String, String),
    #[error("the profile has no event `{0}`; it has {1}")]
    NoSuchEvent(String, String),
    #[error("no region is called `{0}`. `whyslow report --regions` lists them")]
    NoSuchRegion(String),
}

/// `part / whole`, or 0 where there is no whole.
fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// The entries, heaviest first, and in a repeatable order among equals.
fn heaviest_first<K: Ord>(weights: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut entries: Vec<_> = weights.into_iter().collect();
    entries.sort_by(|(key, weight), (other_key, other_weight)| {
        other_weight.cmp(weight).then_with(|| key.cmp(other_key))
    });
    entries
}
