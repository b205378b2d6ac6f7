//! Corrects the model's cycles by what replays took on the real core.

use whyslow_profile::{Limit, Replay};

use super::limits::{ByLimit, MISPREDICTS, MISSES, sum_of};
use crate::weights::fraction;

/// Replays speak for code of which they had this much.
const LEAST_COVERED: f64 = 0.15;
/// Stalls that the model knows may be this many times as long as it has them. Any more is something else.
const MOST_STRETCH: f64 = 2.0;
/// A replay runs from the nearest caches of code.
const CODE_MISSES: [Limit; 2] = [Limit::CodeMiss, Limit::Decoder];

/// Sums of `Replay`, in any one unit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Replayed([f64; 5]);

/// Whether a warm replay still has it.
pub(crate) fn is_in_replay(limit: Limit) -> bool {
    ![&MISSES[..], &MISPREDICTS, &CODE_MISSES].iter().any(|limits| limits.contains(&limit))
}

fn scale(cycles: &mut ByLimit, limits: &[Limit], factor: f64) {
    limits.iter().for_each(|limit| cycles[*limit as usize] *= factor);
}

impl Replayed {
    pub fn add(&mut self, mut replay: Replay, scale: f64) {
        self.0.iter_mut().zip(replay.figures()).for_each(|(sum, cycles)| *sum += scale * f64::from(*cycles));
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, cycles)| *sum += cycles);
    }

    /// Puts the real core's time in the place of the model's for all but misses and mispredicts. Says whether it could.
    pub fn correct_core(&self, cycles: &mut ByLimit) -> bool {
        let [modelled, measured, ..] = self.0;
        let limits =
            Vec::from_iter(Limit::all().filter(|limit| is_in_replay(*limit) && *limit != Limit::Width));
        let (retiring, stalls, total) =
            (cycles[Limit::Width as usize], sum_of(cycles, &limits), cycles.iter().sum::<f64>());
        if modelled <= LEAST_COVERED * (retiring + stalls) || measured <= 0.0 {
            return false;
        }
        let real = (retiring + stalls) * measured / modelled;
        let real_stalls = (real - retiring).max(0.0);
        let known = real_stalls.min(MOST_STRETCH * stalls);
        scale(cycles, &limits, known / stalls.max(f64::MIN_POSITIVE));
        (cycles[Limit::Width as usize], cycles[Limit::OtherInCore as usize]) =
            (retiring.min(real), real_stalls - known);
        // A slower core hides more of each miss.
        let hidden = fraction((real - retiring - stalls).max(0.0), total);
        scale(cycles, &MISSES, 1.0 - hidden.min(0.5));
        true
    }

    /// Changes the cycles of mispredicts by up to `change`, but only towards what they cost in replays, and says whether
    /// that was timed. A replay's predictor has had less practice than the program's, so it gives a limit and no value.
    pub fn move_mispredicts(
        &self,
        cycles: &mut ByLimit,
        in_core: f64,
        change: f64,
        has_timed_core: bool,
    ) -> bool {
        let ([.., covered, modelled, measured], known) = (self.0, sum_of(cycles, &MISPREDICTS));
        // With the core's own time known and no misses to speak of, nothing else can have been too long.
        if has_timed_core && change < 0.0 && sum_of(cycles, &MISSES) < known / 4.0 {
            scale(cycles, &MISPREDICTS, (1.0 + change / known).max(0.0));
            return true;
        }
        if covered <= LEAST_COVERED * in_core {
            return false;
        }
        let room = if measured < modelled {
            known * (measured / modelled - 1.0)
        } else {
            (measured - modelled) * in_core / covered
        };
        // The start of a first run always costs a little, even where no branch is in doubt.
        let moved = change.clamp(room.min(0.0), room.clamp(0.0, 2.0 * known));
        scale(cycles, &MISPREDICTS, 1.0 + moved / known.max(f64::MIN_POSITIVE));
        true
    }
}
