//! One file for each command.

pub mod annotate;
pub mod calls;
pub mod diff;
pub mod doctor;
pub mod events;
pub mod explain;
pub mod export;
pub mod record;
pub mod report;
pub mod stat;
mod timers;
mod verify;
