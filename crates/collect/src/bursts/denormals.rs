//! Finds the loads and stores whose floating-point data are denormal. Only their places are kept, not the data.

use std::cmp::Reverse;

use whyslow_lookahead::summary::{Access, Summary};
use whyslow_sys::{Pid, memory};

const MOST_ACCESSES: usize = 32;
const SAMPLED_BYTES: u64 = 256;

/// The addresses of the instructions. The thread has by now run the trace, so its own memory is looked at.
pub(super) fn find(tid: Pid, summary: &Summary) -> Vec<u64> {
    let mut accesses: Vec<_> = summary.accesses.iter().collect();
    accesses.sort_by_key(|access| Reverse(access.count));
    let has_denormals = |access: &&Access| {
        let mnemonic = summary.description_at(access.instruction).map_or("", |found| found.mnemonic);
        access.ranges.iter().any(|(range, _)| {
            let mut bytes = vec![0; (range.end - range.start).min(SAMPLED_BYTES) as usize];
            let middle = range.start + (range.end - range.start - bytes.len() as u64) / 16 * 8;
            memory::read(tid, middle, &mut bytes).is_ok() && are_denormal(mnemonic, &bytes)
        })
    };
    accesses.into_iter().take(MOST_ACCESSES).filter(has_denormals).map(|access| access.instruction).collect()
}

/// Whether a quarter or more of the numbers are.
fn are_denormal(mnemonic: &str, bytes: &[u8]) -> bool {
    let lanes: Vec<_> = match mnemonic.get(mnemonic.len().saturating_sub(2)..) {
        Some("ss" | "ps") => {
            bytes.as_chunks().0.iter().map(|lane| f32::from_le_bytes(*lane).is_subnormal()).collect()
        }
        Some("sd" | "pd") => {
            bytes.as_chunks().0.iter().map(|lane| f64::from_le_bytes(*lane).is_subnormal()).collect()
        }
        _ => Vec::new(),
    };
    4 * lanes.iter().filter(|is_denormal| **is_denormal).count() >= lanes.len().max(1)
}

#[test]
fn only_floating_point_data_count() {
    let tiny = [1e-40f32, 0.0, 1.0, 2.0].map(f32::to_le_bytes).concat();
    assert!(are_denormal("mulps", &tiny) && !are_denormal("mov", &tiny));
    assert!(!are_denormal("movsd", &[0.0f64, 1e-300].map(f64::to_le_bytes).concat()));
}
