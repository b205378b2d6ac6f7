//! Lessons as text.

use super::Style;
use super::grid::Grid;
use super::text::{Paint, wrap};
use crate::LESSONS;

const WIDEST: usize = 100;

pub fn causes(style: &Style) -> String {
    let grid = Grid::of(LESSONS)
        .function("cause", |(cause, _)| *cause)
        .text("what happens", |(_, text)| text.lines().next())
        .paint(|_| Paint::Strong);
    grid.lines(style).join("\n") + "\n"
}

/// Prose is broken again to fit the terminal. Code is indented, and stays as it is.
pub fn lesson(cause: &str, text: &str, style: &Style) -> String {
    let mut pieces = Vec::<String>::new();
    let is_prose = |line: &str| !line.is_empty() && !line.starts_with("    ") && !line.starts_with("# ");
    for line in format!("{cause}: {text}").lines() {
        match pieces.last_mut().filter(|last| is_prose(last) && is_prose(line) && !line.starts_with("- ")) {
            Some(last) => *last += &format!(" {}", line.trim()),
            None => pieces.push(line.into()),
        }
    }
    let show = |piece: &String| match piece.strip_prefix("# ") {
        Some(heading) => style.paint(Paint::Strong, heading),
        None if is_prose(piece) => wrap(piece, style.columns.min(WIDEST).saturating_sub(2))
            .join(if piece.starts_with("- ") { "\n  " } else { "\n" }),
        None => style.paint(Paint::Good, piece),
    };
    pieces.iter().map(|piece| show(piece) + "\n").collect()
}
