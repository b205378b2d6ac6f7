//! The type and the field that an x86-64 instruction loads or stores, from DWARF.
//!
//! DWARF says where variables are, and not what each instruction touches. So the variables that hold pointers give their
//! registers a type, and those types are followed through the function's moves, arithmetic and loads.

mod catalog;
mod fields;
mod flow;
mod units;
mod variables;

use std::ops::Range;

use catalog::Catalog;
use flow::Pointer;
use rustc_hash::FxHashMap;

use crate::Binary;

/// A member of a struct or class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
}

/// What an instruction's memory operand is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accessed {
    /// The variable or field that leads to it. Empty if none is known.
    pub variable: String,
    pub type_name: String,
    pub type_bytes: u64,
    /// `None` for an element of an array of numbers or the like. A field of a field has both names, with a dot.
    pub field: Option<Field>,
    /// All of the type's own, in order of offset.
    pub fields: Vec<Field>,
}

pub(crate) struct Types {
    catalog: Catalog,
    /// By the start of a function, and then by instruction: where its memory operand points.
    operands: FxHashMap<u64, FxHashMap<u64, Pointer>>,
}

impl Types {
    pub fn new(file: &Binary) -> Option<Self> {
        Some(Types { catalog: Catalog::new(file)?, operands: FxHashMap::default() })
    }

    /// `code` is that of `function`.
    pub fn accessed(
        &mut self,
        function: Range<u64>,
        code: &[u8],
        address: u64,
        data: Option<u64>,
    ) -> Option<Accessed> {
        let catalog = &self.catalog;
        let operands = self
            .operands
            .entry(function.start)
            .or_insert_with(|| flow::operands(catalog, function.start, code).unwrap_or_default());
        // Code may count back from the end of one global, which is the start of the next. A seen address cannot mislead so.
        let seen = data.and_then(|data| flow::in_global(catalog, address, data));
        let pointer = seen.as_ref().or(operands.get(&address))?;
        fields::Path::to(catalog, pointer.target, pointer.offset.try_into().ok()?)?
            .name(catalog, &pointer.origin)
    }
}
