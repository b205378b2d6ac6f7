//! Opens a timer on each CPU, with the largest buffers that the locked-memory limit allows.

use std::io;

use whyslow_sys::access::{Obstacle, Policy, Subject};
use whyslow_sys::perf::{Event, MAX_STACK_COPY, Ring, Scope, TimerConfig};
use whyslow_sys::{memory, procfs};

use crate::capabilities::paranoid_needed;

const LARGEST_RING_BYTES: usize = 8 << 20;
/// Each megabyte takes a third of a millisecond to map, so a ring is halved if it then still holds this long.
const AMPLE_NS: u64 = 200 * crate::MILLISECOND_NS;
const ALL_RINGS_BYTES: usize = 64 << 20;
/// What the kernel grants each user for each CPU by default, beyond the locked-memory limit.
const USUAL_RING_BYTES: usize = 512 << 10;
const SMALLEST_RING_BYTES: usize = 64 << 10;

pub(crate) struct Buffers {
    pub config: TimerConfig,
    pub cpus: Vec<u32>,
    pub rings: Vec<Ring>,
    pub ring_bytes: usize,
}

/// A sample takes this much of the ring however shallow its stack is, so a small ring means short copies.
fn stack_bytes(ring_bytes: usize) -> u32 {
    ((ring_bytes / 64).max(16 << 10).min(ring_bytes / 16) as u32).min(MAX_STACK_COPY)
}

impl Buffers {
    pub fn open(
        period_ns: u64,
        sample_kernel: bool,
        enable_on_exec: bool,
        scope: Scope,
    ) -> Result<Self, Obstacle> {
        let cpus = procfs::online_cpus();
        let half_holds_ns = period_ns * (LARGEST_RING_BYTES as u64 / 2 / u64::from(MAX_STACK_COPY));
        let largest_bytes = LARGEST_RING_BYTES / if half_holds_ns >= AMPLE_NS { 2 } else { 1 };
        let mut ring_bytes =
            (ALL_RINGS_BYTES / cpus.len().next_power_of_two()).clamp(USUAL_RING_BYTES, largest_bytes);
        while ring_bytes >= SMALLEST_RING_BYTES.max(memory::page_size()) {
            let (stack_bytes, wakeup_bytes) = (stack_bytes(ring_bytes), ring_bytes as u32 / 4);
            let config = TimerConfig { period_ns, sample_kernel, stack_bytes, wakeup_bytes, enable_on_exec };
            let events: io::Result<Vec<_>> =
                cpus.iter().map(|cpu| Event::open_timer(&config, scope, *cpu)).collect();
            let explain = |error: io::Error| {
                Policy::read().explain_perf(&error, paranoid_needed(scope, sample_kernel), Subject::default())
            };
            match events.map_err(explain)?.into_iter().map(|event| Ring::map(event, ring_bytes)).collect() {
                Ok(rings) => return Ok(Self { config, cpus, rings, ring_bytes }),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    ring_bytes /= 2
                }
                Err(error) => return Err(explain(error)),
            }
        }
        Err(Obstacle::LockedMemory)
    }
}
