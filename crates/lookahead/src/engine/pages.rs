//! The private copy of the target's memory, filled a page at a time.

use rustc_hash::{FxHashMap, FxHashSet};

use super::arena::Arena;
use super::layout::*;
use crate::End;

pub const PAGE_BYTES: usize = PAGE as usize;

/// Where the engine gets the guest's memory from.
pub trait PageSource {
    /// Fills `into` with the page at `address`, and says whether it could.
    fn read_page(&mut self, address: u64, into: &mut [u8]) -> bool;
}

pub fn page_of(address: u64) -> u64 {
    address & !(PAGE - 1)
}

struct Copied {
    copy: u32,
    /// What the page held before its first store, kept so that the run can be repeated.
    original: Option<u32>,
}

/// One page's share of an access that spans two.
#[derive(Clone, Copy)]
struct Piece {
    copy: u32,
    bounce: u32,
    length: usize,
}

#[derive(Default)]
pub struct Pages {
    copied: FxHashMap<u64, Copied>,
    pool_used: u32,
    /// Pages that earlier runs stored to. Making one writable at its first load saves an exit.
    stored_before: FxHashSet<u64>,
    /// Stores that are still in the bounce buffer.
    unsettled: Vec<Piece>,
}

fn tlb_entry(page: u64) -> u32 {
    TLB + (page / PAGE) as u32 % TLB_ENTRIES * TLB_ENTRY_BYTES
}

/// A tag that matches no address which maps to the same entry as `page`.
fn empty_tag(page: u64) -> u64 {
    if tlb_entry(page) == TLB { PAGE } else { 0 }
}

/// Makes the next store to `page` exit to the parent.
pub fn trap_stores(arena: &mut Arena, page: u64) {
    arena.set(tlb_entry(page) + TLB_WRITE_TAG, empty_tag(page));
}

fn trap_accesses(arena: &mut Arena, page: u64) {
    arena.set(tlb_entry(page) + TLB_READ_TAG, empty_tag(page));
    trap_stores(arena, page);
}

impl Pages {
    pub fn count(&self) -> usize {
        self.copied.len()
    }

    pub fn pool_used(&self) -> u32 {
        self.pool_used
    }

    /// Forgets every copy.
    pub fn clear(&mut self, arena: &mut Arena) {
        // Page 0 is always among them, since a zeroed entry would match it.
        for page in self.copied.drain().map(|(page, _)| page).chain([0]) {
            trap_accesses(arena, page);
        }
        if self.stored_before.len() > (POOL_BYTES as usize / PAGE_BYTES) * 4 {
            self.stored_before.clear();
        }
        self.pool_used = 0;
        self.unsettled.clear();
    }

    /// Undoes every store.
    pub fn rewind(&mut self, arena: &mut Arena) {
        self.unsettled.clear();
        for Copied { copy, original } in self.copied.values() {
            if let Some(original) = original {
                arena.copy(*original, *copy, PAGE_BYTES);
            }
        }
    }

    /// The address and the copy of each page that was made writable, earliest first.
    pub fn written(&self) -> Vec<(u64, u32)> {
        let written = self.copied.iter().filter(|(_, page)| page.original.is_some());
        let mut written: Vec<_> = written.map(|(&at, page)| (at, page.copy)).collect();
        written.sort_unstable_by_key(|&(_, copy)| copy);
        written
    }

    pub fn expects_stores(&self, page: u64) -> bool {
        self.stored_before.contains(&page)
    }

    pub fn existing_copy(&self, page: u64) -> Option<u32> {
        self.copied.get(&page).map(|copied| copied.copy)
    }

    /// The address of the page's copy, which is made if need be.
    pub fn copy_of(
        &mut self,
        arena: &mut Arena,
        source: &mut dyn PageSource,
        page: u64,
        writes: bool,
    ) -> Result<u32, End> {
        use std::collections::hash_map::Entry;
        let mut allocate = || {
            let slot =
                (self.pool_used < POOL_BYTES).then_some(POOL + self.pool_used).ok_or(End::BufferFull)?;
            self.pool_used += PAGE as u32;
            Ok(slot)
        };
        let copied = match self.copied.entry(page) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let copy = allocate()?;
                if !source.read_page(page, arena.bytes_mut(copy, PAGE_BYTES)) {
                    self.pool_used -= PAGE as u32;
                    return Err(End::UnreadableMemory);
                }
                entry.insert(Copied { copy, original: None })
            }
        };
        if writes && copied.original.is_none() {
            self.stored_before.insert(page);
            arena.copy(copied.copy, *copied.original.insert(allocate()?), PAGE_BYTES);
        }
        Ok(copied.copy)
    }

    /// Enters a page in the TLB.
    pub fn map(arena: &mut Arena, page: u64, copy: u32, writable: bool) {
        let entry = tlb_entry(page);
        arena.set(entry + TLB_READ_TAG, page);
        arena.set(entry + TLB_WRITE_TAG, if writable { page } else { empty_tag(page) });
        arena.set(entry + TLB_COPY, copy.into());
    }

    /// Lays out an access in the bounce buffer, given the copies of the pages that it starts on and may
    /// run into. Returns its address there.
    ///
    /// A store stays in the buffer until `settle`. Both pages leave the TLB, so the guest cannot look at
    /// them without exiting first.
    pub fn bounce(
        &mut self,
        arena: &mut Arena,
        address: u64,
        size: u16,
        copies: [Option<u32>; 2],
        writes: bool,
    ) -> u32 {
        let offset = (address % PAGE) as u32;
        let first = u32::from(size).min(PAGE as u32 - offset);
        let shares = [(offset, 0, first), (0, PAGE as u32, u32::from(size) - first)];
        for (copy, (offset, distance, length)) in copies.into_iter().zip(shares) {
            let Some(copy) = copy else { continue };
            let piece =
                Piece { copy: copy + offset, bounce: BOUNCE + distance + offset, length: length as usize };
            arena.copy(piece.copy, piece.bounce, piece.length);
            if writes {
                self.unsettled.push(piece);
                trap_accesses(arena, page_of(address).wrapping_add(distance.into()));
            }
        }
        BOUNCE + offset
    }

    pub fn settle(&mut self, arena: &mut Arena) {
        for Piece { copy, bounce, length } in self.unsettled.drain(..) {
            arena.copy(bounce, copy, length);
        }
    }
}
