//! Drives a live run, or the records of a perf.data file, into a profile.
//!
//! One thread runs the `Session`: it unwinds timer samples, watches the threads through /proc, reads those that
//! stop, and reaps the command. Four more keep slow work away from it: one empties full buffers, one finds
//! names, one takes lookahead's bursts, and one writes the file.
#![forbid(unsafe_code)]

mod accounting;
mod bursts;
mod calls;
pub mod capabilities;
mod command;
pub mod counting;
mod download;
mod error;
mod events;
mod heap;
mod import;
pub mod monitor;
mod naming;
mod options;
pub mod output;
mod preload;
mod regions;
mod repeat;
pub mod runtimes;
mod session;
mod stacks;
mod start;
mod store;
mod timer;
mod watch;

pub use bursts::longest_attached_pause;
pub use calls::{CallOptions, count_calls};
pub use command::RunningCommand;
pub use error::Error;
pub use import::{ImportOptions, import};
pub use options::{Observer, Options, SamplerChoice, Scope};
pub use session::Recording;
pub use start::record;
pub use timer::EventChoice;
pub use whyslow_sys::wait::Exit;

const MILLISECOND_NS: u64 = 1_000_000;
