//! Everything in a profile but its samples. Each type is a protobuf message, so tags are never reused or changed.
//!
//! An id is a position in a table, counted across the whole file. Times are nanoseconds since recording began.

use prost::{Enumeration, Message};

use crate::{Block, Burst, Delay, Event, Metric, Operation};

pub type ModuleId = u32;
pub type LocationId = u32;
pub type FunctionId = u32;
pub type FileId = u32;
pub type ThreadId = u32;
/// One more than the position of the stack's innermost node, so that 0 can be the empty stack.
pub type StackId = u32;

pub const EMPTY_STACK: StackId = 0;
/// The function, and the module, that kernel time goes to where the kernel cannot be sampled.
pub const KERNEL_NAME: &str = "[kernel]";
/// The function, module and thread that time goes to if the kernel accounted for it and no sample saw it.
pub const UNSAMPLED_NAME: &str = "[unsampled]";
/// The function that stands for user code that ran just before a kernel entry, where stops could not land.
pub const NEAR_KERNEL_NAME: &str = "[near kernel entry]";
/// The function that the time of `--heap`'s own code in the program goes to.
pub const HEAP_TRACKING_NAME: &str = "[heap tracking]";
/// Of a cache line, on every core that whyslow models.
pub const LINE_BYTES: u64 = 64;

