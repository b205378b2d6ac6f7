//! Each hot loop: why it is not vectorized, and its place under the roofline.

use whyslow_analysis::format::{amount, scaled, whole_percent};
use whyslow_analysis::{HotLoop, Overview, RoofPoint, Roofline, TopDown};

use super::Style;
use super::grid::Grid;
use super::overview::{header, join, notes};
use super::text::{Paint, printable, wrap};

const INDENT: &str = "   ";

fn per_second(value: f64, unit: &str) -> String {
    scaled(value, &[" ", " k", " M", " G", " T"]) + unit + "/s"
}

fn rate(point: RoofPoint) -> String {
    per_second(point.operations_per_s, if point.is_float { "FLOP" } else { "OP" })
}

fn roofs(roofline: &Roofline) -> String {
    let list = |roofs: &[(&str, f64)], unit| {
        Vec::from_iter(roofs.iter().map(|(name, peak)| format!("{name} {}", per_second(*peak, unit))))
            .join(", ")
    };
    format!("The roofs of one core: {}; {}.", list(&roofline.operations, "OP"), list(&roofline.bytes, "B"))
}

fn verdict((rank, found): (usize, &HotLoop), style: &Style) -> Vec<String> {
    let paragraph = |paint, text: &str| {
        let lines = wrap(&printable(text), style.columns.saturating_sub(INDENT.len()));
        Vec::from_iter(lines.iter().map(|line| style.paint(paint, line)))
    };
    let advice =
        found.vectorizing.advice.as_ref().map(|advice| paragraph(Paint::Good, &format!("Fix: {advice}")));
    let reason = format!("[{}] {}", found.vectorizing.verdict, found.vectorizing.reason);
    let lines = [paragraph(Paint::Plain, &reason), advice.unwrap_or_default()].concat();
    let start = |index| if index == 0 { format!("{:3}", format!("{rank}.")) } else { INDENT.into() };
    lines.iter().enumerate().map(|(index, line)| start(index) + line).collect()
}

pub fn loops(overview: &Overview, topdown: &TopDown, limit: usize, style: &Style) -> String {
    let rows = || (1..).zip(topdown.loops.iter().take(limit));
    let table = Grid::of(rows())
        .number("", |(rank, _)| format!("{rank}."))
        .number("time", |(_, found)| {
            whole_percent(found.breakdown.total_ns() / topdown.run.total_ns().max(1.0))
        })
        .place("loop in", |(_, found)| Some(&found.site.place))
        .number("trips", |(_, found)| amount(found.trips.round()))
        .number(
            "bits",
            |(_, found)| if found.vector_bits == 0 { "scalar".into() } else { found.vector_bits.to_string() },
        )
        .number("per byte", |(_, found)| Some(format!("{:.2}", found.roof?.operations_per_byte?)))
        .number("rate", |(_, found)| found.roof.map(rate))
        .number("of roof", |(_, found)| {
            found.roof.map(|point| {
                format!("{} {}", whole_percent(point.operations_per_s / point.roof_per_s), point.roof)
            })
        });
    let about = match &topdown.roofline {
        _ if topdown.loops.is_empty() => "No innermost loop has 1% of the user time.".into(),
        Some(roofline) => roofs(roofline),
        None => "This recording has no roofline.".into(),
    };
    join(vec![
        header(overview, style),
        table.lines(style),
        rows().flat_map(|row| verdict(row, style)).collect(),
        [style.paragraph(Paint::Faint, &about), notes(&overview.warnings, style)].concat(),
    ])
}
