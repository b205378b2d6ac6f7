//! Sampling through perf_event_open(2).

mod one_shot;
mod ring;
mod sampled;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};

pub use one_shot::Trigger;
use perf_event_open_sys::{bindings as abi, ioctls};
pub use ring::{Ring, wait_for_data, wait_for_events};
pub use sampled::{Interval, Reading, SampledEvent, Sampler};

use crate::counting::{CounterTarget, Descriptor, OpenEvent};
use crate::{Pid, check, regs};

/// The most stack that the kernel copies into a sample.
pub const MAX_STACK_COPY: u32 = 65_528;

const SAMPLE_TYPE: u32 = abi::PERF_SAMPLE_IDENTIFIER
    | abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_CPU
    | abi::PERF_SAMPLE_CALLCHAIN
    | abi::PERF_SAMPLE_REGS_USER
    | abi::PERF_SAMPLE_STACK_USER;

/// Whose execution an event follows.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// A thread, and the threads and processes that it starts from now on.
    Thread(Pid),
    Cgroup(BorrowedFd<'a>),
    Everything,
}

impl Scope<'_> {
    fn on(self, cpu: u32) -> CounterTarget {
        match self {
            Self::Thread(tid) => CounterTarget::ThreadOn(tid, cpu),
            Self::Cgroup(folder) => CounterTarget::CgroupOn(folder.as_raw_fd(), cpu),
            Self::Everything => CounterTarget::Cpu(cpu),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TimerConfig {
    /// With 0 it takes no samples, and only reports threads and mappings.
    pub period_ns: u64,
    pub sample_kernel: bool,
    /// A multiple of 8.
    pub stack_bytes: u32,
    /// Wakes the reader when the ring holds this much.
    pub wakeup_bytes: u32,
    /// Start at the thread's next exec, rather than on `enable`.
    pub enable_on_exec: bool,
}

/// A sampling event of the kernel's own, such as a timer.
pub struct Event {
    fd: OpenEvent,
    attr: Box<abi::perf_event_attr>,
}

/// perf_event_open(2) itself, where -1 stands for any target, any CPU or no leader. The event closes on exec.
pub fn open_raw(
    mut attr: abi::perf_event_attr,
    target: i32,
    cpu: i32,
    leader: RawFd,
    flags: u32,
) -> io::Result<File> {
    attr.size = size_of::<abi::perf_event_attr>() as u32;
    let flags = (flags | abi::PERF_FLAG_FD_CLOEXEC).into();
    // SAFETY: `attr` states its own size, and is all that the kernel may write to. On success the descriptor is new
    // and ours.
    unsafe {
        let fd = check(perf_event_open_sys::perf_event_open(&mut attr, target, cpu, leader, flags))?;
        Ok(File::from_raw_fd(fd))
    }
}

impl TimerConfig {
    /// What the timer has in common with the events that share its buffers.
    fn attr(&self, scope: Scope) -> abi::perf_event_attr {
        let mut attr = abi::perf_event_attr {
            size: size_of::<abi::perf_event_attr>() as u32,
            sample_type: SAMPLE_TYPE.into(),
            read_format: (abi::PERF_FORMAT_TOTAL_TIME_RUNNING | abi::PERF_FORMAT_LOST).into(),
            sample_regs_user: regs::PERF_MASK,
            sample_stack_user: self.stack_bytes,
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attr.__bindgen_anon_2.wakeup_watermark = self.wakeup_bytes;
        attr.set_watermark(1);
        attr.set_disabled(1);
        attr.set_enable_on_exec(self.enable_on_exec.into());
        attr.set_inherit(matches!(scope, Scope::Thread(_)).into());
        attr.set_exclude_callchain_user(1);
        attr.set_exclude_callchain_kernel((!self.sample_kernel).into());
        attr.set_sample_id_all(1);
        attr.set_use_clockid(1);
        attr
    }

    fn timer_attr(&self, scope: Scope) -> abi::perf_event_attr {
        let mut attr = self.attr(scope);
        // Frame pointers lead from Go's system stack to the goroutine's, which is not in the copy.
        attr.set_exclude_callchain_user(cfg!(not(target_arch = "x86_64")).into());
        attr.type_ = abi::PERF_TYPE_SOFTWARE;
        attr.config =
            if self.period_ns > 0 { abi::PERF_COUNT_SW_CPU_CLOCK } else { abi::PERF_COUNT_SW_DUMMY }.into();
        attr.__bindgen_anon_1.sample_period = self.period_ns.max(1);
        attr.set_exclude_kernel((!self.sample_kernel).into());
        attr.set_exclude_hv(1);
        attr.set_exclude_idle(1);
        attr
    }
}

impl Event {
    /// It also reports threads and mappings.
    pub fn open_timer(config: &TimerConfig, scope: Scope, cpu: u32) -> io::Result<Self> {
        let mut attr = config.timer_attr(scope);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        Self::open(attr, scope.on(cpu), None)
    }

    /// One that only takes samples.
    pub fn open_bare_timer(config: &TimerConfig, scope: Scope, cpu: u32) -> io::Result<Self> {
        Self::open(config.timer_attr(scope), scope.on(cpu), None)
    }

    /// An event that does nothing, and that children do not inherit. Without one, the kernel may swap a thread's events
    /// with its child's, whose exec then keeps the later children's events from starting at theirs.
    pub fn open_anchor(tid: Pid) -> io::Result<Self> {
        let config = TimerConfig {
            period_ns: 0,
            sample_kernel: false,
            stack_bytes: 0,
            wakeup_bytes: 1,
            enable_on_exec: false,
        };
        let mut attr = config.timer_attr(Scope::Thread(tid));
        attr.set_inherit(0);
        Self::open(attr, CounterTarget::Thread(tid), None)
    }

    fn open(attr: abi::perf_event_attr, place: CounterTarget, leader: Option<&Self>) -> io::Result<Self> {
        let leader = leader.map(|leader| &leader.fd as &dyn Descriptor);
        open_on_any_kernel(attr, |attr| place.open(attr, leader)).map(|(fd, attr)| Self { fd, attr })
    }

    pub fn enable(&self) -> io::Result<()> {
        self.fd.enable()
    }

    /// Like `enable`, it reaches the copies that children have inherited.
    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the argument is a plain number.
        check(unsafe { ioctls::DISABLE(self.number(), 0) }).map(drop)
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { fd: OpenEvent(self.fd.0.try_clone()?), attr: self.attr.clone() })
    }

    /// Sends this event's records to the ring of `owner`, which is on the same CPU.
    pub fn share_ring(&self, owner: &Event) -> io::Result<()> {
        self.fd.share_ring(owner.number())
    }

    pub fn number(&self) -> RawFd {
        self.fd.number()
    }

    /// The `perf_event_attr` that it was opened with, which says how its records are laid out.
    pub fn attr_bytes(&self) -> &[u8] {
        bytes_of(&self.attr)
    }

    pub fn id(&self) -> io::Result<u64> {
        self.fd.id()
    }

    pub fn reading(&self) -> io::Result<Reading> {
        Reading::of(&self.fd)
    }
}

/// Returns the attribute that was accepted, too: before Linux 6.0 an event keeps no count of its losses.
fn open_on_any_kernel<T>(
    mut attr: abi::perf_event_attr,
    open: impl Fn(abi::perf_event_attr) -> io::Result<T>,
) -> io::Result<(T, Box<abi::perf_event_attr>)> {
    let event = open(attr).or_else(|error| {
        attr.read_format &= !u64::from(abi::PERF_FORMAT_LOST);
        if error.raw_os_error() == Some(libc::EINVAL) { open(attr) } else { Err(error) }
    })?;
    Ok((event, attr.into()))
}

/// As the kernel reads it.
pub fn bytes_of(attr: &abi::perf_event_attr) -> &[u8] {
    // SAFETY: the struct is plain numbers with no padding, all initialized, and outlives the slice.
    unsafe { std::slice::from_raw_parts((&raw const *attr).cast(), size_of::<abi::perf_event_attr>()) }
}
