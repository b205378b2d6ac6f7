//! What the samples of events show: counts and their ratios, branch records, and precise samples of memory accesses.

mod accesses;
mod annotation;
mod branch_records;
mod contention;
mod counts;
mod kept_code;
mod memory;
mod notes;
mod paths;
mod stalls;
mod top_down;
mod view;

pub(crate) use accesses::AccessSample;
pub use annotation::SampledInstruction;
pub(crate) use annotation::by_instruction;
pub use branch_records::{RecordedBlock, RecordedBranch, RecordedTotals};
pub use contention::{ContendedLine, LineUser, Sharing};
pub(crate) use contention::{line_of, samples_by_line, sharing};
pub(crate) use counts::Columns;
pub use counts::{EventFigures, EventRatio, EventRow, Events};
pub use memory::{LatencyBand, LevelShare, SampledAccess, SampledMemory, Service};
pub(crate) use notes::{skid_notes, warnings};
pub use paths::RecordedPath;
pub(crate) use stalls::{
    Basis, CodeUnit, EventSource, InstructionSamples, MISPREDICT_CYCLES, SampledStalls, stalls,
};
pub(crate) use view::view;
pub use view::{SampledView, TraceKind};
