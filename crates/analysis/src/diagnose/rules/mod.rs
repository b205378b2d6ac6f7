//! One rule for each cause.

mod aliasing;
mod allocator;
mod blocked_executor;
mod branch_mispredict;
mod cache_conflict;
mod call_overhead;
mod code_footprint;
mod contended_lines;
mod copying;
mod costly_library_call;
mod cpu_contention;
mod denormals;
mod dependency_chain;
mod divider;
mod false_sharing;
mod indirect_mispredict;
mod interpreter;
mod interpreter_lock;
mod io_wait;
mod lock_wait;
mod locked_operation;
mod memory_bandwidth;
mod memory_latency;
mod memory_order;
mod old_target;
mod page_faults;
mod partial_register;
mod port_pressure;
mod quadratic;
mod redundant_work;
mod remote_memory;
mod scalar_loop;
mod serial_section;
mod slow_decode;
mod slow_stage;
mod spin_wait;
mod split_access;
mod store_bound;
mod store_forwarding;
mod strided_access;
mod syscalls;
mod tlb_miss;
mod unoptimized_build;

use super::cost::Draft;
use super::evidence::Evidence;

type Rule = for<'e, 'a> fn(&Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>>;

macro_rules! causes {
    ($($cause:ident = $id:literal by $($rule:ident),+;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Cause { $($cause),* }

        impl Cause {
            pub const ALL: &[Cause] = &[$(Cause::$cause),*];

            /// As scripts and `whyslow explain` know it.
            pub fn id(self) -> &'static str {
                match self { $(Cause::$cause => $id),* }
            }
        }

        pub(super) const ALL: &[(Cause, Rule)] = &[$($((Cause::$cause, $rule::find)),+),*];
    };
}

// The largest remedies and the most specific causes come first, since a rule sees only the cells that those before it have left.
causes! {
    SpinWait = "spin-wait" by spin_wait;
    LockWait = "lock-wait" by lock_wait, interpreter_lock;
    BlockedExecutor = "blocked-executor" by blocked_executor;
    Quadratic = "quadratic" by quadratic;
    Interpreter = "interpreter" by interpreter;
    RedundantWork = "redundant-work" by redundant_work;
    CostlyLibraryCall = "costly-library-call" by costly_library_call;
    PageFaults = "page-faults" by page_faults;
    Syscalls = "syscalls" by syscalls;
    Allocator = "allocator" by allocator;
    UnoptimizedBuild = "unoptimized-build" by unoptimized_build;
    FalseSharing = "false-sharing" by contended_lines, false_sharing;
    Denormals = "denormals" by denormals;
    OldTarget = "old-target" by old_target;
    CallOverhead = "call-overhead" by call_overhead;
    LockedOperation = "locked-operation" by locked_operation;
    Copying = "copying" by copying;
    IoWait = "io-wait" by io_wait;
    SerialSection = "serial-section" by slow_stage, serial_section;
    RemoteMemory = "remote-memory" by remote_memory;
    BranchMispredict = "branch-mispredict" by branch_mispredict;
    IndirectMispredict = "indirect-mispredict" by indirect_mispredict;
    MemoryLatency = "memory-latency" by memory_latency;
    MemoryBandwidth = "memory-bandwidth" by memory_bandwidth;
    StridedAccess = "strided-access" by strided_access;
    CacheConflict = "cache-conflict" by cache_conflict;
    TlbMiss = "tlb-miss" by tlb_miss;
    StoreBound = "store-bound" by store_bound;
    StoreForwarding = "store-forwarding" by store_forwarding;
    MemoryOrder = "memory-order" by memory_order;
    Aliasing = "4k-aliasing" by aliasing;
    SplitAccess = "split-access" by split_access;
    Divider = "divider" by divider;
    PartialRegister = "partial-register" by partial_register;
    CodeFootprint = "code-footprint" by code_footprint;
    SlowDecode = "slow-decode" by slow_decode;
    ScalarLoop = "scalar-loop" by scalar_loop;
    DependencyChain = "dependency-chain" by dependency_chain;
    PortPressure = "port-pressure" by port_pressure;
    CpuContention = "cpu-contention" by cpu_contention;
}

impl Cause {
    /// Its advice holds for a program in any language, even if the time is spent in an interpreter.
    pub(super) fn is_up_to_script(self) -> bool {
        use Cause::*;
        matches!(
            self,
            Syscalls
                | Interpreter
                | IoWait
                | LockWait
                | SpinWait
                | CpuContention
                | SerialSection
                | Quadratic
                | Copying
                | UnoptimizedBuild
        )
    }

    /// Fewer bytes for each object would mean fewer misses.
    pub(super) fn gains_from_packing(self) -> bool {
        matches!(self, Cause::MemoryLatency | Cause::StridedAccess | Cause::TlbMiss | Cause::MemoryBandwidth)
    }

    /// Its time is that of whole samples, but only traces show it.
    pub(super) fn needs_traces(self) -> bool {
        matches!(
            self,
            Cause::FalseSharing
                | Cause::Denormals
                | Cause::ScalarLoop
                | Cause::Quadratic
                | Cause::RedundantWork
                | Cause::CallOverhead
        )
    }
}
