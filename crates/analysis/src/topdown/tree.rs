//! The top-down tree, and a span of time divided over it.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Frontend,
    FetchLatency,
    FetchBandwidth,
    BadSpeculation,
    Backend,
    Memory,
    L1,
    L2,
    L3,
    Dram,
    Tlb,
    Stores,
    Core,
    Divider,
    Ports,
    Chains,
    Retiring,
    Unexplained,
    Mispredicts,
    MachineClears,
    LightOperations,
    HeavyOperations,
    OtherThread,
}

/// Each node with its parent, its JSON key, its name and its meaning. A parent comes before its children.
#[rustfmt::skip]
const NODES: [(Node, Option<Node>, &str, &str, &str); 23] = {
    use Node::*;
    [
        (Frontend, None, "frontend_bound", "front end", "the core waits for instructions"),
        (FetchLatency, Some(Frontend), "fetch_latency", "fetch latency", "code misses its caches"),
        (FetchBandwidth, Some(Frontend), "fetch_bandwidth", "fetch bandwidth", "fetching and decoding cannot keep up"),
        (BadSpeculation, None, "bad_speculation", "bad speculation", "work is thrown away after mispredicted branches"),
        (Backend, None, "backend_bound", "back end", "instructions wait for data or for a unit"),
        (Memory, Some(Backend), "memory_bound", "memory", "waiting for loads and stores"),
        (L1, Some(Memory), "l1_bound", "L1", "loads that hit, blocked loads, and atomics"),
        (L2, Some(Memory), "l2_bound", "L2", "loads that the second cache serves"),
        (L3, Some(Memory), "l3_bound", "L3", "loads that the shared cache serves"),
        (Dram, Some(Memory), "dram_bound", "DRAM", "loads that miss every cache"),
        (Tlb, Some(Memory), "tlb_bound", "TLB", "translating addresses"),
        (Stores, Some(Memory), "store_bound", "stores", "stores wait to be written"),
        (Core, Some(Backend), "core_bound", "core", "waiting for arithmetic"),
        (Divider, Some(Core), "divider", "divider", "divides and square roots"),
        (Ports, Some(Core), "ports", "ports", "the right kind of unit is busy"),
        (Chains, Some(Core), "chains", "chains", "each result needs the one before"),
        (Retiring, None, "retiring", "retiring", "useful work at full speed"),
        (Unexplained, None, "unexplained", "unexplained", "measured time that the model does not match"),
        (Mispredicts, Some(BadSpeculation), "branch_mispredicts", "mispredicts", "branches guessed wrongly"),
        (MachineClears, Some(BadSpeculation), "machine_clears", "pipeline restarts", "the core starts again"),
        (LightOperations, Some(Retiring), "light_operations", "light operations", "ordinary instructions"),
        (HeavyOperations, Some(Retiring), "heavy_operations", "microcode", "instructions of many operations"),
        (OtherThread, Some(Unexplained), "smt_contention", "other thread", "the core's other thread had the slot"),
    ]
};

/// A child is singled out only if it is this much larger than the next.
const CLEAR_LEAD: f64 = 1.3;

impl Node {
    /// The outline, in order. The model knows exactly these, and a bottleneck is one of them.
    pub fn all() -> impl Iterator<Item = Node> {
        NODES[..=Node::Unexplained as usize].iter().map(|entry| entry.0)
    }

    /// The outline, and then the details that only counters give.
    pub fn with_details() -> impl Iterator<Item = Node> {
        NODES.iter().map(|entry| entry.0)
    }

    pub fn parent(self) -> Option<Node> {
        NODES[self as usize].1
    }

    pub(crate) fn and_ancestors(self) -> impl Iterator<Item = Node> {
        std::iter::successors(Some(self), |node| node.parent())
    }

    /// Within the outline.
    pub fn children(parent: Option<Node>) -> impl Iterator<Item = Node> {
        Node::all().filter(move |node| node.parent() == parent)
    }

    /// 1 for the top level.
    pub fn level(self) -> usize {
        self.and_ancestors().count()
    }

    pub fn key(self) -> &'static str {
        NODES[self as usize].2
    }

    pub fn name(self) -> &'static str {
        NODES[self as usize].3
    }

    pub fn meaning(self) -> &'static str {
        NODES[self as usize].4
    }

    /// The share above which it is worth a look, by Intel's thresholds.
    fn threshold(self) -> f64 {
        match self {
            Node::Frontend | Node::BadSpeculation => 0.15,
            Node::Backend => 0.20,
            Node::Retiring | Node::Unexplained => f64::INFINITY,
            _ => 0.10,
        }
    }
}

