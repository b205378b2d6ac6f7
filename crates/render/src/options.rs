//! A filter as the options that would select the same.

use whyslow_analysis::Filter;
use whyslow_profile::Profile;

/// Each option's long name, and its value.
pub fn filter_options(profile: &Profile, filter: &Filter) -> Vec<(&'static str, String)> {
    let list = |patterns: &[String]| (!patterns.is_empty()).then(|| patterns.join(","));
    let seconds =
        |ns: u64| if ns == u64::MAX { String::new() } else { crate::views::seconds(ns).to_string() };
    let options = [
        ("thread", list(&filter.threads)),
        ("process", list(&filter.processes)),
        ("module", list(&filter.modules)),
        ("name", list(&filter.names)),
        ("region", list(&filter.regions)),
        (
            "time",
            filter.time_ns.as_ref().map(|time| format!("{},{}", seconds(time.start), seconds(time.end))),
        ),
        ("address", filter.code_addresses.as_ref().map(|code| format!("{:#x},{:#x}", code.start, code.end))),
        ("event", filter.event.and_then(|event| Some(profile.events.get(event as usize)?.name.clone()))),
    ];
    options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
