//! Says which global variable or mapping a range of data addresses is in.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::ModuleId;
use whyslow_symbols::Variables;
use whyslow_sys::procfs::Mapping;

use crate::stacks::AddressSpace;

#[derive(Default)]
pub(super) struct DataNames {
    variables: FxHashMap<ModuleId, Variables>,
}

impl DataNames {
    /// `sp` is the traced thread's stack pointer.
    pub fn name(
        &mut self,
        range: &Range<u64>,
        space: &AddressSpace,
        mappings: &[Mapping],
        sp: u64,
    ) -> String {
        let mapping = mappings[..mappings.partition_point(|mapping| mapping.start <= range.start)]
            .last()
            .filter(|mapping| range.start < mapping.end);
        if let Some((module, binary, bias)) = space.binary_with_data_at(range.start) {
            let variables = self.variables.entry(module).or_insert_with(|| Variables::new(binary));
            return variables
                .name(range.start.wrapping_sub(bias)..range.end.wrapping_sub(bias))
                .unwrap_or_else(|| "[static data]".into());
        }
        match mapping {
            None => "[unknown]".into(),
            Some(mapping)
                if (mapping.start..mapping.end).contains(&sp)
                    && mapping.path != std::path::Path::new("[heap]") =>
            {
                "[stack]".into()
            }
            // Large allocations, and those of threads and of other allocators, have mappings of their own.
            Some(mapping) if mapping.path.as_os_str().is_empty() => "[anonymous]".into(),
            Some(mapping) => mapping.path.to_string_lossy().into_owned(),
        }
    }
}
