//! One file for each command.

pub mod annotate;
pub mod bench;
pub mod calls;
pub mod continuous;
pub mod diff;
pub mod doctor;
pub mod events;
pub mod explain;
pub mod export;
pub mod mcp;
pub mod merged;
pub mod record;
mod recorded;
pub mod report;
pub mod stat;
mod timers;
mod verify;
