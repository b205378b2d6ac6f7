//! Quantities that range over many powers of ten.

use whyslow_analysis::Unit;

/// With about three digits, in the largest of `units`, which are a thousand apart, that leaves one before the point.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$}{}", units[unit])
}

pub(super) fn time(ns: f64) -> String {
    scaled(ns, &[" ns", " µs", " ms", " s"])
}

/// Exactly, with commas.
pub(super) fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub(super) fn in_unit(value: f64, unit: Unit) -> String {
    let bytes = || scaled(value, &[" B", " kB", " MB", " GB", " TB"]);
    match unit {
        Unit::Cpus => format!("{value:.2} CPUs"),
        Unit::Share => format!("{:.0}%", value * 100.0),
        Unit::PerSecond => scaled(value, &["", "k", "M", "G"]) + "/s",
        Unit::BytesPerSecond => bytes() + "/s",
        Unit::Bytes => bytes(),
        Unit::Threads => format!("{value:.1}"),
        Unit::Hertz => scaled(value, &[" Hz", " kHz", " MHz", " GHz"]),
    }
}

#[test]
fn three_digits_and_a_unit() {
    assert_eq!([12.3, 999.6, 45_678.0, 7.2e12].map(time), ["12 ns", "1.00 µs", "45.7 µs", "7200 s"]);
    assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
}
