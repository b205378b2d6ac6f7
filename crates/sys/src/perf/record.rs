//! Decodes the records that our events produce. The layouts are in perf_event_open(2).

use perf_event_open_sys::bindings as abi;

use crate::Pid;
use crate::procfs::Mapping;
use crate::regs::{self, DwarfRegs};

pub(super) const SAMPLE_TYPE: u64 = (abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_CPU
    | abi::PERF_SAMPLE_CALLCHAIN
    | abi::PERF_SAMPLE_REGS_USER
    | abi::PERF_SAMPLE_STACK_USER) as u64;

/// Every record but a sample ends with pid and tid, time, and CPU.
const TRAILER_BYTES: usize = 24;

#[derive(Debug)]
pub struct Record {
    pub time_ns: u64,
    pub pid: Pid,
    pub tid: Pid,
    pub body: RecordBody,
}

#[derive(Debug)]
pub enum RecordBody {
    Sample(Box<Sample>),
    Mapped(Mapping),
    Named {
        name: String,
        by_exec: bool,
    },
    Forked {
        parent_pid: Pid,
        parent_tid: Pid,
    },
    Exited,
    Lost {
        records: u64,
    },
    /// The kernel paused the event for taking too much of its time.
    Throttled,
}

#[derive(Debug)]
pub struct Sample {
    pub cpu: u32,
    pub ip: u64,
    /// Innermost first. Empty if the sample fell in user code.
    pub kernel_frames: Vec<u64>,
    /// `None` for a kernel thread or a 32-bit process.
    pub user_regs: Option<DwarfRegs>,
    /// The memory from the user stack pointer up.
    pub user_stack: Vec<u8>,
}

impl Record {
    /// `None` for kinds that we have no use for.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut input = Input(bytes);
        let (kind, misc, _size) = (input.u32()?, u32::from(input.u16()?), input.u16()?);
        if kind == abi::PERF_RECORD_SAMPLE {
            return parse_sample(input, misc);
        }
        let (fields, trailer) = input.0.split_last_chunk::<TRAILER_BYTES>()?;
        let (mut input, mut trailer) = (Input(fields), Input(trailer));
        let (mut pid, mut tid, time_ns) = (trailer.pid()?, trailer.pid()?, trailer.u64()?);
        let body = match kind {
            abi::PERF_RECORD_MMAP2 => {
                (pid, tid) = (input.pid()?, input.pid()?);
                let (start, length, file_offset) = (input.u64()?, input.u64()?, input.u64()?);
                let (_device, inode, _generation, _protection) =
                    (input.u64()?, input.u64()?, input.u64()?, input.u64()?);
                let path = Mapping::path_from(input.c_string());
                let end = start.checked_add(length)?;
                RecordBody::Mapped(Mapping { start, end, file_offset, inode, executable: true, path })
            }
            abi::PERF_RECORD_COMM => {
                (pid, tid) = (input.pid()?, input.pid()?);
                let name = String::from_utf8_lossy(input.c_string()).into_owned();
                RecordBody::Named { name, by_exec: misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0 }
            }
            abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
                let (parent_pid, parent_tid);
                (pid, parent_pid, tid, parent_tid) = (input.pid()?, input.pid()?, input.pid()?, input.pid()?);
                if kind == abi::PERF_RECORD_FORK {
                    RecordBody::Forked { parent_pid, parent_tid }
                } else {
                    RecordBody::Exited
                }
            }
            abi::PERF_RECORD_LOST => {
                let (_id, records) = (input.u64()?, input.u64()?);
                RecordBody::Lost { records }
            }
            abi::PERF_RECORD_THROTTLE => RecordBody::Throttled,
            _ => return None,
        };
        Some(Self { time_ns, pid, tid, body })
    }
}

fn parse_sample(mut input: Input, misc: u32) -> Option<Record> {
    let (ip, pid, tid, time_ns) = (input.u64()?, input.pid()?, input.pid()?, input.u64()?);
    let (cpu, _reserved) = (input.u32()?, input.u32()?);
    let mut kernel_frames = Vec::new();
    for _ in 0..input.u64()? {
        // The highest values are markers of context, not addresses.
        kernel_frames.extend(Some(input.u64()?).filter(|address| *address < abi::PERF_CONTEXT_MAX));
    }
    if kernel_frames.is_empty() && misc & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL {
        kernel_frames.push(ip);
    }
    let regs_abi = input.u64()?;
    let mut user_regs = [0; regs::DWARF_COUNT];
    if regs_abi != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE) {
        for number in regs::PERF_TO_DWARF {
            user_regs[number] = input.u64()?;
        }
    }
    let reserved = input.u64()? as usize;
    let stack = input.take(reserved)?;
    let filled = if reserved == 0 { 0 } else { input.u64()? as usize };
    let user_regs = (regs_abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_64)).then_some(user_regs);
    let sample = Sample { cpu, ip, kernel_frames, user_regs, user_stack: stack.get(..filled)?.to_vec() };
    Some(Record { time_ns, pid, tid, body: RecordBody::Sample(Box::new(sample)) })
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_ne_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn pid(&mut self) -> Option<Pid> {
        self.array().map(Pid::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    fn c_string(&self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}
