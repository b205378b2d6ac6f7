//! Counts events, on a command, on running processes or on the whole system.

pub mod host;
