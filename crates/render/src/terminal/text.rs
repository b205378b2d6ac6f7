//! Numbers and strings as a terminal shows them.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};
use whyslow_analysis::format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paint {
    Plain,
    Strong,
    Faint,
    Good,
    Warm,
    Hot,
}

impl Paint {
    pub(super) fn code(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Strong => Some("1"),
            Self::Faint => Some("2"),
            Self::Good => Some("32"),
            Self::Warm => Some("33"),
            Self::Hot => Some("1;31"),
        }
    }

    /// Of a top-down tree.
    pub(super) fn for_node(is_bottleneck: bool, is_notable: bool) -> Self {
        match (is_bottleneck, is_notable) {
            (true, _) => Self::Hot,
            (_, true) => Self::Warm,
            _ => Self::Plain,
        }
    }

    pub(super) fn for_share(share: f64) -> Self {
        match share {
            0.20.. => Self::Hot,
            0.05.. => Self::Warm,
            _ => Self::Plain,
        }
    }
}

/// Whether a terminal would act on it. The last two ranges reverse the direction of the text around them.
pub(crate) fn steers(character: char) -> bool {
    matches!(character, '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Names come from the profiled program, which must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    let replace = |character: char| match character {
        '\t' => ' ',
        _ if steers(character) => '\u{fffd}',
        _ => character,
    };
    text.chars().map(replace).collect()
}

pub fn width(text: &str) -> usize {
    text.width()
}

/// As many of `characters` as fit in `columns`.
fn fitting(characters: impl Iterator<Item = char>, columns: usize) -> Vec<char> {
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= columns
    };
    characters.take_while(fits).collect()
}

pub(super) fn cut_end(text: &str, columns: usize) -> String {
    if width(text) <= columns {
        text.to_owned()
    } else {
        fitting(text.chars(), columns.saturating_sub(1)).into_iter().chain(['…']).collect()
    }
}

pub(super) fn cut_start(text: &str, columns: usize) -> String {
    if width(text) <= columns {
        text.to_owned()
    } else {
        fitting(text.chars().rev(), columns.saturating_sub(1)).into_iter().chain(['…']).rev().collect()
    }
}

/// Breaks lines between words.
pub(super) fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| width(line) + 1 + width(word) <= columns) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines
}

/// A count, marked if it may leave some out.
pub(super) fn at_least(count: u64, is_partial: bool) -> String {
    format!("{}{}", if is_partial { "≥" } else { "" }, format::count(count))
}

#[test]
fn text_stays_text_and_fits() {
    assert_eq!(printable("a\x1b[2Jb\n\u{202e}"), "a\u{fffd}[2Jb\u{fffd}\u{fffd}");
    assert_eq!(
        [cut_end("日本語です", 6), cut_start("long_file.c:12", 8), cut_end("abc", 3)],
        ["日本…", "…le.c:12", "abc"]
    );
}
