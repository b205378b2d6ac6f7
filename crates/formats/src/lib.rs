//! Other tools' profile formats.
#![forbid(unsafe_code)]

pub mod perf;
