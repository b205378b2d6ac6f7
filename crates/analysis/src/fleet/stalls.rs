//! Top-down that can be added across processors.
//!
//! Slots cannot: a core that is twice as wide has twice as many in a cycle, and would count double. So each profile's
//! shares, which are of its own core's slots, are turned into the user time that they stand for, and times are added.

use crate::traces::{Modelling, Traces};
use crate::{Node, Selection, counted};

/// Level 1, then the back end's children.
pub const STALL_NODES: [Node; 7] = {
    use Node::*;
    [Frontend, BadSpeculation, Backend, Retiring, Unexplained, Memory, Core]
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stalls {
    /// In the order of `STALL_NODES`.
    ns: [f64; STALL_NODES.len()],
    /// The user time that counters divided, and that the model did.
    counted_ns: f64,
    modelled_ns: f64,
    /// The back end's time where its children are known.
    divided_backend_ns: f64,
}

impl Stalls {
    pub(super) fn new(selection: &Selection, user_ns: u64) -> Self {
        let modelled = || {
            // A trace that could not be timed is too short or too cold to speak for the whole profile.
            let whole =
                Modelling::of_time_alone(&Traces::new(selection)?).filter(Modelling::is_timed)?.whole();
            Self::from_shares(|node| Some(whole.share(node)), user_ns, false)
        };
        let counted = |counts: crate::Counts| {
            let share =
                |node: Node| if node == Node::Unexplained { Some(0.0) } else { counts.share(node.key()) };
            Self::from_shares(share, user_ns, true)
        };
        counted::counts(selection).and_then(counted).or_else(modelled).unwrap_or_default()
    }

    /// Level 1 is scaled to the whole, which leaves out the slots that AMD gives to the core's other thread.
    pub(super) fn from_shares(
        share: impl Fn(Node) -> Option<f64>,
        user_ns: u64,
        is_counted: bool,
    ) -> Option<Self> {
        let whole = Node::children(None).map(&share).sum::<Option<f64>>().filter(|sum| sum.is_normal())?;
        let is_divided = share(Node::Memory).and(share(Node::Core)).is_some();
        let user_ns = user_ns as f64;
        let ns = |node: Node| {
            share(node).filter(|_| is_divided || node.parent().is_none()).unwrap_or(0.0) / whole * user_ns
        };
        Some(Self {
            ns: STALL_NODES.map(ns),
            counted_ns: if is_counted { user_ns } else { 0.0 },
            modelled_ns: if is_counted { 0.0 } else { user_ns },
            divided_backend_ns: if is_divided { ns(Node::Backend) } else { 0.0 },
        })
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.ns.iter_mut().zip(other.ns).for_each(|(own, ns)| *own += ns);
        self.counted_ns += other.counted_ns;
        self.modelled_ns += other.modelled_ns;
        self.divided_backend_ns += other.divided_backend_ns;
    }

    /// `None` if no profile has a top-down.
    pub fn source(&self) -> Option<&'static str> {
        match (self.counted_ns > 0.0, self.modelled_ns > 0.0) {
            (true, true) => Some("mixed"),
            (true, false) => Some("counters"),
            (false, true) => Some("model"),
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
        let ns = self.ns[STALL_NODES.iter().position(|own| *own == node)?];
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
    let stalls = |shares: &[(Node, f64)], user_ns, is_counted| {
        let known = |node| shares.iter().find(|own| own.0 == node).map(|own| own.1);
        Stalls::from_shares(
            |node| known(node).or(node.parent().is_none().then_some(0.0)),
            user_ns,
            is_counted,
        )
        .unwrap()
    };
    // Half of this core's slots went to its other thread.
    let mut sum = stalls(&[(Backend, 0.25), (Retiring, 0.25)], 100, true);
    assert_eq!((sum.share(Retiring), sum.share(Memory), sum.source()), (Some(0.5), None, Some("counters")));
    sum.add(&stalls(&[(Backend, 1.0), (Memory, 0.75), (Core, 0.25)], 300, false));
    sum.add(&Stalls::default());
    assert_eq!([Retiring, Backend, Memory].map(|node| sum.share(node)), [0.125, 0.875, 0.65625].map(Some));
    assert_eq!((sum.source(), Stalls::default().share(Retiring)), (Some("mixed"), None));
}
