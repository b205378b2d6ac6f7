//! The instructions at sampled places, where the profile has their function's code.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use whyslow_isa::Instruction;
use whyslow_profile::{FunctionId, LocationId};

use crate::{Selection, decoding};

const PREFIXES: [&str; 6] = ["lock", "notrack", "bnd", "rep", "repe", "repne"];

pub(super) struct KeptCode<'s, 'a> {
    selection: &'s Selection<'a>,
    /// In order of address. Decoded when first asked for.
    functions: RefCell<FxHashMap<FunctionId, Option<Rc<[Instruction]>>>>,
}

impl<'s, 'a> KeptCode<'s, 'a> {
    pub fn new(selection: &'s Selection<'a>) -> Self {
        let functions = selection.profile.code.iter().map(|code| (code.function, None)).collect();
        Self { selection, functions: RefCell::new(functions) }
    }

    /// The instructions of its function, and its position among them.
    fn around(&self, location: LocationId) -> Option<(Rc<[Instruction]>, usize)> {
        let (profile, function) = (self.selection.profile, self.selection.function_at(location));
        let decode = || {
            let pieces = profile.code.iter().filter(|code| code.function == function);
            let mut all: Vec<_> = pieces.flat_map(|code| decoding::decode(profile, code)).collect();
            all.sort_by_key(|instruction| instruction.address);
            all.into()
        };
        let all = self.functions.borrow_mut().get_mut(&function)?.get_or_insert_with(decode).clone();
        let position = all
            .binary_search_by_key(&profile.locations[location as usize].address, |instruction| {
                instruction.address
            })
            .ok()?;
        Some((all, position))
    }

    pub fn opcode(&self, location: LocationId) -> Option<String> {
        let (all, position) = self.around(location)?;
        all[position].text().split(' ').find(|word| !PREFIXES.contains(word)).map(String::from)
    }

    /// The instructions from one place to a later one, both included.
    pub fn length(&self, first: LocationId, last: LocationId) -> Option<u64> {
        let ((all, first), (others, last)) = (self.around(first)?, self.around(last)?);
        Some(last.checked_sub(first).filter(|_| Rc::ptr_eq(&all, &others))? as u64 + 1)
    }

    /// Whether the filters choose the instruction at `location`, which is of these `kinds`.
    pub fn is_selected(&self, location: LocationId, kinds: impl FnOnce() -> Vec<&'static str>) -> bool {
        let filter = &self.selection.filter;
        let is_opcode = |opcode: String| {
            filter.opcodes.iter().any(|pattern| crate::filter::matches(&pattern.to_lowercase(), &opcode))
        };
        self.selection.has_location(location)
            && (filter.opcodes.is_empty() || self.opcode(location).is_some_and(is_opcode))
            && (filter.kinds.is_empty()
                || kinds().iter().any(|kind| filter.kinds.iter().any(|wanted| wanted == kind)))
    }

    /// As lookahead names the kinds. Without the code it is just a branch.
    pub fn is_selected_branch(&self, location: LocationId) -> bool {
        self.is_selected(location, || {
            vec![self.around(location).map_or("branch", |(all, position)| all[position].flow().kind())]
        })
    }
}
