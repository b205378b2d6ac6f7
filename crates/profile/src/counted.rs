//! What the hardware counters saw over the whole recording, in user mode.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Counted {
    /// One for each type of core that the program ran on.
    #[prost(message, repeated, tag = "1")]
    pub cores: Vec<CoreCounts>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CoreCounts {
    /// Such as `cpu_atom`.
    #[prost(string, tag = "1")]
    pub pmu: String,
    /// Whose formulas gave the nodes, such as `Zen 4`.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The program's time on cores of this type.
    #[prost(uint64, tag = "3")]
    pub cpu_ns: u64,
    #[prost(double, optional, tag = "4")]
    pub instructions: Option<f64>,
    #[prost(double, optional, tag = "5")]
    pub cycles: Option<f64>,
    /// Levels 1 and 2 of the top-down tree, as far as they were measured.
    #[prost(message, repeated, tag = "6")]
    pub nodes: Vec<CountedNode>,
    /// Why level 1 is not whole, if the core has one.
    #[prost(string, tag = "7")]
    pub without_tree: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct CountedNode {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Empty at level 1.
    #[prost(string, tag = "2")]
    pub parent: String,
    /// Of all slots, from 0 to 1.
    #[prost(double, tag = "3")]
    pub share: f64,
    /// The share of the time in which its events were counted.
    #[prost(double, tag = "4")]
    pub coverage: f64,
}
