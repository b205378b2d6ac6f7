//! The page of `whyslow diff`: what changed, and one call tree with the time of both runs.

use rustc_hash::FxHashMap;
use serde_json::json;
use whyslow_analysis::CallTree;
use whyslow_analysis::diff::{Diff, StackChange};

use super::bundle;
use super::payload::{Payload, Section};
use super::stacks::{Stacks, TreeHeader};
use crate::json::diff::DiffReport;
use crate::terminal::diff::{headline, reasons};
use crate::terminal::{printable, subject};
use crate::views::list;

pub fn diff(diff: &Diff, stacks: &[StackChange]) -> String {
    let modules: FxHashMap<_, _> =
        diff.functions.iter().map(|change| (&*change.name, change.module)).collect();
    let mut tree = CallTree::default();
    let mut leaves = Vec::new();
    for stack in stacks {
        let module = modules.get(&*stack.name).copied().unwrap_or("");
        leaves.push(tree.add_named(stack.caller.map(|caller| leaves[caller]), module, &stack.name));
    }
    let numbered = Stacks::new(&tree, 0, &[]);
    let mut own_ns = vec![[0.0; 2]; tree.nodes.len() + 1];
    for (stack, leaf) in stacks.iter().zip(leaves) {
        let [before_ns, after_ns] = &mut own_ns[numbered.number(leaf)];
        *before_ns += stack.before_ns;
        *after_ns += stack.after_ns;
    }

    let mut payload = Payload::default();
    let header = json!(DiffHeader::new(diff, &numbered, &own_ns, &mut payload));
    bundle::page(&payload.finish(header))
}

views! {
    /// `own_ns` has each node's own time, before and after.
    struct DiffHeader<'a>(diff: &'a Diff, stacks: &Stacks<'a, '_>, own_ns: &[[f64; 2]], payload: &mut Payload) {
        let [before, after] = diff.sides.each_ref().map(|side| subject(side.summary.run));
        let title = if before == after { after } else { format!("{before} → {after}") };
        ..tree: TreeHeader<'a> = TreeHeader::new(stacks, title, payload),
        comparison: Comparison<'a> = Comparison::new(diff, own_ns),
        weights: Vec<Section> = list(0..2, |side| payload.numbers(own_ns.iter().map(|ns| ns[side].round() as u64))),
    }

    #[serde(rename_all = "camelCase")]
    struct Comparison<'a>(diff: &'a Diff, own_ns: &[[f64; 2]]) {
        report: DiffReport<'a> = DiffReport::new(diff),
        headline: String = headline(diff, printable),
        reasons: Vec<String> = reasons(diff, printable),
        commands: Vec<String> = list(&diff.sides, |side| subject(side.summary.run)),
        // The time that one sample stands for.
        sample_ns: Vec<f64> = list(0..2, |side| {
            own_ns.iter().map(|ns| ns[side]).sum::<f64>() / diff.sides[side].summary.effective_samples.max(1.0)
        }),
    }
}
