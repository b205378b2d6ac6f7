//! Loads are served by another NUMA node. Only hardware samples show that.

use whyslow_profile::MemoryLevel;

use crate::diagnose::prelude::*;
use crate::sampled::{AccessSample, Service};
use crate::weights::heaviest;

/// What a remote load usually takes over a local one, for when too few of those were sampled.
const USUAL_FACTOR: f64 = 1.35;
const FEWEST_LOCAL_SAMPLES: usize = 10;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let is_local_memory =
        |seen: &AccessSample| !seen.access.remote && seen.access.level() == MemoryLevel::Memory;
    let local: Vec<_> = evidence.sampled_loads().iter().copied().filter(is_local_memory).collect();
    let local_cycles = Service::of(&local).mean_latency.filter(|_| local.len() >= FEWEST_LOCAL_SAMPLES);
    let draft = |(mut cost, loads): (Cost<'e, 'a>, Vec<AccessSample<'a>>)| {
        let cycles = Service::of(&loads).mean_latency?;
        cost.saved_ns *= 1.0 - local_cycles.map_or(1.0 / USUAL_FACTOR, |local| local / cycles).min(1.0);
        let (data, _) = heaviest(loads.iter().map(|seen| (seen.access.data, seen.latency())))?;
        let facts = [
            format!(
                "{} sampled loads here went to another node, mostly for {}, and took {cycles:.0} cycles on average.",
                loads.len(),
                evidence.selection.profile.data_names[data as usize]
            ),
            match local_cycles {
                Some(local) => format!("Those from the thread's own node took {local:.0}."),
                None => format!(
                    "That is usually {} more than from the thread's own node.",
                    words::percent(USUAL_FACTOR - 1.0)
                ),
            },
        ];
        let advice = "Have each thread be the first to write the data that it will use, and keep threads from moving; or run it on one node (numactl --cpunodebind=0 --membind=0).";
        Some(cost.explain(
            Gain::Stall,
            "waits for memory that is attached to another processor",
            facts,
            advice,
        ))
    };
    // A line that another thread has just written would be slow to get from any node.
    evidence
        .waiting_for_loads(|seen| seen.access.remote && !seen.access.contended)
        .into_iter()
        .filter_map(draft)
        .collect()
}
