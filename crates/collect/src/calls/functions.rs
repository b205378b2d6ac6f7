//! Numbers the probed functions, alike in every process.

use rustc_hash::FxHashMap;
use whyslow_profile::{LocationId, ModuleId};
use whyslow_symbols::{FunctionName, SourceFrame};

use crate::stacks::Interner;

pub(super) struct Function {
    pub module: ModuleId,
    pub address: u64,
    /// Where its address alone would get another.
    pub name: Option<FunctionName>,
    pub is_timed: bool,
    /// It is probed only where an executable calls it.
    pub is_import: bool,
    pub may_miss_calls: bool,
}

#[derive(Default)]
pub(super) struct Functions {
    /// Each has a location only once it has been called.
    all: Vec<(Function, Option<LocationId>)>,
    numbers: FxHashMap<(ModuleId, u64, Option<FunctionName>), u32>,
}

impl Functions {
    pub fn add(&mut self, function: Function) -> u32 {
        let may_miss_calls = function.may_miss_calls;
        let number = *self
            .numbers
            .entry((function.module, function.address, function.name.clone()))
            .or_insert_with(|| {
                self.all.push((function, None));
                self.all.len() as u32 - 1
            });
        self.all[number as usize].0.may_miss_calls |= may_miss_calls;
        number
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, number: u32) -> Option<&Function> {
        self.all.get(number as usize).map(|(function, _)| function)
    }

    pub fn locate(&mut self, number: u32, interner: &mut Interner) -> Option<LocationId> {
        let (function, location) = self.all.get_mut(number as usize)?;
        Some(*location.get_or_insert_with(|| match function.name.clone() {
            None => interner.in_binary(function.module, function.address),
            Some(name) => {
                let location = interner.add_location(function.module, function.address);
                interner.name(location, function.module, SourceFrame::without_line(name));
                location
            }
        }))
    }

    /// Those that were called, with their numbers.
    pub fn located(&self) -> impl Iterator<Item = (u32, &Function, LocationId)> {
        (0..)
            .zip(&self.all)
            .filter_map(|(number, (function, location))| Some((number, function, (*location)?)))
    }
}
