//! The bursts that were modelled, and sums of their blocks.

use whyslow_profile::{Burst, Modelled, ModelledBlock};

use super::divide::{Cycles, shared_cycles};
use crate::traces::{Traces, Weighed};

pub(super) struct ModelledBurst<'a> {
    pub burst: &'a Burst,
    pub modelled: &'a Modelled,
    /// What one execution in its windows stands for in the run.
    pub scale: f64,
    /// The model's time over the measured time, if it was timed.
    pub fit: Option<f64>,
}

/// Some code, in some bursts.
#[derive(Clone, Copy, Default)]
pub(super) struct BlockSums {
    pub cycles: Cycles,
    /// The part of `cycles` that is from timed bursts, and the measured cycles that those had for it.
    pub timed: f64,
    pub measured: f64,
}

impl BlockSums {
    pub fn add(&mut self, burst: &ModelledBurst, block: &ModelledBlock) {
        self.cycles.add(block, burst.scale);
        if let Some(fit) = burst.fit {
            self.timed += burst.scale * shared_cycles(block);
            self.measured += burst.scale * shared_cycles(block) / fit;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.cycles.merge(&other.cycles);
        self.timed += other.timed;
        self.measured += other.measured;
    }

    pub fn fit(&self) -> Option<f64> {
        (self.measured > 0.0).then(|| self.timed / self.measured)
    }
}

pub(super) fn modelled_bursts<'a>(traces: &Traces<'_, 'a>) -> Vec<ModelledBurst<'a>> {
    let weight: f64 = traces.bursts.iter().map(|weighed| weighed.weight).sum();
    // Rates that are too few for a count are too doubtful to hold the model against.
    let clock_hz = traces.clock_hz.filter(|_| traces.total().is_some());
    let modelled = |weighed: &Weighed<'a>| {
        let (burst, modelled) = (weighed.burst, weighed.burst.modelled.as_ref()?);
        let instructions: f64 = modelled.blocks.iter().map(|block| f64::from(block.instructions)).sum();
        let cycles: f64 = modelled.blocks.iter().map(shared_cycles).sum();
        let fit = weighed
            .rate
            .zip(clock_hz)
            .map(|(rate, clock)| rate.per_ns * cycles / instructions * 1e9 / clock.value);
        let scale =
            weighed.scale * burst.instructions as f64 / instructions * traces.user_ns / weight.max(1.0);
        (cycles > 0.0 && scale.is_finite()).then_some(ModelledBurst {
            burst,
            modelled,
            scale,
            fit: fit.filter(|fit| fit.is_normal()),
        })
    };
    traces.bursts.iter().filter_map(modelled).collect()
}
