//! What lookahead saw: counts and addresses, and nothing that memory held. The rules of `facts` apply.

use prost::{Enumeration, Message};

use crate::{LocationId, Modelled, ThreadId, Work};

pub type OperationId = u32;
pub type BlockId = u32;

/// A kind of instruction.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Operation {
    #[prost(string, tag = "1")]
    pub opcode: String,
    /// Such as `load` or `float-divide`.
    #[prost(string, tag = "2")]
    pub kind: String,
    /// 0 for scalar work.
    #[prost(uint32, tag = "3")]
    pub vector_bits: u32,
    #[prost(uint32, tag = "4")]
    pub flops: u32,
}

/// Instructions that ran together. Blocks from different bursts may overlap.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Block {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    /// One byte for each instruction.
    #[prost(bytes = "vec", tag = "2")]
    pub lengths: Vec<u8>,
    #[prost(uint32, repeated, tag = "3")]
    pub operations: Vec<OperationId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct TimeRange {
    #[prost(uint64, tag = "1")]
    pub start_ns: u64,
    #[prost(uint64, tag = "2")]
    pub end_ns: u64,
}

/// One pause of one thread, and the stretch of its future that was traced in it. Each list has the hottest entries.
#[derive(Clone, PartialEq, Message)]
pub struct Burst {
    #[prost(uint32, tag = "1")]
    pub thread: ThreadId,
    #[prost(message, required, tag = "2")]
    pub paused: TimeRange,
    /// When the thread ran, but recovering from the pause or slowed by being timed.
    #[prost(message, repeated, tag = "3")]
    pub disturbed: Vec<TimeRange>,
    /// Why the trace ends.
    #[prost(string, tag = "4")]
    pub end: String,
    #[prost(uint64, tag = "5")]
    pub instructions: u64,
    /// The start of the trace that `paths` and `accesses` cover.
    #[prost(uint64, tag = "6")]
    pub detailed_instructions: u64,
    /// The real thread's instructions per nanosecond of user time, if it could be timed.
    #[prost(double, optional, tag = "7")]
    pub rate: Option<f64>,
    /// How often the real thread was seen in a state that the trace predicted.
    #[prost(uint32, tag = "8")]
    pub confirmations: u32,
    #[prost(double, optional, tag = "9")]
    pub clock_hz: Option<f64>,
    /// Where the real thread was, at even steps in time over the traced stretch. Only some recordings have it.
    #[prost(uint32, repeated, tag = "10")]
    pub sampled: Vec<LocationId>,
    #[prost(message, repeated, tag = "11")]
    pub blocks: Vec<BlockCount>,
    #[prost(message, repeated, tag = "12")]
    pub branches: Vec<BranchCount>,
    #[prost(message, repeated, tag = "13")]
    pub paths: Vec<PathCount>,
    #[prost(message, repeated, tag = "14")]
    pub accesses: Vec<AccessCount>,
    /// If no CPU was free: the time after the pause in which the burst's work competed with the program.
    #[prost(message, optional, tag = "15")]
    pub competed: Option<TimeRange>,
    /// The thread's kernel time in the pause that went into following it through system calls.
    #[prost(uint64, tag = "16")]
    pub overhead_ns: u64,
    #[prost(message, optional, tag = "17")]
    pub modelled: Option<Modelled>,
    /// Those that the trace went through or ended in.
    #[prost(uint32, tag = "18")]
    pub system_calls: u32,
    /// The thread entered the kernel often while it was timed, so `rate` and `gauges` are per nanosecond of all CPU time.
    #[prost(bool, tag = "19")]
    pub includes_kernel: bool,
    /// What `rate` was taken from, if anything. Sums of these over many bursts give a better one.
    #[prost(message, repeated, tag = "20")]
    pub gauges: Vec<GaugeReading>,
    /// The trace served only to time the thread, and nothing else of it was kept.
    #[prost(bool, tag = "21")]
    pub is_only_timed: bool,
    #[prost(message, optional, tag = "22")]
    pub work: Option<Work>,
}

/// How fast a count that the program keeps moved, in a unit of no meaning that is the same for all its readings.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct GaugeReading {
    #[prost(uint32, tag = "1")]
    pub gauge: u32,
    /// In the trace.
    #[prost(float, tag = "2")]
    pub per_instruction: f32,
    /// In the running thread, just afterwards.
    #[prost(float, tag = "3")]
    pub per_ns: f32,
}

