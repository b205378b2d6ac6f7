//! The shift in top-down, in time rather than in shares: a stall's share grows when other work goes.

use crate::{Node, Overview, Source};

const NODES: [Node; 7] = {
    use Node::*;
    [Frontend, BadSpeculation, Backend, Memory, Core, Retiring, Unexplained]
};
/// A shift counts if it is this share of the longer side's user time, and this factor.
const LEAST_SHARE: f64 = 0.12;
const LEAST_FACTOR: f64 = 1.5;
/// Beyond this factor, the node went or came.
const WHOLE_FACTOR: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    Went,
    Shrank,
    Steady,
    Grew,
    Came,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeShift {
    pub node: Node,
    pub shares: [f64; 2],
    /// Of user time.
    pub ns: [f64; 2],
    pub trend: Trend,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopDownShift {
    pub source: Source,
    /// Level 1, and the back end's children, in the order of an outline.
    pub nodes: Vec<NodeShift>,
}

impl Trend {
    pub fn word(self) -> &'static str {
        ["went", "shrank", "steady", "grew", "came"][self as usize]
    }

    /// Any of a side's `unexplained_ns` could be this node's, so the shift must hold even if all of it is.
    fn of([before, after]: [f64; 2], unexplained_ns: [f64; 2], whole_ns: f64) -> Self {
        let [before, after] = if after > before {
            [after.min(before + unexplained_ns[0]), after]
        } else {
            [before, before.min(after + unexplained_ns[1])]
        };
        let factor = before.max(after) / before.min(after);
        match (after > before, factor >= WHOLE_FACTOR) {
            _ if (after - before).abs() <= LEAST_SHARE * whole_ns || factor < LEAST_FACTOR => Self::Steady,
            (false, true) => Self::Went,
            (false, false) => Self::Shrank,
            (true, false) => Self::Grew,
            (true, true) => Self::Came,
        }
    }
}

pub(super) fn shift(sides: &[Overview; 2], scales: [f64; 2]) -> Result<TopDownShift, String> {
    let Some(source) = sides[0].breakdowns.shared_source(&sides[1].breakdowns) else {
        let why = |(side, name): (&Overview, &str)| {
            Some(format!("in the {name} profile, {}", side.topdown.as_ref().err()?))
        };
        return Err(sides.iter().zip(["first", "second"]).find_map(why).unwrap_or_default());
    };
    let share = |side: &Overview, node: Node| side.breakdowns.get(source)?.measured(node);
    let user_ns = [0, 1].map(|side| sides[side].summary.user_ns as f64 * scales[side]);
    let unexplained_ns =
        [0, 1].map(|side| share(&sides[side], Node::Unexplained).unwrap_or(0.0) * user_ns[side]);
    let shift = |node: Node| {
        let shares = [share(&sides[0], node)?, share(&sides[1], node)?];
        let ns = [0, 1].map(|side| shares[side] * user_ns[side]);
        let doubt_ns = if node == Node::Unexplained { [0.0; 2] } else { unexplained_ns };
        Some(NodeShift { node, shares, ns, trend: Trend::of(ns, doubt_ns, user_ns[0].max(user_ns[1])) })
    };
    Ok(TopDownShift { source, nodes: NODES.into_iter().filter_map(shift).collect() })
}

#[test]
fn a_stall_that_may_have_been_unexplained_before_did_not_grow() {
    assert_eq!(Trend::of([0.5, 1.5], [0.0, 0.0], 4.0), Trend::Grew);
    assert_eq!(Trend::of([0.5, 1.5], [3.0, 0.0], 4.0), Trend::Steady);
    assert_eq!(Trend::of([3.0, 0.2], [1.0, 0.0], 4.0), Trend::Went);
}