/// What a figure rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Timer,
    Model,
    Counters,
    /// The model, corrected by running the code again on the real core.
    Replay,
}

impl Source {
    pub fn key(self) -> &'static str {
        ["timer", "model", "counters", "replay"][self as usize]
    }
}

/// Nanoseconds of user time, by node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Breakdown {
    ns: [f64; NODES.len()],
    /// A bit for each node that was counted. `None` in the model's.
    counted: Option<u32>,
}

impl Breakdown {
    /// From each node's share of the slots, if all of level 1 is known. The other slots are `Unexplained`.
    /// Counters tell no time, so the total is 1.
    pub(crate) fn counted(share: impl Fn(Node) -> Option<f64>) -> Option<Self> {
        let (mut breakdown, mut counted) = (Self::default(), 0);
        for node in Node::with_details().filter(|node| *node != Node::Unexplained) {
            match share(node) {
                Some(share) => (breakdown.ns[node as usize], counted) = (share, counted | 1 << node as u32),
                None if node.parent().is_none() => return None,
                None => {}
            }
        }
        breakdown.add(Node::Unexplained, 1.0 - breakdown.total_ns());
        Some(Self { counted: Some(counted), ..breakdown })
    }

    /// Adds to `node` and to those above it.
    pub(crate) fn add(&mut self, node: Node, ns: f64) {
        node.and_ancestors().for_each(|node| self.ns[node as usize] += ns);
    }

    /// The sum knows only the nodes that all of its counted parts know.
    pub(crate) fn merge(&mut self, other: &Breakdown) {
        self.ns.iter_mut().zip(other.ns).for_each(|(sum, ns)| *sum += ns);
        self.counted = self.counted.into_iter().chain(other.counted).reduce(|a, b| a & b);
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self { ns: self.ns.map(|ns| ns * factor), ..self }
    }

    pub fn source(&self) -> Source {
        if self.counted.is_some() { Source::Counters } else { Source::Model }
    }

    pub fn ns(&self, node: Node) -> f64 {
        self.ns[node as usize]
    }

    pub fn total_ns(&self) -> f64 {
        Node::children(None).map(|node| self.ns(node)).sum()
    }

    pub fn share(&self, node: Node) -> f64 {
        if self.total_ns() > 0.0 { (self.ns(node) / self.total_ns()).clamp(0.0, 1.0) } else { 0.0 }
    }

    /// The node's share, if the source knows that node.
    pub fn measured(&self, node: Node) -> Option<f64> {
        let is_in_outline = node as usize <= Node::Unexplained as usize;
        self.counted.map_or(is_in_outline, |nodes| nodes & 1 << node as u32 != 0).then(|| self.share(node))
    }

    pub fn is_flagged(&self, node: Node) -> bool {
        self.share(node) > node.threshold() && node.parent().is_none_or(|parent| self.is_flagged(parent))
    }

    /// From the largest flagged node down, for as long as one child stands out. Empty if nothing is flagged.
    pub fn bottleneck(&self) -> Vec<Node> {
        let largest = |parent: Option<Node>| {
            let mut children: Vec<_> =
                Node::children(parent).filter(|node| node.threshold().is_finite()).collect();
            children.sort_by(|a, b| self.ns(*b).total_cmp(&self.ns(*a)));
            let first = children.iter().copied().find(|node| self.is_flagged(*node))?;
            let stands_out = children
                .iter()
                .all(|other| *other == first || self.ns(first) >= CLEAR_LEAD * self.ns(*other));
            (parent.is_none() || stands_out).then_some(first)
        };
        std::iter::successors(largest(None), |node| largest(Some(*node))).collect()
    }
}

#[test]
fn the_way_down_stops_where_siblings_are_alike() {
    use Node::*;
    let bottleneck = |parts: &[(Node, f64)]| {
        let mut breakdown = Breakdown::default();
        parts.iter().for_each(|(node, ns)| breakdown.add(*node, *ns));
        breakdown.bottleneck()
    };
    assert!(Node::with_details().enumerate().all(|(index, node)| node as usize == index));
    assert_eq!(bottleneck(&[(Dram, 60.0), (L3, 20.0), (Retiring, 20.0)]), [Backend, Memory, Dram]);
    assert_eq!(bottleneck(&[(Dram, 42.0), (L3, 38.0), (Retiring, 20.0)]), [Backend, Memory]);
    assert_eq!(bottleneck(&[(BadSpeculation, 16.0), (Ports, 19.0), (Retiring, 65.0)]), [BadSpeculation]);
    assert_eq!(bottleneck(&[(Chains, 10.0), (Unexplained, 60.0), (Retiring, 30.0)]), []);
}
