//! Samples that a hardware or kernel event triggered, with what the processor attached to them. The rules of `facts`
//! apply. They are kept apart from the timer's samples, so that a count is never taken for time.

use prost::{Enumeration, Message};

use crate::{AccessKind, LocationId, SampleMode, StackId, ThreadId};

pub type EventId = u32;
pub type DataNameId = u32;

/// What an event counts, whatever this processor calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum EventRole {
    Other = 0,
    /// Nanoseconds on a CPU.
    Clock = 1,
    Cycles = 2,
    Instructions = 3,
    Branches = 4,
    BranchMisses = 5,
    CacheReferences = 6,
    /// Of the last level, on most processors.
    CacheMisses = 7,
    L1Loads = 8,
    L1LoadMisses = 9,
    TlbMisses = 10,
    CodeMisses = 11,
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    /// An event is described once more, in full, when its recording ends.
    #[prost(uint32, tag = "1")]
    pub id: EventId,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(enumeration = "EventRole", tag = "3")]
    pub role: i32,
    /// The count between samples. Absent if it was adjusted all along to hold a rate.
    #[prost(uint64, optional, tag = "4")]
    pub period: Option<u64>,
    /// Its branch records have every taken branch, so the code between two of them ran straight through.
    #[prost(bool, tag = "5")]
    pub has_all_branches: bool,
    /// The share of the time in which it had a counter, if that is known.
    #[prost(double, optional, tag = "6")]
    pub coverage: Option<f64>,
    #[prost(bool, tag = "7")]
    pub excludes_user: bool,
    #[prost(bool, tag = "8")]
    pub excludes_kernel: bool,
    /// whyslow chose it, to find causes with.
    #[prost(bool, tag = "9")]
    pub is_automatic: bool,
    /// If it is there for the metrics, the number that their formulas know it by.
    #[prost(uint32, optional, tag = "10")]
    pub term: Option<u32>,
    /// It misbehaved, as a warning says, so its samples are left out when the profile is read.
    #[prost(bool, tag = "11")]
    pub is_dropped: bool,
    /// It works, and happened too seldom for a sample.
    #[prost(bool, tag = "12")]
    pub is_quiet: bool,
}

/// A figure that follows from the counts of events, such as a share of the top-down tree.
#[derive(Clone, PartialEq, Message)]
pub struct Metric {
    #[prost(string, tag = "1")]
    pub name: String,
    /// In the notation of perf's metrics, in which `e3` is the count of the event whose `term` is 3.
    #[prost(string, tag = "2")]
    pub formula: String,
}

/// How far a sample may lie from the instruction that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skid {
    /// Some way past it.
    Unbounded = 0,
    /// On whichever instruction ran next.
    OneInstruction = 1,
    /// It was on the next one, and has been moved back.
    Corrected = 2,
    None = 3,
    /// No sample of the event's own: its count since the last, read when another event of its group took one.
    ReadAlong = 4,
}

impl Skid {
    pub const ALL: [Self; 5] =
        [Self::Unbounded, Self::OneInstruction, Self::Corrected, Self::None, Self::ReadAlong];
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventSample {
    pub time_ns: u64,
    /// How many events it stands for.
    pub count: u64,
    /// More than 1 if several of a long perf.data file were folded into it. A stored profile never has such a sample.
    pub samples: u32,
    pub event: EventId,
    pub thread: ThreadId,
    pub stack: StackId,
    pub cpu: u32,
    pub mode: SampleMode,
    pub truncated: bool,
    pub skid: Skid,
    pub detail: Option<Box<SampleDetail>>,
}

/// When each thread ran, in a profile whose folded samples tell that only roughly.
#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    pub bin_ns: u64,
    /// In order of time, and with no stacks. Each is the sum of one thread's in one bin, at the time of the last.
    pub samples: Vec<EventSample>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SampleDetail {
    pub access: Option<MemoryAccess>,
    /// Oldest first.
    pub branches: Box<[TakenBranch]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TakenBranch {
    pub from: LocationId,
    pub to: LocationId,
    /// Since the branch before it. 0 if the processor does not say.
    pub cycles: u16,
    /// `None` if the processor does not say.
    pub mispredicted: Option<bool>,
    /// It ran only in speculation that was thrown away.
    pub wrong_path: bool,
}

/// What served an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum MemoryLevel {
    Unknown = 0,
    L1 = 1,
    /// A miss to the same line was already under way.
    FillBuffer = 2,
    L2 = 3,
    L3 = 4,
    /// Another core's cache, or a level past the third.
    OtherCache = 5,
    Memory = 6,
    /// A device, or memory that is never cached.
    Device = 7,
    /// Known only to have missed the first level.
    PastL1 = 8,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct MemoryAccess {
    /// A process address. 0 if unknown.
    #[prost(uint64, tag = "1")]
    pub address: u64,
    /// The global variable or mapping that it is in.
    #[prost(uint32, tag = "2")]
    pub data: DataNameId,
    #[prost(enumeration = "AccessKind", optional, tag = "3")]
    pub kind: Option<i32>,
    #[prost(uint32, optional, tag = "4")]
    pub latency_cycles: Option<u32>,
    #[prost(enumeration = "MemoryLevel", tag = "5")]
    pub level: i32,
    /// Served by another NUMA node.
    #[prost(bool, tag = "6")]
    pub remote: bool,
    /// Taken from a core that had written to the line.
    #[prost(bool, tag = "7")]
    pub contended: bool,
    /// Whether it missed every level of the TLB.
    #[prost(bool, optional, tag = "8")]
    pub tlb_miss: Option<bool>,
    #[prost(bool, tag = "9")]
    pub locked: bool,
    /// It waited for an earlier store whose data could not be forwarded.
    #[prost(bool, tag = "10")]
    pub blocked_by_store: bool,
}

impl EventSample {
    pub const UNKNOWN_CPU: u32 = u32::MAX;
    /// Minutes' worth of cycles. Anything more is damage, and could overflow a sum.
    pub const MAX_COUNT: u64 = 1 << 40;

    pub fn is_own(&self) -> bool {
        self.skid != Skid::ReadAlong
    }

    pub fn access(&self) -> Option<&MemoryAccess> {
        self.detail.as_ref()?.access.as_ref()
    }

    pub fn branches(&self) -> &[TakenBranch] {
        self.detail.as_ref().map_or(&[], |detail| &detail.branches)
    }
}
