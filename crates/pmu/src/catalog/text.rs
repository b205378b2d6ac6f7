//! Metrics as lines of text, in users' files and in the built-in tables:
//!
//! ```text
//! [Group]
//! name = formula ; unit ; description
//! ```
//!
//! A name that starts with `_` is only a part of other formulas. Lines that start with `#` are comments.

use super::{Metric, Place};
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
    }
    Ok(metrics)
}

fn metric(line: &str) -> Result<Metric, String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter))
    };
    let definition =
        line.split_once('=').map(|(name, rest)| (name.trim(), rest)).filter(|(name, _)| is_name(name));
    let (name, rest) = definition.ok_or("write `name = formula`, with a name of letters, digits and `_`")?;
    let mut fields = rest.splitn(3, ';').map(str::trim);
    let mut field = || fields.next().unwrap_or_default();
    let mut metric = Metric::new(name, formula::parse(field())?, field(), field());
    if name.starts_with('_') {
        metric.place = Place::Helper;
    }
    Ok(metric)
}
