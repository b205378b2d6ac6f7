//! Says where the counters and lookahead differ by more than their errors allow. One of them is then wrong.

use super::{Node, Sources};
use crate::Estimate;
use crate::format::whole_percent;

/// Lookahead's interval is one of 95%, so a count just outside it is no news.
const INTERVAL_SLACK: f64 = 1.5;
/// The two draw the lines between the nodes differently: the counters book the fetch after a mispredict to the front
/// end, for one. This is an allowance, not a measured error.
const NODE_SLACK: f64 = 0.25;

pub(crate) fn disagreement(instructions: Sources<Estimate>, trees: &Sources) -> Option<String> {
    let counts = instructions.counted.zip(instructions.modelled).and_then(|(counted, modelled)| {
        let margin = INTERVAL_SLACK * (modelled.high - modelled.value).max(modelled.value - modelled.low);
        ((counted.value - modelled.value).abs() > margin).then(|| {
            format!("lookahead's count of instructions is {:.2} times theirs", modelled.value / counted.value)
        })
    });
    let node = trees.counted.zip(trees.modelled).and_then(|(counted, modelled)| {
        // What either leaves unexplained could belong to any of its nodes.
        let excess = |node: Node| {
            let over = counted.share(node) - modelled.share(node);
            (over - modelled.share(Node::Unexplained)).max(-over - counted.share(Node::Unexplained))
        };
        let nodes = Node::children(None).filter(|node| *node != Node::Unexplained);
        let worst = nodes
            .max_by(|a, b| excess(*a).total_cmp(&excess(*b)))
            .filter(|node| excess(*node) > NODE_SLACK)?;
        let [theirs, ours] = [counted, modelled].map(|tree| whole_percent(tree.share(worst)));
        Some(format!("{} is {theirs} counted and {ours} modelled", worst.name()))
    });
    let points = Vec::from_iter(counts.into_iter().chain(node));
    (!points.is_empty()).then(|| {
        format!(
            "The counters and lookahead disagree: {}. The counters' figures are shown; `whyslow doctor --verify` tests both.",
            points.join(", and ")
        )
    })
}

#[test]
fn only_differences_beyond_the_errors_are_told() {
    use super::Breakdown;
    use Node::*;
    let check = |count: f64, modelled: &[(Node, f64)]| {
        let shares = [(Frontend, 0.1), (BadSpeculation, 0.0), (Backend, 0.7), (Retiring, 0.2)];
        let counted = Breakdown::counted(|node| Some(shares.iter().find(|entry| entry.0 == node)?.1));
        let mut tree = Breakdown::default();
        modelled.iter().for_each(|(node, share)| tree.add(*node, *share));
        let estimate = Estimate::exact(100.0).widened(0.2);
        let instructions = Sources { counted: Some(Estimate::exact(count)), modelled: Some(estimate) };
        disagreement(instructions, &Sources { counted, modelled: Some(tree) }).unwrap_or_default()
    };
    let close = [(Dram, 0.6), (Retiring, 0.4)];
    assert_eq!(check(125.0, &close), "");
    assert!(check(200.0, &close).contains("is 0.50 times theirs. "));
    assert!(
        check(100.0, &[(Dram, 0.2), (BadSpeculation, 0.4), (Retiring, 0.4)])
            .contains(": back end is 70% counted and 20%")
    );
    assert_eq!(check(100.0, &[(Dram, 0.2), (Unexplained, 0.6), (Retiring, 0.2)]), "");
}
