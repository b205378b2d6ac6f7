//! Loads are served by another NUMA node. Only hardware samples show that.

use std::collections::BTreeMap;

use whyslow_profile::MemoryLevel;

use crate::findings::evidence::{Evidence, heaviest, heaviest_place};
use crate::findings::{Draft, Gain, words};
use crate::sampled::{Seen, Service};
use crate::traces::Cost;

/// What a remote load usually takes over a local one, for when too few of those were sampled.
const USUAL_FACTOR: f64 = 1.35;
const FEWEST_LOCAL_SAMPLES: usize = 10;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let is_local_memory = |seen: &Seen| !seen.access.remote && seen.access.level() == MemoryLevel::Memory;
    let local: Vec<_> = evidence.loads.iter().map(|(seen, _)| *seen).filter(is_local_memory).collect();
    let local_cycles = Service::of(&local).mean_latency.filter(|_| local.len() >= FEWEST_LOCAL_SAMPLES);
    let mut by_function = BTreeMap::<_, Vec<_>>::new();
    // A line that another thread has just written would be slow to get from any node.
    for (seen, ns) in evidence.loads.iter().filter(|(seen, _)| seen.access.remote && !seen.access.contended) {
        let place = evidence.place(seen.location);
        by_function.entry(place.function).or_default().push((place, *seen, *ns));
    }
    let draft = |loads: Vec<(crate::Place<'a>, Seen<'a>, f64)>| {
        let (place, _) = heaviest_place(loads.iter().map(|(place, _, ns)| (place, *ns)))?;
        let cycles = Service::of(&loads.iter().map(|(_, seen, _)| *seen).collect::<Vec<_>>()).mean_latency?;
        let ns: f64 = loads.iter().map(|(.., ns)| ns).sum();
        let saved = 1.0 - local_cycles.map_or(1.0 / USUAL_FACTOR, |local| local / cycles).min(1.0);
        let (data, _) = heaviest(loads.iter().map(|(_, seen, ns)| (seen.access.data, *ns)))?;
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
        Some(evidence.draft(Some(place), Cost { ns, saved_ns: ns * saved }, Gain::About).saying(
            "waits for memory that is attached to another processor",
            facts,
            advice,
        ))
    };
    by_function.into_values().filter_map(draft).collect()
}
