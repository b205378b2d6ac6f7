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
pub(crate) use flow::Callee;
use flow::Typed;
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

/// What a call's result is used as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Returned {
    /// Of the call.
    pub address: u64,
    /// The types that it points to, and the structs that those hold.
    pub type_names: Vec<String>,
    pub variables: Vec<String>,
}

pub(crate) struct Types {
    catalog: Catalog,
    /// By their starts.
    functions: FxHashMap<u64, Typed>,
}

impl Types {
    pub fn new(file: &Binary) -> Option<Self> {
        Some(Types { catalog: Catalog::new(file)?, functions: FxHashMap::default() })
    }

    fn follow(&mut self, start: u64, code: &[u8]) -> (&Catalog, &Typed) {
        let follow = || flow::follow(&self.catalog, start, code).unwrap_or_default();
        (&self.catalog, self.functions.entry(start).or_insert_with(follow))
    }

    /// For the calls that are wanted in the function with `code` at `start`.
    pub fn returned(&mut self, start: u64, code: &[u8], is_wanted: impl Fn(Callee) -> bool) -> Vec<Returned> {
        let (catalog, typed) = self.follow(start, code);
        let wanted = typed
            .results
            .iter()
            .filter(|(call, _)| typed.callees.get(call).is_some_and(|callee| is_wanted(*callee)));
        let sorted = |names: &mut dyn Iterator<Item = String>| {
            Vec::from_iter(std::collections::BTreeSet::from_iter(names))
        };
        let returned = |(address, uses): (&u64, &Vec<flow::Pointer>)| Returned {
            address: *address,
            type_names: sorted(
                &mut uses.iter().flat_map(|pointer| fields::names_within(catalog, pointer.target)),
            ),
            variables: sorted(
                &mut uses.iter().map(|pointer| pointer.origin.to_string()).filter(|name| !name.is_empty()),
            ),
        };
        wanted.map(returned).collect()
    }

    /// `code` is that of `function`.
    pub fn accessed(
        &mut self,
        function: Range<u64>,
        code: &[u8],
        address: u64,
        data: Option<u64>,
    ) -> Option<Accessed> {
        let (catalog, Typed { operands, .. }) = self.follow(function.start, code);
        // Code may count back from the end of one global, which is the start of the next. A seen address cannot mislead so.
        let seen = data.and_then(|data| flow::in_global(catalog, address, data));
        let pointer = seen.as_ref().or(operands.get(&address))?;
        if pointer.is_table {
            let (variable, type_name) = (pointer.origin.to_string(), "hash table tag".into());
            return Some(Accessed { variable, type_name, type_bytes: 1, field: None, fields: Vec::new() });
        }
        fields::Path::to(catalog, pointer.target, pointer.offset.try_into().ok()?)?
            .name(catalog, &pointer.origin)
    }
}
