//! Which times two profiles are compared by.

use whyslow_profile::Target;

use crate::Selection;

/// Unchanged code moves by up to this share from one run to the next on a shared machine.
pub const RUN_NOISE: f64 = 0.10;

/// The time that the verdict is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Both commands ran to their end.
    WallTime,
    /// The recorder chose how long a profile lasted. Every time of the first is scaled to the length of the second.
    CpuTime,
}

/// The basis, and what each side's times are multiplied by.
pub(super) fn scales(selections: [&Selection; 2]) -> (Basis, [f64; 2]) {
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
