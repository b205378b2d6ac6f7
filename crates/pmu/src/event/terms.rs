//! Puts `term=value` into the bits that a PMU's format gives it.

use super::Event;
use super::syntax::bad;
use crate::Error;
use crate::device::{Format, Pmu};
use crate::files::integer;

/// These say how to sample or report, which is for the command's own options to decide.
const IGNORED: [&str; 8] =
    ["metric-id", "cpu", "percore", "time", "call-graph", "stack-size", "inherit", "no-inherit"];
const COMMON: [&str; 7] = ["name", "period", "freq", "config", "config1", "config2", "config3"];

pub(super) fn is_term(name: &str, pmu: &Pmu) -> bool {
    pmu.formats.contains_key(name) || IGNORED.contains(&name) || COMMON.contains(&name)
}

/// A term with no value is 1.
pub(super) fn apply(
    name: &str,
    value: Option<&str>,
    pmu: Option<&Pmu>,
    event: &mut Event,
) -> Result<(), Error> {
    let number = value
        .map_or(Some(1), integer)
        .ok_or_else(|| bad(&event.name, &format!("`{name}` takes a number, in decimal or as 0x1f")));
    match name {
        "name" => event.name = value.unwrap_or(&event.name).to_owned(),
        "period" => event.period = Some(number?),
        "freq" => event.frequency_hz = Some(number?),
        _ if IGNORED.contains(&name) => {}
        _ => set(name, number?, pmu, event)?,
    }
    Ok(())
}

pub(super) fn set(name: &str, value: u64, pmu: Option<&Pmu>, event: &mut Event) -> Result<(), Error> {
    let format =
        pmu.and_then(|pmu| pmu.formats.get(name).copied()).or_else(|| Format::parse(&format!("{name}:0-63")));
    let Some(format) = format else {
        let formats = pmu.iter().flat_map(|pmu| pmu.formats.keys().map(String::as_str));
        let known: Vec<_> = formats.chain(COMMON).collect();
        return Err(bad(
            &event.name,
            &format!("{} has no term `{name}`; it has {}", event.pmu, known.join(", ")),
        ));
    };
    if value > format.largest() {
        return Err(bad(&event.name, &format!("`{name}` goes up to {:#x} here", format.largest())));
    }
    format.put(value, &mut event.attr.config);
    Ok(())
}
