//! Findings as text.

use whyslow_analysis::{Finding, Findings};

use super::Style;
use super::names::shorten;
use super::text::{self, Paint, cut_end, printable, wrap};

const INDENT: &str = "   ";
/// Prose is hard to read in longer lines.
const WIDEST: usize = 110;

/// The first `limit` findings with a blank line between them, or else the verdict.
pub(super) fn findings(findings: &Findings, limit: usize, style: &Style) -> Vec<String> {
    let list = findings.list.as_deref().unwrap_or_default();
    let sections: Vec<_> = (1..).zip(list).take(limit).map(|(rank, own)| finding(rank, own, style)).collect();
    let mut lines = sections.join(&String::new());
    if list.len() > limit {
        lines.push(style.paint(
            Paint::Faint,
            &format!("{INDENT}({} more: whyslow report --findings)", list.len() - limit),
        ));
    }
    let verdict = findings.verdict.iter().filter(|_| findings.list.is_some());
    lines.extend(verdict.flat_map(|verdict| wrap(&printable(verdict), style.columns.min(WIDEST))));
    lines
}

fn finding(rank: usize, finding: &Finding, style: &Style) -> Vec<String> {
    let columns = style.columns.min(WIDEST).saturating_sub(INDENT.len());
    let subject = finding.place.as_ref().map_or("the program".into(), |place| {
        let position = place.position.as_ref().map(|position| format!(" ({})", text::position(position)));
        shorten(place.function, columns / 2) + &position.unwrap_or_default()
    });
    let headline = match finding.share_of {
        Some(whole) => {
            format!("With {:.0}% of {whole}, {subject} {}.", finding.time_share * 100.0, finding.what)
        }
        None => format!("{:.0}% of the time, {subject} {}.", finding.time_share * 100.0, finding.what),
    };
    let gain = finding.speedup.map(|speedup| {
        let figure = format!("{speedup:.*}×", usize::from(speedup < 10.0));
        format!(" {} {figure} faster.", if finding.is_bound { "At most" } else { "About" })
    });
    let paragraph = |paint: Paint, text: &str| -> Vec<_> {
        wrap(&printable(text), columns).iter().map(|line| style.paint(paint, line)).collect()
    };
    let source = finding
        .source_text
        .map(|text| style.paint(Paint::Faint, &cut_end(&format!("│ {}", printable(text).trim()), columns)));
    let lines = [
        paragraph(Paint::Strong, &headline),
        Vec::from_iter(source),
        paragraph(Paint::Plain, &finding.evidence.join(" ")),
        paragraph(
            Paint::Good,
            &format!(
                "Fix: {}{} (whyslow explain {})",
                finding.advice,
                gain.unwrap_or_default(),
                finding.cause
            ),
        ),
    ];
    let indent = |(index, line): (usize, String)| {
        if index == 0 { format!("{:3}{line}", format!("{rank}.")) } else { format!("{INDENT}{line}") }
    };
    lines.concat().into_iter().enumerate().map(indent).collect()
}
