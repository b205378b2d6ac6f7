//! What an event is called, and what it counts.

use whyslow_profile::{Event, EventRole};

use super::attr::{self, Attr, branch, field};
use super::decoder::EventInfo;

/// The kernel's generic events, by number.
const HARDWARE: [(&str, EventRole); 10] = [
    ("cycles", EventRole::Cycles),
    ("instructions", EventRole::Instructions),
    ("cache-references", EventRole::CacheReferences),
    ("cache-misses", EventRole::CacheMisses),
    ("branches", EventRole::Branches),
    ("branch-misses", EventRole::BranchMisses),
    ("bus-cycles", EventRole::Other),
    ("stalled-cycles-frontend", EventRole::Other),
    ("stalled-cycles-backend", EventRole::Other),
    ("ref-cycles", EventRole::Other),
];
const SOFTWARE: [&str; 12] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// The name for accesses, and the start of that for misses.
const CACHE_OPERATIONS: [(&str, &str); 3] =
    [("loads", "load"), ("stores", "store"), ("prefetches", "prefetch")];

/// What the vendors' catalogs and sysfs call the events that have a role.
const KNOWN_NAMES: [(EventRole, &str); 8] = [
    (
        EventRole::Cycles,
        "cycles cpu-cycles cpu_cycles cpu_clk_unhalted.thread cpu_clk_unhalted.thread_p cpu_clk_unhalted.core ls_not_halted_cyc",
    ),
    (
        EventRole::Instructions,
        "instructions inst_retired inst_retired.any inst_retired.any_p inst_retired.prec_dist ex_ret_instr",
    ),
    (EventRole::Branches, "branches branch-instructions br_retired br_inst_retired.all_branches ex_ret_brn"),
    (
        EventRole::BranchMisses,
        "branch-misses br_mis_pred_retired br_misp_retired.all_branches br_misp_retired.all_branches_pebs ex_ret_brn_misp",
    ),
    (
        EventRole::CacheMisses,
        "cache-misses mem_load_retired.l3_miss mem_load_uops_retired.l3_miss mem_load_uops_retired.llc_miss \
        mem_load_uops_retired.dram_hit longest_lat_cache.miss ls_dmnd_fills_from_sys.dram_io_all ll_cache_miss_rd",
    ),
    (EventRole::L1LoadMisses, "mem_load_retired.l1_miss l1d_cache_refill"),
    (
        EventRole::TlbMisses,
        "mem_inst_retired.stlb_miss_loads mem_uops_retired.stlb_miss_loads dtlb_load_misses.walk_completed dtlb_walk",
    ),
    (EventRole::CodeMisses, "frontend_retired.l1i_miss l1i_cache_refill"),
];

impl Attr {
    /// A hybrid processor has the kind of core in the upper half.
    fn generic_number(&self) -> usize {
        self.config as u32 as usize
    }

    /// The cache, the operation, and 1 for a miss.
    fn cache_fields(&self) -> [usize; 3] {
        [0, 8, 16].map(|shift| self.generic_number() >> shift & 0xff)
    }

    /// Whether it is one of the generic events of caches and TLBs, which count on any path and for prefetches too.
    /// Intel's driver lets them be precise, though no instruction that retires stands behind a sample.
    pub fn counts_speculative_misses(&self) -> bool {
        match self.kind {
            attr::HARDWARE => matches!(self.role(""), EventRole::CacheReferences | EventRole::CacheMisses),
            attr::CACHE => matches!(self.cache_fields(), [2, ..] | [_, _, 1]),
            _ => false,
        }
    }

    fn generic_name(&self) -> Option<String> {
        Some(match self.kind {
            attr::HARDWARE => HARDWARE.get(self.generic_number())?.0.into(),
            attr::SOFTWARE => (*SOFTWARE.get(self.generic_number())?).into(),
            attr::CACHE => {
                let [cache, operation, is_miss] = self.cache_fields();
                let (cache, (accesses, access)) = (CACHES.get(cache)?, CACHE_OPERATIONS.get(operation)?);
                if is_miss == 1 { format!("{cache}-{access}-misses") } else { format!("{cache}-{accesses}") }
            }
            attr::RAW => format!("r{:x}", self.config),
            _ => return None,
        })
    }

