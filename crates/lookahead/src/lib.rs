//! Runs a thread's near future on a private copy of its memory, which gives a branch trace, data addresses
//! and an instruction rate on a machine with no performance counters.
//!
//! [`Lookahead`] takes bursts from stopped threads, and [`summary`] condenses their traces.
//! `docs/model.md` explains the method.

#[cfg(target_arch = "x86_64")]
mod burst;
#[cfg(target_arch = "x86_64")]
mod clock_rate;
#[cfg(target_arch = "x86_64")]
pub mod engine;
mod error;
mod findings;
#[cfg(target_arch = "x86_64")]
mod host;
pub mod summary;
#[cfg(target_arch = "x86_64")]
pub mod target;
#[cfg(not(target_arch = "x86_64"))]
mod unavailable;

pub use error::Error;
pub use findings::{Burst, BurstLimits, End, GaugeReading, Peaks, Rate, RateMethod, Timing};
#[cfg(not(target_arch = "x86_64"))]
pub use unavailable::{
    Lookahead, describe_host, measure_clock_hz, measure_host, measure_kernels, measure_peaks, measure_width,
};
#[cfg(target_arch = "x86_64")]
pub use {
    burst::Lookahead,
    clock_rate::{measure_clock_hz, measure_width},
    host::{describe_host, measure_host, measure_kernels, measure_peaks},
};
