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
        let so_far = &mappings[..mappings.partition_point(|mapping| mapping.start <= range.start)];
        let mapping = so_far.last().filter(|mapping| range.start < mapping.end);
        if let Some((module, binary, bias)) = space.binary_with_data_at(range.start) {
            let variables = self.variables.entry(module).or_insert_with(|| Variables::new(binary));
            return variables
                .name(range.start.wrapping_sub(bias)..range.end.wrapping_sub(bias))
                .unwrap_or_else(|| "[static data]".into());
        }
        match mapping {
            None => "[unknown]".into(),
            Some(_) if ends_with_thread_stack(so_far, sp) => "[stack]".into(),
            // Large allocations, and those of threads and of other allocators, have mappings of their own.
            Some(mapping) if mapping.path.as_os_str().is_empty() => "[anonymous]".into(),
            Some(mapping) => mapping.path.to_string_lossy().into_owned(),
        }
    }
}

/// A thread's stack has a guard just below it. Goroutines and coroutines have theirs amid the heap.
fn ends_with_thread_stack(mappings: &[Mapping], sp: u64) -> bool {
    const LARGEST_GUARD_BYTES: u64 = 128 << 10;
    let [.., guard, stack] = mappings else { return false };
    (stack.start..stack.end).contains(&sp)
        && [guard, stack].iter().all(|own| own.path.as_os_str().is_empty())
        && guard.end == stack.start
        && guard.end - guard.start <= LARGEST_GUARD_BYTES
}

#[test]
fn a_heap_with_a_stack_in_it_is_no_stack() {
    let anonymous = |start: u64, end: u64| Mapping {
        start,
        end,
        file_offset: 0,
        inode: 0,
        executable: false,
        path: Default::default(),
    };
    let is_stack = |below: Mapping| ends_with_thread_stack(&[below, anonymous(1 << 30, 1 << 31)], 3 << 29);
    assert!(is_stack(anonymous((1 << 30) - 4096, 1 << 30)));
    assert!(!is_stack(anonymous(4096, 8192)) && !is_stack(anonymous(1 << 29, 1 << 30)));
}
