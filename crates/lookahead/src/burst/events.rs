//! Short-lived perf events on one thread. They never signal it, and they end with their descriptors.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::{bindings as abi, ioctls};
use whyslow_sys::{Pid, perf};

use crate::engine::{PAGE_BYTES, Probe};

/// ax, bx, cx, dx, si, di, bp, sp, ip and r8 to r15, in perf's numbering and order.
const REGISTERS: u64 = 0x00ff_01ff;
const BUFFER_BYTES: usize = 2 * PAGE_BYTES;

fn open(mut attr: abi::perf_event_attr, tid: Pid) -> io::Result<File> {
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    perf::open_raw(attr, tid, -1, -1, 0)
}

/// An idle event on this thread. While no thread has one, opening the next takes milliseconds, for which the
/// kernel patches its scheduler; that must not happen during a pause.
pub fn keep_kernel_ready() -> io::Result<File> {
    let config = abi::PERF_COUNT_SW_DUMMY.into();
    open(abi::perf_event_attr { type_: abi::PERF_TYPE_SOFTWARE, config, ..Default::default() }, 0)
}

/// Takes a sample each time the thread has run for a period and is in user code. So the number of samples
/// measures user time.
pub struct Timer {
    mapping: MmapRaw,
    _event: File,
    count: u32,
    period: Duration,
    started: Instant,
}

impl Timer {
    /// Stops by itself after `count` samples.
    pub fn start(tid: Pid, period_ns: u64, count: u32) -> io::Result<Self> {
        let mut attr = abi::perf_event_attr {
            type_: abi::PERF_TYPE_SOFTWARE,
            config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: abi::PERF_SAMPLE_REGS_USER.into(),
            sample_regs_user: REGISTERS,
            ..Default::default()
        };
        attr.__bindgen_anon_1.sample_period = period_ns;
        attr.set_disabled(1);
        let event = open(attr, tid)?;
        let mapping = MmapOptions::new().len(PAGE_BYTES + BUFFER_BYTES).map_raw(&event)?;
        // SAFETY: the descriptor is a perf event, and the argument is a plain number.
        match unsafe { ioctls::REFRESH(event.as_raw_fd(), count as _) } {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(Timer {
                mapping,
                _event: event,
                count,
                period: Duration::from_nanos(period_ns),
                started: Instant::now(),
            }),
        }
    }

    /// Waits for all the samples, but not for a thread that is mostly out of user code.
    pub fn await_samples(self) -> Vec<Probe> {
        for periods in [self.count + 1, 3 * self.count] {
            if self.samples().len() < self.count as usize {
                std::thread::sleep((self.period * periods).saturating_sub(self.started.elapsed()));
            }
        }
        self.samples()
    }

    /// The samples so far, up to the first gap.
    pub fn samples(&self) -> Vec<Probe> {
        let control = self.mapping.as_mut_ptr().cast::<abi::perf_event_mmap_page>();
        // SAFETY: the kernel publishes whole records up to the head. The tail stays at 0, so it never wraps
        // or overwrites them.
        let mut words = unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*control).data_head).load(Ordering::Acquire);
            let data = control.byte_add(PAGE_BYTES).cast::<u64>();
            std::slice::from_raw_parts(data, (head as usize).min(BUFFER_BYTES) / 8)
        };
        std::iter::from_fn(|| {
            let header = *words.first()?;
            let record;
            (record, words) = words.split_at_checked((header >> 48) as usize / 8)?;
            parse(record).filter(|_| header as u32 == abi::PERF_RECORD_SAMPLE)
        })
        .collect()
    }
}

fn parse(record: &[u64]) -> Option<Probe> {
    let &[_header, _abi, ax, bx, cx, dx, si, di, bp, sp, rip, r8, r9, r10, r11, r12, r13, r14, r15] = record
    else {
        return None;
    };
    let gprs = [ax, cx, dx, bx, sp, bp, si, di, r8, r9, r10, r11, r12, r13, r14, r15];
    Some(Probe { rip, gprs, pages: Vec::new() })
}
