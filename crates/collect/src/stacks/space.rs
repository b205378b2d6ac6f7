//! The parts of one process's address space that samples can fall in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use whyslow_profile::ModuleId;
use whyslow_symbols::Binary;
use whyslow_symbols::unwind::{Code, CodeMap, UnwindTables};
use whyslow_sys::procfs::Mapping;

/// Large allocations, and those of threads and of other allocators, have such mappings of their own.
const ANONYMOUS: &str = "[anonymous]";

#[derive(Clone)]
pub(crate) enum Backing {
    /// `bias` is the process address less the file's own.
    Binary {
        module: ModuleId,
        tables: Rc<UnwindTables>,
        bias: u64,
    },
    Generated,
    /// Code whose file we do not have. `bias` is the process address less the offset in the file.
    Absent {
        module: ModuleId,
        bias: u64,
    },
    /// No code, but a place for the data addresses of samples to fall in.
    Data {
        name: Rc<str>,
    },
}

impl Backing {
    /// `None` if the binary has no code at the mapping's offsets.
    pub fn of_code(module: ModuleId, tables: Rc<UnwindTables>, mapping: &Mapping) -> Option<Self> {
        let offsets = mapping.file_offset..mapping.file_offset.checked_add(mapping.end - mapping.start)?;
        let bias = mapping.start.wrapping_sub(tables.binary().address_of_mapped_code(offsets)?);
        Some(Self::Binary { module, tables, bias })
    }

    /// With its bias.
    pub fn binary(&self) -> Option<(&Binary, u64)> {
        let Self::Binary { tables, bias, .. } = self else { return None };
        Some((tables.binary(), *bias))
    }

    /// For a mapping that is not code.
    pub fn of_data(mapping: &Mapping) -> Self {
        let path = mapping.path.to_string_lossy();
        Self::Data { name: if matches!(&*path, "" | "//anon") { ANONYMOUS.into() } else { path.into() } }
    }
}

#[derive(Clone, Default)]
pub(crate) struct AddressSpace {
    /// End and backing, by start. The ranges do not overlap.
    ranges: BTreeMap<u64, (u64, Backing)>,
}

impl AddressSpace {
    pub fn of_data(mappings: &[Mapping]) -> Self {
        let entry = |mapping: &Mapping| (mapping.start, (mapping.end, Backing::of_data(mapping)));
        Self { ranges: mappings.iter().map(entry).collect() }
    }

    /// Replaces whatever was mapped in `range`, as mmap does.
    pub fn map(&mut self, range: Range<u64>, backing: Backing) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, (end, _))) = self.ranges.range(..range.end).next_back()
            && *end > range.start
            && let Some((end, old)) = self.ranges.remove(&start)
        {
            if end > range.end {
                self.ranges.insert(range.end, (end, old.clone()));
            }
            if start < range.start {
                self.ranges.insert(start, (range.start, old));
            }
        }
        self.ranges.insert(range.start, (range.end, backing));
    }

    /// The binaries that have a part of `range`: their backings, files and biases.
    pub fn binaries_in(&self, range: Range<u64>) -> impl Iterator<Item = (&Backing, &Binary, u64)> {
        let overlapping =
            self.ranges.range(..range.end).rev().take_while(move |(_, (end, _))| *end > range.start);
        overlapping
            .filter_map(|(_, (_, backing))| backing.binary().map(|(binary, bias)| (backing, binary, bias)))
    }

    /// The module whose segments hold a data address, with its binary and bias.
    pub fn binary_with_data_at(&self, address: u64) -> Option<(ModuleId, &Binary, u64)> {
        self.ranges.values().find_map(|(_, backing)| match backing {
            Backing::Binary { module, tables, bias }
                if tables.binary().occupies(address.wrapping_sub(*bias)) =>
            {
                Some((*module, &**tables.binary(), *bias))
            }
            _ => None,
        })
    }

    /// A thread's stack has a guard just below it. Goroutines and coroutines have theirs amid the heap.
    pub fn thread_stack(&self, sp: u64) -> Option<Range<u64>> {
        const LARGEST_GUARD_BYTES: u64 = 128 << 10;
        let mut below = self.ranges.range(..=sp).rev().map_while(|(start, (end, backing))| {
            matches!(backing, Backing::Data { name } if **name == *ANONYMOUS).then_some(*start..*end)
        });
        let (stack, guard) = (below.next()?, below.next()?);
        let is_guarded = guard.end == stack.start && guard.end - guard.start <= LARGEST_GUARD_BYTES;
        (is_guarded && stack.contains(&sp)).then_some(stack)
    }

    pub fn backing(&self, address: u64) -> Option<&Backing> {
        self.ranges
            .range(..=address)
            .next_back()
            .filter(|(_, (end, _))| address < *end)
            .map(|(_, (_, backing))| backing)
    }
}

impl CodeMap for AddressSpace {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        Some(match self.backing(address)? {
            Backing::Binary { tables, bias, .. } => Code::Binary { tables, bias: *bias },
            Backing::Generated => Code::Generated,
            Backing::Absent { .. } | Backing::Data { .. } => return None,
        })
    }
}

#[test]
fn a_new_mapping_cuts_into_old_ones() {
    let mut space = AddressSpace::default();
    for range in [10..50, 60..70, 20..30, 45..65] {
        space.map(range, Backing::Generated);
    }
    let ranges: Vec<_> = space.ranges.iter().map(|(start, (end, _))| *start..*end).collect();
    assert_eq!(ranges, [10..20, 20..30, 30..45, 45..65, 65..70]);
    assert!(space.backing(69).is_some() && space.backing(70).is_none() && space.backing(9).is_none());
}

#[test]
fn a_heap_with_a_stack_in_it_is_no_stack() {
    let is_stack = |below: Range<u64>| {
        let mut space = AddressSpace::default();
        for range in [below, 1 << 30..1 << 31] {
            space.map(range, Backing::Data { name: ANONYMOUS.into() });
        }
        space.thread_stack(3 << 29).is_some()
    };
    assert!(is_stack((1 << 30) - 4096..1 << 30));
    assert!(!is_stack(4096..8192) && !is_stack(1 << 29..1 << 30));
}
