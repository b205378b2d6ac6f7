//! Walks back from a run's last instruction, always to what was waited for last.

use whyslow_profile::Limit;

use super::{Gate, Run};
use crate::core::Ticks;

/// A piece of the critical path.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    /// Index of an event.
    pub culprit: u32,
    pub limit: Limit,
    pub ticks: Ticks,
}

#[derive(Clone, Copy)]
enum Stage {
    Dispatched,
    Done,
    Retired,
}

impl Run {
    pub fn critical_path(&self, mut visit: impl FnMut(Charge)) {
        let mut at = (self.nodes.len() as u32).checked_sub(1).map(|last| (last, Stage::Retired));
        while let Some((index, stage)) = at {
            let node = &self.nodes[index as usize];
            let previous = index.checked_sub(1).map(|previous| (previous, &self.nodes[previous as usize]));
            let mut charge =
                |culprit: u32, limit: Limit, ticks: Ticks| visit(Charge { culprit, limit, ticks });
            at = match (stage, node.gate, previous) {
                (Stage::Retired, _, Some((before, earlier))) if node.retired > node.done.time => {
                    charge(index, Limit::Width, node.retired - earlier.retired);
                    Some((before, Stage::Retired))
                }
                (Stage::Retired, ..) => Some((index, Stage::Done)),
                (Stage::Done, ..) => {
                    let parts = std::iter::successors(node.done.part, |part| self.parts[*part as usize].1);
                    for (part, _) in parts.map(|part| self.parts[part as usize]) {
                        charge(part.culprit, part.limit, part.ticks.into());
                    }
                    Some(node.done.after.map_or((index, Stage::Dispatched), |input| (input, Stage::Done)))
                }
                (Stage::Dispatched, _, None) => None,
                (Stage::Dispatched, Gate::Order(limit), Some((before, earlier))) => {
                    charge(index, limit, node.dispatched - earlier.dispatched);
                    Some((before, Stage::Dispatched))
                }
                (Stage::Dispatched, Gate::Done(other, limit), _) => {
                    charge(
                        other,
                        limit,
                        node.dispatched.saturating_sub(self.nodes[other as usize].done.time),
                    );
                    Some((other, Stage::Done))
                }
                (Stage::Dispatched, Gate::Retired(other, limit), _) => {
                    charge(other, limit, node.dispatched - self.nodes[other as usize].retired);
                    Some((other, Stage::Retired))
                }
            };
        }
    }
}
