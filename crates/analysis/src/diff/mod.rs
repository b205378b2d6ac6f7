//! What changed between two profiles, and why.

mod basis;
mod functions;
mod matching;
mod split;
mod stalls;
#[cfg(test)]
mod tests;
mod units;

use basis::Scaling;
pub use basis::{Basis, RUN_NOISE};
pub use functions::FunctionChange;
pub use matching::{StackChange, stack_changes};
pub use split::{Factor, Part};
pub use stalls::{NodeShift, TopDownShift, Trend};
pub use units::{Unit, UnitKind};

use crate::{
    Cause, Error, Extent, FEW_SAMPLES, Finding, Overview, Selection, Source, Summary, beside, overview_to,
    stable_names,
};

/// Starting a process varies by this much, however short the run.
const START_NOISE_NS: f64 = 5e6;
/// Their place is only an example, which changes from run to run.
const WHOLE_PROGRAM_CAUSES: [Cause; 3] =
    [Cause::CpuContention, Cause::UnoptimizedBuild, Cause::CodeFootprint];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    NoDifference,
    /// The runs chose their own amounts of work, which could not be counted.
    Unknown,
}

impl Verdict {
    pub fn key(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::NoDifference => "no-difference",
            Self::Unknown => "unknown",
        }
    }
}

/// Pairs are before and after. Lists come largest change first.
#[derive(Clone, Debug, PartialEq)]
pub struct Diff<'a> {
    pub sides: [Overview<'a>; 2],
    pub basis: Basis,
    pub time_ns: [f64; 2],
    pub verdict: Verdict,
    /// What the runs did different amounts of. They are compared by these if the basis says so.
    pub units: Vec<Unit<'a>>,
    /// These add up to the change in `time_ns`.
    pub parts: Vec<Part>,
    /// Every function with time of its own, changed or not.
    pub functions: Vec<FunctionChange<'a>>,
    /// Or why there is none.
    pub topdown: Result<TopDownShift, String>,
    /// `None` if a side has too little evidence for findings.
    pub findings: Option<FindingChanges<'a>>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FindingChanges<'a> {
    pub went: Vec<Finding<'a>>,
    pub came: Vec<Finding<'a>>,
    /// As they are afterwards.
    pub stayed: Vec<Finding<'a>>,
}

impl<'a> Diff<'a> {
    /// After over before. `None` if there was no time before.
    pub fn ratio(&self) -> Option<f64> {
        (self.time_ns[0] > 0.0).then(|| self.time_ns[1] / self.time_ns[0])
    }

    /// The functions whose own time changed beyond noise.
    pub fn changed(&self) -> impl Iterator<Item = &FunctionChange<'a>> {
        self.functions.iter().filter(|function| function.is_beyond_noise)
    }
}

pub fn diff<'a>(before: &Selection<'a>, after: &Selection<'a>) -> Result<Diff<'a>, Error> {
    let selections = [before, after];
    if let Some(event) =
        selections.iter().filter(|side| !side.weighs_time()).find_map(|side| side.primary_event)
    {
        return Err(Error::NoTime(event.name.clone()));
    }
    let [before, after] = selections;
    let overview = |side| overview_to(Extent::Text, side, false);
    let sides: [_; 2] = beside(|| overview(before), || overview(after)).into();
    let scaling = Scaling::new(selections);
    let (basis, scales) = (scaling.basis, scaling.totals);
    let time_ns =
        [0, 1].map(|side| basis::time_ns(&sides[side].summary, scaling.is_wall_time) * scales[side]);
    let errors = scaling.units.iter().filter(|_| basis == Basis::Work).map(|unit| unit.error);
    let noise_ns = (time_ns[0].min(time_ns[1]) * errors.fold(RUN_NOISE, f64::max)).max(START_NOISE_NS);
    let verdict = match time_ns[1] - time_ns[0] {
        _ if scaling.is_incomparable => Verdict::Unknown,
        change if change.abs() <= noise_ns => Verdict::NoDifference,
        ..0.0 => Verdict::Faster,
        _ => Verdict::Slower,
    };
    Ok(Diff {
        parts: split::parts(&sides, scaling.is_wall_time, scales, noise_ns),
        functions: functions::changes(selections, &scaling),
        topdown: stalls::shift(&sides, scales),
        findings: finding_changes(&sides),
        warnings: warnings(&sides, basis),
        units: scaling.units,
        sides,
        basis,
        time_ns,
        verdict,
    })
}

