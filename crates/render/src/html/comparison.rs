//! The page of `whyslow diff`: what changed, and one call tree with the time of both runs.

use rustc_hash::FxHashMap;
use serde_json::json;
use whyslow_analysis::CallTree;
use whyslow_analysis::diff::{Diff, StackChange};

use super::bundle;
use super::payload::Payload;
use super::stacks::Stacks;
use crate::json;
use crate::terminal::{diff_headline, diff_reasons, subject};

pub fn diff(diff: &Diff, stacks: &[StackChange]) -> String {
    let modules: FxHashMap<_, _> =
        diff.functions.iter().map(|change| (&*change.name, change.module)).collect();
    let mut tree = CallTree::default();
    let mut leaves = Vec::new();
    for stack in stacks {
        let frames = stack.frames.iter().map(|name| (modules.get(&**name).copied().unwrap_or(""), &**name));
        leaves.push(tree.add_named(frames));
    }
    let numbered = Stacks::new(&tree, 0, &[]);
    let mut own_ns = vec![[0.0; 2]; tree.nodes.len() + 1];
    for (stack, leaf) in stacks.iter().zip(leaves) {
        let [before_ns, after_ns] = &mut own_ns[numbered.number(leaf)];
        *before_ns += stack.before_ns;
        *after_ns += stack.after_ns;
    }

    let mut payload = Payload::default();
    let mut header = numbered.describe(&mut payload);
    let commands = diff.sides.each_ref().map(|side| subject(side.summary.run));
    let sample_ns = diff.sides.iter().enumerate().map(|(index, side)| {
        own_ns.iter().map(|ns| ns[index]).sum::<f64>() / side.summary.effective_samples.max(1.0)
    });
    header["comparison"] = json!({
        "report": json::diff(diff), "headline": diff_headline(diff), "reasons": diff_reasons(diff),
        "commands": commands, "sampleNs": Vec::from_iter(sample_ns),
    });
    header["weights"] =
        (0..2).map(|side| payload.numbers(own_ns.iter().map(|ns| ns[side].round() as u64))).collect();
    let [before, after] = commands;
    header["title"] = if before == after { after } else { format!("{before} → {after}") }.into();
    bundle::page(&payload.finish(header))
}
