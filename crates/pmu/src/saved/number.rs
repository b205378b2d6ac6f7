//! Numbers as any locale prints them.

/// Separators that never mean a decimal point.
const GROUPING: [char; 6] = [' ', '\'', '’', '\u{66c}', '_', '\u{2009}'];

/// perf prints a count with no decimals, or with two or six. So a last separator with three digits after it groups
/// thousands, and any other is the decimal point.
pub(super) fn count(text: &str) -> Option<f64> {
    let text = text.trim().replace('\u{66b}', ".");
    if text.contains(['e', 'E']) {
        return plain(&text);
    }
    let is_point = |(whole, fraction): &(&str, &str)| {
        let point = &text[whole.len()..=whole.len()];
        let is_only_one = !whole.contains(point) && !fraction.contains(GROUPING);
        is_only_one
            && (fraction.len() != 3
                || whole.starts_with('0')
                || whole.contains(['.', ','])
                || whole.contains(GROUPING))
    };
    let (whole, fraction) = text.rsplit_once(['.', ',']).filter(is_point).unwrap_or((&text, "0"));
    let groups: Vec<_> =
        whole.split(|letter| GROUPING.contains(&letter) || letter == '.' || letter == ',').collect();
    // India groups by two above the thousands, and Taiwan by four.
    let is_grouped = groups.len() == 1
        || groups[0].len() <= 4
            && groups[1..].iter().all(|group| (2..=4).contains(&group.len()))
            && groups[groups.len() - 1].len() >= 3;
    let is_digits = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    (is_grouped && groups.iter().chain([&fraction]).all(is_digits))
        .then(|| plain(&format!("{}.{fraction}", groups.concat())))?
}

/// Seconds and percentages, which are never grouped.
pub(super) fn plain(text: &str) -> Option<f64> {
    let text = text.trim().replace([',', '\u{66b}'], ".");
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && text.starts_with(|first: char| first.is_ascii_digit()))
}

#[test]
fn every_locale_reads_alike() {
    for text in [
        "1234567",
        "1,234,567",
        "1.234.567",
        "1 234 567",
        "1'234'567",
        "12,34,567",
        "123,4567,0",
        "1234567.000000",
    ] {
        assert_eq!(count(text), (text != "123,4567,0").then_some(1_234_567.0), "{text}");
    }
    for text in ["60,243.87", "60.243,87", "60 243,87", "60243,87", "60’243.870"] {
        assert_eq!(count(text), Some(60_243.87), "{text}");
    }
    assert_eq!(["1.234", "1,234", "0.125", "1.5E+3"].map(count), [1234.0, 1234.0, 0.125, 1500.0].map(Some));
    assert!(["", "-5", "1,2,3", "12x", "1..2", "1e999", "nan"].iter().all(|text| count(text).is_none()));
}