fn finding_changes<'a>(sides: &[Overview<'a>; 2]) -> Option<FindingChanges<'a>> {
    let (before, after) = (sides[0].findings.list.as_ref()?, sides[1].findings.list.as_ref()?);
    // Lines move with every edit.
    let identity = |finding: &Finding<'a>| {
        let place = finding.place.as_ref().filter(|_| !WHOLE_PROGRAM_CAUSES.contains(&finding.cause));
        (finding.cause, place.map(|place| stable_names::function(place.function)))
    };
    let select = |list: &[Finding<'a>], other: &[Finding<'a>], is_shared: bool| {
        let is_in_other =
            |finding: &Finding<'a>| other.iter().any(|known| identity(known) == identity(finding));
        // A side that did not examine the core cannot say that a finding about it is absent.
        let can_tell = |finding: &Finding| {
            is_shared
                || !matches!(finding.source, Source::Model | Source::Replay)
                || sides.iter().all(|side| side.topdown.is_ok())
        };
        list.iter()
            .filter(|finding| is_in_other(finding) == is_shared && can_tell(finding))
            .cloned()
            .collect()
    };
    Some(FindingChanges {
        went: select(before, after, false),
        came: select(after, before, false),
        stayed: select(after, before, true),
    })
}

fn warnings(sides: &[Overview; 2], basis: Basis) -> Vec<String> {
    let [before, after] = [&sides[0].summary, &sides[1].summary];
    let mut warnings = Vec::new();
    let machine = |summary: &Summary| format!("{} × {}", summary.run.cpus, summary.run.cpu_model);
    if machine(before) != machine(after) {
        warnings.push(format!(
            "The machines differ ({}, then {}), so not every change is the program's.",
            machine(before),
            machine(after)
        ));
    }
    let exact = sides.iter().filter(|side| side.calls.is_some()).count();
    if exact == 1 {
        warnings.push(
            "Only one profile is from `whyslow calls`, where a function's own time includes the kernel and callees with no probe."
                .into(),
        );
    } else if before.run.sampler != after.run.sampler {
        warnings.push("The samplers differ, so kernel time may have other names on each side.".into());
    }
    if basis == Basis::CpuTime {
        warnings.push(
            "Not both are whole runs, so this compares CPU time over equal spans. That is fair only under equal load."
                .into(),
        );
    }
    for (summary, name) in [(before, "first"), (after, "second")] {
        let totals = summary.totals;
        if totals.exit_code.is_some_and(|code| code != 0) || totals.exit_signal.is_some() {
            warnings.push(format!("The {name} command failed, so it may have done less work."));
        }
        if !totals.finished {
            warnings.push(format!("The {name} profile is cut short."));
        }
        if totals.lost_samples > 0 {
            warnings.push(format!("The {name} profile lost {} samples.", totals.lost_samples));
        }
    }
    if sides
        .iter()
        .flat_map(|side| side.findings.list.iter().flatten())
        .any(|finding| finding.cause == Cause::CpuContention)
    {
        warnings
            .push("Threads waited for a free CPU, so other load may account for a change in waiting.".into());
    }
    let sampled = sides.iter().filter(|side| side.calls.is_none());
    if sampled.map(|side| side.summary.samples).max().is_some_and(|most| most < FEW_SAMPLES) {
        warnings.push("There are too few samples to compare functions. Give the program more work.".into());
    }
    warnings
}
