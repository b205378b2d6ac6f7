//! Checks a module against a process's memory, for the changes to code that no record announces or explains.

use std::ops::Range;

use whyslow_symbols::Binary;
use whyslow_sys::{Pid, memory};

/// Enough for the program headers and the build id, and for most names in a small library that has none.
const HEAD_BYTES: usize = 2048;
const CODE_BYTES: usize = 256;

/// `None` if the process is gone, or is not ours to read.
fn holds(tid: Pid, process_address: u64, expected: &[u8]) -> Option<bool> {
    let mut actual = vec![0; expected.len()];
    match memory::read(tid, process_address, &mut actual) {
        Ok(_) => Some(actual == expected),
        Err(error) => matches!(error.raw_os_error(), Some(libc::EFAULT | libc::EIO)).then_some(false),
    }
}

fn holds_part(tid: Pid, binary: &Binary, bias: u64, address: u64, most_bytes: usize) -> Option<bool> {
    let bytes = binary.bytes_from(address)?;
    holds(tid, address.wrapping_add(bias), &bytes[..bytes.len().min(most_bytes)])
}

/// Whether the process still has the start of `binary` where it was loaded.
pub(super) fn is_loaded(tid: Pid, binary: &Binary, bias: u64) -> Option<bool> {
    holds_part(tid, binary, bias, binary.loaded_segments().next()?.0.start, HEAD_BYTES)
}

/// Whether the process has the code of `binary` at `process_address`.
pub(super) fn has_code(tid: Pid, binary: &Binary, bias: u64, process_address: u64) -> Option<bool> {
    holds_part(tid, binary, bias, process_address.wrapping_sub(bias), CODE_BYTES)
}

/// The parts of `range` in which `binary` has code. All are process addresses.
pub(super) fn code_within(binary: &Binary, bias: u64, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let common = move |code: Range<u64>| {
        code.start.wrapping_add(bias).max(range.start)..code.end.wrapping_add(bias).min(range.end)
    };
    binary.code_segments().map(common).filter(|part| !part.is_empty())
}
