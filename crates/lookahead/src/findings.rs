//! What goes into a burst and what comes out, on every architecture.

use std::ops::Range;
use std::time::Duration;

use iced_x86::Mnemonic;
use whyslow_sys::procfs::Mapping;

#[derive(Clone, Copy, Debug)]
pub struct BurstLimits {
    pub instructions: u64,
    /// From the thread's stop until it is let go.
    pub pause: Duration,
    /// For how long the trace may go on after that.
    pub aftermath: Duration,
}

/// Why a trace ends where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    InstructionLimit,
    TimeLimit,
    /// The last instruction is a system call with this number.
    SystemCall(u64),
    /// The real thread received a signal, stopped or exited while the burst followed it.
    ThreadEvent,
    /// The next instruction is one that the engine does not run.
    Unsupported(Mnemonic),
    /// The next block touches memory that is unmapped or that the kernel will not copy.
    UnreadableMemory,
    /// The real thread may have changed what comes next before it could be copied.
    StaleMemory,
    /// The next block raised this signal, as it will in the real thread.
    Fault(i32),
    /// The space for the trace, the copied pages or the translated code ran out.
    BufferFull,
    /// The worker died or hung. The next burst starts another.
    WorkerLost,
}

impl End {
    /// A short, stable name to count bursts by.
    pub fn reason(self) -> String {
        match self {
            End::InstructionLimit => "instruction limit".into(),
            End::TimeLimit => "time limit".into(),
            End::SystemCall(_) => "system call".into(),
            End::ThreadEvent => "signal or exit".into(),
            End::Unsupported(mnemonic) => format!("unsupported instruction {mnemonic:?}").to_lowercase(),
            End::UnreadableMemory => "unreadable memory".into(),
            End::StaleMemory => "memory changed".into(),
            End::Fault(_) => "fault".into(),
            End::BufferFull => "buffer full".into(),
            End::WorkerLost => "worker lost".into(),
        }
    }
}

/// How the real thread is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// By perf_event where the kernel allows it, and otherwise by ptrace.
    Best,
    PtraceOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateMethod {
    /// Register states, sampled just after the pause, that occur once in the trace.
    Landmarks,
    /// The same with ptrace stops for samples. Time in page faults counts as user time.
    StopLandmarks,
    /// The progress of a loop counter between timer samples, times the instructions per step in the trace.
    Counter,
    /// The same for counts that can be read from outside: words in memory, and the kernel's counts of calls.
    Gauges,
}

/// How fast the real thread ran. One burst's rate is noisy, so reports average many.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// Instructions per nanosecond of user time, or of all CPU time if it `includes_kernel`.
    pub per_ns: f64,
    pub includes_kernel: bool,
    pub method: RateMethod,
}

/// How fast one of the thread's own counts moved, in a unit that is the same for all its readings and means nothing else.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GaugeReading {
    pub gauge: u32,
    /// In the trace.
    pub per_instruction: f64,
    /// In the running thread.
    pub per_ns: f64,
}

/// Times are nanoseconds on `CLOCK_MONOTONIC`.
#[derive(Clone, Debug)]
pub struct Burst {
    pub end: End,
    /// The length of the trace. A `rep` instruction counts once.
    pub instructions: u64,
    /// The next burst will be taken another way, and is likely to give a much longer trace.
    pub is_stunted: bool,
    /// The system calls across which the real thread was followed.
    pub system_calls: u32,
    /// The data pages that the trace touches.
    pub pages: usize,
    /// How often the real thread was seen in a state that the trace predicted: at a landmark or a system call.
    /// A trace with none is unproven, though not therefore wrong.
    pub confirmations: u32,
    pub rate: Option<Rate>,
    pub gauges: Vec<GaugeReading>,
    /// The thread has met a denormal number at some time, and does not flush them to zero.
    pub met_denormals: bool,
    /// The process's, just after the burst.
    pub mappings: Vec<Mapping>,
    /// From the thread's stop until it was about to run freely again.
    pub paused: Range<u64>,
    /// When the thread ran, but recovering from the pause or slowed by being timed.
    pub disturbed: Vec<Range<u64>>,
}

/// The most that one core does in a cycle. A fused multiply-add counts twice, and vectors are of 32-bit lanes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peaks {
    pub scalar_flops: f64,
    pub vector_flops: f64,
    pub vector_integer_operations: f64,
    pub l1_bytes: f64,
}
