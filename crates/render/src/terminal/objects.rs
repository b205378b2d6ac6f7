//! The data that misses are on, with the layout of the costliest structs.

use whyslow_analysis::format::whole_percent;
use whyslow_analysis::{Layout, ObjectRow, Overview};
use whyslow_profile::{Field, LINE_BYTES};

use super::Style;
use super::grid::Grid;
use super::overview::{header, join, notes};
use super::text::{Paint, printable};

const LAYOUTS: usize = 3;
/// Of a larger struct, only the fields and the lines that are used are shown.
const MOST_FIELDS: usize = 24;
const MOST_LINES: u64 = 8;

fn name(row: &ObjectRow) -> String {
    match row.data {
        Some(data) if data.field.is_some() => data.type_name.clone(),
        Some(data) if data.variable.is_empty() => data.type_name.clone(),
        Some(data) => format!("{} ({})", data.variable, data.type_name),
        None => match row.allocated.as_ref().and_then(|allocated| allocated.offset) {
            Some(offset) => format!("[no type], offset {offset}"),
            None => "[no type]".into(),
        },
    }
}

/// A row for each cache line, with a mark for each byte.
fn picture(row: &ObjectRow, layout: &Layout, style: &Style) -> Vec<String> {
    let step = if style.columns >= LINE_BYTES as usize + 8 { 1 } else { 2 };
    let mark = |byte: u64| {
        let holds = |field: &&Field| {
            byte.checked_sub(field.offset.into()).is_some_and(|offset| offset < field.bytes.into())
        };
        match layout.fields.iter().find(holds) {
            Some(field) if row.share_of(field).is_some() => style.paint(Paint::Hot, "#"),
            Some(field) if row.uses(field) => "+".into(),
            Some(_) => style.paint(Paint::Faint, "."),
            None => " ".into(),
        }
    };
    let mut lines = match layout.bytes.div_ceil(LINE_BYTES) {
        count @ ..=MOST_LINES => Vec::from_iter(0..count),
        _ => layout.hot.iter().map(|field| u64::from(field.offset) / LINE_BYTES).collect(),
    };
    lines.dedup();
    let draw = |start: u64| {
        format!(
            "{start:>5} |{}|",
            String::from_iter((start..layout.bytes.min(start + LINE_BYTES)).step_by(step).map(mark))
        )
    };
    lines.into_iter().map(|line| draw(line * LINE_BYTES)).collect()
}

pub(super) fn layout(row: &ObjectRow, style: &Style) -> Option<Vec<String>> {
    let layout = row.layout.as_ref()?;
    let title = format!(
        "{}: {} bytes, of which {} are padding",
        printable(layout.name),
        layout.bytes,
        layout.padding_bytes()
    );
    let table =
        Grid::of(layout.fields.iter().filter(|field| layout.fields.len() <= MOST_FIELDS || row.uses(field)))
            .number("time", |field| row.share_of(field).map(whole_percent))
            .number("offset", |field| field.offset.to_string())
            .number("bytes", |field| field.bytes.to_string())
            .text("field", |field| field.name.as_str())
            .paint(|_| Paint::Hot);
    let advice = style.paragraph(Paint::Good, &printable(&layout.advice().join(" ")));
    Some(
        [style.paragraph(Paint::Strong, &title), picture(row, layout, style), table.lines(style), advice]
            .concat(),
    )
}

pub(super) fn table(overview: &Overview, limit: usize, style: &Style) -> Vec<String> {
    Grid::of(overview.objects.iter().take(limit))
        .number("time", |row| whole_percent(row.share))
        .text("data", name)
        .number("bytes", |row| row.bytes().map(|bytes| bytes.to_string()))
        .text("served by", |row| row.level)
        .number("TLB", |row| whole_percent(row.tlb_share))
        .place("mostly in", |row| Some(&row.place))
        .place("allocated in", |row| Some(&row.allocated.as_ref()?.place))
        .lines(style)
}

pub(super) fn legend(overview: &Overview, style: &Style) -> Vec<String> {
    let about = if overview.objects.is_empty() {
        "No time is known to go to cache misses."
    } else {
        "Time is the share of the run that waits for these data. A picture has a row for each cache line: # misses, + is used, . is not, and a blank is padding. Types need debug information. Without --heap, a site is given only if one line allocates that type."
    };
    style.paragraph(Paint::Faint, about)
}

pub fn objects(overview: &Overview, limit: usize, style: &Style) -> String {
    let end = [legend(overview, style), notes(&overview.warnings, style)].concat();
    let layouts = overview.objects.iter().take(limit).filter_map(|row| layout(row, style)).take(LAYOUTS);
    join(
        [header(overview, style), table(overview, limit, style)]
            .into_iter()
            .chain(layouts)
            .chain([end])
            .collect::<Vec<_>>(),
    )
}
