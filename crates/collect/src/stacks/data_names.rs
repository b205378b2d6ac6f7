//! Says which global variable or mapping data addresses are in, for traces and for samples.

use std::borrow::Cow;
use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::ModuleId;
use whyslow_symbols::Variables;

use super::{AddressSpace, Backing};

pub(crate) const UNKNOWN_DATA: &str = "[unknown]";
pub(crate) const STACK: &str = "[stack]";
const STATIC_DATA: &str = "[static data]";

#[derive(Default)]
pub(crate) struct DataNames {
    variables: FxHashMap<ModuleId, Variables>,
}

impl DataNames {
    /// `code` has the process's binaries and `data` its other mappings. `sp` is the accessing thread's stack pointer.
    pub fn name<'a>(
        &mut self,
        range: &Range<u64>,
        code: &AddressSpace,
        data: &'a AddressSpace,
        sp: Option<u64>,
    ) -> Option<Cow<'a, str>> {
        if let Some((module, binary, bias)) = code.binary_with_data_at(range.start) {
            let variables = self.variables.entry(module).or_insert_with(|| Variables::new(binary));
            let name = variables.name(range.start.wrapping_sub(bias)..range.end.wrapping_sub(bias));
            return Some(name.map_or(STATIC_DATA.into(), Cow::Owned));
        }
        match data.backing(range.start)? {
            _ if sp
                .and_then(|sp| data.thread_stack(sp))
                .is_some_and(|stack| stack.contains(&range.start)) =>
            {
                Some(STACK.into())
            }
            Backing::Data { name } => Some(Cow::Borrowed(name)),
            Backing::Absent { .. } => Some(STATIC_DATA.into()),
            Backing::Binary { .. } | Backing::Generated => None,
        }
    }
}
