//! Finds the functions of a binary that hand out memory or take it back, by the names that allocators give them.

use std::ops::Range;

use whyslow_symbols::Binary;

use crate::Probe;

/// By the arguments that it takes. `runtime/heap/allocators.c` must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Malloc,
    Calloc,
    Memalign,
    PosixMemalign,
    Realloc,
    Free,
    Mmap,
    Munmap,
    Mremap,
}

const KINDS: u32 = 16;
/// What jemalloc, its Rust crates, tcmalloc and mimalloc put before the usual names.
const PREFIXES: [&str; 4] = ["je_", "_rjem_", "tc_", "mi_"];
const NAMES: [(Kind, &str); 9] = [
    (
        Kind::Malloc,
        "malloc valloc pvalloc mallocx mi_zalloc mi_malloc_small mi_zalloc_small mi_malloc_aligned mi_zalloc_aligned mi_new mi_new_aligned mi_new_nothrow",
    ),
    (Kind::Calloc, "calloc mi_mallocn mi_calloc_aligned mi_new_n"),
    (
        Kind::Memalign,
        "memalign aligned_alloc mi_heap_malloc mi_heap_zalloc mi_heap_malloc_aligned mi_heap_zalloc_aligned",
    ),
    (Kind::PosixMemalign, "posix_memalign"),
    (Kind::Realloc, "realloc rallocx mi_rezalloc mi_realloc_aligned"),
    (
        Kind::Free,
        "free free_sized free_aligned_sized dallocx sdallocx mi_free_size mi_free_aligned mi_free_size_aligned",
    ),
    (Kind::Mmap, "mmap mmap64"),
    (Kind::Munmap, "munmap"),
    (Kind::Mremap, "mremap"),
];

pub struct HeapFunction {
    pub name: &'static str,
    pub range: Range<u64>,
    kind: Kind,
}

impl HeapFunction {
    /// Its sites will have `number`.
    pub fn probe(&self, number: usize) -> Probe {
        Probe::Timed(number as u32 * KINDS + self.kind as u32)
    }
}

fn kind(name: &str) -> Option<Kind> {
    // There are very many symbols, and few have one of these.
    ["alloc", "free", "mem", "map", "new"].iter().find(|part| name.len() < 32 && name.contains(*part))?;
    let bare = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    NAMES
        .iter()
        .find(|(_, names)| names.split(' ').any(|known| known == bare || known == name))
        .map(|(kind, _)| *kind)
}

/// `operator new` and `operator delete`, but for the placement forms.
fn operator_kind(name: &str) -> Option<Kind> {
    let is_any = |starts: [&str; 2]| {
        starts.iter().any(|start| {
            name.strip_prefix(start).is_some_and(|rest| {
                rest.trim_start_matches('m')
                    .trim_start_matches("St11align_val_t")
                    .trim_start_matches("RKSt9nothrow_t")
                    .is_empty()
            })
        })
    };
    is_any(["_Znwm", "_Znam"]).then_some(Kind::Malloc).or(is_any(["_ZdlPv", "_ZdaPv"]).then_some(Kind::Free))
}

/// In order of address. C++'s operators count only beside an allocator, since elsewhere they call one.
pub fn heap_functions(binary: &Binary) -> Vec<HeapFunction> {
    let of = |kind: fn(&str) -> Option<Kind>| {
        binary
            .function_symbols()
            .filter_map(move |(name, range)| Some(HeapFunction { name, range, kind: kind(name)? }))
    };
    let mut functions = Vec::from_iter(of(kind));
    if functions.iter().any(|function| function.kind == Kind::Malloc) {
        functions.extend(of(operator_kind));
    }
    functions.sort_by_key(|function| function.range.start);
    functions.dedup_by_key(|function| function.range.start);
    functions
}

#[test]
fn functions_are_known_by_whole_names() {
    assert_eq!(
        ["_rjem_sdallocx", "mi_malloc", "mi_new"].map(kind),
        [Some(Kind::Free), Some(Kind::Malloc), Some(Kind::Malloc)]
    );
    assert_eq!(["xmalloc", "free_list", "new", "zalloc"].map(kind), [None; 4]);
    let operators = ["_ZnamSt11align_val_t", "_ZdlPvm", "_ZnwmPv", "_ZdlPvS_"].map(operator_kind);
    assert_eq!(operators, [Some(Kind::Malloc), Some(Kind::Free), None, None]);
}
