//! The call tree, from the top or around one function.
//!
//! Recursion is folded: when a path comes back to a function, it goes on from that function's node. Every edge shown
//! is a call that happened, and the depth is bounded by the number of functions.

use rustc_hash::FxHashMap;
use whyslow_profile::FunctionId;

use crate::{Error, Selection, share};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TreeKind {
    Whole,
    Callers(String),
    Callees(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TreeNode<'a> {
    pub depth: usize,
    pub name: &'a str,
    pub module: &'a str,
    pub inlined: bool,
    pub recursive: bool,
    pub total_share: f64,
    /// The time that ended here. Always 0 in a tree of callers.
    pub self_share: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tree<'a> {
    pub kind: TreeKind,
    /// Each node is followed by its descendants, and heavier children come first.
    pub nodes: Vec<TreeNode<'a>>,
}

/// A function and whether it was inlined, or `None` for the callers that a cut stack lacks.
type Step = Option<(FunctionId, bool)>;

#[derive(Default)]
struct Node {
    children: FxHashMap<Step, usize>,
    total_ns: u64,
    self_ns: u64,
    recursive: bool,
}

/// Nodes below `min_share` are left out, and with `folds` the functions that only pass control on.
pub fn tree<'a>(
    selection: &Selection<'a>,
    kind: TreeKind,
    min_share: f64,
    folds: bool,
) -> Result<Tree<'a>, Error> {
    let focus = match &kind {
        TreeKind::Whole => None,
        TreeKind::Callers(name) | TreeKind::Callees(name) => Some(selection.find_functions(name)?),
    };
    let is_focus = |step: &Step| {
        step.is_some_and(|(function, _)| {
            focus.as_ref().is_some_and(|ids| ids.binary_search(&function).is_ok())
        })
    };
    let is_upward = matches!(kind, TreeKind::Callers(_));
    let (mut nodes, mut plumbing) = (vec![Node::default()], FxHashMap::default());
    for &((stack, truncated), weight_ns) in &selection.stacks {
        let frames = selection.locations(stack).flat_map(|frames| {
            (1..).zip(frames).map(|(count, frame)| (frame, Some((frame.function, count < frames.len()))))
        });
        let frames = frames.filter(|(frame, step)| {
            !folds
                || is_focus(step)
                || !*plumbing.entry(frame.function).or_insert_with(|| selection.is_plumbing(frame))
        });
        let frames = frames.map(|(_, step)| step);
        let mut steps: Vec<Step> = frames.chain(truncated.then_some(None)).collect();
        if !is_upward {
            steps.reverse();
        }
        let Some(start) = (if focus.is_some() { steps.iter().position(is_focus) } else { Some(0) }) else {
            continue;
        };
        let path = descend(&mut nodes, &steps[start..]);
        path.iter().for_each(|node| nodes[*node].total_ns += weight_ns);
        if let Some(last) = path.last().filter(|_| !is_upward) {
            nodes[*last].self_ns += weight_ns;
        }
    }

    let name = |step: Step| step.map_or("[stack cut]", |(function, _)| &selection.function(function).name);
    let mut listed = Vec::new();
    let mut to_visit = vec![(0, None, 0)];
    while let Some((index, step, depth)) = to_visit.pop() {
        let node: &Node = &nodes[index];
        if depth > 0 {
            listed.push(TreeNode {
                depth: depth - 1,
                name: name(step),
                module: step.map_or("", |(function, _)| selection.module_name(function)),
                inlined: step.is_some_and(|(_, inlined)| inlined),
                recursive: node.recursive,
                total_share: share(node.total_ns, selection.total_ns),
                self_share: share(node.self_ns, selection.total_ns),
            });
        }
        // Around a function, the limit is a share of that function's time.
        let whole_ns = if focus.is_some() {
            nodes[0].children.values().map(|root| nodes[*root].total_ns).sum()
        } else {
            selection.total_ns
        };
        let is_shown =
            |child: usize| nodes[child].total_ns > 0 && share(nodes[child].total_ns, whole_ns) >= min_share;
        let mut children: Vec<_> = node
            .children
            .iter()
            .filter(|(_, child)| is_shown(**child))
            .map(|(step, child)| (*child, *step, depth + 1))
            .collect();
        children.sort_by_key(|(child, step, _)| (nodes[*child].total_ns, std::cmp::Reverse(name(*step))));
        to_visit.extend(children);
    }
    Ok(Tree { kind, nodes: listed })
}

/// The nodes that `steps` lead through, made as needed.
fn descend(nodes: &mut Vec<Node>, steps: &[Step]) -> Vec<usize> {
    let mut path: Vec<(Step, usize)> = Vec::new();
    for step in steps {
        if let Some(earlier) = path.iter().rposition(|(known, _)| known == step) {
            path.truncate(earlier + 1);
            nodes[path[earlier].1].recursive = true;
            continue;
        }
        let (parent, next) = (path.last().map_or(0, |(_, node)| *node), nodes.len());
        let child = *nodes[parent].children.entry(*step).or_insert(next);
        if child == next {
            nodes.push(Node::default());
        }
        path.push((*step, child));
    }
    path.into_iter().map(|(_, node)| node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Filter;
    use crate::test_profile::profile;

    fn check(kind: TreeKind, expected: &[&str]) {
        let profile = profile(&[
            ("main parse hash", 20),
            ("main eval call eval hash", 50),
            ("main eval", 29),
            ("main rare", 1),
        ]);
        let filter = Filter::default();
        let line = |node: &TreeNode| {
            let mark = if node.recursive { "*" } else { "" };
            format!(
                "{}{}{mark} {:.0}/{:.0}",
                " ".repeat(node.depth),
                node.name,
                node.total_share * 100.0,
                node.self_share * 100.0
            )
        };
        assert_eq!(
            tree(&Selection::new(&profile, &filter), kind, 0.02, false)
                .unwrap()
                .nodes
                .iter()
                .map(line)
                .collect::<Vec<_>>(),
            expected
        );
    }

    #[test]
    fn the_three_trees() {
        check(
            TreeKind::Whole,
            &["main 100/0", " eval* 79/29", "  hash 50/50", " parse 20/0", "  hash 20/20"],
        );
        check(
            TreeKind::Callers("hash".into()),
            &["hash 70/0", " eval* 50/0", "  main 50/0", " parse 20/0", "  main 20/0"],
        );
        check(TreeKind::Callees("eval".into()), &["eval* 79/29", " hash 50/50"]);
    }
}
