//! Relates each access of a window to those shortly before it.

use super::{Access, LINE_BYTES, PAGE_BYTES};
use crate::window::data::Level;

const RECENT_LINES: usize = 4096;

/// The latest store to the same place in a page as a load, by its index among the accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Earlier {
    #[default]
    None,
    /// It holds all of the load's bytes.
    Covers(u32),
    Overlaps(u32),
    /// It is to another page.
    Aliases(u32),
}

/// Fills in `earlier`, `filler` and `used_bytes`.
pub fn relate(accesses: &mut [Access]) {
    // One more than the index of the latest store to each byte of a page, and of the latest miss on some lines.
    let (mut stores, mut misses) = (vec![0u32; PAGE_BYTES as usize], vec![0u32; RECENT_LINES]);
    for index in 0..accesses.len() {
        let Access { address, size, loads, stores: writes, outcome, .. } = accesses[index];
        let end = address.saturating_add(u64::from(size).min(LINE_BYTES));
        let offsets = || (address..end).map(|byte| (byte % PAGE_BYTES) as usize);
        if loads
            && let Some(latest) =
                offsets().map(|offset| stores[offset]).max().and_then(|id| id.checked_sub(1))
        {
            let store = &accesses[latest as usize];
            let store_end = store.address.saturating_add(store.size.into());
            accesses[index].earlier = if store.address <= address && end <= store_end {
                Earlier::Covers(latest)
            } else if store.address < end && address < store_end {
                Earlier::Overlaps(latest)
            } else {
                Earlier::Aliases(latest)
            };
        }
        if writes {
            offsets().for_each(|offset| stores[offset] = index as u32 + 1);
        }

        let slot = |line: u64| super::lru::scramble(line) as usize % RECENT_LINES;
        if outcome.level != Level::L1 {
            misses[slot(outcome.line)] = index as u32 + 1;
        }
        for line in address / LINE_BYTES..end.div_ceil(LINE_BYTES) {
            let is_own = |miss: &u32| accesses[*miss as usize].outcome.line == line;
            if let Some(filler) = misses[slot(line)].checked_sub(1).filter(is_own) {
                let from = address.max(line * LINE_BYTES);
                let bytes = u64::MAX >> (LINE_BYTES - (end - from).max(1));
                accesses[filler as usize].used_bytes |= bytes << (from % LINE_BYTES);
                accesses[index].filler = accesses[index].filler.max(Some(filler));
            }
        }
    }
}

#[test]
fn an_unaligned_stream_uses_all_of_each_line() {
    let load = |step: u64| {
        let (address, mut outcome) = (48 + 32 * step, super::Outcome::default());
        if step.is_multiple_of(2) {
            (outcome.level, outcome.line) = (Level::Dram, address / LINE_BYTES + 1);
        }
        Access { address, size: 32, loads: true, outcome, ..Access::default() }
    };
    let mut accesses: Vec<_> = (0..5).map(load).collect();
    relate(&mut accesses);
    assert_eq!([0, 2].map(|index| accesses[index].used_bytes), [u64::MAX; 2]);
    assert_eq!(accesses[2].filler, Some(2));
}
