//! Branch records and sampled accesses, as text.

use whyslow_analysis::format::{percent, whole_percent};
use whyslow_analysis::{
    ContendedLine, LevelShare, Overview, RecordedBlock, RecordedBranch, RecordedPath, SampledAccess,
    SampledInstruction, SampledMemory, SampledView, Site, TraceView,
};

use super::Style;
use super::grid::{Grid, Kind};
use super::overview::{header, join, notes};
use super::text::{Paint, printable};
use super::traces::{self, goes_to, path_step, share};
use crate::{access_kind, memory_level, sharing};

const SHOWN_LINES: usize = 4;

fn cycles(cycles: Option<f64>) -> String {
    cycles.map(|cycles| format!("{cycles:.*}", usize::from(cycles < 10.0))).unwrap_or_default()
}

/// Nothing unless it is at least a percent.
fn notable(share: Option<f64>) -> String {
    share.filter(|share| *share >= 0.01).map(whole_percent).unwrap_or_default()
}

/// Code that has no name goes by its address already.
fn address(site: &Site) -> Option<String> {
    Some(traces::address(site)).filter(|address| !site.place.function.ends_with(&format!("+0x{address}")))
}

fn behaviour(row: &RecordedBranch) -> String {
    match (&row.targets[..], row.taken) {
        ([_], Some(taken)) => format!("{} taken", share(taken)),
        ([target, ..], _) => goes_to(&row.site, target),
        ([], _) => String::new(),
    }
}

fn branches(rows: &[RecordedBranch], style: &Style) -> Vec<String> {
    Grid::of(rows)
        .number("records", |row| row.totals.records.to_string())
        .number("mispredicted", |row| {
            Some(format!("{} ({})", row.totals.mispredicted?, whole_percent(row.mispredict_rate?.value)))
        })
        .text("branch", |row| row.opcode.as_deref())
        .text("goes", behaviour)
        .place("function", |row| Some(&row.site.place))
        .number("address", |row| address(&row.site))
        .lines(style)
}

fn blocks(rows: &[RecordedBlock], style: &Style) -> Vec<String> {
    Grid::of(rows)
        .number("share", |row| share(row.share))
        .number("records", |row| row.records.to_string())
        .number("cycles", |row| cycles(row.cycles))
        .number("length", |row| row.length.map(|length| length.to_string()))
        .number("ends at", |row| format!("{:x}", row.end_address))
        .place("function", |row| Some(&row.site.place))
        .number("address", |row| address(&row.site))
        .paint(|row| Paint::for_share(row.share.value))
        .lines(style)
}

fn path(row: &RecordedPath, event: Option<&str>, style: &Style) -> Vec<String> {
    let whole = match (event, row.cycles) {
        (Some(event), _) => format!("the samples of {} came after this", printable(event)),
        (None, Some(_)) => "cycles".into(),
        (None, None) => "passes".into(),
    };
    let facts = [
        row.length.map(|length| format!("{length} long")),
        row.cycles.map(|_| format!("{} cycles a pass", cycles(row.cycles))),
    ];
    let facts: Vec<_> =
        facts.into_iter().flatten().chain([format!("recorded {} times", row.records)]).collect();
    let title = format!("{} of {whole}: {}", style.paint(Paint::Strong, &share(row.share)), facts.join(", "));
    [title].into_iter().chain(row.sites.iter().map(|site| path_step(site, style))).collect()
}

fn level_name(level: &LevelShare) -> String {
    format!("{}{}", if level.remote { "remote " } else { "" }, memory_level(level.level))
}

fn usual_level(row: &SampledAccess) -> String {
    row.service
        .levels
        .first()
        .map(|level| format!("{} {}", whole_percent(level.share), level_name(level)))
        .unwrap_or_default()
}

fn accesses(rows: &[SampledAccess], style: &Style) -> Vec<String> {
    Grid::of(rows)
        .number("share", |row| percent(row.share))
        .number("samples", |row| row.service.samples.to_string())
        .number("cycles", |row| cycles(row.service.mean_latency))
        .text("access", |row| {
            if row.service.locked >= Some(0.5) { Some("atomic") } else { row.kind.map(access_kind) }
        })
        .text("served by", usual_level)
        .number("TLB miss", |row| notable(row.service.tlb_misses))
        .number("remote", |row| notable(row.service.remote))
        .number("contended", |row| notable(row.service.contended))
        .column("data", Kind::Path, |row| row.data.first().map(|(name, _)| *name))
        .function("function", |row| row.site.place.function)
        .column("line", Kind::Path, |row| traces::line(&row.site).or_else(|| address(&row.site)))
        .paint(|row| Paint::for_share(row.share))
        .lines(style)
}

