//! What the machine and the program did over time, by the kernel's books. The rules of `facts` apply.

use prost::{Enumeration, Message};

/// Each is an amount gathered over an interval, unless it is called a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Counter {
    ProgramUserNs = 0,
    ProgramKernelNs = 1,
    /// Ready to run with no CPU free, summed over threads.
    ProgramQueuedNs = 2,
    ProgramSwitches = 3,
    ProgramMigrations = 4,
    ProgramFaults = 5,
    ProgramMajorFaults = 6,
    /// A level.
    ProgramResidentBytes = 7,
    /// A level.
    ProgramSwappedBytes = 8,
    ProgramDiskReadBytes = 9,
    ProgramDiskWrittenBytes = 10,
    /// Through `read` and its kin, from files, pipes and sockets alike.
    ProgramInputBytes = 11,
    ProgramOutputBytes = 12,
    /// A level.
    ProgramThreads = 13,
    /// By the CPU quota of its cgroup, summed over CPUs.
    ProgramThrottledNs = 14,
    /// A level: threads that run or are ready to, without the one that looks.
    RunQueue = 20,
    Switches = 21,
    Migrations = 22,
    Faults = 23,
    MajorFaults = 24,
    /// A level.
    AvailableBytes = 25,
    /// A level.
    SwapUsedBytes = 26,
    SwapInBytes = 27,
    SwapOutBytes = 28,
    DiskReadBytes = 29,
    DiskWrittenBytes = 30,
    /// Of the busiest disk.
    DiskBusyNs = 31,
    NetworkReceivedBytes = 32,
    NetworkSentBytes = 33,
    /// Time in which some thread was stalled for want of it.
    CpuPressureNs = 34,
    MemoryPressureNs = 35,
    IoPressureNs = 36,
    /// The CPU time of whyslow and of lookahead's worker.
    RecorderNs = 37,
}

/// The counters that were read at both ends of a stretch of time. Intervals with different counters may overlap.
#[derive(Clone, PartialEq, Message)]
pub struct Interval {
    #[prost(uint64, tag = "1")]
    pub start_ns: u64,
    #[prost(uint64, tag = "2")]
    pub end_ns: u64,
    #[prost(enumeration = "Counter", repeated, tag = "3")]
    pub counters: Vec<i32>,
    /// One for each of `counters`.
    #[prost(uint64, repeated, tag = "4")]
    pub values: Vec<u64>,
    #[prost(message, repeated, tag = "5")]
    pub cpus: Vec<CpuUse>,
    /// The CPU time that the reading took.
    #[prost(uint64, tag = "6")]
    pub cost_ns: u64,
}

impl Interval {
    pub fn get(&self, counter: Counter) -> Option<u64> {
        self.values.get(self.counters.iter().position(|known| *known == counter as i32)?).copied()
    }
}

/// In the kernel's ticks, which have a meaning only as shares of their sum.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct CpuUse {
    #[prost(uint32, tag = "1")]
    pub cpu: u32,
    #[prost(uint32, tag = "2")]
    pub user: u32,
    #[prost(uint32, tag = "3")]
    pub kernel: u32,
    /// Given by the hypervisor to another machine.
    #[prost(uint32, tag = "4")]
    pub stolen: u32,
    #[prost(uint32, tag = "5")]
    pub idle: u32,
    #[prost(uint32, optional, tag = "6")]
    pub clock_khz: Option<u32>,
}
