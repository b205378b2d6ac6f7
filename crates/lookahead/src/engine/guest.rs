//! The guest's memory and code as the parent reaches them on the worker's behalf.

use super::arena::Arena;
use super::cache::{CodeCache, Untranslated};
use super::layout::PAGE;
use super::pages::{PageSource, Pages, page_of};
use super::read_ahead::ReadAhead;
use crate::End;

pub struct Guest<'a> {
    pub arena: &'a mut Arena,
    pub pages: &'a mut Pages,
    pub cache: &'a mut CodeCache,
    pub read_ahead: &'a mut ReadAhead,
    pub source: &'a mut dyn PageSource,
}

impl Guest<'_> {
    /// The arena address of a guest byte. It is good up to the end of its page.
    pub fn locate(&mut self, address: u64, writes: bool) -> Result<u32, End> {
        if writes {
            self.cache.close(self.arena, page_of(address));
        }
        Ok(self.pages.copy_of(self.arena, self.source, page_of(address), writes)? + (address % PAGE) as u32)
    }

    /// Reads a little-endian number of up to 8 bytes.
    pub fn load(&mut self, address: u64, size: usize) -> Result<u64, End> {
        let mut value = [0; 8];
        let first = size.min((PAGE - address % PAGE) as usize);
        for part in [0..first, first..size].into_iter().filter(|part| !part.is_empty()) {
            let copy = self.locate(address.wrapping_add(part.start as u64), false)?;
            value[part.clone()].copy_from_slice(self.arena.bytes(copy, part.len()));
        }
        Ok(u64::from_le_bytes(value))
    }

    pub fn store(&mut self, address: u64, size: usize, value: u64) -> Result<(), End> {
        let first = size.min((PAGE - address % PAGE) as usize);
        for part in [0..first, first..size].into_iter().filter(|part| !part.is_empty()) {
            let copy = self.locate(address.wrapping_add(part.start as u64), true)?;
            self.arena.write(copy, &value.to_le_bytes()[part]);
        }
        Ok(())
    }

    /// Handles a miss in the TLB. Returns the address at which translated code is to make the access.
    pub fn resolve(&mut self, address: u64, size: u16, writes: bool, masked: bool) -> Result<u32, End> {
        let page = page_of(address);
        let crosses = address % PAGE + u64::from(size) > PAGE;
        let mut copy_of = |page| match self.locate(page, writes) {
            Err(End::UnreadableMemory) if masked => Ok(None),
            result => result.map(Some),
        };
        let copies = [copy_of(page)?, if crosses { copy_of(page.wrapping_add(PAGE))? } else { None }];
        match copies {
            [Some(copy), _] if !crosses => {
                self.pages.map(self.arena, page, !self.cache.is_open(page));
                Ok(copy + (address % PAGE) as u32)
            }
            _ => Ok(self.pages.bounce(self.arena, address, size, copies, writes)),
        }
    }

    /// Spares the run its exits for a page that has a copy.
    pub fn map(&mut self, page: u64, expects_stores: bool) {
        let is_data = !self.cache.is_open(page);
        if self.pages.existing_copy(page).is_some() && self.locate(page, expects_stores && is_data).is_ok() {
            self.pages.map(self.arena, page, is_data);
        }
    }

    /// For an operand that is about to miss the TLB: copies the pages that it is heading for.
    pub fn read_ahead(&mut self, site: u32, address: u64, writes: bool, has_time: bool) {
        if writes || self.pages.existing_copy(page_of(address)).is_none() {
            let pages = self.read_ahead.after_miss(site, address, has_time && !writes);
            self.pages.copy_all(self.arena, self.source, &pages);
            pages.into_iter().for_each(|page| self.map(page, writes));
        }
    }

    /// Makes sure that the translations on a page match its bytes.
    pub fn check_code(&mut self, page: u64) -> Result<(), End> {
        if self.cache.is_open(page) {
            return Ok(());
        }
        let copy = self.locate(page, false)?;
        self.cache.open(self.arena, page, copy)
    }

    /// The entry point of the translation for `address`, which is made if need be.
    pub fn entry(&mut self, address: u64) -> Result<u32, End> {
        // The upper half is the kernel's, and keeping out of it keeps address arithmetic from wrapping.
        if address >> 63 != 0 {
            return Err(End::UnreadableMemory);
        }
        self.check_code(page_of(address))?;
        if let Some(entry) = self.cache.entry(address) {
            return Ok(entry);
        }
        loop {
            match self.cache.add(self.arena, address) {
                Ok(entry) => return Ok(entry),
                Err(Untranslated::NeedsNextPage) => self.check_code(page_of(address) + PAGE)?,
                Err(Untranslated::Never(end)) => return Err(end),
            }
        }
    }
}
