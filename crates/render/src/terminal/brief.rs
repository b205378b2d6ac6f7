//! Reports of a bounded size, for a reader who pays by the byte.

use std::collections::BTreeMap;

use whyslow_analysis::format::{amount, percent};
use whyslow_analysis::{AnnotatedInstruction, Annotation, Findings, Overview, SourcePosition};

use super::grid::{Grid, Kind};
use super::overview::{function_section, has_shares, header, join, notes};
use super::text::{Paint, printable};
use super::{Style, annotation, findings, system, topdown};
use crate::brief::{MOST_BYTES, Room, abridged, fitting};

const WIDEST: usize = 140;
const LEAST_SHARE: f64 = 0.002;
const MOST_LOOPS: usize = 2;

/// `limit` is the number of functions, if they fit.
pub fn brief(overview: &Overview, limit: Option<usize>, style: &Style) -> String {
    bounded(limit, style, |room, style| {
        let rows =
            overview.functions.iter().filter(|row| has_shares(overview) && row.self_share >= LEAST_SHARE);
        let rows = Vec::from_iter(rows.take(room.functions));
        let shown = overview.findings.list.iter().flatten().take(room.findings);
        let places = shown.flat_map(|finding| finding.places());
        let lines = rows.iter().filter_map(|row| Some(&row.hottest_line.as_ref()?.position));
        let files = files(places.filter_map(|place| place.position.as_ref()).chain(lines), room);
        join([
            header(overview, style),
            system::limit(&overview.system, style),
            findings::findings(&abridged_findings(&overview.findings, room), room.findings, style),
            function_section(overview, &rows, style),
            files,
            warnings(&overview.warnings, room, style),
        ])
    })
}

/// A function's costliest lines and instructions, in the order of its code.
pub fn brief_annotation(annotation: &Annotation, style: &Style) -> String {
    bounded(None, style, |room, style| {
        let all = || annotation.listings.iter().flat_map(|listing| &listing.instructions);
        let by_line: BTreeMap<_, _> =
            all().filter_map(|code| Some((code.position.as_ref()?, code))).collect();
        let lines = costliest(by_line.into_values(), room.functions, |code| code.line_share);
        let stall =
            |code: &AnnotatedInstruction| code.modelled.as_ref().map_or(0.0, |model| model.stall_share);
        let instructions = costliest(all(), room.functions, |code| code.share.max(stall(code)));
        let line = |code: &AnnotatedInstruction| code.position.as_ref().map(SourcePosition::brief);
        let source = Grid::of(lines.iter().copied())
            .number("share", |code| percent(code.line_share))
            .column("line", Kind::Path, line)
            .function("source", |code| code.source.map(str::trim))
            .paint(|code| Paint::for_share(code.line_share));
        let assembly = Grid::of(instructions.iter().copied())
            .number("share", |code| percent(code.share))
            .number("runs", |code| code.executions.map(|count| amount(count.value)))
            .column("line", Kind::Path, line)
            .text("instruction", |code| annotation::instruction_text(code, |name, _| name.into()))
            .text("remarks", |code| annotation::remarks(code).join("; "))
            .paint(|code| Paint::for_share(code.share));
        let loops = annotation.hot_loops.iter().take(MOST_LOOPS.min(room.findings));
        join([
            annotation::header(annotation, style),
            source.lines(style),
            assembly.lines(style),
            loops.flat_map(|found| topdown::loop_details(found, style)).collect(),
            files(lines.iter().filter_map(|code| code.position.as_ref()), room),
            warnings(&annotation.notes, room, style),
        ])
    })
}

fn bounded(limit: Option<usize>, style: &Style, make: impl Fn(Room, &Style) -> String) -> String {
    let style = Style { columns: style.columns.min(WIDEST), ..*style };
    let mut text = fitting(limit, |room| make(room, &style), String::len);
    // Characters that take no column can make even the smallest report too long.
    if text.len() > MOST_BYTES {
        text = text.lines().filter(|line| line.len() < 4 * WIDEST).map(|line| format!("{line}\n")).collect();
        text.truncate(text[..text.floor_char_boundary(MOST_BYTES)].rfind('\n').map_or(0, |end| end + 1));
    }
    text
}

/// They keep their order.
fn costliest<T: Copy>(items: impl Iterator<Item = T>, count: usize, share: impl Fn(T) -> f64) -> Vec<T> {
    let mut ranked = Vec::from_iter(items.filter(|item| share(*item) >= LEAST_SHARE).enumerate());
    ranked.sort_by(|a, b| share(b.1).total_cmp(&share(a.1)));
    ranked.truncate(count);
    ranked.sort_by_key(|(index, _)| *index);
    ranked.into_iter().map(|(_, item)| item).collect()
}

fn abridged_findings<'a>(findings: &Findings<'a>, room: Room) -> Findings<'a> {
    let mut findings = findings.clone();
    let texts = findings.list.iter_mut().flatten().flat_map(|finding| {
        [&mut finding.what, &mut finding.advice].into_iter().chain(&mut finding.evidence)
    });
    texts.chain(&mut findings.verdict).for_each(|text| *text = abridged(text, room.text_bytes));
    findings
}

/// Elsewhere a file goes by its name alone, which is not enough to open it.
fn files<'a>(positions: impl Iterator<Item = &'a SourcePosition<'a>>, room: Room) -> Vec<String> {
    let files: crate::Distinct<_> = positions.map(|position| position.file).collect();
    let line = |file: &&str| format!("file: {}", printable(&abridged(file, room.text_bytes)));
    files.iter().take(room.findings).map(line).collect()
}

fn warnings(warnings: &[String], room: Room, style: &Style) -> Vec<String> {
    let shown = warnings.iter().take(room.warnings).map(|warning| abridged(warning, room.text_bytes));
    let more = warnings.len().checked_sub(room.warnings).filter(|more| *more > 0);
    notes(
        &Vec::from_iter(shown.chain(more.map(|more| format!("The full report has {more} more notes.")))),
        style,
    )
}
