//! The buffer through which the kernel hands over records.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::Event;
use crate::{clock, memory};

const HEADER_BYTES: usize = 8;

pub struct Ring {
    mapping: MmapRaw,
    event: Event,
    data_offset: usize,
    data_bytes: usize,
    /// The event's own thread has exited, so polling it would return at once.
    hung_up: bool,
}

impl Ring {
    /// `data_bytes` is a power of two, and at least a page. Fails with `PermissionDenied` past the locked-memory limit.
    pub fn map(event: Event, data_bytes: usize) -> io::Result<Self> {
        let data_offset = memory::page_size();
        let mapping = MmapOptions::new().len(data_offset + data_bytes).map_raw(&event.fd.0)?;
        Ok(Self { mapping, event, data_offset, data_bytes, hung_up: false })
    }

    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Gives `each` the bytes of every waiting record.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        let control = self.mapping.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: both fields are aligned, live as long as the mapping, and are accessed atomically by the kernel.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let end = head.load(Ordering::Acquire);
        let mut position = tail.load(Ordering::Relaxed);
        let mut joined = Vec::new();
        while position < end {
            // Records are 8-byte aligned, so a header never wraps.
            let header = self.published(position, HEADER_BYTES);
            let size = usize::from(u16::from_ne_bytes([header[6], header[7]])).max(HEADER_BYTES);
            let mut bytes = self.published(position, size);
            if bytes.len() < size {
                joined.clear();
                joined.extend_from_slice(bytes);
                joined.extend_from_slice(self.published(0, size - bytes.len()));
                bytes = &joined;
            }
            each(bytes);
            position += size as u64;
        }
        tail.store(end, Ordering::Release);
    }

    /// Up to `length` bytes from `position`, stopping at the end of the buffer. They must lie between tail and head.
    fn published(&self, position: u64, length: usize) -> &[u8] {
        let offset = position as usize & (self.data_bytes - 1);
        // SAFETY: the range is inside the mapping, and the kernel does not write it until we advance the tail.
        unsafe {
            let start = self.mapping.as_ptr().add(self.data_offset + offset);
            std::slice::from_raw_parts(start, length.min(self.data_bytes - offset))
        }
    }
}

/// Sleeps until one of the rings passes its wake-up mark, or the time is up.
pub fn wait_for_data(rings: &mut [Ring], timeout_ns: u64) {
    let descriptor = |ring: &Ring| if ring.hung_up { -1 } else { ring.event.number() };
    let hang_ups = poll(rings.iter().map(descriptor), timeout_ns);
    rings.iter_mut().zip(hang_ups).for_each(|(ring, hung_up)| ring.hung_up |= hung_up);
}

/// As `wait_for_data`, for the owners of rings, and also wakes when `other` can be read or is closed. The events whose
/// threads have all exited are removed, since they would never let it sleep.
pub fn wait_for_events(owners: &mut Vec<Event>, other: BorrowedFd, timeout_ns: u64) {
    let descriptors = owners.iter().map(Event::number).chain([other.as_raw_fd()]);
    let mut hang_ups = poll(descriptors, timeout_ns).into_iter();
    owners.retain(|_| hang_ups.next() != Some(true));
}

/// Returns whether each has hung up.
fn poll(descriptors: impl Iterator<Item = RawFd>, timeout_ns: u64) -> Vec<bool> {
    let mut watched: Vec<_> =
        descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    // SAFETY: the pointer and length describe `watched`.
    unsafe {
        libc::ppoll(watched.as_mut_ptr(), watched.len() as _, &clock::timespec(timeout_ns), std::ptr::null())
    };
    watched.iter().map(|result| result.revents & libc::POLLHUP != 0).collect()
}
