//! What can be wrong with an event, a metric or a file, in words that name the fix.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("cannot use the event `{event}`: {why}")]
    BadEvent { event: String, why: String },
    #[error(
        "there is no {} `{name}` here. {}`whyslow events list WORD` searches the events{}",
        if *is_pmu { "PMU or event" } else { "event" }, did_you_mean(close), fetch_hint(*is_complete)
    )]
    UnknownEvent { name: String, close: Vec<String>, is_pmu: bool, is_complete: bool },
    #[error(
        "there is no metric or group `{name}` for this CPU. {}`whyslow events list --metrics` lists them{}",
        did_you_mean(close), fetch_hint(*is_complete)
    )]
    UnknownMetric { name: String, close: Vec<String>, is_complete: bool },
    #[error("cannot read {place}: {why}")]
    BadFile { place: String, why: String },
}

fn did_you_mean(close: &[String]) -> String {
    if close.is_empty() { String::new() } else { format!("Did you mean {}? ", close.join(" or ")) }
}

fn fetch_hint(is_complete: bool) -> &'static str {
    if is_complete { "" } else { ", and `whyslow events fetch` brings all of the vendor's" }
}

/// The few of `known` that `name` could be a slip for, likeliest first.
pub(crate) fn similar<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Vec<String> {
    let name: String = name.to_lowercase().chars().take(200).collect();
    let distance = |other: &'a str| {
        let lower = other.to_lowercase();
        let edits = strsim::osa_distance(&name, &lower);
        let is_part = name.len() > 3 && lower.contains(&name);
        (is_part || edits <= 1 + name.len() / 6).then_some((edits, other))
    };
    let mut close: Vec<_> = known.filter_map(distance).collect();
    close.sort_unstable();
    close.dedup();
    close.into_iter().take(3).map(|(_, other)| other.to_owned()).collect()
}
