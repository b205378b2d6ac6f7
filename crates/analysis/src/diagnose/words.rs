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
