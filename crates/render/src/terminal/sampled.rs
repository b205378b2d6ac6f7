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
use super::traces::{goes_to, grid, path_step, share, site_cells};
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
fn place_cells(site: &Site) -> [String; 3] {
    let [function, line, address] = site_cells(site);
    let address = if function.ends_with(&format!("+0x{address}")) { String::new() } else { address };
    [function, line, address]
}

fn behaviour(row: &RecordedBranch) -> String {
    match (&row.targets[..], row.taken) {
        ([_], Some(taken)) => format!("{} taken", share(taken)),
        ([target, ..], _) => goes_to(&row.site, target),
        ([], _) => String::new(),
    }
}

fn branches(rows: &[RecordedBranch], style: &Style) -> Vec<String> {
    let mut grid = grid([
        ("records", Kind::Number),
        ("mispredicted", Kind::Number),
        ("branch", Kind::Text),
        ("goes", Kind::Text),
    ]);
    for row in rows {
        let missed = row
            .totals
            .mispredicted
            .zip(row.mispredict_rate)
            .map(|(count, rate)| format!("{count} ({})", whole_percent(rate.value)));
        let cells = [
            row.totals.records.to_string(),
            missed.unwrap_or_default(),
            row.opcode.clone().unwrap_or_default(),
            behaviour(row),
        ];
        grid.row(Paint::Plain, cells.into_iter().chain(place_cells(&row.site)));
    }
    grid.lines(style)
}

fn blocks(rows: &[RecordedBlock], style: &Style) -> Vec<String> {
    let mut grid =
        grid(["share", "records", "cycles", "length", "ends at"].map(|title| (title, Kind::Number)));
    for row in rows {
        let length = row.length.map(|length| length.to_string()).unwrap_or_default();
        let cells = [
            share(row.share),
            row.records.to_string(),
            cycles(row.cycles),
            length,
            format!("{:x}", row.end_address),
        ];
        grid.row(Paint::for_share(row.share.value), cells.into_iter().chain(place_cells(&row.site)));
    }
    grid.lines(style)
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
    let numbers = |titles: [&'static str; 3]| titles.map(|title| (title, Kind::Number));
    let columns = numbers(["share", "samples", "cycles"])
        .into_iter()
        .chain([("access", Kind::Text), ("served by", Kind::Text)]);
    let columns = columns.chain(numbers(["TLB miss", "remote", "contended"]));
    let mut grid =
        Grid::new(columns.chain([("data", Kind::Path), ("function", Kind::Function), ("line", Kind::Path)]));
    for row in rows {
        let (service, [function, line, address]) = (&row.service, place_cells(&row.site));
        let kind = if service.locked >= Some(0.5) { "atomic" } else { row.kind.map_or("", access_kind) };
        let cells = [
            percent(row.share),
            service.samples.to_string(),
            cycles(service.mean_latency),
            kind.into(),
            usual_level(row),
        ];
        let data = row.data.first().map(|(name, _)| name.to_string()).unwrap_or_default();
        let flags = [service.tlb_misses, service.remote, service.contended].map(notable);
        grid.row(
            Paint::for_share(row.share),
            cells.into_iter().chain(flags).chain([
                data,
                function,
                if line.is_empty() { address } else { line },
            ]),
        );
    }
    grid.lines(style)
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
    let mut grid = grid([
        ("offset", Kind::Number),
        ("access", Kind::Text),
        ("samples", Kind::Number),
        ("contended", Kind::Number),
        ("threads", Kind::Number),
    ]);
    for user in &line.users {
        let cells = [user.offset.to_string(), user.kind.map_or("", access_kind).into()];
        let counts =
            [user.samples, user.contended_samples, user.threads as u64].map(|count| count.to_string());
        grid.row(Paint::Plain, cells.into_iter().chain(counts).chain(place_cells(&user.site)));
    }
    [style.paint(Paint::Strong, &title)].into_iter().chain(grid.lines(style)).collect()
}

fn memory(memory: &SampledMemory, style: &Style) -> Vec<Vec<String>> {
    let mut levels =
        Grid::new([("accesses", Kind::Number), ("cycles", Kind::Number), ("served by", Kind::Text)]);
    for level in &memory.all.levels {
        levels.row(Paint::Plain, [percent(level.share), cycles(level.mean_latency), level_name(level)]);
    }
    let mut bands = Grid::new([("latency", Kind::Number), ("samples", Kind::Number), ("cycles", Kind::Text)]);
    for band in &memory.bands {
        let end = band.below_cycles.map_or("or more".into(), |below| format!("to {}", below - 1));
        bands.row(
            Paint::Plain,
            [percent(band.latency_share), band.samples.to_string(), format!("{} {end}", band.least_cycles)],
        );
    }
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
