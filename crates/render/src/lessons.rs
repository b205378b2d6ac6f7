//! What `whyslow explain` teaches. A lesson's first line sums it up, and its headings start with `# `.

macro_rules! lessons {
    ($($cause:literal)*) => {
        /// Each cause's id and its lesson.
        pub const LESSONS: &[(&str, &str)] = &[$(($cause, include_str!(concat!("../lessons/", $cause, ".txt")))),*];
    };
}

lessons! {
    "code-footprint" "slow-decode" "branch-mispredict" "indirect-mispredict" "memory-latency" "memory-bandwidth"
    "strided-access" "cache-conflict" "tlb-miss" "store-forwarding" "4k-aliasing" "split-access" "false-sharing"
    "locked-operation" "store-bound" "remote-memory" "divider" "dependency-chain" "port-pressure" "denormals"
    "partial-register" "scalar-loop" "unoptimized-build" "copying" "spin-wait" "page-faults" "syscalls" "allocator"
    "lock-wait" "io-wait" "cpu-contention" "serial-section" "quadratic" "redundant-work" "call-overhead"
    "costly-library-call" "old-target" "memory-order" "blocked-executor" "interpreter"
}
