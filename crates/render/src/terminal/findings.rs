//! Findings as text.

use whyslow_analysis::{Finding, Findings, Place};

use super::Style;
use super::names::shorten;
use super::text::{Paint, cut_end, printable, wrap};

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

pub(crate) fn finding(rank: usize, finding: &Finding, style: &Style) -> Vec<String> {
    let columns = style.columns.min(WIDEST).saturating_sub(INDENT.len());
    let name = |place: &Place| {
        let position = place.position.as_ref().map(|position| format!(" ({})", position.brief()));
        shorten(place.function, columns / 2) + &position.unwrap_or_default()
    };
    let subject = finding.place.as_ref().map_or("the program".into(), name);
    let headline = match finding.share_of {
        Some(whole) => {
            format!("With {:.0}% of {whole}, {subject} {}.", finding.time_share * 100.0, finding.what)
        }
        None => format!("{:.0}% of the time, {subject} {}.", finding.time_share * 100.0, finding.what),
    };
    let figure = |speedup: f64| format!("{speedup:.*}", usize::from(speedup < 9.95));
    let gain = finding.speedup.map(|speedup| match speedup.high {
        Some(high) => format!(" Likely {} to {}× faster.", figure(speedup.low), figure(high)),
        None => {
            format!(" About {}× faster for this input, and more for a larger one.", figure(speedup.likely))
        }
    });
    let paragraph = |paint: Paint, text: &str| -> Vec<_> {
        wrap(&printable(text), columns).iter().map(|line| style.paint(paint, line)).collect()
    };
    let source = |text: Option<&str>| {
        Vec::from_iter(text.map(|text| {
            style.paint(Paint::Faint, &cut_end(&format!("│ {}", printable(text).trim()), columns))
        }))
    };
    let inside = finding.innermost.as_ref().map(|innermost| {
        let call = innermost.inlined_at.as_ref().map(|call| format!("inlined into {}", name(call)));
        // Where the user's line is the innermost, only the name of an inlined function can differ.
        let is_shown = finding.place.as_ref().is_some_and(|place| {
            *place == innermost.place
                || place.position.is_some() && place.position == innermost.place.position
        });
        if is_shown {
            return call
                .map(|call| paragraph(Paint::Faint, &format!("That line is {call}.")))
                .unwrap_or_default();
        }
        let call = call.map(|call| format!(", {call}")).unwrap_or_default();
        let text = format!("Its costliest line is in {}{call}.", name(&innermost.place));
        [paragraph(Paint::Strong, &text), source(innermost.source_text)].concat()
    });
    let lines = [
        paragraph(Paint::Strong, &headline),
        source(finding.source_text),
        inside.unwrap_or_default(),
        paragraph(Paint::Plain, &finding.evidence.join(" ")),
        paragraph(
            Paint::Good,
            &format!(
                "Fix: {}{} (whyslow explain {})",
                finding.advice,
                gain.unwrap_or_default(),
                finding.cause.id()
            ),
        ),
    ];
    let indent = |(index, line): (usize, String)| {
        if index == 0 { format!("{:3}{line}", format!("{rank}.")) } else { format!("{INDENT}{line}") }
    };
    lines.concat().into_iter().enumerate().map(indent).collect()
}
