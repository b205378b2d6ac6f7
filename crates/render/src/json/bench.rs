//! The JSON of `whyslow bench`.

use serde_json::{Value as Json, json};
use whyslow_bench::{Comparison, Ending, Outcome, Run, Series, Step};

use super::SCHEMA;
use crate::bench_words::problem;

/// `why` has a diff for each comparison, or nothing.
pub fn bench(outcome: &Outcome, why: &[Json]) -> Json {
    let reference = outcome.baseline.as_ref().map_or(&outcome.commands[0], |step| &step.series);
    let comparison = |(index, comparison): (usize, &Comparison)| {
        json!({
            "command": outcome.commands[comparison.command].command, "reference": reference.command,
            "ratio": comparison.ratio.value, "low": comparison.ratio.low, "high": comparison.ratio.high,
            "verdict": comparison.verdict.key(), "detectable": comparison.detectable,
            "trips_gate": comparison.trips_gate, "why": why.get(index),
        })
    };
    let checks = outcome
        .problems
        .iter()
        .map(|problem| json!({"check": problem.symptom.key(), "command": problem.command}));
    json!({
        "schema": SCHEMA,
        "commands": Json::from_iter(outcome.commands.iter().map(series)),
        "baseline": outcome.baseline.as_ref().map(step),
        "metric": outcome.measure,
        "comparisons": Json::from_iter(outcome.comparisons.iter().enumerate().map(comparison)),
        "level": outcome.rules.level,
        "ended": match outcome.ending {
            Ending::Clear => "clear",
            Ending::Rounds => "runs",
            Ending::TimeLimit => "time-limit",
            Ending::Interrupted => "interrupted",
        },
        "checks": Json::from_iter(checks),
        "warnings": Json::from_iter(outcome.problems.iter().map(|found| problem(found, &|index| format!("`{}`", outcome.commands[index].command)))),
    })
}

pub fn history(steps: &[Step]) -> Json {
    json!({"schema": SCHEMA, "steps": Json::from_iter(steps.iter().map(step))})
}

fn series(series: &Series) -> Json {
    let has_metric = series.runs.iter().all(|run| run.metric.is_some());
    json!({
        "command": series.command,
        "runs": series.runs.len(),
        "failures": series.failures(),
        "wall_s": series.median(|run| run.wall_s),
        "cpu_s": series.median(|run| run.user_s + run.system_s),
        "user_s": series.median(|run| run.user_s),
        "system_s": series.median(|run| run.system_s),
        "peak_memory_bytes": series.peak_memory_bytes(),
        "value": has_metric.then(|| series.median(Run::figure)),
        "figures": Json::from_iter(series.runs.iter().map(Run::figure)),
    })
}

fn step(step: &Step) -> Json {
    let mut fields = series(&step.series);
    fields["name"] = json!(step.name);
    fields["saved_unix_s"] = json!(step.saved_unix_s);
    fields["machine"] = json!(step.machine);
    fields["metric"] = json!(step.metric);
    fields
}
