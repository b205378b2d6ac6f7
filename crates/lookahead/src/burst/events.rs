//! Short-lived perf events on one thread. They never signal it, and they end with their descriptors.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::{bindings as abi, ioctls};
use whyslow_sys::{Pid, perf};

use crate::engine::{PAGE_BYTES, Probe};

/// ax, bx, cx, dx, si, di, bp, sp, ip, flags and r8 to r15, in perf's numbering and order.
const REGISTERS: u64 = 0x00ff_03ff;
const BUFFER_BYTES: usize = 4 * PAGE_BYTES;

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

/// A thread's state at a timer interrupt.
pub struct Sample {
    pub probe: Probe,
    pub rflags: u64,
    /// The bytes from the stack pointer up.
    pub stack: Vec<u8>,
}

/// Takes a sample each time the thread has run for a period and is in user code. So the number of samples
/// measures user time.
pub struct Timer {
    mapping: MmapRaw,
    _event: File,
}

impl Timer {
    /// Stops by itself after `count` samples. `stack_bytes` is a multiple of 8.
    pub fn start(tid: Pid, period_ns: u64, count: u32, stack_bytes: u32) -> io::Result<Self> {
        let mut attr = abi::perf_event_attr {
            type_: abi::PERF_TYPE_SOFTWARE,
            config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: (abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER).into(),
            sample_regs_user: REGISTERS,
            sample_stack_user: stack_bytes,
            ..Default::default()
        };
        attr.__bindgen_anon_1.sample_period = period_ns;
        attr.set_disabled(1);
        let event = open(attr, tid)?;
        let mapping = MmapOptions::new().len(PAGE_BYTES + BUFFER_BYTES).map_raw(&event)?;
        // SAFETY: the descriptor is a perf event, and the argument is a plain number.
        match unsafe { ioctls::REFRESH(event.as_raw_fd(), count as _) } {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(Timer { mapping, _event: event }),
        }
    }

    /// The samples so far, up to the first gap.
    pub fn samples(&self) -> Vec<Sample> {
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

fn parse(record: &[u64]) -> Option<Sample> {
    let &[_header, _abi, ax, bx, cx, dx, si, di, bp, sp, rip, rflags, ref rest @ ..] = record else {
        return None;
    };
    let (&[r8, r9, r10, r11, r12, r13, r14, r15], rest) = rest.split_first_chunk()?;
    let stack = match rest {
        [_size, stack @ .., valid] => {
            stack.iter().flat_map(|word| word.to_le_bytes()).take(*valid as usize).collect()
        }
        _ => Vec::new(),
    };
    let gprs = [ax, cx, dx, bx, sp, bp, si, di, r8, r9, r10, r11, r12, r13, r14, r15];
    Some(Sample { probe: Probe { rip, gprs, pages: Vec::new() }, rflags, stack })
}

/// Counts the executions of one instruction with a debug register.
pub struct HitCounter(File);

pub struct Hits {
    pub count: u64,
    /// The thread's CPU time meanwhile, in user code and in the kernel.
    pub cpu_ns: u64,
}

impl HitCounter {
    pub fn start(tid: Pid, address: u64) -> io::Result<Self> {
        let mut attr = abi::perf_event_attr {
            type_: abi::PERF_TYPE_BREAKPOINT,
            bp_type: abi::HW_BREAKPOINT_X,
            read_format: abi::PERF_FORMAT_TOTAL_TIME_RUNNING.into(),
            ..Default::default()
        };
        attr.__bindgen_anon_3.bp_addr = address;
        attr.__bindgen_anon_4.bp_len = size_of::<libc::c_long>() as u64;
        open(attr, tid).map(HitCounter)
    }

    pub fn read(&mut self) -> io::Result<Hits> {
        let mut values = [[0; 8]; 2];
        self.0.read_exact(values.as_flattened_mut())?;
        let [count, cpu_ns] = values.map(u64::from_ne_bytes);
        Ok(Hits { count, cpu_ns })
    }
}
