//! Top-down analysis: user time, divided by what kept the core from doing more.

mod sources;
mod tree;

pub use sources::Sources;
pub use tree::{Breakdown, Node, Source};
