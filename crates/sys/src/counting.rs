//! Counters through perf_event_open(2), behind traits so that a test can stand in for the kernel.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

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
    /// Only while it runs on this CPU, as an event that shares that CPU's ring must be.
    ThreadOn(Pid, u32),
    /// The same, for the threads of the cgroup whose folder is open.
    CgroupOn(RawFd, u32),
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
    /// What its records, and those of the copies that children inherit, are marked with.
    fn id(&self) -> io::Result<u64>;
    /// Sends its records to the ring of the event `owner`, which is on the same CPU.
    fn share_ring(&self, owner: RawFd) -> io::Result<()>;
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
        Ok(Box::new(place.open(attr, leader)?))
    }
}

impl CounterTarget {
    pub(crate) fn open(self, attr: RawAttr, leader: Option<&dyn Descriptor>) -> io::Result<OpenEvent> {
        let (target, cpu, flags) = match self {
            Self::Thread(tid) => (tid, -1, 0),
            Self::Cpu(cpu) => (-1, cpu as i32, 0),
            Self::ThreadOn(tid, cpu) => (tid, cpu as i32, 0),
            Self::CgroupOn(folder, cpu) => (folder, cpu as i32, abi::PERF_FLAG_PID_CGROUP),
        };
        perf::open_raw(attr, target, cpu, leader.map_or(-1, Descriptor::number), flags).map(OpenEvent)
    }
}

pub(crate) struct OpenEvent(pub File);

impl Descriptor for OpenEvent {
    fn number(&self) -> i32 {
        self.0.as_raw_fd()
    }

    fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is a perf event, and the kernel writes one u64.
        check(unsafe { ioctls::ID(self.number(), &mut id) }).map(|_| id)
    }

    fn share_ring(&self, owner: RawFd) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the kernel checks that the other is.
        check(unsafe { ioctls::SET_OUTPUT(self.number(), owner) }).map(drop)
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
