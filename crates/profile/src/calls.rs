//! What the probes of `whyslow calls` counted. The rules of `facts` apply.
//!
//! Each path also has one sample for its own time on a CPU and one wait for the rest, which every other view reads.

use prost::Message;

use crate::{LocationId, ModuleId, StackId, ThreadId};

/// All the calls that one thread made along one sequence of callers. Times are without the probes' cost.
///
/// A recursive call has a path of its own, but what it calls in turn is listed under the function's outermost call.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct CallPath {
    #[prost(uint32, tag = "1")]
    pub thread: ThreadId,
    /// Its locations are the first instructions of functions.
    #[prost(uint32, tag = "2")]
    pub stack: StackId,
    /// 0 for a call that began before a fork.
    #[prost(uint64, tag = "3")]
    pub count: u64,
    /// Wall time outside other probed functions.
    #[prost(uint64, tag = "4")]
    pub self_ns: u64,
    /// From entry to return, of the calls that no other call of the same function enclosed.
    #[prost(uint64, tag = "5")]
    pub total_ns: u64,
    /// The parts of those two that were spent off the CPU.
    #[prost(uint64, tag = "6")]
    pub wait_ns: u64,
    #[prost(uint64, tag = "7")]
    pub total_wait_ns: u64,
    /// What was taken out of `self_ns` for the probes.
    #[prost(uint64, tag = "8")]
    pub probe_ns: u64,
    /// There were too many paths, so only the nearest caller was kept.
    #[prost(bool, tag = "9")]
    pub truncated: bool,
}

/// How long the single calls of one function took, in all threads.
#[derive(Clone, PartialEq, Message)]
pub struct CallTimes {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    /// Both are absent if its calls were counted and not timed.
    #[prost(uint64, optional, tag = "2")]
    pub median_ns: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub slowest_ns: Option<u64>,
    /// A library's function that is also called from libraries, or through a pointer. Those calls are not counted.
    #[prost(bool, tag = "4")]
    pub may_miss_calls: bool,
}

/// A function that was chosen, and could not be patched safely.
#[derive(Clone, PartialEq, Message)]
pub struct LeftAlone {
    #[prost(uint32, tag = "1")]
    pub module: ModuleId,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub reason: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Probes {
    /// What they add to one call, as measured inside the program.
    #[prost(double, tag = "1")]
    pub cost_ns: f64,
    /// How many functions had one, called or not.
    #[prost(uint64, tag = "2")]
    pub functions: u64,
    #[prost(message, repeated, tag = "3")]
    pub left_alone: Vec<LeftAlone>,
    #[prost(message, repeated, tag = "4")]
    pub times: Vec<CallTimes>,
}
