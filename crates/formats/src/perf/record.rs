//! The records that the kernel writes.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::attr::{Attr, field};
use super::input::Input;
use super::{Mode, Sample};

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const FORK: u32 = 7;
pub(super) const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const LOST_SAMPLES: u32 = 13;
const KSYMBOL: u32 = 17;

/// One bit of `misc` means: a mapping is not code, a name comes from exec, a fork is only perf's account of the past.
const MISC_VARIANT: u16 = 1 << 13;
const MISC_BUILD_ID: u16 = 1 << 14;
/// Samples that the user's own filter dropped.
const MISC_FILTERED: u16 = 1 << 15;
const SYMBOL_REMOVED: u16 = 1;

/// The fields at the end of a record that come after its time.
pub(super) const AFTER_TIME: u64 = field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;

#[derive(Clone, Debug)]
pub struct Record<'a> {
    /// 0 if it has none.
    pub time_ns: u64,
    /// -1 if it has none.
    pub pid: i32,
    pub tid: i32,
    pub body: Body<'a>,
}

#[derive(Clone, Debug)]
pub enum Body<'a> {
    Sample(Sample<'a>),
    Mapped(Mapping),
    Named {
        name: String,
        by_exec: bool,
    },
    Forked {
        parent_pid: i32,
        parent_tid: i32,
    },
    Exited,
    /// The buffer was full.
    Lost {
        records: u64,
    },
    /// The hardware dropped these; or, without a time, perf sums up at the end what was lost.
    LostSamples {
        samples: u64,
    },
    /// The kernel paused the event with this id for taking too much of its time.
    Throttled {
        id: u64,
    },
    /// Code that the kernel made, such as a BPF program.
    KernelCode {
        addresses: Range<u64>,
        name: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub mode: Mode,
    pub addresses: Range<u64>,
    pub file_offset: u64,
    /// 0 if there is no file, or the record does not say.
    pub inode: u64,
    /// Empty if the record does not say.
    pub build_id: Vec<u8>,
    pub executable: bool,
    pub path: PathBuf,
}

impl Record<'_> {
    pub fn into_owned(self) -> Record<'static> {
        let body = match self.body {
            Body::Sample(sample) => Body::Sample(sample.into_owned()),
            Body::Mapped(mapping) => Body::Mapped(mapping),
            Body::Named { name, by_exec } => Body::Named { name, by_exec },
            Body::Forked { parent_pid, parent_tid } => Body::Forked { parent_pid, parent_tid },
            Body::Exited => Body::Exited,
            Body::Lost { records } => Body::Lost { records },
            Body::LostSamples { samples } => Body::LostSamples { samples },
            Body::Throttled { id } => Body::Throttled { id },
            Body::KernelCode { addresses, name } => Body::KernelCode { addresses, name },
        };
        Record { time_ns: self.time_ns, pid: self.pid, tid: self.tid, body }
    }
}

pub(super) fn path_from(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into()
}

/// The time in the trailer of any record but a sample.
pub(super) fn trailing_time(body: &[u8], attr: &Attr) -> Option<u64> {
    let offset = body.len().checked_sub(8 * (1 + attr.count(AFTER_TIME)))?;
    Input(&body[offset..]).u64().filter(|_| attr.has_trailers() && attr.has(field::TIME))
}

fn mapping(input: &mut Input, kind: u32, misc: u16) -> Option<Mapping> {
    let (start, length, file_offset) = (input.u64()?, input.u64()?, input.u64()?);
    let (mut inode, mut build_id) = (0, Vec::new());
    if kind == MMAP2 {
        let (identity, _protection) = (input.take(24)?, input.u64()?);
        if misc & MISC_BUILD_ID != 0 {
            build_id = identity[4..].get(..identity[0].into())?.to_vec();
        } else {
            inode = Input(&identity[8..]).u64()?;
        }
    }
    Some(Mapping {
        mode: Mode::of(misc),
        addresses: start..start.saturating_add(length),
        file_offset,
        inode,
        build_id,
        executable: misc & MISC_VARIANT == 0,
        path: path_from(input.c_string()),
    })
}

/// Any record but a sample. `None` for kinds that we have no use for.
pub(super) fn parse(mut input: Input, kind: u32, misc: u16, attr: &Attr) -> Option<Record<'static>> {
    let time_ns = trailing_time(input.0, attr).unwrap_or(0);
    let (mut pid, mut tid) = (-1, -1);
    let body = match kind {
        MMAP | MMAP2 => {
            (pid, tid) = (input.i32()?, input.i32()?);
            Body::Mapped(mapping(&mut input, kind, misc)?)
        }
        COMM => {
            (pid, tid) = (input.i32()?, input.i32()?);
            Body::Named { name: input.text(), by_exec: misc & MISC_VARIANT != 0 }
        }
        FORK | EXIT => {
            let (parent_pid, parent_tid);
            (pid, parent_pid, tid, parent_tid) = (input.i32()?, input.i32()?, input.i32()?, input.i32()?);
            match kind {
                EXIT => Body::Exited,
                // A process that was running already has none of its parent's mappings.
                _ if misc & MISC_VARIANT != 0 => return None,
                _ => Body::Forked { parent_pid, parent_tid },
            }
        }
        LOST => Body::Lost { records: input.u64().and(input.u64())? },
        LOST_SAMPLES if misc & MISC_FILTERED == 0 => Body::LostSamples { samples: input.u64()? },
        THROTTLE => Body::Throttled { id: input.u64().and(input.u64())? },
        KSYMBOL => {
            let (start, length, _kind, flags) = (input.u64()?, input.u32()?, input.u16()?, input.u16()?);
            let addresses = start..start.checked_add(length.into())?;
            (flags & SYMBOL_REMOVED == 0).then(|| Body::KernelCode { addresses, name: input.text() })?
        }
        _ => return None,
    };
    Some(Record { time_ns, pid, tid, body })
}
