//! Takes a figure from a command's output.

use regex_lite::{Regex, RegexBuilder};

use crate::Measure;

/// Load generators change the unit with the size of the figure, as in `980us` and then `1.02ms`.
#[rustfmt::skip]
const UNITS: [&[(&str, f64)]; 3] = [
    &[("", 1.0), ("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9)],
    &[("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("μs", 1e-6), ("usec", 1e-6), ("ms", 1e-3), ("msec", 1e-3), ("s", 1.0),
        ("sec", 1.0), ("seconds", 1.0), ("min", 60.0)],
    &[("B", 1.0), ("kB", 1e3), ("KB", 1e3), ("MB", 1e6), ("GB", 1e9), ("KiB", 1024.0), ("MiB", 1_048_576.0),
        ("GiB", 1_073_741_824.0)],
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MetricError {
    #[error("it is not a regular expression: {0}")]
    Pattern(String),
    #[error(
        "no line has a number after a match of `{0}`. Run the command, and check the pattern against its output"
    )]
    NoMatch(String),
    #[error("`{0}` is not a plain number. Have it print one such as 1234.5, for example with LC_ALL=C")]
    Unclear(String),
    #[error("it is {0}, and only figures above 0 have a ratio")]
    NotPositive(String),
    #[error("it is in `{0}`, and was in `{1}` before")]
    OtherUnit(String, String),
}

#[derive(Clone, Debug)]
pub struct Metric {
    pattern: Regex,
    /// A number with whatever might be part of it, and the word after it.
    token: Regex,
    number: Regex,
    colour: Regex,
    /// That of the first reading, to which the others are converted.
    unit: Option<String>,
}

impl Metric {
    /// The figure is the first number in the pattern's first group or, if it has none, after the match.
    pub fn new(pattern: &str) -> Result<Self, MetricError> {
        let compile = |pattern: &str| {
            RegexBuilder::new(pattern).build().map_err(|error| MetricError::Pattern(error.to_string()))
        };
        Ok(Self {
            pattern: compile(pattern)?,
            token: compile(
                r"([-−]?(?:\d{1,3}(?: \d{3}\b)+|\.?\d+)(?:[.,:'_’\x{a0}\x{202f}]\d+|[hm]\d+)*(?:[eE][-+]?\d+)?) ?([A-Za-zµμ]*)",
            )?,
            number: compile(r"^-?(?:\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?(?:[eE][-+]?\d+)?$")?,
            colour: compile(r"\x1b\[[0-9;]*m")?,
            unit: None,
        })
    }

    /// Gives readings in the unit of a saved step.
    pub fn use_unit(&mut self, unit: &str) {
        self.unit = Some(unit.into());
    }

    pub fn measure(&self, higher_is_better: bool) -> Measure {
        Measure {
            pattern: self.pattern.as_str().into(),
            unit: self.unit.clone().unwrap_or_default(),
            higher_is_better,
        }
    }

    /// The last line that has a figure counts, since the earlier ones may be progress.
    pub fn read(&mut self, lines: impl Iterator<Item = String>) -> Result<f64, MetricError> {
        let found = lines.filter_map(|line| line.rsplit('\r').find_map(|part| self.find(part))).last();
        let (text, word) = found.ok_or_else(|| MetricError::NoMatch(self.pattern.as_str().into()))?;
        let value = text.replace(',', "").parse::<f64>().ok();
        let Some(value) = value.filter(|value| value.is_finite() && self.number.is_match(&text)) else {
            return Err(MetricError::Unclear(text));
        };
        if value <= 0.0 {
            return Err(MetricError::NotPositive(text));
        }
        let unit = if scale(&word).is_some() { word } else { String::new() };
        let wanted = self.unit.get_or_insert_with(|| unit.clone());
        match scale(&unit).zip(scale(wanted)) {
            Some(((kind, size), (wanted_kind, wanted))) if kind == wanted_kind => Ok(value * (size / wanted)),
            _ => Err(MetricError::OtherUnit(unit, wanted.clone())),
        }
    }

    pub fn is_in(&self, line: &str) -> bool {
        self.find(line).is_some()
    }

    /// The number's text, and the word after it.
    fn find(&self, line: &str) -> Option<(String, String)> {
        let line = self.colour.replace_all(line, "");
        let found = self.pattern.captures(&line)?;
        let span = found.get(1).map_or(found.get(0)?.end()..line.len(), |group| group.range());
        let token = self.token.captures(&line[span.start..])?;
        let inside = self.token.captures(&line[span])?;
        // A group may stop short of a unit, but not in the middle of a number such as 1,234.
        let is_cut = token[1].strip_prefix(&inside[1]).is_some_and(|rest| !rest.starts_with(' '));
        let token = if is_cut { token } else { inside };
        Some((token[1].into(), token[2].into()))
    }
}

/// Which kind of unit it is, and its size.
fn scale(unit: &str) -> Option<(usize, f64)> {
    UNITS
        .iter()
        .enumerate()
        .find_map(|(kind, units)| Some((kind, units.iter().find(|(name, _)| *name == unit)?.1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(metric: &mut Metric, output: &str) -> Result<f64, MetricError> {
        metric.read(output.lines().map(String::from))
    }

    #[test]
    fn figures_are_read_as_tools_print_them() {
        let check = |pattern: &str, output: &str| read(&mut Metric::new(pattern).unwrap(), output);
        assert_eq!(check("Requests/sec", "Requests/sec: 7\nRequests/sec:  12,345.5\ndone 3"), Ok(12345.5));
        assert_eq!(check("p99", "p50=1 p99=\x1b[32m2.5e1\x1b[0m, max=90"), Ok(25.0));
        assert_eq!(
            check(r"([\d.]+) requests per", "1 requests per\rSET: 8.5 requests per second\r"),
            Ok(8.5)
        );
        assert_eq!(check(r"ops=(\d+)", "ops=1,234 567"), Ok(1234.0));
        for unclear in ["1,5", "0,125", "1.234,5", "1 234", "0m1.5s", "1:02.5", "1'234"] {
            assert!(
                matches!(check("t=", &format!("t={unclear}")), Err(MetricError::Unclear(_))),
                "{unclear}"
            );
        }
        assert!(matches!(check("t=", "t=-1"), Err(MetricError::NotPositive(_))));
        assert!(matches!(check("t=", "t=none\n5"), Err(MetricError::NoMatch(_))));
    }

    #[test]
    fn a_unit_that_changes_is_converted() {
        let mut metric = Metric::new(r"99%\s+([\d.]+)").unwrap();
        assert_eq!(read(&mut metric, "99%  980.00us"), Ok(980.0));
        assert_eq!(read(&mut metric, "99%  1.5 ms").map(f64::round), Ok(1500.0));
        assert!(matches!(read(&mut metric, "99%  1.5MB"), Err(MetricError::OtherUnit(..))));
    }
}
