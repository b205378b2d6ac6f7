//! From machine addresses to meaning: unwinding, names, lines and inlined frames.
//!
//! An `address` here is the file's own, as its symbol table has it, unless it is called a process address.
#![forbid(unsafe_code)]

mod binary;
mod expand;
mod go;
pub mod jit;
pub mod kallsyms;
mod locks;
mod names;
mod types;
pub mod unwind;
mod variables;

pub use binary::Binary;
pub use locks::{CriticalSection, LockKey, Locks};
pub use names::debug_files::debuginfod_cache_path;
pub use names::outline::{FrameStep, FrameTables, Import, Outline, OutlinedFunction, ReturnSlot};
pub use names::{FunctionName, Resolver, SearchPath, SourceFrame, Symbol};
pub use types::{Accessed, Field, Returned};
pub use variables::Variables;

/// `N` bytes at `offset`, for the `from_le_bytes` of a number.
fn bytes_at<const N: usize>(data: &[u8], offset: usize) -> Option<[u8; N]> {
    data.get(offset..)?.first_chunk().copied()
}

fn u32_at(data: &[u8], offset: usize) -> Option<u32> {
    bytes_at(data, offset).map(u32::from_le_bytes)
}

fn u64_at(data: &[u8], offset: usize) -> Option<u64> {
    bytes_at(data, offset).map(u64::from_le_bytes)
}

/// The bytes from `offset` up to a NUL.
fn c_string_at(data: &[u8], offset: usize) -> Option<&[u8]> {
    std::ffi::CStr::from_bytes_until_nul(data.get(offset..)?).ok().map(std::ffi::CStr::to_bytes)
}

/// A build id as it appears in paths and URLs.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
