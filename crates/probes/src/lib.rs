//! The code that whyslow puts inside a program, and whyslow's side of it. The code itself is in `runtime/`.
//!
//! Call probes: a `Survey` finds what can be patched in a binary, `Stubs` makes the patches, a `Link` has the runtime
//! apply them, and the `Arena` holds what they count. The heap's
//! allocators are patched in the same way, and count into a `Ledger`. Region markers write to a `Board`.
#![forbid(unsafe_code)]

mod arena;
mod displace;
mod hazards;
mod heap;
mod image;
mod link;
mod markers;
mod return_address;
mod stubs;
mod survey;

pub use arena::{Arena, Costs, Histogram, Lane, LaneId, LaneOwner, Path, Times};
pub use displace::Displaced;
pub use hazards::{module_hazard, process_hazard};
pub use heap::{HeapBlock, HeapFrame, HeapFunction, HeapSite, Ledger, Shadow, heap_functions};
pub use image::StaticImage;
pub use link::{Greeting, Link, LoadedModule};
pub use markers::{Board, Note, RegionSums};
pub use return_address::reads_return_address;
pub use stubs::{Probe, Stubs};
pub use survey::{Survey, references};

/// A library that a program preloads.
pub struct Runtime {
    /// Empty on other processors than x86-64.
    pub code: &'static [u8],
    /// Gives it the number of whyslow's seccomp filters, a colon, and the abstract address of its socket.
    pub variable: &'static str,
}

pub static CALLS_RUNTIME: Runtime =
    Runtime { code: include_bytes!(concat!(env!("OUT_DIR"), "/calls.so")), variable: "WHYSLOW_CALLS" };
pub static HEAP_RUNTIME: Runtime =
    Runtime { code: include_bytes!(concat!(env!("OUT_DIR"), "/heap.so")), variable: "WHYSLOW_HEAP" };

/// The length of the jump that replaces the start of a function.
const PATCH_BYTES: u64 = 5;

/// The instructions of a stretch of a binary, read one after the other.
fn decode(
    binary: &whyslow_symbols::Binary,
    range: std::ops::Range<u64>,
) -> iced_x86::DecoderIntoIter<'static> {
    let code = binary.bytes(range.clone()).unwrap_or_default();
    whyslow_isa::x86::decode(range.start, code)
}
