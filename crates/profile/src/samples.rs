//! Samples, and their stored form: one column per field, which compresses well.

use prost::Message;

use crate::{StackId, ThreadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleMode {
    User,
    Kernel,
}

/// A piece of CPU time and the stack that used it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub time_ns: u64,
    pub weight_ns: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub cpu: u32,
    pub mode: SampleMode,
    /// The outermost callers are missing.
    pub truncated: bool,
    /// Not an observation: time that the kernel accounted for, and that no sample saw.
    pub inferred: bool,
}

const KERNEL: u32 = 1;
const TRUNCATED: u32 = 2;
const INFERRED: u32 = 4;

#[derive(Message)]
pub(crate) struct SampleColumns {
    #[prost(sint64, repeated, tag = "1")]
    time_deltas_ns: Vec<i64>,
    #[prost(uint64, repeated, tag = "2")]
    weights_ns: Vec<u64>,
    #[prost(uint32, repeated, tag = "3")]
    threads: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    stacks: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    cpus: Vec<u32>,
    #[prost(uint32, repeated, tag = "6")]
    flags: Vec<u32>,
}

impl SampleColumns {
    pub fn pack(samples: &[Sample]) -> Self {
        let mut columns = Self::default();
        let mut previous_ns = 0;
        for sample in samples {
            let flag = |set: bool, bit: u32| if set { bit } else { 0 };
            columns.time_deltas_ns.push(sample.time_ns.wrapping_sub(previous_ns) as i64);
            columns.weights_ns.push(sample.weight_ns);
            columns.threads.push(sample.thread);
            columns.stacks.push(sample.stack);
            columns.cpus.push(sample.cpu);
            columns.flags.push(
                flag(sample.mode == SampleMode::Kernel, KERNEL)
                    | flag(sample.truncated, TRUNCATED)
                    | flag(sample.inferred, INFERRED),
            );
            previous_ns = sample.time_ns;
        }
        columns
    }

    /// `None` if a column is too short.
    pub fn unpack(&self) -> Option<Vec<Sample>> {
        let mut time_ns = 0u64;
        let row = |(index, delta): (usize, &i64)| {
            time_ns = time_ns.wrapping_add_signed(*delta);
            let flags = *self.flags.get(index)?;
            Some(Sample {
                time_ns,
                weight_ns: *self.weights_ns.get(index)?,
                thread: *self.threads.get(index)?,
                stack: *self.stacks.get(index)?,
                cpu: *self.cpus.get(index)?,
                mode: if flags & KERNEL != 0 { SampleMode::Kernel } else { SampleMode::User },
                truncated: flags & TRUNCATED != 0,
                inferred: flags & INFERRED != 0,
            })
        };
        self.time_deltas_ns.iter().enumerate().map(row).collect()
    }
}
