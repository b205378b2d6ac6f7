//! Folded stacks, as flamegraph.pl, inferno and speedscope read them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_analysis::{CallTree, Measure, Selection};

use crate::terminal::printable;

/// The format has no escapes, and a semicolon or a line's end would start another frame.
fn frame(name: &str) -> String {
    let frame = printable(name).replace(';', ":");
    if frame.trim().is_empty() { "[unnamed]".into() } else { frame }
}

/// One line for each stack: the thread's name, the functions from the outermost, and the weight.
pub fn folded<'a>(selection: &Selection<'a>, measure: &Measure<'a>) -> String {
    let mut tree = CallTree::default();
    let mut sums = FxHashMap::<_, u64>::default();
    for (weight, node) in measure.weights.iter().zip(tree.add(selection, &measure.weights)) {
        let thread = selection.profile().threads[weight.thread as usize].name.as_str();
        let sum = sums.entry((thread, node)).or_default();
        *sum = sum.saturating_add(weight.amount);
    }
    let names: Vec<_> = tree.functions.iter().map(|function| frame(&function.name)).collect();
    let mut lines = BTreeMap::<String, u64>::new();
    for ((thread, node), amount) in sums {
        // Readers take a line that starts with `# ` for a comment.
        let thread = frame(thread.trim_start()).replace(' ', "_");
        let mut frames: Vec<_> = tree.path(node).map(|node| names[node.function as usize].as_str()).collect();
        frames.push(&thread);
        frames.reverse();
        let mut stack = frames.join(";");
        // Two numbers at a line's end mean a before and an after.
        if let Some((start, last)) = stack.trim_end().rsplit_once(' ')
            && last.parse::<f64>().is_ok()
        {
            stack = format!("{start}_{last}");
        }
        let sum = lines.entry(stack).or_default();
        *sum = sum.saturating_add(amount);
    }
    lines.iter().map(|(stack, amount)| format!("{stack} {amount}\n")).collect()
}
