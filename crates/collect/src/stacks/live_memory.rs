//! The stack of a thread that is standing still, read as the unwinder asks for it.

use whyslow_symbols::unwind::{Memory, StackCopy};
use whyslow_sys::{Pid, memory};

/// A stack that needs another read is likely to be deep.
const READ_BYTES: [usize; 3] = [8 << 10, 32 << 10, 128 << 10];
/// A frame's saved registers are read in any order, just below its return address.
const LOOK_BEHIND_BYTES: u64 = 128;

pub(crate) struct LiveMemory {
    tid: Pid,
    start: u64,
    bytes: Vec<u8>,
    reads: u32,
}

impl LiveMemory {
    pub fn new(tid: Pid) -> Self {
        Self { tid, start: 0, bytes: Vec::new(), reads: 0 }
    }

    /// How often the thread's memory was read.
    pub fn reads(&self) -> u32 {
        self.reads
    }

    fn cached(&self, address: u64) -> Option<u64> {
        StackCopy { start: self.start, bytes: &self.bytes }.read_u64(address)
    }
}

impl Memory for LiveMemory {
    fn read_u64(&mut self, address: u64) -> Option<u64> {
        self.cached(address).or_else(|| {
            // The page before may not be mapped.
            self.start = address.saturating_sub(LOOK_BEHIND_BYTES).max(address & !0xfff);
            self.bytes.resize(READ_BYTES[(self.reads as usize).min(READ_BYTES.len() - 1)], 0);
            let length = memory::read(self.tid, self.start, &mut self.bytes).unwrap_or(0);
            self.bytes.truncate(length);
            self.reads += 1;
            self.cached(address)
        })
    }
}
