//! Parses the quantities that options take.

use std::ops::Range;

const UNITS: [(&str, f64); 7] =
    [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 60e9), ("min", 60e9), ("h", 3600e9)];

/// Nanoseconds, from `1.5`, `1.5s`, `200ms`, `2m` and the like.
pub fn time_ns(text: &str) -> Result<u64, String> {
    let (number, unit) =
        text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(text.trim().len()));
    let scale = UNITS
        .iter()
        .find(|(name, _)| *name == if unit.is_empty() { "s" } else { unit })
        .map(|(_, scale)| scale);
    let ns = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    ns.filter(|ns| (0.0..1e18).contains(ns))
        .map(|ns| ns.round() as u64)
        .ok_or_else(|| "write a time such as 10s, 500ms or 2m".into())
}

pub fn duration_ns(text: &str) -> Result<u64, String> {
    time_ns(text).and_then(|ns| if ns == 0 { Err("it must be more than 0".into()) } else { Ok(ns) })
}

/// As in perf, a plain number is in milliseconds.
pub fn delay_ns(text: &str) -> Result<u64, String> {
    match (text.parse::<u32>(), text.parse::<f64>()) {
        (Ok(milliseconds), _) => Ok(u64::from(milliseconds) * 1_000_000),
        (_, Ok(_)) => Err(format!("give a unit, as in {text}s; a plain number is whole milliseconds")),
        _ => time_ns(text),
    }
}

/// `START,END`, where either may be left out.
pub fn time_range_ns(text: &str) -> Result<Range<u64>, String> {
    let (start, end) = split_range(text).ok_or("write START,END, as in 1.5,3")?;
    let bound = |text: &str, open: u64| if text.is_empty() { Ok(open) } else { time_ns(text) };
    Some(bound(start, 0)?..bound(end, u64::MAX)?)
        .filter(|range| !range.is_empty())
        .ok_or_else(|| "the end must come after the start".into())
}

/// A share from 0 to 1, from a number of percent.
pub fn share(text: &str) -> Result<f64, String> {
    let percent =
        text.trim_end_matches('%').parse::<f64>().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or_else(|| "write a percentage from 0 to 100".into())
}

pub fn lookahead_percent(text: &str) -> Result<f64, String> {
    let percent = if text == "off" { Some(0.0) } else { text.trim_end_matches('%').parse().ok() };
    percent
        .filter(|percent| (0.0..=10_000.0).contains(percent))
        .ok_or_else(|| "write `off`, or a percentage such as 20".into())
}

/// `START,END` in hexadecimal, with the end left out of the range.
pub fn address_range(text: &str) -> Result<Range<u64>, String> {
    let address = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok();
    let range = split_range(text).and_then(|(start, end)| Some(address(start)?..address(end)?));
    range
        .filter(|range| !range.is_empty())
        .ok_or_else(|| "write START,END in hexadecimal, as in 0x1200,0x1280".into())
}

/// From `2GB`, `500 MiB`, `1.5G` and the like. A unit is needed, since `--keep 100` might mean 100 profiles.
pub fn bytes(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale =
        (1..).zip(["k", "m", "g", "t"]).find_map(|(power, prefix)| match unit.strip_prefix(prefix)? {
            "" | "b" => Some(1000f64.powi(power)),
            "i" | "ib" => Some(1024f64.powi(power)),
            _ => None,
        });
    let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    bytes
        .filter(|bytes| (1.0..1e18).contains(bytes))
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "write a size such as 500MB or 2GB".into())
}

pub fn label(text: &str) -> Result<(String, String), String> {
    let is_plain =
        |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "_-.".contains(letter);
    text.split_once('=')
        .filter(|(name, value)| !name.is_empty() && name.chars().all(is_plain) && !value.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or_else(|| "write NAME=VALUE, as in service=api. A name has small letters, digits and _-.".into())
}

fn split_range(text: &str) -> Option<(&str, &str)> {
    [",", "..", "-"].iter().find_map(|separator| text.split_once(separator))
}

#[test]
fn sizes_have_units() {
    assert_eq!(["2GB", "1.5 g", "2KiB"].map(bytes), [2_000_000_000, 1_500_000_000, 2048].map(Ok));
    assert!(["100", "0GB", "-1MB", "1,5GB", "2 gigs", "inf"].iter().all(|text| bytes(text).is_err()));
}

#[test]
fn times_have_units() {
    assert_eq!(["1.5", "1.5s", "1500 ms", "0.025m"].map(time_ns), [const { Ok(1_500_000_000) }; 4]);
    assert!(["", "-1", "nan", "inf", "1d", "1e30"].iter().all(|text| time_ns(text).is_err()));
    assert_eq!(["250", "0.25s"].map(delay_ns), [const { Ok(250_000_000) }; 2]);
    assert!(delay_ns("0.25").is_err() && duration_ns("0").is_err() && time_range_ns("2,1").is_err());
    assert_eq!([time_range_ns(",2ns"), time_range_ns("3ns..")], [Ok(0..2), Ok(3..u64::MAX)]);
}

#[test]
fn no_text_makes_a_parser_panic() {
    let pieces = [
        "",
        "0",
        "1.5",
        "1e400",
        "-",
        "..",
        ",",
        "=",
        "%",
        " ",
        "0x",
        "ms",
        "GiB",
        "nan",
        "é",
        "İ",
        "18446744073709551616",
    ];
    let pairs = || pieces.iter().flat_map(|first| pieces.map(|second| format!("{first}{second}")));
    for text in pairs().flat_map(|start| pairs().map(move |end| format!("{start}{end}"))) {
        let _ = (duration_ns(&text), delay_ns(&text), lookahead_percent(&text), bytes(&text), label(&text));
        assert!(share(&text).iter().all(|share| (0.0..=1.0).contains(share)), "{text}");
        assert!(
            time_range_ns(&text).iter().chain(&address_range(&text)).all(|range| !range.is_empty()),
            "{text}"
        );
    }
}
