//! A profile's instructions and top-down, as the hardware counters gave them.

use whyslow_profile::{CoreCounts, Profile};

use crate::{Breakdown, EventFigures, Node, Selection};

/// The vendors' names for one thing, with ours first.
const SYNONYMS: [&[&str]; 8] = [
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

/// In user mode, over the whole recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counts<'a> {
    /// One for each type of core.
    pub cores: &'a [CoreCounts],
}

/// The top of the top-down tree, for a run or a part of one. It takes precedence over the model's.
#[derive(Clone, Debug, PartialEq)]
pub struct CountedTree {
    /// Each measured node's share of the slots. All of level 1 is there.
    shares: Vec<(&'static str, f64)>,
}

impl CountedTree {
    /// Our names for all the nodes that one can have. The last is the share of the core's other thread, on AMD.
    pub const NODES: [&str; 13] = [
        "frontend_bound",
        "fetch_latency",
        "fetch_bandwidth",
        "bad_speculation",
        "branch_mispredicts",
        "machine_clears",
        "backend_bound",
        "memory_bound",
        "core_bound",
        "retiring",
        "light_operations",
        "heavy_operations",
        "smt_contention",
    ];

    fn new(share: impl Fn(&str) -> Option<f64>) -> Option<Self> {
        let tree =
            Self { shares: Self::NODES.iter().filter_map(|node| Some((*node, share(node)?))).collect() };
        let is_known = |node: Node| node == Node::Unexplained || tree.share(node.key()).is_some();
        Node::children(None).all(is_known).then_some(tree)
    }

    pub fn share(&self, node: &str) -> Option<f64> {
        self.shares.iter().find(|(name, _)| *name == node).map(|(_, share)| *share)
    }

    /// The nodes that the model has too. The rest of the slots are its `Unexplained`.
    pub fn breakdown(&self) -> Breakdown {
        let mut breakdown = Breakdown::default();
        // Children come first, since adding to a node adds to those above it.
        for node in Node::all().collect::<Vec<_>>().into_iter().rev() {
            self.share(node.key())
                .into_iter()
                .for_each(|share| breakdown.add(node, share - breakdown.ns(node)));
        }
        breakdown.add(Node::Unexplained, 1.0 - breakdown.total_ns());
        breakdown
    }

    /// The way down to the bottleneck. Where the counters stop, the model's goes on if it agrees so far.
    pub fn bottleneck(&self, modelled: Option<&Breakdown>) -> Vec<Node> {
        let counted = self.breakdown().bottleneck();
        let modelled = modelled.map(Breakdown::bottleneck).unwrap_or_default();
        let has_children =
            |node: &Node| Node::children(Some(*node)).any(|child| self.share(child.key()).is_some());
        let goes_on =
            counted.last().is_some_and(|last| !has_children(last)) && modelled.starts_with(&counted);
        if goes_on { modelled } else { counted }
    }

    /// The share of the slots that were lost to anything but arithmetic, as far as that is known.
    pub(crate) fn stalled(&self) -> f64 {
        let own = self.breakdown();
        own.share(Node::Frontend) + own.share(Node::BadSpeculation) + own.share(Node::Backend)
            - own.share(Node::Core)
    }

    pub(crate) fn worst_stall(&self) -> Node {
        let own = self.breakdown();
        let backend = if self.share(Node::Memory.key()).is_some() { Node::Memory } else { Node::Backend };
        let worse = |worst: Node, node: Node| if own.ns(node) > own.ns(worst) { node } else { worst };
        [Node::Frontend, Node::BadSpeculation].into_iter().fold(backend, worse)
    }
}

impl EventFigures<'_> {
    /// From the samples of the tree's events.
    pub fn tree(&self) -> Option<CountedTree> {
        CountedTree::new(|node| self.top_down.iter().find(|(name, _)| *name == node).map(|(_, share)| *share))
    }
}

/// `None` if nothing was counted, or if only a part of the profile is selected: the counts cannot be divided.
pub fn counts<'a>(selection: &Selection<'a>) -> Option<Counts<'a>> {
    Counts::of(selection.profile)
        .filter(|_| *selection.filter == crate::Filter::default() && selection.profile.unrecorded.is_empty())
}

impl<'a> Counts<'a> {
    fn of(profile: &'a Profile) -> Option<Self> {
        profile
            .counted
            .as_ref()
            .filter(|counted| !counted.cores.is_empty())
            .map(|counted| Self { cores: &counted.cores })
    }

    fn total(&self, part: impl Fn(&CoreCounts) -> Option<f64>) -> Option<f64> {
        self.cores.iter().map(part).sum::<Option<f64>>().filter(|total| total.is_finite() && *total > 0.0)
    }

    pub fn instructions(&self) -> Option<f64> {
        self.total(|core| core.instructions)
    }

    pub fn ipc(&self) -> Option<f64> {
        Some(self.instructions()? / self.total(|core| core.cycles)?)
    }

    /// A node's share of the slots, from 0 to 1, with the types of core weighted by the time spent on them.
    pub fn share(&self, node: &str) -> Option<f64> {
        let names =
            SYNONYMS.iter().find(|names| names[0] == node).copied().unwrap_or(std::slice::from_ref(&node));
        let on = |core: &CoreCounts| {
            core.nodes.iter().find(|node| names.contains(&node.name.as_str())).map(|node| node.share)
        };
        let known = || self.cores.iter().filter_map(|core| Some((on(core)?, core.cpu_ns as f64)));
        let (known_ns, all_ns) =
            (known().map(|(_, ns)| ns).sum::<f64>(), self.total(|core| Some(core.cpu_ns as f64))?);
        (known_ns >= all_ns * (1.0 - NEGLIGIBLE_SHARE))
            .then(|| known().map(|(share, ns)| share * ns).sum::<f64>() / known_ns)
    }

    pub fn tree(&self) -> Option<CountedTree> {
        CountedTree::new(|node| self.share(node))
    }
}

#[test]
fn the_model_only_refines_a_bottleneck_that_it_agrees_with() {
    use Node::*;
    let level_1 =
        [("frontend_bound", 0.125), ("bad_speculation", 0.0), ("backend_bound", 0.5), ("retiring", 0.25)];
    let tree = |more: &[(&str, f64)]| {
        CountedTree::new(|node| level_1.iter().chain(more).find(|own| own.0 == node).map(|own| own.1))
            .unwrap()
    };
    let all_in = |node: Node| {
        let mut breakdown = Breakdown::default();
        breakdown.add(node, 1.0);
        breakdown
    };
    let in_core = tree(&[("memory_bound", 0.125), ("core_bound", 0.375)]);
    assert_eq!([Backend, Core, Unexplained].map(|node| in_core.breakdown().share(node)), [0.5, 0.375, 0.125]);
    assert_eq!(tree(&[]).bottleneck(Some(&all_in(Dram))), [Backend, Memory, Dram]);
    assert_eq!(tree(&[]).bottleneck(Some(&all_in(BadSpeculation))), [Backend]);
    assert_eq!(in_core.bottleneck(Some(&all_in(Dram))), [Backend, Core]);
    assert_eq!(in_core.bottleneck(Some(&all_in(Divider))), [Backend, Core, Divider]);
    assert!(CountedTree::new(|node| (node != "retiring").then_some(0.25)).is_none());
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
