//! Metrics as lines of text, in users' files and in the built-in tables:
//!
//! ```text
//! [Group]
//! name = formula ; unit ; description
//! ```
//!
//! A name that starts with `_` is only a part of other formulas. Lines that start with `#` are comments.

use super::metric::check_count;
use super::{Metric, Position};
use crate::formula;

pub(super) fn metrics<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<Metric>, String> {
    let (mut metrics, mut group) = (Vec::<Metric>::new(), None);
    for (line, number) in
        lines.map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
    {
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            group = Some(name.trim().to_owned());
            continue;
        }
        let mut metric = metric(line).map_err(|why| format!("line {number}: {why}"))?;
        metric.groups.extend(group.clone());
        match metrics.iter_mut().find(|earlier| earlier.name == metric.name) {
            Some(earlier) => *earlier = metric,
            None => metrics.push(metric),
        }
        check_count(metrics.len())?;
    }
    Ok(metrics)
}

/// A constant has no space after its `#`.
pub(super) fn without_comment(line: &str) -> &str {
    let is_alone = |at: &usize| line[at + 1..].chars().next().is_none_or(char::is_whitespace);
    line.match_indices('#').map(|(at, _)| at).find(is_alone).map_or(line, |at| &line[..at])
}

fn metric(line: &str) -> Result<Metric, String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter))
    };
    let definition =
        line.split_once('=').map(|(name, rest)| (name.trim(), rest)).filter(|(name, _)| is_name(name));
    let (name, rest) = definition.ok_or("write `name = formula`, with a name of letters, digits and `_`")?;
    let mut fields = rest.splitn(3, ';').map(|field| field.trim().trim_matches('"'));
    let mut field = || fields.next().unwrap_or_default();
    let mut metric = Metric::new(name, formula::parse(field())?, field(), field());
    if name.starts_with('_') {
        metric.position = Position::Helper;
    }
    Ok(metric)
}

#[test]
fn a_users_file_is_read_however_it_was_saved() {
    let read = |text: &str| {
        let mut catalog = super::Catalog::of(vec![super::Core::default()]);
        catalog.add_metrics("mine", text).unwrap();
        let metric = catalog.cores[0].layers[0].remove(0);
        format!("{:?}", (metric.name, metric.formula, metric.scale, metric.unit, metric.groups))
    };
    let json = r#"{"MetricName": "busy", "MetricExpr": "cycles / #slots", "ScaleUnit": "100%", "MetricGroup": "Mine"}"#;
    for text in [
        "# Mine\r[Mine]\rbusy = cycles / #slots ; 100%\r",
        "[Mine] # group\nbusy = \"cycles / #slots\" ; \"100%\"  # why\n",
        json,
        &format!("```json\r\n[{json}]\r\n```\r\n"),
    ] {
        assert_eq!(read(text), read("[Mine]\nbusy = cycles / #slots ; 100%"), "{text}");
    }
}
