//! `stat` for programs to read: JSON, and CSV in the columns of `perf stat -x`.

use std::collections::BTreeSet;

use serde_json::{Map, Value as Json, json};
use whyslow_analysis::{Node, Overview, Series, Source};
use whyslow_pmu::{Count, Figure, Mode, Run};

use crate::json::system::scope;
use crate::json::topdown::TopDown;
use crate::json::{Estimate, missing_core_figures};
use crate::terminal::printable;

const LEVEL_1: [&str; 4] = ["frontend_bound", "bad_speculation", "backend_bound", "retiring"];

/// Its name, after that of its type of core on a hybrid chip.
pub(crate) fn key(figure: &Figure) -> String {
    figure.pmu.as_ref().map_or(figure.name.clone(), |pmu| format!("{pmu}/{}", figure.name))
}

/// `estimate` is lookahead's, for what the counters could not give.
pub fn json(runs: &[Run], estimate: Option<&Overview>) -> Json {
    // The macro would copy what it is given, so large parts are moved in afterwards.
    let mut document = json!({"schema": 1});
    document["runs"] = runs.iter().map(|one| run(one, estimate)).collect();
    document
}

/// The monitor's figures in one interval.
pub fn system(time_s: Option<f64>, series: &[Series]) -> Json {
    json!({"program": scope(series, true, Series::mean), "machine": scope(series, false, Series::mean), "time_s": time_s})
}

fn run(run: &Run, estimate: Option<&Overview>) -> Json {
    let mut counts = Map::new();
    // An event that was counted more than once is known by its first count that was measured.
    for count in run.counts.iter().filter(|count| count.is_asked).chain(&run.counts) {
        let slot = counts.entry(count.event.name.clone()).or_insert(Json::Null);
        if slot.is_null() {
            *slot = number(&count.value);
        }
    }
    let mut warnings = warnings(run);
    warnings.extend(estimate.into_iter().flat_map(missing_core_figures));
    let mut whole = json!({
        "title": run.label.title, "time_s": run.label.time_s, "scope": run.label.scope,
        "wall_s": run.times.elapsed_s, "user_s": run.times.user_s, "system_s": run.times.system_s,
        "counts": null,
        "metrics": null,
        "instructions": counted_instructions(run).or_else(|| Some(json!(Estimate::best(estimate?.instructions())))),
        "topdown": counted_topdown(run).or_else(|| Some(json!(TopDown::of_run(estimate?)))),
        "events": null,
        "warnings": warnings,
    });
    whole["counts"] = counts.into();
    whole["metrics"] = run.figures.iter().map(|figure| (key(figure), metric(figure))).collect();
    whole["events"] = run.counts.iter().map(event).collect();
    whole
}

/// The run's own, and why each missing value is missing.
pub fn warnings(run: &Run) -> Vec<String> {
    let is_missing = |count: &&Count| {
        run.counts.iter().all(|other| other.event.name != count.event.name || other.value.is_err())
    };
    let counts = run.counts.iter().filter(is_missing).map(|count| (count.event.name.clone(), &count.value));
    let values = counts.chain(run.figures.iter().map(|figure| (key(figure), &figure.value)));
    let reasons = values
        .filter_map(|(name, value)| Some(format!("{name} is not measured: {}.", value.as_ref().err()?)));
    let mut seen = BTreeSet::new();
    reasons.chain(run.warnings.iter().cloned()).filter(|warning| seen.insert(warning.clone())).collect()
}

fn number(value: &Result<f64, String>) -> Json {
    match *value {
        Ok(value) if value.fract() == 0.0 && (0.0..1e18).contains(&value) => (value as u64).into(),
        Ok(value) => value.into(),
        Err(_) => Json::Null,
    }
}

fn mode(count: &Count) -> &'static str {
    match count.event.attr.mode() {
        Mode::All => "all",
        Mode::User => "user",
        Mode::Kernel => "kernel",
    }
}

fn event(count: &Count) -> Json {
    json!({"name": count.event.name, "value": number(&count.value), "unit": count.event.unit, "mode": mode(count),
        "counted_share": count.coverage, "group": count.group, "why": count.value.as_ref().err()})
}

