//! One count, from a line of perf's text, CSV or JSON.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::number;
use crate::event::generic;

const UNITS: [&str; 14] = [
    "msec", "ms", "ns", "us", "sec", "seconds", "Joules", "Watts", "MiB", "MB", "Bytes", "bytes", "mWh", "'C",
];
const SEPARATORS: [char; 6] = [';', '\t', '|', ',', ':', '@'];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Line {
    pub time_s: Option<f64>,
    pub scope: Option<String>,
    pub name: String,
    pub unit: String,
    pub value: Result<f64, String>,
    pub coverage: Option<f64>,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a well-formed pattern")
}

/// Whether it looks more like an event's name than like a word.
pub(super) fn is_event_name(word: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"^(slots|r[0-9a-f]{2,16}|topdown-[a-z-]+|[A-Za-z][\w.-]*[_./:][\w./:=,'-]*[\w/])$")
    });
    let head = word.split(':').next().unwrap_or_default();
    generic::find(head).is_some() && !head.is_empty() || NAME.is_match(word) && !word.contains("://")
}

fn is_unit(word: &str) -> bool {
    UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(word))
}

fn value(text: &str) -> Option<Result<f64, String>> {
    match text.trim() {
        "<not counted>" => Some(Err("perf says that it was not counted".into())),
        "<not supported>" => Some(Err("perf says that the machine does not support it".into())),
        text => number::count(text).map(Ok),
    }
}

fn coverage(percent: &str) -> Option<f64> {
    number::plain(percent).filter(|percent| *percent <= 100.0).map(|percent| percent / 100.0)
}

/// The `(71.42%)` at the end of a line.
pub(super) fn final_coverage(line: &str) -> Option<f64> {
    static COVERAGE: LazyLock<Regex> = LazyLock::new(|| regex(r"[(\[]\s*(\d+[.,]\d+)\s?%[)\]]\s*$"));
    COVERAGE.captures(line).and_then(|found| coverage(&found[1]))
}

/// `[TIME] [SCOPE [CPUS]] COUNT [UNIT] EVENT [CGROUP] [# COMMENT] [(COVERAGE%)]`
pub(super) fn text(line: &str) -> Option<Line> {
    static COUNT: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            r"^(?:(?<time>\d+[.,]\d{9})\s+|summary\s+)?",
            r"(?:(?<cpu>CPU\d+)\s+|(?<place>[SN]\d+(?:-[A-Z]+\d+)*)\s+\d+\s+|(?<thread>\S.{0,15}-\d+)\s+)?",
            r"(?<count><not \w+>|\d[\d.,'’\x{66b}\x{66c}]*(?: \d{3})*(?:[.,]\d+)?)\s+(?<rest>[A-Za-z'][^#]*)",
        ))
    });
    let parts = COUNT.captures(line)?;
    let is_old_clock = parts["rest"].contains("(msec)");
    let words: Vec<_> = parts["rest"]
        .split_whitespace()
        .take_while(|word| !word.starts_with('(') && !word.ends_with("%]") && *word != "[")
        .collect();
    let (unit, words) = match words.split_first()? {
        (unit, rest) if !rest.is_empty() && is_unit(unit) => (*unit, rest),
        _ => (if is_old_clock { "msec" } else { "" }, &words[..]),
    };
    let mut scope =
        ["cpu", "place", "thread"].iter().find_map(|name| Some(parts.name(name)?.as_str().to_owned()));
    let name = match words {
        [name] => (*name).to_owned(),
        [name, pmu] if pmu.starts_with('[') => format!("{}/{name}/", pmu.trim_matches(['[', ']'])),
        // A cgroup, in a column of its own.
        [name, cgroup] if parts["rest"].contains(&format!("{name}  ")) && is_event_name(name) => {
            scope = Some(scope.map_or((*cgroup).into(), |scope| format!("{scope} {cgroup}")));
            (*name).to_owned()
        }
        _ => return None,
    };
    Some(Line {
        time_s: parts.name("time").and_then(|time| number::plain(time.as_str())),
        scope,
        name,
        unit: unit.into(),
        value: value(&parts["count"])?,
        coverage: final_coverage(line),
    })
}

/// `[TIME],[SCOPE,[CPUS]],COUNT,UNIT,EVENT,[CGROUP],[SPREAD%],NANOSECONDS,COVERAGE,…`, with any usual separator.
pub(super) fn csv(line: &str) -> Option<Line> {
    SEPARATORS.into_iter().find_map(|separator| from_fields(&fields(line, separator), separator))
}

/// perf quotes nothing, but a spreadsheet that saved the file again does.
fn fields(line: &str, separator: char) -> Vec<&str> {
    let mut in_quotes = false;
    let ends_field = |letter| {
        in_quotes ^= letter == '"';
        letter == separator && !in_quotes
    };
    line.split(ends_field).map(|field| field.trim().trim_matches('"').trim()).collect()
}

