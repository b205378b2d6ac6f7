//! Which times two profiles are compared by.

use std::collections::BTreeMap;

use whyslow_profile::{StackId, Target};

use super::units::{Unit, Work, work};
use crate::{Selection, Summary};

/// Unchanged code moves by up to this share from one run to the next on a shared machine.
pub const RUN_NOISE: f64 = 0.10;

/// The time that the verdict is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Both commands ran to their end.
    WallTime,
    /// The recorder chose how long a profile lasted. Every time of the first is scaled to the length of the second.
    CpuTime,
    /// The runs did different amounts. The first's time in units of work is scaled to the second's number of them.
    Work,
}

/// How two profiles are made comparable.
pub(super) struct Scaling<'a> {
    pub basis: Basis,
    /// Whether the times are wall time rather than CPU time.
    pub is_wall_time: bool,
    /// What each side's totals are multiplied by.
    pub totals: [f64; 2],
    /// The same for its samples, or for those of each stack that counts.
    samples: [f64; 2],
    stacks: Option<[BTreeMap<StackId, f64>; 2]>,
    pub units: Vec<Unit<'a>>,
    /// A harness chose how much each run did, and that could not be counted.
    pub is_incomparable: bool,
}

impl<'a> Scaling<'a> {
    pub fn new(selections: [&Selection<'a>; 2]) -> Self {
        let (basis, totals) = by_length(selections);
        let is_wall_time = basis == Basis::WallTime;
        let plain = Scaling {
            basis,
            is_wall_time,
            totals,
            samples: totals,
            stacks: None,
            units: Vec::new(),
            is_incomparable: false,
        };
        let by_units = |units: Vec<Unit<'a>>, is_wall_time: bool| {
            let ns = [
                units.iter().map(|unit| unit.ns[0] * unit.growth()).sum::<f64>(),
                units.iter().map(|unit| unit.ns[1]).sum(),
            ];
            let totals = [0, 1].map(|side| {
                ns[side] / time_ns(&crate::summary::summary(selections[side]), is_wall_time).max(1.0)
            });
            Scaling {
                basis: Basis::Work,
                is_wall_time,
                totals,
                samples: [units[0].growth(), 1.0],
                stacks: None,
                units,
                is_incomparable: false,
            }
        };
        match work(selections) {
            Work::Same(unit) => Scaling { units: Vec::from_iter(unit.filter(|_| is_wall_time)), ..plain },
            Work::Region(unit) => by_units(vec![unit], is_wall_time),
            Work::Benchmarks(units, _) if units.is_empty() => Scaling { is_incomparable: true, ..plain },
            Work::Benchmarks(units, benchmarks) => {
                let unit_of =
                    |name: &str| units.iter().find(|(benchmark, _)| *benchmark == name).map(|(_, unit)| unit);
                let stacks = [0, 1].map(|side| {
                    let scale = |unit: &Unit| if side == 0 { unit.growth() } else { 1.0 };
                    benchmarks[side]
                        .iter()
                        .filter_map(|(stack, name)| Some((*stack, scale(unit_of(name)?))))
                        .collect()
                });
                Scaling {
                    stacks: Some(stacks),
                    ..by_units(units.into_iter().map(|(_, unit)| unit).collect(), false)
                }
            }
        }
    }

    /// What the time of one side's stack is multiplied by.
    pub fn of_stack(&self, side: usize, stack: StackId) -> f64 {
        self.stacks
            .as_ref()
            .map_or(self.samples[side], |stacks| stacks[side].get(&stack).copied().unwrap_or(0.0))
    }
}

pub(super) fn time_ns(summary: &Summary, is_wall_time: bool) -> f64 {
    (if is_wall_time { summary.wall_ns } else { summary.user_ns + summary.system_ns }) as f64
}

fn by_length(selections: [&Selection; 2]) -> (Basis, [f64; 2]) {
    let ran_to_its_end = |selection: &&Selection| {
        let (run, totals) = (&selection.profile.run, &selection.profile.totals);
        // A perf.data file has no exit status, and perf records a command to its end.
        let has_ended = totals.exit_code.or(totals.exit_signal).is_some()
            || run.sampler() == whyslow_profile::Sampler::PerfData;
        run.target() == Target::Command && has_ended
    };
    if selections.iter().all(ran_to_its_end) {
        return (Basis::WallTime, [1.0; 2]);
    }
    let [before_ns, after_ns] = selections.map(|selection| crate::summary::summary(selection).wall_ns.max(1));
    (Basis::CpuTime, [after_ns as f64 / before_ns as f64, 1.0])
}
