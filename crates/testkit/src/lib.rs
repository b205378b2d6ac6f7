//! Builds the programs in `programs/`, and runs whyslow on them with more or fewer rights.
#![forbid(unsafe_code)]

mod caps;
mod counters;
pub mod harm;
pub mod mirror;
mod perf_data;
mod results;
mod rewrite;
pub mod simulated;
mod terminal;
mod workshop;

pub use caps::capped;
pub use counters::{CATALOGUED_CPUS, shared_data, sysfs};
pub use perf_data::{MadeSample, PerfData, places};
pub use results::{Recorded, Stack};
pub use rewrite::{relabelled, reworded, texts, written};
pub use terminal::Terminal;
pub use workshop::{Access, Guard, Workshop, is_root, quoted, skip, wait_until};
