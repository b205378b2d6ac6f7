//! The parent's view of the memory that it shares with the worker.

use std::ptr::NonNull;
use std::{io, ptr, slice};

use super::handoff::Handoff;
use super::layout::{BASE, HANDOFF, TOTAL_BYTES};

/// Addresses are the worker's, from [`super::layout`]; one outside the arena panics.
///
/// The two sides take turns, and the parent only looks while the worker waits. Values that the worker
/// wrote are still untrusted, and must be checked before they serve as addresses.
pub struct Arena {
    start: NonNull<u8>,
}

// SAFETY: the arena owns its mapping, which is tied to no thread.
unsafe impl Send for Arena {}

impl Arena {
    pub fn new() -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choosing aliases nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), TOTAL_BYTES, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range is the mapping above. The advice keeps the target's pages out of core dumps.
        unsafe { libc::madvise(start, TOTAL_BYTES, libc::MADV_DONTDUMP) };
        NonNull::new(start.cast()).map(|start| Arena { start }).ok_or(io::ErrorKind::OutOfMemory.into())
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

    /// Puts memory behind a range, and leaves its contents as they are. `address` is that of a page.
    pub fn populate(&mut self, address: u32, length: usize) {
        // SAFETY: the range is inside the mapping. Before Linux 5.14 this fails, and the faults come later.
        unsafe { libc::madvise(self.pointer(address, length).cast(), length, libc::MADV_POPULATE_WRITE) };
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
