//! Numbers and places as findings say them.

use crate::{Place, SourcePosition};

pub fn percent(share: f64) -> String {
    crate::format::whole_percent(share.min(1.0))
}

pub fn amount(count: f64) -> String {
    match count {
        1e9.. => format!("{:.1} billion", count / 1e9),
        1e6.. => format!("{:.0} million", count / 1e6),
        _ => format!("{count:.0}"),
    }
}

/// To two digits.
pub fn rough(count: f64) -> String {
    let unit = 10f64.powf((count.log10().floor() - 1.0).max(0.0));
    if count >= 1e7 { amount(count) } else { crate::format::grouped((count / unit).round() * unit, 0) }
}

pub fn seconds(ns: f64) -> String {
    // A sum of no floats is −0.
    format!("{:.2} s", ns.abs() / 1e9)
}

/// The file's name and the line, or else the function.
pub fn line(place: &Place) -> String {
    place.position.as_ref().map_or(place.function.into(), SourcePosition::brief)
}

pub fn place(place: &Place) -> String {
    match place.position {
        Some(_) => format!("{} ({})", place.function, line(place)),
        None => place.function.into(),
    }
}
