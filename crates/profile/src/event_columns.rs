//! The stored form of event samples: the columns of a timer sample, and more.

use prost::Message;

use crate::samples::SampleColumns;
use crate::{EventSample, MemoryAccess, Sample, SampleDetail, Skid, TakenBranch};

const PREDICTED: u32 = 1;
const MISPREDICTED: u32 = 2;
const WRONG_PATH: u32 = 4;

#[derive(Message)]
pub(crate) struct EventColumns {
    /// Their weights are the counts.
    #[prost(message, required, tag = "1")]
    common: SampleColumns,
    #[prost(uint32, repeated, tag = "2")]
    events: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    skids: Vec<u32>,
    #[prost(bool, repeated, tag = "4")]
    has_access: Vec<bool>,
    #[prost(uint32, repeated, tag = "5")]
    branch_counts: Vec<u32>,
    #[prost(message, repeated, tag = "6")]
    accesses: Vec<MemoryAccess>,
    /// Four numbers for each branch: from, to, cycles and flags.
    #[prost(uint32, repeated, tag = "7")]
    branches: Vec<u32>,
}

impl EventSample {
    /// In the shape of a timer sample, with its count for a weight.
    pub fn weighed(&self) -> Sample {
        let &Self { time_ns, count, thread, stack, cpu, mode, truncated, .. } = self;
        Sample { time_ns, weight_ns: count, thread, stack, cpu, mode, truncated, inferred: false }
    }
}

fn pack_branch(branch: &TakenBranch) -> [u32; 4] {
    let prediction = branch.mispredicted.map_or(0, |missed| if missed { MISPREDICTED } else { PREDICTED });
    [
        branch.from,
        branch.to,
        branch.cycles.into(),
        prediction | if branch.wrong_path { WRONG_PATH } else { 0 },
    ]
}

fn unpack_branch(&[from, to, cycles, flags]: &[u32; 4]) -> TakenBranch {
    let mispredicted = (flags & (PREDICTED | MISPREDICTED) != 0).then_some(flags & MISPREDICTED != 0);
    TakenBranch { from, to, cycles: cycles as u16, mispredicted, wrong_path: flags & WRONG_PATH != 0 }
}

impl EventColumns {
    pub fn pack(samples: &[EventSample]) -> Self {
        Self {
            common: SampleColumns::pack(&samples.iter().map(EventSample::weighed).collect::<Vec<_>>()),
            events: samples.iter().map(|sample| sample.event).collect(),
            skids: samples.iter().map(|sample| sample.skid as u32).collect(),
            has_access: samples.iter().map(|sample| sample.access().is_some()).collect(),
            branch_counts: samples.iter().map(|sample| sample.branches().len() as u32).collect(),
            accesses: samples.iter().filter_map(EventSample::access).copied().collect(),
            branches: samples.iter().flat_map(EventSample::branches).flat_map(pack_branch).collect(),
        }
    }

    /// `None` if a column is too short.
    pub fn unpack(&self) -> Option<Vec<EventSample>> {
        let (mut accesses, mut branches) = (self.accesses.iter(), self.branches.as_chunks().0);
        let row = |(index, common): (usize, Sample)| {
            let access = if *self.has_access.get(index)? { Some(*accesses.next()?) } else { None };
            let packed = branches.split_off(..*self.branch_counts.get(index)? as usize)?;
            let detail = || SampleDetail { access, branches: packed.iter().map(unpack_branch).collect() };
            Some(EventSample {
                time_ns: common.time_ns,
                count: common.weight_ns.min(EventSample::MAX_COUNT),
                event: *self.events.get(index)?,
                thread: common.thread,
                stack: common.stack,
                cpu: common.cpu,
                mode: common.mode,
                truncated: common.truncated,
                samples: 1,
                skid: Skid::ALL.get(*self.skids.get(index)? as usize).copied().unwrap_or(Skid::Unbounded),
                detail: (access.is_some() || !packed.is_empty()).then(|| Box::new(detail())),
            })
        };
        self.common.unpack()?.into_iter().enumerate().map(row).collect()
    }
}

#[test]
fn details_stay_with_their_samples() {
    let branch =
        |from, mispredicted| TakenBranch { from, to: 9, cycles: 65_535, mispredicted, wrong_path: from == 2 };
    let sample = |(time_ns, detail): (u64, Option<SampleDetail>)| EventSample {
        time_ns,
        count: 100_003,
        event: time_ns as u32,
        thread: 1,
        stack: 2,
        cpu: 3,
        mode: crate::SampleMode::Kernel,
        truncated: true,
        samples: 1,
        skid: Skid::ALL[time_ns as usize],
        detail: detail.map(Box::new),
    };
    let access = Some(MemoryAccess { address: u64::MAX, tlb_miss: Some(false), ..MemoryAccess::default() });
    let details = [
        Some(SampleDetail { access: None, branches: [branch(1, None), branch(2, Some(true))].into() }),
        None,
        Some(SampleDetail { access, branches: [].into() }),
        Some(SampleDetail { access, branches: [branch(3, Some(false))].into() }),
    ];
    let samples: Vec<_> = (0..).zip(details).map(sample).collect();
    let mut columns = EventColumns::decode(&EventColumns::pack(&samples).encode_to_vec()[..]).unwrap();
    assert_eq!(columns.unpack(), Some(samples));
    columns.branch_counts[0] = u32::MAX;
    assert_eq!(columns.unpack(), None);
}
