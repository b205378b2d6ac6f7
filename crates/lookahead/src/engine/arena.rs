//! The parent's view of the memory that it shares with the worker.

use std::ptr::NonNull;
use std::{io, ptr, slice};

use super::handoff::Handoff;
use super::layout::{BASE, HANDOFF, TOTAL_BYTES};

const HUGE_PAGE_BYTES: usize = 2 << 20;
const _: () = assert!(TOTAL_BYTES.is_multiple_of(HUGE_PAGE_BYTES));

/// Addresses are the worker's, from [`super::layout`]; one outside the arena panics.
///
/// The two sides take turns, and the parent only looks while the worker waits. Values that the worker
/// wrote are still untrusted, and must be checked before they serve as addresses.
pub struct Arena {
    start: NonNull<u8>,
    /// For each huge page's worth, whether it has been given memory.
    is_populated: Vec<bool>,
}

// SAFETY: the arena owns its mapping, which is tied to no thread.
unsafe impl Send for Arena {}

impl Arena {
    pub fn new() -> io::Result<Self> {
        let map = |at: *mut libc::c_void, length: usize, protection: i32, flags: i32| {
            let flags = flags | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: the kernel chooses the first mapping's address, and the second replaces only a part of that.
            let start = unsafe { libc::mmap(at, length, protection, flags, -1, 0) };
            if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start) }
        };
        // Huge pages need an aligned start.
        let room = map(ptr::null_mut(), TOTAL_BYTES + HUGE_PAGE_BYTES, libc::PROT_NONE, libc::MAP_PRIVATE)?;
        let lead = room.align_offset(HUGE_PAGE_BYTES);
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        let start = map(room.wrapping_add(lead), TOTAL_BYTES, protection, flags)?;
        // SAFETY: the ranges are the mapping above and the room left either side of it. The advice keeps the target's
        // pages out of core dumps.
        unsafe {
            libc::munmap(room, lead);
            libc::munmap(start.wrapping_add(TOTAL_BYTES), HUGE_PAGE_BYTES - lead);
            libc::madvise(start, TOTAL_BYTES, libc::MADV_DONTDUMP);
        }
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Arena { start, is_populated: vec![false; TOTAL_BYTES / HUGE_PAGE_BYTES] })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    fn pointer(&self, address: u32, length: usize) -> *mut u8 {
        let offset = address.wrapping_sub(BASE) as usize;
        assert!(length <= TOTAL_BYTES && offset <= TOTAL_BYTES - length, "outside the arena");
        self.start().wrapping_add(offset)
    }

    pub fn handoff(&self) -> &Handoff {
        // SAFETY: the place is aligned, holds only atomics, and is reached in no other way.
        unsafe { &*self.pointer(HANDOFF, size_of::<Handoff>()).cast() }
    }

    pub fn bytes(&self, address: u32, length: usize) -> &[u8] {
        // SAFETY: the range is inside the mapping, and the worker is waiting for its turn.
        unsafe { slice::from_raw_parts(self.pointer(address, length), length) }
    }

    pub fn bytes_mut(&mut self, address: u32, length: usize) -> &mut [u8] {
        // SAFETY: as for `bytes`, and `&mut self` excludes other views.
        unsafe { slice::from_raw_parts_mut(self.pointer(address, length), length) }
    }

    pub fn words(&self, address: u32, count: usize) -> &[u64] {
        assert!(address.is_multiple_of(8));
        // SAFETY: as for `bytes`, and the address is aligned.
        unsafe { slice::from_raw_parts(self.pointer(address, count * 8).cast(), count) }
    }

    pub fn get(&self, address: u32) -> u64 {
        self.words(address, 1)[0]
    }

    pub fn set(&mut self, address: u32, value: u64) {
        self.write(address, &value.to_le_bytes());
    }

    pub fn write(&mut self, address: u32, bytes: &[u8]) {
        self.bytes_mut(address, bytes.len()).copy_from_slice(bytes);
    }

    /// Puts memory behind a range, and leaves its contents as they are. Huge pages take a tenth of the time to get and
    /// to give back. Where the kernel has none, or is too old for this, the pages come one by one.
    pub fn populate(&mut self, address: u32, length: usize) {
        /// The libc crate has it only for glibc.
        const MADV_COLLAPSE: i32 = 25;
        let offset = address.wrapping_sub(BASE) as usize;
        for unit in offset / HUGE_PAGE_BYTES..(offset + length).min(TOTAL_BYTES).div_ceil(HUGE_PAGE_BYTES) {
            if !std::mem::replace(&mut self.is_populated[unit], true) {
                let start = self.start().wrapping_add(unit * HUGE_PAGE_BYTES).cast();
                // SAFETY: the ranges are inside the mapping, and no advice changes what they hold.
                unsafe {
                    libc::madvise(start, 1, libc::MADV_POPULATE_WRITE);
                    libc::madvise(start, HUGE_PAGE_BYTES, MADV_COLLAPSE);
                    libc::madvise(start, HUGE_PAGE_BYTES, libc::MADV_POPULATE_WRITE);
                }
            }
        }
    }

    pub fn copy(&mut self, from: u32, to: u32, length: usize) {
        // SAFETY: both ranges are inside the mapping, and `copy` allows them to overlap.
        unsafe { ptr::copy(self.pointer(from, length), self.pointer(to, length), length) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the mapping is this arena's, and no view outlives it.
        unsafe { libc::munmap(self.start().cast(), TOTAL_BYTES) };
    }
}
