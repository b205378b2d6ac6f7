//! The types and fields that instructions load and store. Their contents are never recorded.

use prost::Message;

use crate::LocationId;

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
