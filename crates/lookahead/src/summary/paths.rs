//! The ways through the code that account for the most instructions.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use whyslow_isa::loops::back_edge;
use whyslow_isa::trace::{Block, Trace};
use whyslow_isa::{Flow, x86};

use super::Path;

const PATHS: usize = 32;
const LONGEST: usize = 32;

fn ends_path(block: &Block, next: u64) -> bool {
    block.instructions.last().is_some_and(|last| match x86::flow(last) {
        Flow::IndirectJump => true,
        flow => back_edge(last.ip(), flow) == Some(next),
    })
}

pub fn hottest(trace: Trace) -> Vec<Path> {
    let mut counts: FxHashMap<Vec<u32>, u64> = FxHashMap::default();
    let mut current: Vec<u32> = Vec::new();
    let block = |&index: &u32| &trace.blocks()[index as usize];
    for step in trace.steps() {
        if current.len() == LONGEST
            || current.last().is_some_and(|last| ends_path(block(last), step.block.address()))
        {
            match counts.get_mut(&current) {
                Some(count) => *count += 1,
                None => _ = counts.insert(current.clone(), 1),
            }
            current.clear();
        }
        current.push(step.index as u32);
    }
    let mut paths: Vec<Path> = counts
        .iter()
        .map(|(indices, &executions)| Path {
            blocks: indices.iter().map(|index| block(index).address()).collect(),
            instructions: indices.iter().map(|index| block(index).instructions.len() as u64).sum(),
            executions,
        })
        .collect();
    let weight = |path: &Path| Reverse(path.instructions * path.executions);
    paths.sort_unstable_by(|a, b| weight(a).cmp(&weight(b)).then_with(|| a.blocks.cmp(&b.blocks)));
    paths.truncate(PATHS);
    paths
}
