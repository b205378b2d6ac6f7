//! Top-down that can be added across processors.
//!
//! Slots cannot: a core that is twice as wide has twice as many in a cycle, and would count double. So each profile's
//! shares, which are of its own core's slots, are turned into the user time that they stand for, and times are added.

use crate::traces::Traces;
use crate::traces::modelling::Modelling;
use crate::{Breakdown, Node, Selection, Source, Sources, counted};

/// Level 1, then the back end's children.
pub const STALL_NODES: [Node; 7] = {
    use Node::*;
    [Frontend, BadSpeculation, Backend, Retiring, Unexplained, Memory, Core]
};

/// The best breakdown of each of some profiles, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BreakdownSum {
    sum: Breakdown,
    /// The user time that counters divided, and that the model did.
    counted_ns: f64,
    modelled_ns: f64,
    /// The back end's time where its children are known.
    divided_backend_ns: f64,
}

impl BreakdownSum {
    pub(super) fn new(selection: &Selection, user_ns: u64) -> Self {
        // A trace that could not be timed is too short or too cold to speak for the whole profile.
        let modelled =
            || Some(Modelling::of_time_alone(&Traces::new(selection)?).filter(Modelling::is_timed)?.whole());
        let best =
            Sources::lazy(counted::counts(selection).and_then(|counts| counts.tree()), modelled).best();
        best.and_then(|breakdown| Self::of(breakdown, user_ns as f64)).unwrap_or_default()
    }

    /// The known nodes are scaled to the whole, which leaves out the slots that AMD gives to the other thread.
    fn of(breakdown: Breakdown, user_ns: f64) -> Option<Self> {
        let whole: f64 = Node::children(None).filter_map(|node| breakdown.measured(node)).sum();
        let is_divided = breakdown.measured(Node::Memory).and(breakdown.measured(Node::Core)).is_some();
        let mut sum = Breakdown::default();
        // Children come first, since adding to a node adds to those above it.
        for node in STALL_NODES.into_iter().rev().filter(|node| is_divided || node.parent().is_none()) {
            sum.add(node, breakdown.measured(node).unwrap_or(0.0) - sum.ns(node));
        }
        let sum = sum.times(user_ns / whole);
        let ns_from = |source| if breakdown.source() == source { user_ns } else { 0.0 };
        whole.is_normal().then(|| Self {
            sum,
            counted_ns: ns_from(Source::Counters),
            modelled_ns: ns_from(Source::Model),
            divided_backend_ns: if is_divided { sum.ns(Node::Backend) } else { 0.0 },
        })
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.sum.merge(&other.sum);
        self.counted_ns += other.counted_ns;
        self.modelled_ns += other.modelled_ns;
        self.divided_backend_ns += other.divided_backend_ns;
    }

    /// `None` if no profile has a top-down.
    pub fn source(&self) -> Option<&'static str> {
        match (self.counted_ns > 0.0, self.modelled_ns > 0.0) {
            (true, true) => Some("mixed"),
            (true, false) => Some(Source::Counters.key()),
            (false, true) => Some(Source::Model.key()),
            (false, false) => None,
        }
    }

    /// The user time that has a top-down.
    pub fn covered_ns(&self) -> f64 {
        self.counted_ns + self.modelled_ns
    }

    /// Of `covered_ns`. A back end that was not divided is taken to divide like the others.
    pub fn share(&self, node: Node) -> Option<f64> {
        self.source()?;
        let ns = STALL_NODES.contains(&node).then(|| self.sum.ns(node))?;
        match node.parent() {
            None => Some(ns / self.covered_ns()),
            Some(_) if self.divided_backend_ns <= 0.0 => None,
            Some(parent) => Some(self.share(parent)? * ns / self.divided_backend_ns),
        }
    }
}

#[test]
fn profiles_weigh_by_their_time() {
    use Node::*;
    // Half of this core's slots went to its other thread.
    let counted = Breakdown::counted(|node| match node {
        Backend | Retiring => Some(0.25),
        _ => node.parent().is_none().then_some(0.0),
    });
    let mut modelled = Breakdown::default();
    modelled.add(Dram, 3.0);
    modelled.add(Ports, 1.0);
    let mut sum = BreakdownSum::of(counted.unwrap(), 100.0).unwrap();
    assert_eq!((sum.share(Retiring), sum.share(Memory), sum.source()), (Some(0.5), None, Some("counters")));
    sum.add(&BreakdownSum::of(modelled, 300.0).unwrap());
    sum.add(&BreakdownSum::default());
    assert_eq!([Retiring, Backend, Memory].map(|node| sum.share(node)), [0.125, 0.875, 0.65625].map(Some));
    assert_eq!((sum.source(), BreakdownSum::default().share(Retiring)), (Some("mixed"), None));
}
