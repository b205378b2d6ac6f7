//! Events that fire once, on one thread, and only while it runs user code.

use std::io;
use std::os::fd::RawFd;

use perf_event_open_sys::{bindings as abi, ioctls};

use super::{Event, Scope, TimerConfig};
use crate::counting::CounterTarget;
use crate::{Pid, check};

/// The libc crate lacks these for glibc.
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// At the first multiple of this much CPU time that finds the thread in user code. The least is 10 µs.
    Timer {
        period_ns: u64,
    },
    /// Before the instruction at this address. It takes a debug register, of which x86 has four.
    Breakpoint {
        address: u64,
    },
    PageFault,
    /// When the kernel has served a page fault without waiting for a disk.
    PageFaultServed,
}

impl Event {
    /// It does nothing until it is armed. A member of a group can fire only while its `leader` can.
    pub fn open_one_shot(
        trigger: Trigger,
        tid: Pid,
        stack_bytes: u32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let config = TimerConfig {
            period_ns: 0,
            sample_kernel: false,
            stack_bytes,
            wakeup_bytes: 1,
            enable_on_exec: false,
        };
        let mut attr = config.attr(Scope::Thread(tid));
        attr.set_inherit(0);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        (attr.type_, attr.__bindgen_anon_1.sample_period) = (abi::PERF_TYPE_SOFTWARE, 1);
        match trigger {
            Trigger::Timer { period_ns } => {
                attr.config = abi::PERF_COUNT_SW_CPU_CLOCK.into();
                attr.__bindgen_anon_1.sample_period = period_ns;
            }
            Trigger::PageFault => attr.config = abi::PERF_COUNT_SW_PAGE_FAULTS.into(),
            Trigger::PageFaultServed => attr.config = abi::PERF_COUNT_SW_PAGE_FAULTS_MIN.into(),
            // AArch64 steps over a breakpoint, and a step over a system call ends in a SIGTRAP for the program.
            Trigger::Breakpoint { .. } if !cfg!(target_arch = "x86_64") => {
                return Err(io::ErrorKind::Unsupported.into());
            }
            Trigger::Breakpoint { address } => {
                (attr.type_, attr.bp_type) = (abi::PERF_TYPE_BREAKPOINT, abi::HW_BREAKPOINT_X);
                attr.__bindgen_anon_3.bp_addr = address;
                attr.__bindgen_anon_4.bp_len = 8;
            }
        }
        Self::open(attr, CounterTarget::Thread(tid), leader)
    }

    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the argument is a plain number.
        check(unsafe { ioctls::REFRESH(self.number(), 1) }).map(drop)
    }

    /// Has the kernel send `signal` to `tid` when this fires. Returns the descriptor that the signal will name.
    pub fn send_signal_to(&self, tid: Pid, signal: i32) -> io::Result<RawFd> {
        let (fd, owner) = (self.number(), [F_OWNER_TID, tid]);
        // SAFETY: `owner` is laid out as the f_owner_ex that the first call reads; the others take plain numbers.
        unsafe {
            check(libc::fcntl(fd, F_SETOWN_EX, &raw const owner))?;
            check(libc::fcntl(fd, F_SETSIG, signal))?;
            check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))?;
        }
        Ok(fd)
    }
}