/// New facts, to be added to those before them.
#[derive(Clone, PartialEq, Message)]
pub struct Facts {
    /// Each is a new event, or replaces the one with its id.
    #[prost(message, repeated, tag = "40")]
    pub events: Vec<Event>,
    #[prost(string, repeated, tag = "41")]
    pub data_names: Vec<String>,
    #[prost(message, repeated, tag = "42")]
    pub metrics: Vec<Metric>,
    #[prost(message, optional, tag = "1")]
    pub run: Option<Run>,
    /// Replaces the earlier totals.
    #[prost(message, optional, tag = "2")]
    pub totals: Option<Totals>,
    #[prost(message, optional, tag = "30")]
    pub counted: Option<crate::Counted>,
    #[prost(message, repeated, tag = "3")]
    pub modules: Vec<Module>,
    /// Each is a new thread, or replaces the one with its id.
    #[prost(message, repeated, tag = "4")]
    pub threads: Vec<Thread>,
    #[prost(message, repeated, tag = "5")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "6")]
    pub stacks: Vec<StackNode>,
    #[prost(string, repeated, tag = "7")]
    pub files: Vec<String>,
    #[prost(message, repeated, tag = "8")]
    pub functions: Vec<Function>,
    #[prost(message, repeated, tag = "9")]
    pub symbols: Vec<Symbol>,
    #[prost(message, repeated, tag = "10")]
    pub waits: Vec<Wait>,
    #[prost(message, repeated, tag = "11")]
    pub code: Vec<Code>,
    #[prost(message, repeated, tag = "12")]
    pub source: Vec<SourceLine>,
    /// What the recorder could not do, in words for the user.
    #[prost(string, repeated, tag = "13")]
    pub warnings: Vec<String>,
    /// Source files that may have changed since a binary was built from them. Readers drop any text of theirs.
    #[prost(uint32, repeated, tag = "14")]
    pub edited_files: Vec<FileId>,
    /// Source files that were looked for and not found.
    #[prost(uint32, repeated, tag = "110")]
    pub missing_files: Vec<FileId>,
    #[prost(message, repeated, tag = "15")]
    pub operations: Vec<Operation>,
    #[prost(message, repeated, tag = "16")]
    pub blocks: Vec<Block>,
    /// In order of time. Their pauses do not overlap.
    #[prost(message, repeated, tag = "17")]
    pub bursts: Vec<Burst>,
    #[prost(message, repeated, tag = "18")]
    pub delays: Vec<Delay>,
    #[prost(message, repeated, tag = "19")]
    pub data_accesses: Vec<crate::DataAccess>,
    #[prost(message, repeated, tag = "20")]
    pub data_origins: Vec<crate::DataOrigin>,
    #[prost(message, repeated, tag = "21")]
    pub allocator_calls: Vec<crate::AllocatorCall>,
    #[prost(message, optional, tag = "22")]
    pub heap: Option<crate::HeapUse>,
    #[prost(message, repeated, tag = "23")]
    pub critical_sections: Vec<crate::CriticalSection>,
    #[prost(message, repeated, tag = "60")]
    pub intervals: Vec<crate::Interval>,
    #[prost(message, optional, tag = "61")]
    pub probes: Option<crate::Probes>,
    #[prost(message, repeated, tag = "62")]
    pub call_paths: Vec<crate::CallPath>,
    /// The names of regions.
    #[prost(string, repeated, tag = "63")]
    pub regions: Vec<String>,
    #[prost(message, repeated, tag = "64")]
    pub instances: Vec<crate::RegionInstance>,
    #[prost(message, repeated, tag = "65")]
    pub region_totals: Vec<crate::RegionTotals>,
    /// When the program had paused the recording.
    #[prost(message, repeated, tag = "66")]
    pub unrecorded: Vec<crate::TimeRange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Arch {
    X86_64 = 0,
    Aarch64 = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Target {
    Command = 0,
    Processes = 1,
    System = 2,
    Cgroup = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Sampler {
    /// perf_event's timer, in user and kernel code.
    Perf = 0,
    /// perf_event's timer in user code, with ptrace stops to place kernel time.
    PerfUser = 1,
    Ptrace = 2,
    /// Another program, which wrote a perf.data file.
    PerfData = 3,
    /// `whyslow calls`: each sample is all the CPU time of one call path, and has no time of its own.
    Probes = 4,
}

/// What was recorded, where and how.
#[derive(Clone, PartialEq, Message)]
pub struct Run {
    #[prost(string, repeated, tag = "1")]
    pub command: Vec<String>,
    #[prost(enumeration = "Target", tag = "2")]
    pub target: i32,
    #[prost(enumeration = "Sampler", tag = "3")]
    pub sampler: i32,
    /// The time between samples. Where that varies, this is the longest, and the run is written again when it grows.
    #[prost(uint64, tag = "4")]
    pub period_ns: u64,
    #[prost(uint64, tag = "5")]
    pub started_unix_s: u64,
    #[prost(enumeration = "Arch", tag = "6")]
    pub arch: i32,
    #[prost(uint32, tag = "7")]
    pub cpus: u32,
    #[prost(string, tag = "8")]
    pub cpu_model: String,
    #[prost(string, tag = "9")]
    pub kernel: String,
    #[prost(string, tag = "10")]
    pub whyslow_version: String,
    /// The user's, such as `host`, `service` and `version`.
    #[prost(btree_map = "string, string", tag = "80")]
    pub labels: std::collections::BTreeMap<String, String>,
    /// For a window of a continuous recording, the share of all time that such windows cover.
    #[prost(double, optional, tag = "81")]
    pub duty_share: Option<f64>,
}

/// The run so far. It is written as the run goes, so that a cut file has one too.
#[derive(Clone, PartialEq, Message)]
pub struct Totals {
    #[prost(uint64, tag = "1")]
    pub wall_ns: u64,
    /// By the kernel's accounting, where that covers the same processes and time as the samples.
    #[prost(uint64, optional, tag = "2")]
    pub user_ns: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub system_ns: Option<u64>,
    #[prost(int32, optional, tag = "4")]
    pub exit_code: Option<i32>,
    #[prost(int32, optional, tag = "5")]
    pub exit_signal: Option<i32>,
    #[prost(uint64, tag = "6")]
    pub lost_samples: u64,
    #[prost(bool, tag = "7")]
    pub waits_measured: bool,
    /// Set in the last totals of a recording that ended properly.
    #[prost(bool, tag = "8")]
    pub finished: bool,
    /// Why lookahead took no bursts, or no more of them. Empty if nothing kept it from doing so.
    #[prost(string, tag = "9")]
    pub without_lookahead: String,
    /// With `--repeat`, how many runs of the command have been started. Everything else is their sum.
    #[prost(uint32, optional, tag = "10")]
    pub runs: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum ModuleKind {
    /// An executable, a library or the vDSO. Addresses are the file's own.
    File = 0,
    /// The kernel and its modules. Addresses are offsets from the start of its code.
    Kernel = 1,
    /// Code made at run time, or memory that we know nothing about. Addresses are the process's.
    Generated = 2,
    /// Frames that stand for kernel work that was not sampled: a system call or a page fault.
    KernelEntry = 3,
    /// A file that a perf.data names, and that was not found. Addresses are offsets in it.
    Absent = 4,
}

#[derive(Clone, PartialEq, Message)]
pub struct Module {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(bytes = "vec", tag = "3")]
    pub build_id: Vec<u8>,
    #[prost(enumeration = "ModuleKind", tag = "4")]
    pub kind: i32,
}

impl Module {
    /// The name of the module that holds all code from just-in-time compilers.
    pub const JIT_NAME: &str = "[jit]";
    /// The modules of the functions that were read from a runtime, each with its language.
    pub const SCRIPTS: [(&str, &str); 3] =
        [("[python]", "Python"), ("[javascript]", "JavaScript"), ("[java]", "Java")];

    pub fn language(&self) -> Option<&'static str> {
        Self::SCRIPTS
            .iter()
            .find(|(name, _)| self.kind() == ModuleKind::Generated && self.name == *name)
            .map(|(_, language)| *language)
    }

    pub fn is_compiled_at_run_time(&self) -> bool {
        self.kind() == ModuleKind::Generated && self.name == Self::JIT_NAME || self.language().is_some()
    }

    pub fn is_kernel(&self) -> bool {
        matches!(self.kind(), ModuleKind::Kernel | ModuleKind::KernelEntry)
    }
}

/// A thread running one program: exec starts a new one with the same ids.
#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub id: ThreadId,
    #[prost(int32, tag = "2")]
    pub pid: i32,
    #[prost(int32, tag = "3")]
    pub tid: i32,
    #[prost(string, tag = "4")]
    pub name: String,
    #[prost(string, tag = "5")]
    pub process_name: String,
    /// The source files that its process's command line names. The other arguments may be secrets, and are not kept.
    #[prost(string, tag = "6")]
    pub sources: String,
}

/// A place in code. For a caller it lies inside the call instruction.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub module: ModuleId,
    #[prost(uint64, tag = "2")]
    pub address: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct StackNode {
    #[prost(uint32, tag = "1")]
    pub caller: StackId,
    #[prost(uint32, tag = "2")]
    pub location: LocationId,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Function {
    #[prost(uint32, tag = "1")]
    pub module: ModuleId,
    #[prost(string, tag = "2")]
    pub name: String,
    /// No symbol was found, and the name was made up from an address.
    #[prost(bool, tag = "3")]
    pub unnamed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Frame {
    #[prost(uint32, tag = "1")]
    pub function: FunctionId,
    #[prost(uint32, optional, tag = "2")]
    pub file: Option<FileId>,
    /// 0 if unknown.
    #[prost(uint32, tag = "3")]
    pub line: u32,
}

/// The source-level meaning of a location. It replaces any earlier one.
#[derive(Clone, PartialEq, Message)]
pub struct Symbol {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    /// Innermost first. The last is the function as compiled; the others were inlined into it.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum WaitKind {
    Blocked = 0,
    /// Ready to run, with no CPU free.
    Runnable = 1,
}

/// What kind of thing a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Awaited {
    /// Only in a file: the reader takes the kind from the reason.
    Unstated = 0,
    Cpu = 1,
    /// A lock, a condition or a join.
    Thread = 2,
    Child = 3,
    /// A signal, a semaphore or a file's lock.
    Process = 4,
    Page = 5,
    /// For written data to reach the disk.
    Sync = 6,
    File = 7,
    Timer = 8,
    /// In an event loop, which also holds the program's timers.
    Events = 9,
    Other = 10,
    /// For its turn to run Python code.
    InterpreterLock = 11,
}

impl Awaited {
    pub fn is_disk(self) -> bool {
        matches!(self, Self::Sync | Self::File)
    }

    /// Whether what it waits for is itself part of the profile.
    pub fn is_in_program(self) -> bool {
        matches!(self, Self::Thread | Self::Child | Self::InterpreterLock)
    }
}

/// Time that a thread spent off the CPU, between `start_ns` and `end_ns`.
#[derive(Clone, PartialEq, Message)]
pub struct Wait {
    #[prost(uint32, tag = "1")]
    pub thread: ThreadId,
    #[prost(enumeration = "WaitKind", tag = "2")]
    pub kind: i32,
    #[prost(uint64, tag = "3")]
    pub start_ns: u64,
    #[prost(uint64, tag = "4")]
    pub end_ns: u64,
    #[prost(uint64, tag = "5")]
    pub waited_ns: u64,
    #[prost(uint32, tag = "6")]
    pub stack: StackId,
    #[prost(bool, tag = "7")]
    pub truncated: bool,
    /// What it waited for, in words.
    #[prost(string, tag = "8")]
    pub reason: String,
    #[prost(enumeration = "Awaited", tag = "9")]
    pub awaited: i32,
    /// The thread that the awaited mutex named as its owner.
    #[prost(uint32, optional, tag = "10")]
    pub owner: Option<ThreadId>,
    /// For goroutines, the most that waited here at once. 0 for a thread.
    #[prost(uint32, tag = "11")]
    pub waiters: u32,
}

/// One contiguous range of a hot function's machine code.
#[derive(Clone, PartialEq, Message)]
pub struct Code {
    #[prost(uint32, tag = "1")]
    pub function: FunctionId,
    #[prost(uint64, tag = "2")]
    pub address: u64,
    #[prost(bytes = "vec", tag = "3")]
    pub bytes: Vec<u8>,
    /// In order of offset. Each lasts until the next.
    #[prost(message, repeated, tag = "4")]
    pub spans: Vec<CodeSpan>,
    /// The names of the places outside this range that it calls or jumps to.
    #[prost(message, repeated, tag = "5")]
    pub targets: Vec<Label>,
    /// The compiler, its version and its options for code generation, as far as the debug information has them.
    #[prost(string, tag = "6")]
    pub producer: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct CodeSpan {
    #[prost(uint32, tag = "1")]
    pub offset: u32,
    /// As in `Symbol`.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Label {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}

/// The text of a line of hot source, as it was while recording.
#[derive(Clone, PartialEq, Message)]
pub struct SourceLine {
    #[prost(uint32, tag = "1")]
    pub file: FileId,
    #[prost(uint32, tag = "2")]
    pub line: u32,
    #[prost(string, tag = "3")]
    pub text: String,
}
