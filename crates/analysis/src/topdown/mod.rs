//! Top-down analysis: user time, divided by what kept the core from doing more.

mod disagreement;
mod sources;
mod tree;

pub(crate) use disagreement::disagreement;
pub use sources::Sources;
pub use tree::{Breakdown, Node, Source};
