//! A profile in, a report out. No I/O, and nothing about Linux or terminals.
#![forbid(unsafe_code)]

mod account;
mod allocations;
mod annotate;
mod builds;
mod call_tree;
mod calls;
mod counted;
mod decoding;
mod diagnose;
pub mod diff;
mod error;
mod estimate;
mod events;
mod explanation;
mod filter;
pub mod fleet;
mod folding;
pub mod format;
mod functions;
mod hot_code;
mod kernel;
mod libraries;
mod library_calls;
mod measures;
mod monitor;
mod objects;
mod overview;
mod ownership;
mod parallel;
mod pauses;
mod places;
mod plumbing;
mod ratio;
mod regions;
mod sampled;
mod scripts;
mod selection;
mod stable_names;
mod stacks;
mod summary;
mod system;
mod table;
mod tasks;
#[cfg(test)]
mod test_profile;
mod timebase;
mod topdown;
mod traces;
mod tree;
mod wait_bins;
mod waits;
mod wall_time;
mod warnings;
mod weights;
mod windows;

pub use account::AccountNode;
pub use allocations::{AllocationRow, Heap, HeapAmounts};
pub use annotate::{
    AnnotatedInstruction, Annotation, Listing, Loop, ModelledEvents, annotate, annotate_hottest,
};
pub use call_tree::{CallNode, CallTree, Origin, TreeFunction};
pub use calls::{CallPair, CallRow, CallStep, Calls, FunctionTimes};
pub use counted::Counts;
pub use diagnose::{Cause, Data, Finding, Findings, Innermost, RunningCode, Speedup};
pub use error::Error;
pub use estimate::Estimate;
pub use events::{EventCount, find_event};
pub use explanation::{Activity, Explanation};
pub use filter::{Filter, matches};
pub use folding::without_plumbing;
pub use functions::{FunctionRow, HotLine};
pub use kernel::{KernelEntry, KernelRow};
pub use library_calls::LibraryCall;
pub use measures::{HeapFigure, Measure, MeasureKind, Weight, measures};
pub use monitor::{Point, Series, Unit, series};
pub use objects::{Allocated, Layout, ObjectRow};
pub use overview::{Extent, Overview, overview, overview_to};
pub use parallel::beside;
pub use places::{Place, Site, SourcePosition};
pub use ratio::{FEW_SAMPLES, Ratio};
pub use regions::{RegionCounts, RegionRow, Tail, TailRow, check_regions};
pub use sampled::{
    ContendedLine, EventFigures, EventRatio, EventRow, Events, LatencyBand, LevelShare, LineUser,
    RecordedBlock, RecordedBranch, RecordedPath, RecordedTotals, SampledAccess, SampledInstruction,
    SampledMemory, SampledView, Service, Sharing, TraceKind,
};
pub use scripts::ScriptLine;
pub use selection::Selection;
pub use summary::{CommandRow, ProgramRow, Summary, ThreadRow};
pub use system::{OutsideLimit, Phase, System};
pub use table::{Key, Table, TableRow, Value, table};
pub use topdown::{Breakdown, Node, Source, Sources};
pub use traces::{
    AccessRow, BlockRow, BranchRow, BurstStatistics, Mix, MixRow, PathRow, Throughput, TraceView, Trips,
    trace_view,
};
pub use traces::{FunctionTopDown, HotLoop, MissCounts, RoofPoint, Roofline, TopDown, Vectorizing};
pub use tree::{Tree, TreeKind, TreeNode, tree};
pub use waits::WaitRow;
use weights::{heaviest_first, share};
