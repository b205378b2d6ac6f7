//! The events that the kernel names alike on every processor.

use std::sync::LazyLock;

use crate::cpu::Vendor;

pub(crate) const HARDWARE_TYPE: u32 = 0;
pub(crate) const SOFTWARE_TYPE: u32 = 1;
pub(crate) const TRACEPOINT_TYPE: u32 = 2;
pub(crate) const CACHE_TYPE: u32 = 3;

/// In the order of their numbers. Further spellings follow the first.
const HARDWARE: [(&str, &str); 10] = [
    ("cycles cpu-cycles", "Core clock cycles while not halted"),
    ("instructions", "Instructions that completed"),
    ("cache-references", "Accesses to a large cache; which one depends on the processor"),
    ("cache-misses", "Those of cache-references that missed"),
    ("branches branch-instructions", "Branches that completed"),
    ("branch-misses", "Branches that were predicted wrongly"),
    ("bus-cycles", "Cycles of the bus clock"),
    ("stalled-cycles-frontend idle-cycles-frontend", "Cycles in which no instruction was delivered"),
    ("stalled-cycles-backend idle-cycles-backend", "Cycles in which the core could take no instruction"),
    ("ref-cycles", "Cycles at the nominal frequency while not halted"),
];
const SOFTWARE: [(&str, &str); 9] = [
    ("cpu-clock", "Time, by a timer on each CPU"),
    ("task-clock", "Time on a CPU"),
    ("page-faults faults", "Page faults"),
    ("context-switches cs", "Times that a thread left its CPU"),
    ("cpu-migrations migrations", "Times that a thread moved to another CPU"),
    ("minor-faults", "Page faults that needed no I/O"),
    ("major-faults", "Page faults that waited for I/O"),
    ("alignment-faults", "Unaligned accesses that the kernel had to emulate"),
    ("emulation-faults", "Instructions that the kernel had to emulate"),
];
const CACHES: [(&str, &str); 7] = [
    ("L1-dcache", "the level 1 data cache"),
    ("L1-icache", "the level 1 instruction cache"),
    ("LLC", "the last-level cache"),
    ("dTLB", "the data TLB"),
    ("iTLB", "the instruction TLB"),
    ("branch", "the branch predictor"),
    ("node", "this NUMA node's memory"),
];
const OPERATIONS: [(&str, &str); 3] = [("load", "loads"), ("store", "stores"), ("prefetch", "prefetches")];

#[derive(Clone, Debug)]
pub(crate) struct Generic {
    pub name: String,
    other_name: &'static str,
    pub description: String,
    pub kind: u32,
    pub config: u64,
}

pub(crate) fn all() -> impl Iterator<Item = Generic> {
    let numbered = |kind, table: &'static [(&str, &str)]| {
        table.iter().zip(0..).map(move |((names, description), config)| {
            let (name, other_name) = names.split_once(' ').unwrap_or((names, names));
            Generic { name: name.into(), other_name, description: (*description).into(), kind, config }
        })
    };
    let cache_events = (0..CACHES.len() * OPERATIONS.len() * 2).map(|index| {
        let (cache, operation, is_miss) = (index / 6, index / 2 % 3, index % 2);
        let ((cache_name, place), (one, many)) = (CACHES[cache], OPERATIONS[operation]);
        let (name, description) = match is_miss {
            0 => (format!("{cache_name}-{many}"), format!("The {many} that reached {place}")),
            _ => (format!("{cache_name}-{one}-misses"), format!("The {many} that missed {place}")),
        };
        let config = (cache | operation << 8 | is_miss << 16) as u64;
        Generic { name, other_name: "", description, kind: CACHE_TYPE, config }
    });
    numbered(HARDWARE_TYPE, &HARDWARE).chain(numbered(SOFTWARE_TYPE, &SOFTWARE)).chain(cache_events)
}

static ALL: LazyLock<Vec<Generic>> = LazyLock::new(|| all().collect());

pub(crate) fn find(name: &str) -> Option<&'static Generic> {
    ALL.iter()
        .find(|event| event.name.eq_ignore_ascii_case(name) || event.other_name.eq_ignore_ascii_case(name))
}

pub(crate) fn with_code(vendor: Vendor, code: u64) -> Option<&'static Generic> {
    ALL.iter().find(|event| event.raw_code(vendor) == Some(code))
}

impl Generic {
    /// The vendor's own code for it, where that is the same on all of their cores.
    pub fn raw_code(&self, vendor: Vendor) -> Option<u64> {
        let codes: &[(&str, u64)] = match vendor {
            Vendor::Intel => &[
                ("cycles", 0x3c),
                ("instructions", 0xc0),
                ("cache-references", 0x4f2e),
                ("cache-misses", 0x412e),
                ("branches", 0xc4),
                ("branch-misses", 0xc5),
                ("ref-cycles", 0x300),
            ],
            Vendor::Amd => {
                &[("cycles", 0x76), ("instructions", 0xc0), ("branches", 0xc2), ("branch-misses", 0xc3)]
            }
            Vendor::Arm => &[
                ("cycles", 0x11),
                ("instructions", 0x08),
                ("branch-misses", 0x10),
                ("stalled-cycles-frontend", 0x23),
                ("stalled-cycles-backend", 0x24),
                ("L1-dcache-loads", 0x04),
                ("L1-dcache-load-misses", 0x03),
            ],
            Vendor::Other => &[],
        };
        codes.iter().find(|(name, _)| *name == self.name).map(|(_, code)| *code)
    }

    /// Whether every program causes some.
    pub fn always_happens(&self) -> bool {
        self.kind == HARDWARE_TYPE && !self.name.starts_with("cache-")
            || self.name.starts_with("L1-dcache-load")
    }
}
