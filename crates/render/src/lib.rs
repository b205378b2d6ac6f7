//! Reports as terminal text, as JSON, as a page, and in other viewers' formats. Nothing here knows how a number was found.
#![forbid(unsafe_code)]

#[macro_use]
mod views;

mod bench_words;
mod brief;
pub mod calendar;
pub mod export;
pub mod html;
pub mod json;
mod lessons;
pub mod markdown;
mod options;
pub mod stat;
pub mod terminal;

use std::io::Write;

pub use lessons::LESSONS;
pub use options::filter_options;
use whyslow_analysis::Sharing;
use whyslow_profile::{AccessKind, MemoryLevel};

/// Values that are each known by their position.
type Distinct<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

fn memory_level(level: MemoryLevel) -> &'static str {
    match level {
        MemoryLevel::Unknown => "unknown",
        MemoryLevel::L1 => "L1",
        MemoryLevel::FillBuffer => "fill buffer",
        MemoryLevel::L2 => "L2",
        MemoryLevel::L3 => "L3",
        MemoryLevel::OtherCache => "other cache",
        MemoryLevel::Memory => "memory",
        MemoryLevel::Device => "device",
        MemoryLevel::PastL1 => "past L1",
    }
}

fn sharing(sharing: Sharing) -> Option<&'static str> {
    match sharing {
        Sharing::False => Some("false"),
        Sharing::True => Some("true"),
        Sharing::Unknown => None,
    }
}

fn access_kind(kind: AccessKind) -> &'static str {
    match kind {
        AccessKind::Load => "load",
        AccessKind::Store => "store",
        AccessKind::Modify => "modify",
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory cannot fail")
}