    fn role(&self, name: &str) -> EventRole {
        match self.kind {
            _ if self.is_clock() => EventRole::Clock,
            attr::HARDWARE => HARDWARE.get(self.generic_number()).map_or(EventRole::Other, |(_, role)| *role),
            attr::CACHE => match self.cache_fields() {
                [0, 0, 0] => EventRole::L1Loads,
                [0, 0, 1] => EventRole::L1LoadMisses,
                [1, 0, 1] => EventRole::CodeMisses,
                [2, 0, 1] => EventRole::CacheMisses,
                [3, 0, 1] => EventRole::TlbMisses,
                _ => EventRole::Other,
            },
            attr::SOFTWARE | attr::TRACEPOINT => EventRole::Other,
            _ => role_of_name(name),
        }
    }
}

/// From a name such as `cpu/br_misp_retired.all_branches,period=9/pp`.
fn role_of_name(name: &str) -> EventRole {
    let name = name.to_lowercase();
    // These make it count something else, such as the cycles in which the event did not happen.
    if ["cmask", "inv", "edge"].iter().any(|term| name.split([',', ':', '=', '/']).any(|word| word == *term))
    {
        return EventRole::Other;
    }
    let plain = name.split('/').nth(1).unwrap_or(&name).split([':', ',']).next().unwrap_or_default();
    let found = KNOWN_NAMES.iter().find(|(_, names)| names.split(' ').any(|known| known == plain));
    found.map_or(EventRole::Other, |(role, _)| *role)
}

/// The event in a name such as `cpu_atom/cycles/P`, and its modifiers.
fn without_core(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("cpu_core/").or(name.strip_prefix("cpu_atom/"))?.split_once('/')
}

impl EventInfo {
    /// Whether it is one of the copies of an event that a hybrid processor needs.
    pub fn is_for_one_kind_of_core(&self) -> bool {
        let has_core_type =
            matches!(self.attr.kind, attr::HARDWARE | attr::CACHE) && self.attr.config >> 32 != 0;
        has_core_type || self.name.as_deref().and_then(without_core).is_some()
    }

    /// On a hybrid processor perf opens an event once for each kind of core. Both get the same name here. The id is left to fill in.
    pub fn describe(&self) -> Event {
        let attr = &self.attr;
        let plain = |name: &String| match without_core(name).filter(|(event, _)| !event.contains('=')) {
            Some((event, "")) => event.into(),
            Some((event, modifiers)) => format!("{event}:{modifiers}"),
            None => name.clone(),
        };
        let given = self.name.as_ref().filter(|name| !name.is_empty()).map(plain);
        let name = given.or_else(|| attr.generic_name());
        let name = name.unwrap_or_else(|| format!("type{}/{:#x}", attr.kind, attr.config));
        Event {
            role: attr.role(&name).into(),
            name,
            period: attr.fixed_period(),
            // A decoded trace has every branch, and names no filter.
            has_all_branches: attr.has(field::BRANCH_STACK)
                && (attr.branch_type & branch::ANY != 0 || attr.branch_type & !branch::HW_INDEX == 0),
            excludes_user: attr.excludes_user(),
            excludes_kernel: attr.excludes_kernel(),
            ..Event::default()
        }
    }
}

#[test]
fn events_are_named_and_given_roles() {
    let check = |kind: u32, config: u64, given: Option<&str>, name: &str, role: EventRole| {
        let attr = Attr { kind, config, ..Attr::default() };
        let event = EventInfo { attr, name: given.map(Into::into) }.describe();
        assert_eq!((&*event.name, event.role()), (name, role));
    };
    check(0, 5, None, "branch-misses", EventRole::BranchMisses);
    check(0, 8 << 32, Some("cpu_atom/cycles/P"), "cycles:P", EventRole::Cycles);
    check(3, 0x1_0003, None, "dTLB-load-misses", EventRole::TlbMisses);
    check(
        4,
        0xc5,
        Some("BR_MISP_RETIRED.ALL_BRANCHES:pp"),
        "BR_MISP_RETIRED.ALL_BRANCHES:pp",
        EventRole::BranchMisses,
    );
    check(8, 0x11, Some("armv8_pmuv3/cpu_cycles/u"), "armv8_pmuv3/cpu_cycles/u", EventRole::Cycles);
    check(4, 0xc0, Some("cpu/inst_retired.any,cmask=1/"), "cpu/inst_retired.any,cmask=1/", EventRole::Other);
    check(2, 0x187, None, "type2/0x187", EventRole::Other);
}
