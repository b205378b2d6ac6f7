//! Groups of the model's limits, and the top-down node of each.

use whyslow_profile::Limit;

use crate::Node;

/// An amount for each `Limit`.
pub(crate) type ByLimit = [f64; Limit::COUNT];

/// The caches that serve a miss of L1, nearest first.
pub(crate) const LEVELS: [Limit; 3] = [Limit::L2, Limit::L3, Limit::Dram];
pub(crate) const MISPREDICTS: [Limit; 2] = [Limit::Mispredict, Limit::IndirectMispredict];
pub(crate) const MISSES: [Limit; 5] = Limit::MISSES;

pub(crate) fn sum_of(amounts: &ByLimit, limits: &[Limit]) -> f64 {
    limits.iter().map(|limit| amounts[*limit as usize]).sum()
}

pub(crate) fn node_of(limit: Limit) -> Node {
    match limit {
        Limit::Width => Node::Retiring,
        Limit::CodeMiss => Node::FetchLatency,
        Limit::Decoder | Limit::SlowDecode | Limit::TakenBranches => Node::FetchBandwidth,
        Limit::Mispredict | Limit::IndirectMispredict => Node::BadSpeculation,
        Limit::L1
        | Limit::BlockedForward
        | Limit::Alias
        | Limit::Split
        | Limit::Locked
        | Limit::MemoryOrder => Node::L1,
        Limit::OtherInCore => Node::Core,
        Limit::L2 => Node::L2,
        Limit::L3 => Node::L3,
        Limit::Dram => Node::Dram,
        Limit::Tlb => Node::Tlb,
        Limit::Stores => Node::Stores,
        Limit::Divider => Node::Divider,
        Limit::Ports => Node::Ports,
        Limit::Chain | Limit::FalseDependency | Limit::Pause => Node::Chains,
    }
}
