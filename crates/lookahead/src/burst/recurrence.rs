//! How often each block of a trace recurs.

use whyslow_isa::trace::{Block, Trace};

pub struct Recurrence<'a> {
    /// The blocks that ran, and how often.
    pub blocks: Vec<(&'a Block, u64)>,
    pub instructions: u64,
}

impl<'a> Recurrence<'a> {
    pub fn of(trace: Trace<'a>) -> Self {
        let mut executions = vec![0; trace.blocks().len()];
        trace.steps().for_each(|step| executions[step.index] += 1);
        let blocks: Vec<_> = trace.blocks().iter().zip(executions).filter(|(_, count)| *count > 0).collect();
        let instructions = blocks.iter().map(|(block, count)| block.instructions.len() as u64 * count).sum();
        Recurrence { blocks, instructions }
    }

    pub fn holds(&self, address: u64) -> bool {
        self.blocks.iter().any(|(block, _)| (block.address()..block.end()).contains(&address))
    }
}
