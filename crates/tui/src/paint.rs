//! Turns the renderer's painted text into cells, and finds text in it.
//!
//! Its only escapes are those of `Style::paint`, since a profile's own have been replaced.

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

/// Each run of text, with the parameters of the escape before it.
fn runs(painted: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut pieces = painted.split("\x1b[");
    pieces.next().map(|text| ("0", text)).into_iter().chain(pieces.filter_map(|piece| piece.split_once('m')))
}

pub fn line(painted: &str) -> Line<'_> {
    let apply = |style: Style, parameter: &str| match parameter {
        "1" => style.bold(),
        "2" => style.dim(),
        "31" => style.fg(Color::Red),
        "32" => style.fg(Color::Green),
        "33" => style.fg(Color::Yellow),
        _ => style,
    };
    runs(painted)
        .map(|(escape, text)| Span::styled(text, escape.split(';').fold(Style::new(), apply)))
        .collect()
}

pub fn plain(painted: &str) -> String {
    runs(painted).map(|(_, text)| text).collect()
}

/// Whatever the case of either.
pub fn contains(text: &str, query: &str) -> bool {
    !query.is_empty()
        && text.as_bytes().windows(query.len()).any(|part| part.eq_ignore_ascii_case(query.as_bytes()))
}

pub fn painted_contains(painted: &str, query: &str) -> bool {
    if painted.contains('\x1b') { contains(&plain(painted), query) } else { contains(painted, query) }
}

#[test]
fn escapes_become_styles_and_are_not_searched() {
    let painted = "\x1b[1;31m81%\x1b[0m main";
    assert_eq!(line(painted).spans[1], Span::styled("81%", Style::new().bold().fg(Color::Red)));
    assert!(painted_contains(painted, "% MAIN") && !painted_contains(painted, "31"));
}
