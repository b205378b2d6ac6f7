//! Drives a live run, or the records of a perf.data file, into a profile.
//!
//! One thread runs the `Session`: it unwinds timer samples, watches the threads through /proc, stops them when it
//! must, and reaps the command. Four more keep slow work away from it: one empties the kernel's buffers, one finds
//! names, one takes lookahead's bursts, and one writes the file.
#![forbid(unsafe_code)]

mod accounting;
mod bursts;
mod calls;
pub mod capabilities;
pub mod counting;
mod error;
mod events;
mod import;
mod monitor;
mod naming;
mod options;
pub mod output;
mod regions;
mod session;
mod stacks;
mod start;
mod store;
mod timer;
mod watch;

pub use calls::{CallOptions, count_calls};
pub use error::Error;
pub use import::{ImportOptions, import};
pub use options::{Observer, Options, SamplerChoice, Scope};
pub use session::{Recording, RunningCommand};
pub use start::record;
pub use timer::EventChoice;
pub use whyslow_sys::wait::Exit;

const MILLISECOND_NS: u64 = 1_000_000;
/// How long a command may take to shut down after Ctrl-C, and still have that measured.
const SHUTDOWN_NS: u64 = 2000 * MILLISECOND_NS;
