//! Numbers as text, for findings and for every renderer.

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub fn whole_percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// With three digits, in the largest of `units`, which are a thousand apart, that leaves one before the point.
pub fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let is_whole = unit == 0 && value.fract() == 0.0;
    let decimals = if is_whole { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$}{}", units[unit])
}

/// Three digits and a prefix, unless it is a small whole number.
pub fn amount(value: f64) -> String {
    let is_exact = value < 1e4 && (value - value.round()).abs() < 0.01;
    if is_exact { format!("{value:.0}") } else { scaled(value, &["", " k", " M", " G", " T"]) }
}

/// With commas.
pub fn grouped(value: f64, decimals: usize) -> String {
    let mut text = format!("{value:.decimals$}");
    let end = text.find('.').unwrap_or(text.len());
    for at in (1 + usize::from(value < 0.0)..end).rev().filter(|at| (end - at) % 3 == 0) {
        text.insert(at, ',');
    }
    text
}

pub fn count(count: u64) -> String {
    grouped(count as f64, 0)
}

/// In powers of 1,024, so that caches and pages have their usual sizes.
pub fn bytes(count: f64) -> String {
    let units = [(1u64 << 40, "TB"), (1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "KB")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| count >= *scale as f64).unwrap_or((1, "bytes"));
    let value = count / scale as f64;
    format!("{value:.*} {unit}", usize::from(value < 10.0 && (value - value.round()).abs() > 0.05))
}

/// A sampled time, which is no finer than a tenth of a millisecond.
pub fn duration(ns: u64) -> String {
    match ns as f64 / 1e9 {
        seconds @ 100.0.. => format!("{seconds:.0} s"),
        seconds @ 0.1.. => format!("{seconds:.2} s"),
        seconds @ 0.01.. => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{:.1} ms", seconds * 1e3),
    }
}

/// A time that was read from a clock.
pub fn time(ns: f64) -> String {
    scaled(if ns < 10.0 { ns } else { ns.round() }, &[" ns", " µs", " ms", " s"])
}

/// Such as "a, b and c".
pub fn list(mut items: Vec<String>) -> String {
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

#[test]
fn numbers_keep_the_digits_that_matter() {
    assert_eq!([12.3, 999.6, 45_678.0, 7.2e12].map(time), ["12 ns", "1.00 µs", "45.7 µs", "7200 s"]);
    assert_eq!([0.5, 4096.0, 12_345.0, 999.9e6].map(amount), ["0.50", "4096", "12.3 k", "1.00 G"]);
    assert_eq!([64.0, 4096.0, 32_768.0, 8.2e6].map(bytes), ["64 bytes", "4 KB", "32 KB", "7.8 MB"]);
    assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
    assert_eq!([-100.0, -1234.567].map(|value| grouped(value, 2)), ["-100.00", "-1,234.57"]);
}