fn contended_line(line: &ContendedLine, style: &Style) -> Vec<String> {
    let verdict = sharing(line.sharing).map(|kind| format!(": {kind} sharing")).unwrap_or_default();
    let title = format!(
        "Line {:#x} in {} came from another core {} times, among {} threads{verdict}",
        line.address,
        printable(line.data),
        line.contended_samples,
        line.threads
    );
    let grid = Grid::of(&line.users)
        .number("offset", |row| row.offset.to_string())
        .text("access", |row| row.kind.map(access_kind))
        .number("samples", |row| row.samples.to_string())
        .number("contended", |row| row.contended_samples.to_string())
        .number("threads", |row| row.threads.to_string())
        .place("function", |row| Some(&row.site.place))
        .number("address", |row| address(&row.site));
    [style.paint(Paint::Strong, &title)].into_iter().chain(grid.lines(style)).collect()
}

fn memory(memory: &SampledMemory, style: &Style) -> Vec<Vec<String>> {
    let levels = Grid::of(&memory.all.levels)
        .number("accesses", |level| percent(level.share))
        .number("cycles", |level| cycles(level.mean_latency))
        .text("served by", level_name);
    let bands = Grid::of(&memory.bands)
        .number("latency", |band| percent(band.latency_share))
        .number("samples", |band| band.samples.to_string())
        .text("cycles", |band| match band.below_cycles {
            Some(below) => format!("{} to {}", band.least_cycles, below - 1),
            None => format!("{} or more", band.least_cycles),
        });
    let lines = memory.contended_lines.iter().take(SHOWN_LINES).map(|line| contended_line(line, style));
    [accesses(&memory.rows, style), levels.lines(style), bands.lines(style)]
        .into_iter()
        .chain(lines)
        .collect()
}

pub(super) fn page(overview: &Overview, view: &SampledView, style: &Style) -> String {
    let mut sections = match view {
        SampledView::Blocks(rows) => vec![blocks(rows, style)],
        SampledView::Branches(rows) => vec![branches(rows, style)],
        SampledView::Paths(rows, event) => rows.iter().map(|row| path(row, *event, style)).collect(),
        SampledView::Memory(found) => memory(found, style),
    };
    if sections.iter().all(Vec::is_empty) {
        sections.push(vec!["Nothing that was sampled matches.".into()]);
    }
    let basis = match (view, overview.events.as_ref().and_then(|events| events.branch_records)) {
        (SampledView::Memory(found), _) => {
            let whole = if found.all.mean_latency.is_some() { "their latency" } else { "them" };
            Some(format!("From {} sampled accesses; shares are of {whole}.", found.all.samples))
        }
        (_, totals) => totals.map(|totals| {
            let missed = totals
                .mispredicted
                .map(|count| format!(", {count} of them mispredicted"))
                .unwrap_or_default();
            format!("From {} records of taken branches{missed}.", totals.records)
        }),
    };
    let footer = notes(&overview.warnings, style)
        .into_iter()
        .chain(basis.map(|basis| style.paint(Paint::Faint, &basis)));
    join([header(overview, style)].into_iter().chain(sections).chain([footer.collect()]))
}

/// Below one of lookahead's views, if the processor's own records could fill it too.
pub(super) fn hint(overview: &Overview, view: &TraceView, style: &Style) -> Option<String> {
    let has_detail = |row: &&whyslow_analysis::EventRow| match view {
        TraceView::Memory(_) => row.has_accesses,
        TraceView::Mix(_) => false,
        _ => row.has_branches,
    };
    let row = overview.events.as_ref()?.rows.iter().find(has_detail)?;
    Some(style.paint(
        Paint::Faint,
        &format!("--event {} shows what the processor recorded.", printable(&row.event.name)),
    ))
}

/// What the processor recorded of one instruction, in a few words.
pub(super) fn remark(sampled: &SampledInstruction) -> Option<String> {
    let branch =
        sampled.branch.as_ref().map(|row| match notable(row.mispredict_rate.map(|rate| rate.value)) {
            missed if missed.is_empty() => behaviour(row),
            missed => format!("{missed} mispredicted, {}", behaviour(row)),
        });
    let access = sampled.accesses.first().map(|row| {
        let latency =
            row.service.mean_latency.map(|_| format!("{} cycles", cycles(row.service.mean_latency)));
        let data = row.data.first().map(|(name, _)| format!("in {name}"));
        let parts: Vec<_> = [latency, Some(usual_level(row)), data]
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty())
            .collect();
        parts.join(", ")
    });
    branch.or(access)
}
