//! Which source is believed: what counters measured takes precedence over what lookahead's traces give.

use super::tree::{Breakdown, Node, Source};

/// One figure of some code, from each source that has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sources<T = Breakdown> {
    pub counted: Option<T>,
    pub modelled: Option<T>,
}

const PRECEDENCE: [Source; 2] = [Source::Counters, Source::Model];

impl<T: Copy> Sources<T> {
    /// For when only `best` is wanted, and the model is costly.
    pub(crate) fn lazy(counted: Option<T>, modelled: impl FnOnce() -> Option<T>) -> Self {
        Self { counted, modelled: counted.is_none().then(modelled).flatten() }
    }

    pub fn get(&self, source: Source) -> Option<T> {
        match source {
            Source::Counters => self.counted,
            Source::Model | Source::Replay => self.modelled,
            Source::Timer => None,
        }
    }

    /// That of `best`.
    pub fn source(&self) -> Option<Source> {
        self.shared_source(self)
    }

    pub fn best(&self) -> Option<T> {
        self.get(self.source()?)
    }

    /// The best that both have. Across sources, a bias would look like a change.
    pub(crate) fn shared_source(&self, other: &Self) -> Option<Source> {
        PRECEDENCE.into_iter().find(|source| self.get(*source).is_some() && other.get(*source).is_some())
    }
}

impl From<Breakdown> for Sources {
    fn from(breakdown: Breakdown) -> Self {
        let of = |source| (breakdown.source() == source).then_some(breakdown);
        Self { counted: of(Source::Counters), modelled: of(Source::Model) }
    }
}

impl Sources {
    /// The way down to the bottleneck. Where the counters stop, the model's goes on if it agrees so far.
    pub fn bottleneck(&self) -> Vec<Node> {
        let modelled = self.modelled.map(|breakdown| breakdown.bottleneck()).unwrap_or_default();
        let Some(counted) = self.counted else { return modelled };
        let path = counted.bottleneck();
        let is_end = |node: &Node| Node::children(Some(*node)).all(|child| counted.measured(child).is_none());
        if path.last().is_some_and(is_end) && modelled.starts_with(&path) { modelled } else { path }
    }
}

#[test]
fn the_model_only_refines_a_bottleneck_that_it_agrees_with() {
    use Node::*;
    let level_1 = [(Frontend, 0.125), (BadSpeculation, 0.0), (Backend, 0.5), (Retiring, 0.25)];
    let counted = |more: &[(Node, f64)]| {
        Breakdown::counted(|node| Some(level_1.iter().chain(more).find(|entry| entry.0 == node)?.1))
    };
    let bottleneck = |counted, node: Node| {
        let mut modelled = Breakdown::default();
        modelled.add(node, 1.0);
        Sources { counted, modelled: Some(modelled) }.bottleneck()
    };
    let in_core = counted(&[(Memory, 0.125), (Core, 0.375)]);
    assert_eq!([Core, Dram].map(|node| in_core.unwrap().measured(node)), [Some(0.375), None]);
    assert_eq!(in_core.unwrap().share(Unexplained), 0.125);
    assert_eq!(bottleneck(counted(&[]), Dram), [Backend, Memory, Dram]);
    assert_eq!(bottleneck(counted(&[]), BadSpeculation), [Backend]);
    assert_eq!(bottleneck(in_core, Dram), [Backend, Core]);
    assert_eq!(bottleneck(in_core, Divider), [Backend, Core, Divider]);
    assert!(Breakdown::counted(|node| (node != Retiring).then_some(0.25)).is_none());
}