fn from_fields(fields: &[&str], separator: char) -> Option<Line> {
    let is_word =
        |field: &str| field.starts_with(|first: char| first.is_ascii_alphabetic()) && !field.contains(' ');
    let at = (2..fields.len().min(10)).find(|at| {
        let unit = fields[at - 1];
        let is_unit = unit.is_empty() || is_unit(unit) || value(unit).is_none() && is_event_name(fields[*at]);
        is_word(fields[*at]) && !UNITS.contains(&fields[*at]) && is_unit && value(fields[at - 2]).is_some()
    })?;
    // The terms of `cpu/event=1,umask=2/` are separated as the fields are.
    let mut slashes = 0;
    let end = (at..fields.len()).find(|end| {
        slashes += fields[*end].matches('/').count();
        slashes % 2 == 0
    })?;
    let is_modifier = separator == ':' && fields.get(end + 1).is_some_and(|field| is_word(field));
    let end = end + usize::from(is_modifier);
    let cgroup = fields.get(end + 1).filter(|field| field.starts_with('/') || is_word(field));
    // The spread of `perf stat -r` ends in a percent sign.
    let rest = &fields[end + 1..];
    let spread = rest.iter().take(3).position(|field| field.ends_with('%'));
    let rest = &rest[spread.map_or(0, |spread| spread + 1)..];
    let after: Vec<_> = rest.iter().skip_while(|field| number::count(field).is_none()).copied().collect();
    // Under `-x,` a decimal comma makes two fields of one.
    let has_split_decimals = separator == ','
        && after.len() > 2
        && after[..3].iter().all(|field| is_digits(field))
        && after[2].len() == 2;
    let (time_s, scope, count) =
        head(&fields[..at - 1], separator, has_split_decimals || !fields[at - 1].is_empty())?;
    let scopes: Vec<_> = scope.into_iter().chain(cgroup.map(|cgroup| (*cgroup).into())).collect();
    Some(Line {
        time_s,
        scope: (!scopes.is_empty()).then(|| scopes.join(" ")),
        name: fields[at..=end].join(&separator.to_string()),
        unit: fields[at - 1].into(),
        value: value(&count)?,
        coverage: after
            .get(1..2 + usize::from(has_split_decimals))
            .and_then(|parts| coverage(&parts.join("."))),
    })
}

fn is_digits(field: &str) -> bool {
    !field.is_empty() && field.bytes().all(|byte| byte.is_ascii_digit())
}

/// The time, scope and count in `[TIME],[SCOPE,[CPUS]],COUNT`. `None` if a number is left over, since that could be a part of
/// the count.
fn head(
    fields: &[&str],
    separator: char,
    count_may_be_split: bool,
) -> Option<(Option<f64>, Option<String>, String)> {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| regex(r"^[SN]\d+(-[A-Z]+\d+)*$"));
    let is_comma = separator == ',';
    let (time_s, fields) = match fields {
        [whole, part, _, ..] if is_comma && is_digits(whole) && is_digits(part) && part.len() == 9 => {
            (number::plain(&format!("{whole}.{part}")), &fields[2..])
        }
        [time, _, ..] if number::plain(time).is_some() && !(is_comma && is_digits(time)) => {
            (number::plain(time), &fields[1..])
        }
        ["" | "summary", _, ..] => (None, &fields[1..]),
        _ => (None, fields),
    };
    // A thread's name may hold the separator, which perf does not quote.
    let names = fields[..fields.len() - 1]
        .iter()
        .rposition(|field| number::plain(field).is_none())
        .map_or(0, |last| last + 1);
    let scope = Some(fields[..names].join(&separator.to_string())).filter(|scope| !scope.is_empty());
    let numbers = &fields[names..];
    let has_cpus = numbers.len() > 1 && scope.as_ref().is_some_and(|scope| PLACE.is_match(scope));
    match numbers[usize::from(has_cpus)..] {
        [count] => Some((time_s, scope, count.into())),
        [whole, part]
            if is_comma && count_may_be_split && is_digits(whole) && matches!(part.len(), 2 | 6) =>
        {
            Some((time_s, scope, format!("{whole}.{part}")))
        }
        _ => None,
    }
}

/// Whether the row holds only a metric: its count, unit and event are empty, after any time and scope.
pub(super) fn is_metric_row(line: &str) -> bool {
    SEPARATORS.into_iter().any(|separator| {
        let fields = fields(line, separator);
        let start = fields.iter().position(|field| field.is_empty()).unwrap_or(fields.len());
        fields[start..].starts_with(&[""; 3])
    })
}

/// Not by a JSON parser: in a locale with a decimal comma, what perf prints is not JSON.
pub(super) fn json(object: &str) -> Option<Line> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        regex(r#""([\w-]+)"\s*:\s*(?:"((?:[^"\\]|\\.)*)"|(\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?))"#)
    });
    let fields: Vec<_> = FIELD.captures_iter(object).collect();
    let field = |key: &str| {
        fields
            .iter()
            .find(|field| &field[1] == key)
            .and_then(|field| field.get(2).or(field.get(3)))
            .map(|text| text.as_str())
    };
    let place =
        ["core", "socket", "die", "node", "cache", "cluster", "thread", "cgroup"].into_iter().find_map(field);
    let count = field("counter-value")?;
    Some(Line {
        time_s: field("interval").and_then(number::plain),
        scope: field("cpu").map(|cpu| format!("CPU{cpu}")).or(place.map(str::to_owned)),
        name: field("event")?.replace("\\/", "/"),
        unit: field("unit").unwrap_or_default().into(),
        value: number::plain(count).map(Ok).or_else(|| value(count))?,
        coverage: field("pcnt-running").and_then(coverage),
    })
}
