//! Stands in on processors that the engine does not support, so that callers need no `cfg`.

use whyslow_isa::trace::{Replayed, Trace};
use whyslow_stops::Stopped;
use whyslow_sys::Pid;

use crate::{Burst, BurstLimits, Error, Timing};

/// Has no values, since it cannot be started.
pub enum Lookahead {}

impl Lookahead {
    pub fn new(_: Timing) -> Result<Self, Error> {
        Err(Error::Unavailable("it needs an x86-64 processor"))
    }

    pub fn worker_pid(&self) -> Option<Pid> {
        match *self {}
    }

    pub fn prepare(&mut self) -> Result<(), Error> {
        match *self {}
    }

    pub fn burst(
        &mut self,
        _: Box<Stopped>,
        _: Option<u32>,
        _: BurstLimits,
        _: impl FnOnce(),
    ) -> Result<Burst, Error> {
        match *self {}
    }

    pub fn replay(&mut self, _: Pid, _: &[u64], _: std::time::Duration) -> Vec<Replayed> {
        match *self {}
    }

    pub fn retrace(&mut self, _: Pid, _: std::time::Duration, _: impl FnMut(Trace) -> bool) {
        match *self {}
    }

    pub fn trace(&self) -> Trace<'_> {
        match *self {}
    }
}

pub fn measure_clock_hz() -> Option<f64> {
    None
}

pub fn describe_host() -> Vec<(&'static str, f64)> {
    Vec::new()
}

pub fn measure_host() -> Vec<(&'static str, f64)> {
    Vec::new()
}

pub fn measure_kernels() -> Option<whyslow_isa::kernels::TimedCore> {
    None
}

pub fn measure_peaks() -> Option<crate::Peaks> {
    None
}

pub fn measure_width() -> Option<f64> {
    None
}
