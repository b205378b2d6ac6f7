//! What the machine code of the hot functions shows by itself, with the samples that fell on it.

use rustc_hash::FxHashMap;
use whyslow_profile::{Arch, FunctionId, Location, Profile};
use whyslow_symbols::traits::{Trait, traits};

#[derive(Default)]
pub struct FunctionCode {
    /// By address.
    instructions: Vec<(u64, Trait)>,
}

pub struct HotCode(FxHashMap<FunctionId, FunctionCode>);

impl HotCode {
    pub fn new(profile: &Profile) -> Self {
        let mut functions = FxHashMap::<_, FunctionCode>::default();
        for code in profile.code.iter().filter(|_| profile.run.arch() == Arch::X86_64) {
            functions
                .entry(code.function)
                .or_default()
                .instructions
                .extend(traits(code.address, &code.bytes));
        }
        functions.values_mut().for_each(|code| code.instructions.sort_by_key(|(address, _)| *address));
        HotCode(functions)
    }

    pub fn of(&self, function: FunctionId) -> Option<&FunctionCode> {
        self.0.get(&function)
    }
}

impl FunctionCode {
    pub fn count(&self, wanted: Trait) -> usize {
        self.instructions.iter().filter(|(_, own)| *own == wanted).count()
    }

    pub fn share(&self, wanted: Trait) -> f64 {
        self.count(wanted) as f64 / self.instructions.len().max(1) as f64
    }

    /// Whether a sample at `location` is on such an instruction or just after one, as a slow one's samples are.
    pub fn is_near(&self, location: Location, wanted: Trait) -> bool {
        let up_to = &self.instructions
            [..self.instructions.partition_point(|(address, _)| *address <= location.address)];
        up_to.iter().rev().take(2).any(|(_, own)| *own == wanted)
    }

    /// It moves vectors and does nothing else with them, as `memcpy` and `memset` do.
    pub fn only_moves_data(&self) -> bool {
        self.share(Trait::VectorMove) >= 0.12
            && self.count(Trait::VectorWork) + self.count(Trait::FloatMultiply) + self.count(Trait::Call) == 0
    }
}
