//! Many profiles added up. Each is first reduced to a `Digest`, which names everything as other builds and hosts do.
//! Reports and Parquet are both made from digests, so they cannot disagree.

mod digest;
mod grouping;
mod merge;
mod overheads;
mod stacks;
mod stalls;
mod tallies;
#[cfg(test)]
mod tests;

pub use digest::{Digest, FunctionTime, Name, StackTime};
pub use grouping::{Dimension, Group, WELL_KNOWN_LABELS, has_labels};
pub use merge::{Fleet, GroupRow, Merge, MergedFunction};
pub use overheads::Overhead;
pub use stacks::MergedStacks;
pub use stalls::{BreakdownSum, STALL_NODES};
