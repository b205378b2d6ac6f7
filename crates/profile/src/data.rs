//! The types and fields that instructions load and store, and where data is allocated. Its contents are never recorded.

use prost::Message;

use crate::{LocationId, StackId, ThreadId};

#[derive(Clone, PartialEq, Message)]
pub struct Field {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub offset: u32,
    #[prost(uint32, tag = "3")]
    pub bytes: u32,
}

/// What one instruction's memory operand is.
#[derive(Clone, PartialEq, Message)]
pub struct DataAccess {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    /// The variable or field that leads to it. Empty if none is known.
    #[prost(string, tag = "2")]
    pub variable: String,
    #[prost(string, tag = "3")]
    pub type_name: String,
    #[prost(uint32, tag = "4")]
    pub type_bytes: u32,
    /// Absent for an element of an array of numbers or the like. A field of a field has both names, with a dot.
    #[prost(message, optional, tag = "5")]
    pub field: Option<Field>,
    /// The type's own, in order of offset.
    #[prost(message, repeated, tag = "6")]
    pub fields: Vec<Field>,
}

/// Some of the addresses that an instruction touched lay in blocks from this stack.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct DataOrigin {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    /// Empty for those that lay in no block.
    #[prost(uint32, tag = "2")]
    pub stack: StackId,
    #[prost(uint32, tag = "3")]
    pub addresses: u32,
    /// If all those blocks had one size, and all the addresses one offset in them.
    #[prost(uint64, optional, tag = "4")]
    pub block_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    pub offset: Option<u64>,
}

/// A call of an allocator, and what the debug information says that its result is used as.
#[derive(Clone, PartialEq, Message)]
pub struct AllocatorCall {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    /// The type, and those that it holds.
    #[prost(string, repeated, tag = "2")]
    pub type_names: Vec<String>,
    /// The variables and fields that it is put in.
    #[prost(string, repeated, tag = "3")]
    pub variables: Vec<String>,
}

/// What `--heap` counted.
#[derive(Clone, PartialEq, Message)]
pub struct HeapUse {
    #[prost(message, repeated, tag = "1")]
    pub allocations: Vec<Allocations>,
}

/// Those of one process, from one stack, whose innermost frame is the allocating function.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Allocations {
    /// The process's first.
    #[prost(uint32, tag = "1")]
    pub thread: ThreadId,
    #[prost(uint32, tag = "2")]
    pub stack: StackId,
    #[prost(bool, tag = "3")]
    pub truncated: bool,
    #[prost(uint64, tag = "4")]
    pub count: u64,
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    /// Live when the process had the most.
    #[prost(uint64, tag = "6")]
    pub peak_bytes: u64,
    /// Live when it, or the recording, ended.
    #[prost(uint64, tag = "7")]
    pub leaked_bytes: u64,
}

impl Allocations {
    pub fn amounts(&mut self) -> [&mut u64; 4] {
        [&mut self.count, &mut self.bytes, &mut self.peak_bytes, &mut self.leaked_bytes]
    }
}
