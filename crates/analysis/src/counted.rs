//! A profile's instructions and top-down, as the hardware counters gave them.

use whyslow_profile::CoreCounts;

use crate::{Breakdown, Selection};

/// The vendors' names for one thing, with ours first.
const SYNONYMS: [&[&str]; 10] = [
    &["frontend_bound", "frontend_stalled_cycles"],
    &["backend_bound", "backend_stalled_cycles"],
    &["fetch_latency", "frontend_bound_latency"],
    &["fetch_bandwidth", "frontend_bound_bandwidth"],
    &["branch_mispredicts", "bad_speculation_mispredicts"],
    &["machine_clears", "bad_speculation_pipeline_restarts"],
    &["memory_bound", "backend_bound_memory", "backend_mem_bound"],
    &["core_bound", "backend_bound_cpu", "backend_core_bound"],
    &["light_operations", "retiring_fastpath"],
    &["heavy_operations", "retiring_microcode"],
];
/// A type of core with less of the program's time than this may go unmeasured.
const NEGLIGIBLE_SHARE: f64 = 0.02;

/// Whether `name` is some vendor's for our `node`.
pub(crate) fn is_called(node: &str, name: &str) -> bool {
    node == name || SYNONYMS.iter().any(|names| names[0] == node && names.contains(&name))
}

/// In user mode, over the whole recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counts<'a> {
    /// One for each type of core.
    pub cores: &'a [CoreCounts],
}

/// `None` if nothing was counted, or if only a part of the profile is selected: the counts cannot be divided.
pub fn counts<'a>(selection: &Selection<'a>) -> Option<Counts<'a>> {
    let is_whole = *selection.filter == crate::Filter::default() && selection.profile.unrecorded.is_empty();
    let cores = &selection.profile.counted.as_ref()?.cores;
    (is_whole && !cores.is_empty()).then_some(Counts { cores })
}

impl Counts<'_> {
    fn total(&self, part: impl Fn(&CoreCounts) -> Option<f64>) -> Option<f64> {
        self.cores.iter().map(part).sum::<Option<f64>>().filter(|total| total.is_finite() && *total > 0.0)
    }

    pub(crate) fn instructions(&self) -> Option<f64> {
        self.total(|core| core.instructions)
    }

    pub(crate) fn ipc(&self) -> Option<f64> {
        Some(self.instructions()? / self.total(|core| core.cycles)?)
    }

    /// A node's share of the slots, from 0 to 1, with the types of core weighted by the time spent on them.
    fn share(&self, node: &str) -> Option<f64> {
        let on = |core: &CoreCounts| {
            core.nodes.iter().find(|counted| is_called(node, &counted.name)).map(|node| node.share)
        };
        let known = || self.cores.iter().filter_map(|core| Some((on(core)?, core.cpu_ns as f64)));
        let (known_ns, all_ns) =
            (known().map(|(_, ns)| ns).sum::<f64>(), self.total(|core| Some(core.cpu_ns as f64))?);
        (known_ns >= all_ns * (1.0 - NEGLIGIBLE_SHARE))
            .then(|| known().map(|(share, ns)| share * ns).sum::<f64>() / known_ns)
    }

    pub(crate) fn tree(&self) -> Option<Breakdown> {
        Breakdown::counted(|node| self.share(node.key()))
    }
}

#[test]
fn types_of_core_are_weighted_by_time() {
    use whyslow_profile::CountedNode;
    let core = |cpu_ns, name: &str, share| CoreCounts {
        cpu_ns,
        instructions: Some(10.0),
        nodes: vec![CountedNode { name: name.into(), share, ..CountedNode::default() }],
        ..CoreCounts::default()
    };
    let cores =
        [core(300, "memory_bound", 0.25), core(100, "backend_bound_memory", 0.75), core(1, "other", 1.0)];
    let counts = Counts { cores: &cores };
    assert_eq!(
        [counts.share("memory_bound"), counts.share("other"), counts.instructions(), counts.ipc()],
        [Some(0.375), None, Some(30.0), None]
    );
}
