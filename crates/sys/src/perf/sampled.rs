//! Events other than the timer, which trigger samples of their own into the timer's buffers.

use std::io;

use perf_event_open_sys::bindings as abi;

use super::{Scope, TimerConfig, bytes_of, open_on_any_kernel};
use crate::counting::{Descriptor, Kernel};
use crate::procfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interval {
    /// A sample after each so many events.
    Period(u64),
    /// The kernel adjusts the period at every tick, for each thread, to give this many samples a second.
    Rate(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampledEvent {
    /// The PMU's type, and the three words that choose one of its events.
    pub kind: u32,
    pub config: [u64; 3],
    pub in_user: bool,
    pub in_kernel: bool,
    pub in_idle: bool,
    pub in_host: bool,
    pub in_guest: bool,
    pub is_pinned: bool,
    /// From 0, for any amount of skid, to 3.
    pub precision: u8,
    pub interval: Interval,
    /// With the address, latency and source of the access, and reports of data mappings.
    pub with_access: bool,
    /// With the latest taken branches.
    pub with_branches: bool,
}

/// Of an event and its inherited copies.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub count: u64,
    /// For how long it was counting.
    pub running_ns: u64,
    /// Those that found the ring full. Always 0 before Linux 6.0.
    pub lost_records: u64,
}

impl Reading {
    pub(super) fn of(event: &dyn Descriptor) -> io::Result<Self> {
        let mut words = [0; 3];
        match event.read(&mut words)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(Self { count: words[0], running_ns: words[1], lost_records: words[2] }),
        }
    }
}

/// A [`SampledEvent`], open on one CPU.
pub struct Sampler {
    pub descriptor: Box<dyn Descriptor>,
    attr: Box<abi::perf_event_attr>,
}

impl Sampler {
    /// A member of a group is on a counter whenever its `leader` is, and starts with it.
    pub fn open(
        kernel: &dyn Kernel,
        event: &SampledEvent,
        timer: &TimerConfig,
        scope: Scope,
        cpu: u32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let mut attr = timer.attr(scope);
        attr.type_ = event.kind;
        [attr.config, attr.__bindgen_anon_3.config1, attr.__bindgen_anon_4.config2] = event.config;
        attr.__bindgen_anon_1.sample_period = match event.interval {
            Interval::Period(period) => period,
            // The kernel refuses a rate above this limit, which it lowers by itself when samples are slow to take.
            Interval::Rate(hz) => hz.min(procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(hz)),
        };
        // With a fixed period this field would make a software event take a sample every time.
        if let Interval::Rate(_) = event.interval {
            attr.set_freq(1);
            attr.sample_type |= u64::from(abi::PERF_SAMPLE_PERIOD);
        }
        if event.with_access {
            attr.sample_type |=
                u64::from(abi::PERF_SAMPLE_ADDR | abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_DATA_SRC);
            attr.set_mmap_data(1);
        }
        if event.with_branches {
            attr.sample_type |= u64::from(abi::PERF_SAMPLE_BRANCH_STACK);
            attr.branch_sample_type = abi::PERF_SAMPLE_BRANCH_ANY.into();
        }
        attr.set_exclude_user((!event.in_user).into());
        attr.set_exclude_kernel((!event.in_kernel).into());
        // Without its software filter, AMD's IBS refuses every exclusion, so there is none that is not needed.
        attr.set_exclude_hv((!event.in_user || !event.in_kernel).into());
        attr.set_exclude_idle((!event.in_idle).into());
        attr.set_exclude_host((!event.in_host).into());
        attr.set_exclude_guest((!event.in_guest).into());
        attr.set_pinned((event.is_pinned && leader.is_none()).into());
        attr.set_precise_ip(event.precision.into());
        if leader.is_some() {
            attr.set_disabled(0);
            attr.set_enable_on_exec(0);
        }
        let leader = leader.map(|leader| leader.descriptor.as_ref());
        open_on_any_kernel(attr, |attr| kernel.open(attr, scope.on(cpu), leader))
            .map(|(descriptor, attr)| Self { descriptor, attr })
    }

    /// As [`super::Event::attr_bytes`].
    pub fn attr_bytes(&self) -> &[u8] {
        bytes_of(&self.attr)
    }

    pub fn reading(&self) -> io::Result<Reading> {
        Reading::of(self.descriptor.as_ref())
    }
}
