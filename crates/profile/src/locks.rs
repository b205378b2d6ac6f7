//! Where the code holds locks.

use prost::Message;

use crate::LocationId;

/// A location that lies between taking a lock and letting it go.
#[derive(Clone, PartialEq, Message)]
pub struct CriticalSection {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    /// In the same function as compiled.
    #[prost(uint32, tag = "2")]
    pub acquired_at: LocationId,
    /// The location is the call that takes it, rather than what follows.
    #[prost(bool, tag = "3")]
    pub is_acquiring: bool,
    /// It is a condition, a semaphore or a channel that the same code gives back.
    #[prost(bool, tag = "4")]
    pub is_signalled: bool,
    /// Its address in its module, or else its offset from some pointer, if the code shows either.
    #[prost(uint64, optional, tag = "5")]
    pub global: Option<u64>,
    #[prost(uint64, optional, tag = "6")]
    pub offset: Option<u64>,
    /// Its variable or field. Empty if that is not known.
    #[prost(string, tag = "7")]
    pub name: String,
}
