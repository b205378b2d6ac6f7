//! One rule for each cause.

mod aliasing;
mod allocator;
mod branch_mispredict;
mod cache_conflict;
mod code_footprint;
mod contended_lines;
mod copying;
mod cpu_contention;
mod denormals;
mod dependency_chain;
mod divider;
mod false_sharing;
mod indirect_mispredict;
mod io_wait;
mod lock_wait;
mod locked_operation;
mod memory_bandwidth;
mod memory_latency;
mod page_faults;
mod partial_register;
mod port_pressure;
mod remote_memory;
mod scalar_loop;
mod serial_section;
mod slow_decode;
mod spin_wait;
mod split_access;
mod store_bound;
mod store_forwarding;
mod strided_access;
mod syscalls;
mod tlb_miss;
mod unoptimized_build;

use super::Rule;

/// Those that read only sampled loads. They come before the others that do.
pub const SAMPLED: [(&str, Rule); 2] =
    [("false-sharing", contended_lines::find), ("remote-memory", remote_memory::find)];

/// Each with the id of its cause, the most specific first.
pub const ALL: [(&str, Rule); 31] = [
    ("spin-wait", spin_wait::find),
    ("lock-wait", lock_wait::find),
    ("page-faults", page_faults::find),
    ("syscalls", syscalls::find),
    ("allocator", allocator::find),
    ("copying", copying::find),
    ("unoptimized-build", unoptimized_build::find),
    ("false-sharing", false_sharing::find),
    ("denormals", denormals::find),
    ("locked-operation", locked_operation::find),
    ("io-wait", io_wait::find),
    ("cpu-contention", cpu_contention::find),
    ("serial-section", serial_section::find),
    ("branch-mispredict", branch_mispredict::find),
    ("indirect-mispredict", indirect_mispredict::find),
    ("memory-latency", memory_latency::find),
    ("memory-bandwidth", memory_bandwidth::find),
    ("strided-access", strided_access::find),
    ("cache-conflict", cache_conflict::find),
    ("tlb-miss", tlb_miss::find),
    ("store-bound", store_bound::find),
    ("store-forwarding", store_forwarding::find),
    ("4k-aliasing", aliasing::find),
    ("split-access", split_access::find),
    ("divider", divider::find),
    ("partial-register", partial_register::find),
    ("code-footprint", code_footprint::find),
    ("slow-decode", slow_decode::find),
    ("dependency-chain", dependency_chain::find),
    ("scalar-loop", scalar_loop::find),
    ("port-pressure", port_pressure::find),
];
