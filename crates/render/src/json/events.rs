//! The JSON for the counts of events.

use serde_json::{Map, Value as Json, json};
use whyslow_analysis::{EventCount, EventFigures, EventRow, Overview};
use whyslow_profile::{EventRole, Sampler, Skid};

use super::{seconds, traces};

/// `object` with `events` and `ratios` added, if any events were sampled.
pub(super) fn with_figures(mut object: Json, figures: &EventFigures) -> Json {
    if figures.counts.is_empty() {
        return object;
    }
    let count = |own: &EventCount| json!({"name": own.event.name, "count": own.count, "samples": own.samples, "share": own.share});
    let ratios =
        figures.ratios.iter().map(|ratio| (ratio.name.to_string(), ratio.value.map(traces::ratio).into()));
    object["events"] = figures.counts.iter().map(count).collect();
    object["ratios"] = Map::from_iter(ratios).into();
    if !figures.top_down.is_empty() {
        let shares = figures.top_down.iter().map(|(node, share)| (node.to_string(), json!(share)));
        object["sampled_topdown"] =
            Map::from_iter(shares.chain([("source".into(), "counters".into())])).into();
    }
    object
}

fn event((row, count): (&EventRow, &EventCount)) -> Json {
    let skid = match row.skid {
        Skid::None => "none",
        Skid::Corrected => "corrected",
        Skid::OneInstruction => "one-instruction",
        Skid::Unbounded => "unbounded",
        Skid::ReadAlong => "read-along",
    };
    json!({"name": row.event.name, "count": count.count, "samples": count.samples, "period": row.event.period,
        "coverage": row.event.coverage, "skid": skid, "automatic": row.event.is_automatic})
}

/// Adds the events, and takes out what only the timer would have measured.
pub(super) fn amend_report(report: &mut Json, overview: &Overview) {
    let summary = &overview.summary;
    if let Some(events) = &overview.events {
        let rows = || events.rows.iter().zip(&events.totals.counts);
        let own: u64 =
            rows().filter(|(row, _)| row.skid != Skid::ReadAlong).map(|(_, count)| count.samples).sum();
        report["samples"]["total"] = (own + events.timer_samples).into();
        *report = with_figures(report.take(), &events.totals);
        report["events"] = rows().map(event).collect();
        report["branch_records"] = events
            .branch_records
            .map(|totals| json!({"records": totals.records, "mispredicted": totals.mispredicted}))
            .into();
    }
    let Some(lead) = summary.lead else { return };
    let is_clock = lead.role() == EventRole::Clock;
    report["samples"]["event"] = lead.name.as_str().into();
    report["samples"]["source"] = if is_clock { "timer" } else { "counters" }.into();
    report["samples"]["period_s"] = lead.period.filter(|_| is_clock).map(seconds).into();
    if summary.run.sampler() == Sampler::PerfData && summary.run.started_unix_s == 0 {
        report["run"]["started_unix_s"] = Json::Null;
    }
    let is_counted = summary.totals.user_ns.is_some() && summary.selected_share.is_none();
    let times = [
        ("user_s", lead.excludes_user),
        ("system_s", lead.excludes_kernel),
        ("cores_used", summary.idle_ns.is_none()),
    ];
    let unknown: Vec<_> = times
        .iter()
        .filter(|(_, is_unseen)| !is_counted && (*is_unseen || !is_clock))
        .map(|(key, _)| *key)
        .collect();
    unknown.iter().for_each(|key| report["run"][key] = Json::Null);
    if !is_clock {
        report["threads"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|thread| thread["cpu_s"] = Json::Null);
    }
    if let Some(warnings) = report["warnings"].as_array_mut().filter(|_| !is_clock || !unknown.is_empty()) {
        warnings.push(format!("Shares are of {}, whose samples do not tell all CPU time.", lead.name).into());
    }
}
