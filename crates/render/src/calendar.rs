//! Dates and times, always in UTC.

use whyslow_analysis::fleet::Group;

/// `YYYY-MM-DD`.
pub fn date(unix_s: u64) -> String {
    // Counted from 1 March of the year 0, a leap day is the last of its year, and 400 years are a whole cycle.
    let days = unix_s / 86_400 + 719_468;
    let (cycle, day) = (days / 146_097, days % 146_097);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let year = 400 * cycle + year + u64::from(month >= 10);
    format!("{year:04}-{:02}-{:02}", (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

/// `HH:MM:SS`.
pub fn time_of_day(unix_s: u64) -> String {
    format!("{:02}:{:02}:{:02}", unix_s / 3600 % 24, unix_s / 60 % 60, unix_s % 60)
}

/// `YYYY-MM-DD HH:MM`.
pub(crate) fn minute(unix_s: u64) -> String {
    format!("{} {}", date(unix_s), &time_of_day(unix_s)[..5])
}

/// The value of a key that many profiles are grouped by, which may be a day or an hour.
pub(crate) fn group(group: &Group) -> Option<String> {
    match group {
        Group::Text(text) => Some(text.to_string()),
        Group::Day(unix_s) => Some(date(*unix_s)),
        Group::Hour(unix_s) => Some(minute(*unix_s)),
        Group::Unknown => None,
    }
}

#[test]
fn leap_days_are_where_they_belong() {
    assert_eq!([0, 951_782_400, 4_107_542_400].map(date), ["1970-01-01", "2000-02-29", "2100-03-01"]);
    assert_eq!(time_of_day(1_700_000_000), "22:13:20");
}
