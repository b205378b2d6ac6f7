//! The private copy of the target's memory, filled a page at a time.

use rustc_hash::FxHashMap;

use super::arena::Arena;
use super::layout::*;
use crate::End;

pub const PAGE_BYTES: usize = PAGE as usize;

/// Where the engine gets the guest's memory from.
pub trait PageSource {
    /// Fills `into` with the page at `address`, and says whether it could.
    fn read_page(&mut self, address: u64, into: &mut [u8]) -> bool;

    /// The same for many pages, up to one that it cannot read. Returns how many it read.
    fn read_pages(&mut self, addresses: &[u64], into: &mut [u8]) -> usize {
        let pages = addresses.iter().zip(into.chunks_mut(PAGE_BYTES));
        pages.map_while(|(address, page)| self.read_page(*address, page).then_some(())).count()
    }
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
    pub fn pool_used(&self) -> u32 {
        self.pool_used
    }

    /// Forgets every copy.
    pub fn clear(&mut self, arena: &mut Arena) {
        // Page 0 is always among them, since a zeroed entry would match it.
        for page in self.copied.drain().map(|(page, _)| page).chain([0]) {
            trap_accesses(arena, page);
        }
        self.pool_used = 0;
        self.unsettled.clear();
    }

    /// Copies those of `pages` that have no copy. Many at once take a fraction of the time.
    pub fn copy_all(&mut self, arena: &mut Arena, source: &mut dyn PageSource, pages: &[u64]) {
        let wanted: Vec<_> = pages.iter().copied().filter(|page| !self.copied.contains_key(page)).collect();
        let mut rest = &wanted[..];
        while !rest.is_empty() && rest.len() * PAGE_BYTES <= (POOL_BYTES - self.pool_used) as usize {
            let read =
                source.read_pages(rest, arena.bytes_mut(POOL + self.pool_used, rest.len() * PAGE_BYTES));
            for page in &rest[..read] {
                self.copied.entry(*page).or_insert(Copied { copy: POOL + self.pool_used, original: None });
                self.pool_used += PAGE as u32;
            }
            rest = rest.get(read + 1..).unwrap_or_default();
        }
    }

    /// The page as it was copied and as it is now, if it was made writable.
    pub fn versions(&self, page: u64) -> Option<[u32; 2]> {
        self.copied.get(&page).and_then(|copied| Some([copied.original?, copied.copy]))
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
            arena.copy(copied.copy, *copied.original.insert(allocate()?), PAGE_BYTES);
        }
        Ok(copied.copy)
    }

    /// Enters a page that has a copy in the TLB.
    pub fn map(&self, arena: &mut Arena, page: u64, may_be_writable: bool) {
        let Some(Copied { copy, original }) = self.copied.get(&page) else { return };
        let (entry, is_writable) = (tlb_entry(page), may_be_writable && original.is_some());
        arena.set(entry + TLB_READ_TAG, page);
        arena.set(entry + TLB_WRITE_TAG, if is_writable { page } else { empty_tag(page) });
        arena.set(entry + TLB_COPY, (*copy).into());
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
