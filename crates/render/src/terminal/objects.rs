//! The data that misses are on, with the layout of the costliest structs.

use whyslow_analysis::format::whole_percent;
use whyslow_analysis::{ObjectRow, Overview, bytes_of};
use whyslow_profile::Field;

use super::Style;
use super::grid::Grid;
use super::overview::{header, join, notes};
use super::text::{Paint, printable};

const LINE_BYTES: u32 = 64;
const LAYOUTS: usize = 3;
/// Of a larger struct, only the fields that miss are listed.
const MOST_FIELDS: usize = 24;

fn name(row: &ObjectRow) -> String {
    match row.data {
        Some(data) if data.field.is_some() => data.type_name.clone(),
        Some(data) if data.variable.is_empty() => data.type_name.clone(),
        Some(data) => format!("{} ({})", data.variable, data.type_name),
        None => "[no type]".into(),
    }
}

fn layout(row: &ObjectRow, style: &Style) -> Option<Vec<String>> {
    let data = row.data.filter(|data| !data.fields.is_empty())?;
    let share = |field: &Field| {
        let inside =
            row.fields.iter().filter(|(missed, _)| missed.name.split('.').next() == Some(&field.name));
        Some(inside.map(|(_, share)| share).sum::<f64>()).filter(|share| *share > 0.0)
    };
    let lines = |field: &Field| {
        let [first, last] =
            [0, field.bytes.saturating_sub(1)].map(|byte| field.offset.saturating_add(byte) / LINE_BYTES);
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let padding = u64::from(data.type_bytes).saturating_sub(bytes_of(data.fields.iter()));
    let title =
        format!("{}: {} bytes, of which {padding} are padding", printable(&data.type_name), data.type_bytes);
    let table = Grid::of(
        data.fields.iter().filter(|field| data.fields.len() <= MOST_FIELDS || share(field).is_some()),
    )
    .number("time", |field| share(field).map(whole_percent))
    .number("line", lines)
    .number("offset", |field| field.offset.to_string())
    .number("bytes", |field| field.bytes.to_string())
    .text("field", |field| field.name.as_str())
    .paint(|field| if share(field).is_some() { Paint::Hot } else { Paint::Faint });
    Some([style.paragraph(Paint::Strong, &title), table.lines(style)].concat())
}

pub fn objects(overview: &Overview, limit: usize, style: &Style) -> String {
    let rows = || overview.objects.iter().take(limit);
    let table = Grid::of(rows())
        .number("time", |row| whole_percent(row.share))
        .text("data", name)
        .number("bytes", |row| row.data.map(|data| data.type_bytes.to_string()))
        .text("served by", |row| row.level)
        .number("TLB", |row| whole_percent(row.tlb_share))
        .place("mostly in", |row| Some(&row.place));
    let about = if overview.objects.is_empty() {
        "No time is known to go to cache misses."
    } else {
        "Time is the share of the run that waits for these data. Lines are cache lines, for an object that starts at one. Types need debug information."
    };
    let end = [style.paragraph(Paint::Faint, about), notes(&overview.warnings, style)].concat();
    let layouts = rows().filter_map(|row| layout(row, style)).take(LAYOUTS);
    join(
        [header(overview, style), table.lines(style)]
            .into_iter()
            .chain(layouts)
            .chain([end])
            .collect::<Vec<_>>(),
    )
}
