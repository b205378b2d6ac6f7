//! Counting through perf_event_open(2), behind traits so that a test can stand in for the kernel.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub use perf_event_open_sys::bindings::perf_event_attr as RawAttr;
use perf_event_open_sys::{bindings as abi, ioctls};

use crate::{Pid, check, perf};

/// A read gives the number of events, the times enabled and running, and then each event's count.
pub const GROUP_READ_FORMAT: u64 = (abi::PERF_FORMAT_GROUP
    | abi::PERF_FORMAT_TOTAL_TIME_ENABLED
    | abi::PERF_FORMAT_TOTAL_TIME_RUNNING) as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CounterTarget {
    /// On any CPU. 0 is the calling thread.
    Thread(Pid),
    /// Whatever runs there.
    Cpu(u32),
}

pub trait Kernel {
    fn open(
        &self,
        attr: RawAttr,
        place: CounterTarget,
        leader: Option<&dyn Descriptor>,
    ) -> io::Result<Box<dyn Descriptor>>;
}

/// An open event, which closes when it is dropped.
pub trait Descriptor {
    fn number(&self) -> i32;
    fn enable(&self) -> io::Result<()>;
    /// Returns how many words were filled: none, if a pinned event has lost its counter.
    fn read(&self, words: &mut [u64]) -> io::Result<usize>;
}

/// The real one.
pub struct Linux;

impl Kernel for Linux {
    fn open(
        &self,
        attr: RawAttr,
        place: CounterTarget,
        leader: Option<&dyn Descriptor>,
    ) -> io::Result<Box<dyn Descriptor>> {
        let (pid, cpu) = match place {
            CounterTarget::Thread(tid) => (tid, -1),
            CounterTarget::Cpu(cpu) => (-1, cpu as i32),
        };
        let fd = perf::open_raw(attr, pid, cpu, leader.map_or(-1, Descriptor::number), 0)?;
        Ok(Box::new(OpenEvent(fd)))
    }
}

struct OpenEvent(File);

impl Descriptor for OpenEvent {
    fn number(&self) -> i32 {
        self.0.as_raw_fd()
    }

    fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the argument is a plain number.
        check(unsafe { ioctls::ENABLE(self.number(), 0) }).map(drop)
    }

    fn read(&self, words: &mut [u64]) -> io::Result<usize> {
        // SAFETY: the kernel writes at most the slice's size, and any bytes are valid words.
        let bytes =
            check(unsafe { libc::read(self.number(), words.as_mut_ptr().cast(), size_of_val(words)) })?;
        Ok(bytes as usize / size_of::<u64>())
    }
}