fn metric(figure: &Figure) -> Json {
    let mut metric = json!({"value": figure.value.as_ref().ok(), "unit": figure.unit, "counted_share": figure.coverage,
        "over_threshold": figure.is_notable, "why": figure.value.as_ref().err()});
    if figure.level > 0 {
        (metric["level"], metric["parent"]) = (figure.level.into(), json!(figure.parent));
        (metric["bottleneck"], metric["sample_events"]) =
            (figure.is_bottleneck.into(), json!(figure.sample_events));
    }
    metric
}

/// On a hybrid chip there is only each type of core's own count.
fn counted_instructions(run: &Run) -> Option<Json> {
    let [count] = run.generic("instructions").collect::<Vec<_>>()[..] else { return None };
    let value = number(&Ok(*count.value.as_ref().ok()?));
    let bound = count.coverage.is_none_or(|share| share >= 1.0).then_some(&value);
    Some(json!({"value": value, "low": bound, "high": bound, "source": "counters", "mode": mode(count)}))
}

fn counted_topdown(run: &Run) -> Option<Json> {
    let mut topdown = json!({"source": "counters"});
    for name in LEVEL_1 {
        topdown[name] = run.share(None, name)?.into();
    }
    topdown["smt_contention"] = run.share(None, "smt_contention").into();
    Some(topdown)
}

/// `[TIME],[SCOPE],COUNT,UNIT,EVENT,NANOSECONDS,COVERAGE%,METRIC_VALUE,METRIC`. A metric has a row of its own.
pub fn csv(run: &Run, estimate: Option<&Overview>, separator: &str) -> String {
    let text = |text: &str| csv_text(text, separator);
    let start: Vec<_> = run
        .label
        .time_s
        .map(|time_s| format!("{time_s:.9}"))
        .into_iter()
        .chain(run.label.scope.as_deref().map(text))
        .collect();
    let row = |fields: [String; 7]| [&start[..], &fields[..]].concat().join(separator) + "\n";
    let count = |count: &Count| {
        let decimals = if count.event.unit.is_empty() { 0 } else { 2 };
        let value =
            count.value.as_ref().map_or("<not counted>".into(), |value| format!("{value:.decimals$}"));
        let share = count.coverage.unwrap_or(if count.value.is_ok() { 1.0 } else { 0.0 });
        let running_ns = count.seconds.unwrap_or(0.0) * share * 1e9;
        let [name, unit] = [&count.event.name, &count.event.unit].map(|field| text(field));
        row([
            value,
            unit,
            name,
            format!("{running_ns:.0}"),
            format!("{:.2}", share * 100.0),
            String::new(),
            String::new(),
        ])
    };
    let metric = |value: Option<f64>, name: String| {
        let mut fields = [const { String::new() }; 7];
        (fields[5], fields[6]) =
            (value.map(|value| format!("{value:.3}")).unwrap_or_default(), text(name.trim()));
        row(fields)
    };
    let figures = run
        .figures
        .iter()
        .map(|figure| metric(figure.value.clone().ok(), format!("{}  {}", figure.unit, key(figure))));
    let instructions = estimate
        .map(Overview::instructions)
        .filter(|all| all.source() == Some(Source::Model))
        .and_then(|all| all.best());
    let modelled = estimate.filter(|overview| overview.breakdowns.source() == Some(Source::Model));
    let shares = modelled.into_iter().flat_map(|overview| &overview.topdown).flat_map(|known| {
        let nodes = Node::children(None).filter(|node| *node != Node::Unexplained || known.fit.is_some());
        nodes.map(|node| (known.run.share(node) * 100.0, format!("%  {} (model)", node.key())))
    });
    let estimates =
        instructions.map(|count| (count.value, "instructions (lookahead)".into())).into_iter().chain(shares);
    run.counts
        .iter()
        .map(count)
        .chain(figures)
        .chain(estimates.map(|(value, name)| metric(Some(value), name)))
        .collect()
}

/// A thread can be named so that a spreadsheet would run it as a formula.
fn csv_text(text: &str, separator: &str) -> String {
    let text = printable(text);
    let text = if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text };
    if text.contains(separator) || text.contains('"') {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}

#[test]
fn csv_text_stays_text() {
    assert_eq!(
        ["=cmd()-7", "a,\"b\"", "\x1b[2J", "cycles"].map(|text| csv_text(text, ",")),
        ["'=cmd()-7", "\"a,\"\"b\"\"\"", "\u{fffd}[2J", "cycles"]
    );
}
