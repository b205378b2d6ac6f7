//! The regions that a program marked. The rules of `facts` apply.

use prost::Message;

pub type RegionId = u32;

/// One thread's pass through a region.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct RegionInstance {
    #[prost(uint32, tag = "1")]
    pub region: RegionId,
    #[prost(int32, tag = "2")]
    pub tid: i32,
    #[prost(uint64, tag = "3")]
    pub start_ns: u64,
    #[prost(uint64, tag = "4")]
    pub length_ns: u64,
}

/// Figures to be added to the earlier ones of the same region.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct RegionTotals {
    #[prost(uint32, tag = "1")]
    pub region: RegionId,
    /// Instances that came after the profile had all that it takes.
    #[prost(uint64, tag = "2")]
    pub unlisted: u64,
    /// The instances in which the program read the hardware counters, and what they counted in user mode.
    #[prost(uint64, tag = "3")]
    pub counted: u64,
    #[prost(uint64, tag = "4")]
    pub instructions: u64,
    #[prost(uint64, tag = "5")]
    pub cycles: u64,
    /// Slots, from Intel's metrics register.
    #[prost(uint64, tag = "6")]
    pub retiring: u64,
    #[prost(uint64, tag = "7")]
    pub bad_speculation: u64,
    #[prost(uint64, tag = "8")]
    pub frontend_bound: u64,
    #[prost(uint64, tag = "9")]
    pub backend_bound: u64,
}
