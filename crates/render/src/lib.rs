//! Reports as terminal text and as JSON. Nothing here knows how a number was found.
#![forbid(unsafe_code)]

pub mod json;
pub mod terminal;
