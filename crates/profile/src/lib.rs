//! The facts that a recording holds, and the file that stores them. `docs/format.md` describes the layout.
#![forbid(unsafe_code)]

mod bounds;
mod calls;
mod chunk;
mod counted;
mod data;
mod event_columns;
mod events;
mod facts;
mod footprint;
mod locks;
mod model;
mod profile;
mod reader;
mod regions;
mod samples;
mod system;
mod traces;
mod upgrade;
mod wire;
mod work;
mod writer;

pub use calls::{CallPath, CallTimes, LeftAlone, Probes};
pub use chunk::MAGIC;
pub use counted::{CoreCounts, Counted, CountedNode};
pub use data::{Allocations, AllocatorCall, DataAccess, DataOrigin, Field, HeapUse};
pub use events::*;
pub use facts::*;
pub use locks::CriticalSection;
pub use model::*;
pub use profile::{Batch, Profile};
pub use reader::{Parts, ReadError, read, read_parts};
pub use regions::{RegionId, RegionInstance, RegionTotals};
pub use samples::{Sample, SampleMode};
pub use system::{Counter, CpuUse, Interval};
pub use traces::*;
pub use work::{Scans, Unit, Work};
pub use writer::Writer;
