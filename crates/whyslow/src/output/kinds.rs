//! How each kind of output starts. Most formats are other tools', and have no room for a mark of ours.

use std::collections::BTreeSet;
use std::io::Read;

use flate2::read::GzDecoder;
use whyslow_collect::output::Kind;

pub const PAGE: Kind = Kind::private("a page from whyslow", is_page);
pub const FOLDED: Kind = Kind::private("a file of folded stacks", is_folded);
pub const PPROF: Kind = Kind::private("a pprof export", is_pprof);
pub const FIREFOX: Kind = Kind::private("a Firefox export from whyslow", is_firefox);
/// Its three forms may replace one another.
pub const STAT: Kind = Kind::private("the output of `whyslow stat`", is_stat);
pub const VERIFICATION: Kind = Kind::public("the results of `whyslow doctor --verify`", |head| {
    head.starts_with(b"{\n") && String::from_utf8_lossy(head).contains("\n  \"verified_by\": \"whyslow ")
});
pub const MANUAL: Kind = Kind::public("a manual page from whyslow", is_manual);

/// Of a separator that `stat -x` was given.
const LONGEST_SEPARATOR: usize = 16;
const LONGEST_ROW: usize = 4096;

fn is_page(head: &[u8]) -> bool {
    head.starts_with(b"<!doctype html>\n")
        && String::from_utf8_lossy(head).contains("\n<title>whyslow</title>\n")
}

fn is_firefox(head: &[u8]) -> bool {
    head.starts_with(br#"{"meta":{"#) && String::from_utf8_lossy(head).contains(r#""importedFrom":"whyslow""#)
}

fn is_pprof(head: &[u8]) -> bool {
    // A sample type of four bytes, whose name is string 1, and then the tag of its unit.
    const START: [u8; 5] = [0x0a, 0x04, 0x08, 0x01, 0x10];
    let mut start = [0; START.len()];
    GzDecoder::new(head).read_exact(&mut start).is_ok() && start == START
}

fn is_manual(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    let is_title = |line: &str| line.starts_with(".TH whyslow") || line.starts_with(".TH cargo-whyslow ");
    text.starts_with(r".ie \n(.g") && text.lines().any(is_title)
}

/// Whether every line passes `test`, but for one that the end of `head` cuts.
fn all_lines(head: &[u8], test: impl Fn(&str) -> bool) -> bool {
    let text = String::from_utf8_lossy(head);
    let is_cut = head.len() == Kind::HEAD_BYTES;
    text.split_inclusive('\n').all(|line| line.strip_suffix('\n').map_or(is_cut, &test))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_folded(head: &[u8]) -> bool {
    let is_stack = |line: &str| {
        line.rsplit_once(' ').is_some_and(|(stack, weight)| {
            is_digits(weight) && stack.split(';').next().is_some_and(|thread| !thread.contains(' '))
        })
    };
    head.contains(&b';') && !head.contains(&0) && all_lines(head, is_stack)
}

fn is_stat(head: &[u8]) -> bool {
    head.starts_with(b"{\n  \"schema\": 1,\n  \"runs\": [") || is_stat_text(head) || is_stat_csv(head)
}

/// A title, which may be empty, then an empty line, and the heading of a table.
fn is_stat_text(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    let mut lines = text.lines();
    let (Some(title), Some(""), Some(heading)) = (lines.next(), lines.next(), lines.next()) else {
        return false;
    };
    match Vec::from_iter(heading.split_whitespace())[..] {
        ["count", "event"] | ["count", "event", "counted"] => true,
        ["value", "metric"] | ["value", "metric", "counted"] => true,
        ["share", "top-down" | "modelled", ..] => true,
        // Nothing could be counted.
        ["note:", ..] => title.contains(" s wall time"),
        _ => false,
    }
}

/// The separator may be any text. Every row has it twice in a row, which is how it is found.
fn is_stat_csv(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    let Some((first, _)) = text.split_once('\n').filter(|(first, _)| first.len() < LONGEST_ROW) else {
        return false;
    };
    let doubled =
        |(start, end): (usize, usize)| first.get(start..end).filter(|part| first[end..].starts_with(part));
    let ranges =
        (0..first.len()).flat_map(|start| (1..=LONGEST_SEPARATOR).map(move |length| (start, start + length)));
    BTreeSet::from_iter(ranges.filter_map(doubled))
        .into_iter()
        .any(|separator| all_lines(head, |row| is_count_row(row, separator) || is_metric_row(row, separator)))
}

/// A time or a scope if there is one, a count's five fields empty, the value if it was measured, and the name.
fn is_metric_row(row: &str, separator: &str) -> bool {
    let Some((start, mut rest)) = row.split_once(&separator.repeat(5)) else { return false };
    if start.ends_with(|letter: char| letter.is_ascii_digit()) {
        rest = rest.strip_prefix(separator).unwrap_or_default();
    } else if !start.is_empty() {
        return false;
    }
    let has_three_decimals = |value: &str| {
        value.parse::<f64>().is_ok() && value.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3)
    };
    rest.split_once(separator).is_some_and(|(value, name)| {
        (value.is_empty() || has_three_decimals(value)) && !name.is_empty() && !name.starts_with(separator)
    })
}

/// It ends `,NANOSECONDS,100.00,,`.
fn is_count_row(row: &str, separator: &str) -> bool {
    fn before_digits(text: &str) -> Option<&str> {
        Some(text.trim_end_matches(|letter: char| letter.is_ascii_digit()))
            .filter(|rest| rest.len() < text.len())
    }
    let start = || {
        let (rest, hundredths) = row.strip_suffix(&separator.repeat(2))?.rsplit_once('.')?;
        let rest = before_digits(rest).filter(|_| hundredths.len() == 2 && is_digits(hundredths))?;
        before_digits(rest.strip_suffix(separator)?)?.strip_suffix(separator)
    };
    start().is_some_and(|start| start.matches(separator).count() >= 2)
}

#[test]
fn everyday_files_are_of_no_kind() {
    for text in [
        "milk 2\neggs 12\n",
        "int main() { return 0; }\n",
        "one; two 3\nand then more\n",
        "Plan\n\nnote: count events\n",
        "name,size,,\nfoo,12,3.50,,\n",
        "--------\n",
        "========\ntitle\n",
        "        indented\n",
        "a,,,,,,b\n",
        "{\n  \"schema\": 1,\n  \"rows\": []\n}\n",
        "<!doctype html>\n<title>whyslow is slow</title>\n",
        "# started on Fri Jan  1\n\n12,,cycles,100,100.00,,\n",
        "\n",
    ] {
        for kind in [PAGE, FOLDED, PPROF, FIREFOX, STAT, VERIFICATION, MANUAL] {
            assert!(!(kind.recognises)(text.as_bytes()), "{text:?} is taken for {}", kind.name);
        }
    }
}

#[test]
fn a_long_file_is_known_by_its_head() {
    for (kind, line) in [(FOLDED, "app;main;f 12\n"), (STAT, "0.100000000,12,,cycles,100,100.00,,\n")] {
        assert!((kind.recognises)(&line.repeat(Kind::HEAD_BYTES / 10).as_bytes()[..Kind::HEAD_BYTES]));
    }
}
