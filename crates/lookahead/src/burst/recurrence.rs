//! How often, and how evenly, each block of a trace recurs.

use whyslow_isa::trace::{Block, Trace};

/// Positions are in instructions from the start of the trace.
#[derive(Clone, Copy, Default)]
pub struct Visits {
    pub count: u32,
    pub first: u32,
    pub last: u32,
    squared_gaps: f32,
}

impl Visits {
    pub fn mean_gap(&self) -> f64 {
        f64::from(self.last - self.first) / f64::from(self.count - 1)
    }

    /// The standard deviation of the gaps, as a share of their mean.
    pub fn unevenness(&self) -> f64 {
        let mean = self.mean_gap();
        (f64::from(self.squared_gaps) / f64::from(self.count - 1) - mean * mean).max(0.0).sqrt() / mean
    }
}

pub struct Recurrence<'a> {
    /// The blocks that ran.
    pub blocks: Vec<(&'a Block, Visits)>,
    pub instructions: u32,
}

impl<'a> Recurrence<'a> {
    pub fn of(trace: Trace<'a>) -> Self {
        let mut all = vec![Visits::default(); trace.blocks().len()];
        let mut position = 0u32;
        for step in trace.steps() {
            let visits = &mut all[step.index];
            if visits.count == 0 {
                visits.first = position;
            } else {
                visits.squared_gaps += ((position - visits.last) as f32).powi(2);
            }
            (visits.count, visits.last) = (visits.count + 1, position);
            position += step.block.instructions.len() as u32;
        }
        let blocks = trace.blocks().iter().zip(all).filter(|(_, visits)| visits.count > 0).collect();
        Recurrence { blocks, instructions: position }
    }

    /// The executions of an instruction, in whichever of the overlapping blocks.
    pub fn executions(&self, address: u64) -> u64 {
        let holding =
            self.blocks.iter().filter(|(block, _)| (block.address()..block.end()).contains(&address));
        holding.map(|(_, visits)| u64::from(visits.count)).sum()
    }
}