/// How much later a burst made the program. That is less than its pause if other threads got on with their work.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Delay {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint64, tag = "2")]
    pub lost_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct BlockCount {
    #[prost(uint32, tag = "1")]
    pub block: BlockId,
    #[prost(uint64, tag = "2")]
    pub executions: u64,
    #[prost(uint64, tag = "3")]
    pub bytes_loaded: u64,
    #[prost(uint64, tag = "4")]
    pub bytes_stored: u64,
}

/// A conditional branch, or an indirect jump or call.
#[derive(Clone, PartialEq, Message)]
pub struct BranchCount {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    #[prost(uint32, tag = "2")]
    pub operation: OperationId,
    #[prost(uint64, tag = "3")]
    pub taken: u64,
    #[prost(uint64, tag = "4")]
    pub not_taken: u64,
    /// The commonest, of an indirect branch only.
    #[prost(message, repeated, tag = "5")]
    pub targets: Vec<TargetCount>,
    /// If it closes a loop.
    #[prost(message, optional, tag = "6")]
    pub trips: Option<Trips>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct TargetCount {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    #[prost(uint64, tag = "2")]
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Trips {
    /// The visits to the loop that were traced from start to finish, and their iterations.
    #[prost(uint64, tag = "1")]
    pub visits: u64,
    #[prost(uint64, tag = "2")]
    pub iterations: u64,
    /// The most iterations of a visit that the trace cut off.
    #[prost(uint64, tag = "3")]
    pub longest_partial: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct PathCount {
    /// The start of each straight run on it.
    #[prost(uint32, repeated, tag = "1")]
    pub locations: Vec<LocationId>,
    /// In one pass.
    #[prost(uint64, tag = "2")]
    pub instructions: u64,
    #[prost(uint64, tag = "3")]
    pub executions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum AccessKind {
    Load = 0,
    Store = 1,
    Modify = 2,
}

/// One memory operand of an instruction.
#[derive(Clone, PartialEq, Message)]
pub struct AccessCount {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    #[prost(uint32, tag = "2")]
    pub operation: OperationId,
    #[prost(enumeration = "AccessKind", tag = "3")]
    pub kind: i32,
    #[prost(uint32, tag = "4")]
    pub size: u32,
    #[prost(uint64, tag = "5")]
    pub count: u64,
    /// The usual step in bytes; absent if the addresses are scattered.
    #[prost(sint64, optional, tag = "6")]
    pub stride: Option<i64>,
    /// Distinct cache lines.
    #[prost(uint64, tag = "7")]
    pub lines: u64,
    /// The bytes of those lines that any instruction touched.
    #[prost(uint64, tag = "8")]
    pub used_bytes: u64,
    #[prost(uint64, tag = "9")]
    pub misaligned: u64,
    #[prost(uint64, tag = "10")]
    pub line_splits: u64,
    #[prost(message, repeated, tag = "11")]
    pub ranges: Vec<DataRange>,
}

/// Process addresses that some of an operand's accesses fell in.
#[derive(Clone, PartialEq, Message)]
pub struct DataRange {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
    #[prost(uint64, tag = "3")]
    pub count: u64,
    /// The global variable or mapping that they are in.
    #[prost(string, tag = "4")]
    pub name: String,
}

impl Burst {
    /// The data that is used often enough for it to matter if another thread moves its line.
    pub fn frequent_ranges(&self) -> impl Iterator<Item = (&AccessCount, &DataRange)> {
        const RAREST: u64 = 300;
        let all =
            self.accesses.iter().flat_map(|access| access.ranges.iter().map(move |range| (access, range)));
        all.filter(|(_, range)| range.count.saturating_mul(RAREST) >= self.detailed_instructions)
    }

    pub(crate) fn locations(&self) -> impl Iterator<Item = LocationId> {
        let targets = self.branches.iter().flat_map(|branch| &branch.targets).map(|target| target.location);
        let in_lists = self.paths.iter().flat_map(|path| &path.locations).chain(&self.sampled).copied();
        let modelled = self.modelled.iter().flat_map(Modelled::locations);
        let units = self.work.iter().flat_map(|work| &work.units).map(|unit| unit.location);
        self.instructions_used()
            .map(|(location, _)| location)
            .chain(targets)
            .chain(in_lists)
            .chain(modelled)
            .chain(units)
    }

    pub(crate) fn instructions_used(&self) -> impl Iterator<Item = (LocationId, OperationId)> {
        let branches = self.branches.iter().map(|branch| (branch.location, branch.operation));
        branches.chain(self.accesses.iter().map(|access| (access.location, access.operation)))
    }
}
