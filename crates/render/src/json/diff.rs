//! The JSON of `whyslow diff`.

use indexmap::IndexMap;
use whyslow_analysis::diff::{self, Basis, Diff, Factor};

use super::SCHEMA;
use super::places::Finding;
use super::report::Run;
use crate::views::list;

views! {
    struct DiffReport<'a>(diff: &'a Diff) {
        let no_topdown = diff.topdown.as_ref().err().map(|why| format!("topdown is not compared: {why}."));
        let no_findings =
            diff.findings.is_none().then(|| "findings are not compared: there are too few samples.".into());
        schema: u32 = SCHEMA,
        before: Run<'a> = Run::new(&diff.sides[0].summary, None),
        after: Run<'a> = Run::new(&diff.sides[1].summary, None),
        basis: &'a str = match diff.basis {
            Basis::WallTime => "wall",
            Basis::CpuTime => "cpu",
            Basis::Work => "work",
        },
        units: Vec<Unit<'a>> = list(&diff.units, Unit::new),
        before_s: f64 = diff.time_ns[0] / 1e9,
        after_s: f64 = diff.time_ns[1] / 1e9,
        ratio: Option<f64> = diff.ratio(),
        verdict: &'a str = diff.verdict.key(),
        split: IndexMap<&'a str, FactorChange> =
            diff.parts.iter().map(|part| (key_and_unit(part.factor).0, FactorChange::new(part))).collect(),
        changed: Vec<FunctionChange<'a>> = list(diff.changed(), FunctionChange::new),
        topdown: Option<TopDownShift> = diff.topdown.as_ref().ok().map(TopDownShift::new),
        findings: Option<FindingChanges<'a>> = diff.findings.as_ref().map(FindingChanges::new),
        warnings: Vec<String> = diff.warnings.iter().cloned().chain(no_topdown).chain(no_findings).collect(),
    }

    struct Unit<'a>(unit: &'a diff::Unit) {
        kind: &'a str = unit.kind.key(),
        name: &'a str = unit.name,
        before_count: f64 = unit.counts[0],
        after_count: f64 = unit.counts[1],
        before_each_s: f64 = unit.each_ns()[0] / 1e9,
        after_each_s: f64 = unit.each_ns()[1] / 1e9,
        error: f64 = unit.error,
    }

    struct FactorChange(part: &diff::Part) {
        let (_, unit) = key_and_unit(part.factor);
        before: f64 = part.values[0] / unit,
        after: f64 = part.values[1] / unit,
        change_s: f64 = part.change_ns / 1e9,
        beyond_noise: bool = part.is_beyond_noise,
    }

    struct FunctionChange<'a>(change: &'a diff::FunctionChange) {
        name: &'a str = &change.name,
        module: &'a str = change.module,
        before_s: f64 = change.before_ns / 1e9,
        after_s: f64 = change.after_ns / 1e9,
        noise_s: f64 = change.noise_ns / 1e9,
        before_calls: Option<u64> = change.calls.map(|[before, _]| before),
        after_calls: Option<u64> = change.calls.map(|[_, after]| after),
        may_miss_calls: Option<bool> = change.calls.map(|_| change.may_miss_calls),
    }

    struct TopDownShift(shift: &diff::TopDownShift) {
        ..nodes: IndexMap<&'static str, NodeShift> =
            shift.nodes.iter().map(|shift| (shift.node.key(), NodeShift::new(shift))).collect(),
        source: &'static str = shift.source.key(),
    }

    struct NodeShift(shift: &diff::NodeShift) {
        before_s: f64 = shift.ns[0] / 1e9,
        after_s: f64 = shift.ns[1] / 1e9,
        before_share: f64 = shift.shares[0],
        after_share: f64 = shift.shares[1],
        trend: &'static str = shift.trend.word(),
    }

    struct FindingChanges<'a>(changes: &'a diff::FindingChanges) {
        went: Vec<Finding<'a>> = list(&changes.went, Finding::new),
        came: Vec<Finding<'a>> = list(&changes.came, Finding::new),
        stayed: Vec<Finding<'a>> = list(&changes.stayed, Finding::new),
    }
}

fn key_and_unit(factor: Factor) -> (&'static str, f64) {
    match factor {
        Factor::Instructions => ("instructions", 1.0),
        Factor::Ipc => ("ipc", 1.0),
        Factor::Clock => ("clock", 1.0),
        Factor::UserCode => ("user", 1e9),
        Factor::Kernel => ("kernel", 1e9),
        Factor::Parallelism => ("parallelism", 1.0),
        Factor::Waiting => ("waiting", 1e9),
    }
}
