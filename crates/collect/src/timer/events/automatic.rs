//! The events that a plain run samples beside the timer, to say how well each function runs and where its misses are.

use whyslow_pmu::{Encoder, Event, Pmu, Vendor};
use whyslow_profile::Metric;

use super::choice;
use super::request::{EventRequest, EventsRequest, Group, Plan};
use crate::counting::{Access, capacity_beside_companion, working_tree};

/// For each kind of miss, the first of these that the core has. The kernel's generic events come last or not at all:
/// Intel's count prefetches and are never precise, AMD's `cache-misses` are those of L2, and Arm's `dTLB-load-misses`
/// are those of the first level.
fn candidates(vendor: Vendor) -> [&'static [&'static str]; 3] {
    match vendor {
        Vendor::Intel => [
            &[
                "MEM_LOAD_RETIRED.L3_MISS",
                "MEM_LOAD_UOPS_RETIRED.L3_MISS",
                "MEM_LOAD_UOPS_RETIRED.DRAM_HIT",
                "cache-misses",
            ],
            &["MEM_INST_RETIRED.STLB_MISS_LOADS", "MEM_UOPS_RETIRED.STLB_MISS_LOADS", "dTLB-load-misses"],
            &["L1-icache-load-misses"],
        ],
        Vendor::Amd => {
            [&["ls_dmnd_fills_from_sys.dram_io_all"], &["dTLB-load-misses"], &["L1-icache-load-misses"]]
        }
        Vendor::Arm => [&["LL_CACHE_MISS_RD"], &["DTLB_WALK"], &["L1I_CACHE_REFILL"]],
        Vendor::Other => [&[]; 3],
    }
}

fn user_event(encoder: Encoder, core: &Pmu, name: &str) -> Option<Event> {
    // Arm's driver accepts any code.
    let is_lacking = core.vendor() == Vendor::Arm && name.contains('_') && !core.lists(name);
    encoder.event(&format!("{name}:u"), Some(&core.name)).ok().filter(|_| !is_lacking)?.pop()
}

/// Under the generic event's name. Before Ice Lake that is not precise, and on Arm it counts on wrong paths too.
fn mispredicts(encoder: Encoder, core: &Pmu) -> Option<Event> {
    let generic = user_event(encoder, core, "branch-misses")?;
    let better = match core.vendor() {
        Vendor::Intel if core.has_precise_events() => {
            user_event(encoder, core, "BR_MISP_RETIRED.ALL_BRANCHES_PEBS")
        }
        Vendor::Arm => user_event(encoder, core, "BR_MIS_PRED_RETIRED"),
        _ => None,
    };
    Some(better.map_or(generic.clone(), |better| Event { name: generic.name, ..better }))
}

pub(super) fn plan(access: &Access, request: &EventsRequest) -> Plan {
    let (encoder, mut plan) = (access.encoder, Plan::default());
    if access.counts_instructions().is_err() {
        return plan;
    }
    let cores = Vec::from_iter(encoder.machine.cores());
    let capacities = Vec::from_iter(cores.iter().map(|core| capacity_beside_companion(access, &core.name)));
    let on_each_core =
        |group: &dyn Fn(&Pmu) -> Option<Group>| Vec::from_iter(cores.iter().filter_map(|core| group(core)));
    let misses = |kind: usize| {
        on_each_core(&|core| {
            let event =
                candidates(core.vendor())[kind].iter().find_map(|name| user_event(encoder, core, name))?;
            Some(vec![EventRequest::new(event)])
        })
    };
    // Cycles and instructions are wanted only by function. Precise ones could not use their fixed counters.
    let rough = |event: Event| EventRequest::new(Event { can_be_precise: false, ..event });
    let pair = |core: &Pmu| {
        ["cycles", "instructions"].iter().map(|name| user_event(encoder, core, name).map(rough)).collect()
    };
    let branches = |core: &Pmu| {
        Some(vec![EventRequest { with_branches: true, ..EventRequest::new(mispredicts(encoder, core)?) }])
    };
    plan.sets = vec![on_each_core(&pair), on_each_core(&branches), misses(0)];
    plan.sets.extend(
        choice::memory_groups(encoder, request.least_latency, "u").into_iter().map(|group| vec![group]),
    );
    plan.sets.extend([misses(1), misses(2)]);
    match working_tree(access, &capacities[0]) {
        Ok(tree) => {
            let tree = tree.unwrap_or_default();
            let term = |(term, event): (u32, Event)| EventRequest { term: Some(term), ..rough(event) };
            plan.sets
                .push(tree.groups.into_iter().map(|group| group.into_iter().map(term).collect()).collect());
            plan.metrics =
                tree.formulas.into_iter().map(|(name, formula)| Metric { name, formula }).collect();
        }
        Err(why) => plan.warnings.push(format!("The counters give no top-down tree: {why}.")),
    }
    // A group that can never run keeps all those behind it from running too.
    let fits = |group: &Group| {
        let core = cores.iter().position(|core| core.name == group[0].event.pmu);
        core.is_none_or(|core| capacities[core].fits(group.iter().map(|member| &member.event)))
    };
    plan.sets.retain(|set| set.iter().all(fits));
    plan
}
