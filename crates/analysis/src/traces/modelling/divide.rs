//! Divides measured time by the model's cycles.
//!
//! The shares are those of a core that the thread has to itself: what a sibling takes is spread over all of them.
//! Replays correct them first. Then measured time takes precedence. A mismatch that the error of the measured instruction rate can account for is spread evenly.
//! Beyond that, lines that the traces saw for the first time move to a nearer or farther level, as far as the
//! evidence allows: the traces' footprints, and the samples that fall just after those loads. What is left of the mismatch, in either direction, is unexplained.

use whyslow_profile::{Limit, Machine, ModelledBlock};

use super::limits::{ByLimit, LEVELS, MISPREDICTS, MISSES, node_of, sum_of};
use super::replayed::{Replayed, is_in_replay};
use crate::estimate::SYSTEMATIC_ERROR;
use crate::weights::fraction;
use crate::{Breakdown, Node};

/// Not all of a miss's samples land beside it, and not every load that misses is known.
const SAMPLES_MISSED: f64 = 1.25;
/// A replay that is this many times as quick as the model counts only if the program is too.
const LOST_STALL: f64 = 1.2;

/// Sums of modelled blocks, in any one unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cycles {
    pub instructions: f64,
    pub total: f64,
    /// With what the core's other hardware thread adds. Only this can be held against measured time.
    pub shared: f64,
    retiring: f64,
    unstalled: f64,
    cached: f64,
    less: f64,
    more: f64,
    critical: ByLimit,
    replayed: Replayed,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Division {
    pub breakdown: Breakdown,
    /// The same time but for what is unexplained, and the model's cycles that it stands for.
    pub ns: ByLimit,
    pub cycles: ByLimit,
    /// In order: a level, another, and the share of the first's misses that measured time gives to the second.
    pub moves: Vec<(usize, usize, f64)>,
    /// The model's time over the measured time, before any scaling.
    pub fit: Option<f64>,
    /// Replays have timed the core's own part, and the mispredicts.
    pub is_replayed: bool,
    pub has_replayed_mispredicts: bool,
}

pub(crate) fn shared_cycles(block: &ModelledBlock) -> f64 {
    (f64::from(block.cycles) + f64::from(block.sibling)).max(0.0)
}

impl Cycles {
    pub fn add(&mut self, block: &ModelledBlock, scale: f64) {
        self.instructions += scale * f64::from(block.instructions);
        self.total += scale * f64::from(block.cycles);
        self.shared += scale * shared_cycles(block);
        self.retiring += scale * f64::from(block.retiring);
        self.unstalled += scale * f64::from(block.unstalled);
        self.cached += scale * f64::from(block.cached);
        self.less += scale * f64::from(block.cold_miss_delta_min);
        self.more += scale * f64::from(block.cold_miss_delta_max);
        block.replay.into_iter().for_each(|replay| self.replayed.add(replay, scale));
        self.critical
            .iter_mut()
            .zip(&block.critical)
            .for_each(|(sum, cycles)| *sum += scale * f64::from(*cycles));
    }

    pub fn merge(&mut self, other: &Self) {
        self.instructions += other.instructions;
        self.total += other.total;
        self.shared += other.shared;
        self.retiring += other.retiring;
        self.unstalled += other.unstalled;
        self.cached += other.cached;
        self.less += other.less;
        self.more += other.more;
        self.replayed.merge(&other.replayed);
        self.critical.iter_mut().zip(&other.critical).for_each(|(sum, cycles)| *sum += cycles);
    }

    /// Each machine's cycles over those of the next better one are split by the critical path.
    fn by_limit(&self) -> ByLimit {
        let retiring = self.retiring.min(self.total);
        let cached = self.cached.clamp(retiring, self.total);
        let unstalled = self.unstalled.clamp(retiring, cached);
        let mut cycles = ByLimit::default();
        let mut split = |amount: f64, limits: &[Limit], otherwise: Limit| match sum_of(&self.critical, limits)
        {
            ..=0.0 => cycles[otherwise as usize] += amount,
            all => limits
                .iter()
                .for_each(|limit| cycles[*limit as usize] += amount * self.critical[*limit as usize] / all),
        };
        let is_in_core =
            |limit: &Limit| *limit != Limit::Width && !MISSES.contains(limit) && !MISPREDICTS.contains(limit);
        split(retiring, &[], Limit::Width);
        split(unstalled - retiring, &Vec::from_iter(Limit::all().filter(is_in_core)), Limit::Chain);
        split(cached - unstalled, &MISPREDICTS, Limit::Mispredict);
        split(self.total - cached, &MISSES, Limit::L2);
        cycles
    }

    /// `fit` is the model's time over the measured time, if the code could be timed. `at_misses` is the share of its
    /// samples that fall just after an access that may miss.
    pub fn divide(&self, ns: f64, fit: Option<f64>, at_misses: f64, machine: &Machine) -> Division {
        let mut division = Division { fit, cycles: self.by_limit(), ..Division::default() };
        if self.total <= 0.0 {
            division.breakdown.add(Node::Unexplained, ns);
            return division;
        }
        let mut cycles = division.cycles;
        let in_core =
            Limit::all().filter(|limit| is_in_replay(*limit)).map(|limit| cycles[limit as usize]).sum();
        let sum = |cycles: &ByLimit| cycles.iter().sum::<f64>();
        let mut corrected = cycles;
        // A replay starts from fresh registers and has learnt its jumps, so it can be rid of a stall that the program has.
        let has_lost_stall = |corrected: &ByLimit| {
            fit.is_some_and(|fit| sum(corrected) < self.total / LOST_STALL && fit < LOST_STALL)
        };
        division.is_replayed = self.replayed.correct_core(&mut corrected) && !has_lost_stall(&corrected);
        cycles = if division.is_replayed { corrected } else { cycles };
        let measured = fit.map_or(sum(&cycles), |fit| self.total / fit);
        let allowed = |cycles: &ByLimit| {
            sum(cycles).clamp(measured / (1.0 + SYSTEMATIC_ERROR), measured * (1.0 + SYSTEMATIC_ERROR))
        };
        let change = allowed(&cycles) - sum(&cycles);
        division.has_replayed_mispredicts =
            self.replayed.move_mispredicts(&mut cycles, in_core, change, division.is_replayed);
        let allowed = allowed(&cycles);
        let most = self.more.min(SAMPLES_MISSED * at_misses * measured - sum_of(&cycles, &MISSES));
        let change = (allowed - sum(&cycles)).clamp(-self.less.max(0.0), most.max(0.0));
        division.moves = move_first_touches(&mut cycles, change, machine);

        // The instruction count is measured, and so, whatever the stalls, is the time that retiring takes.
        let total: f64 = cycles.iter().sum();
        let retiring = (cycles[Limit::Width as usize] / measured).min(1.0);
        let stalls = total - cycles[Limit::Width as usize];
        let explained = (total / allowed).min(allowed / total);
        let for_stalls = (explained - retiring).min(stalls / allowed * (1.0 + SYSTEMATIC_ERROR)).max(0.0);
        division.ns = cycles.map(|cycles| ns * for_stalls * fraction(cycles, stalls));
        // What the tolerance leaves over is not put down to stalls that the model hardly saw.
        division.ns[Limit::Width as usize] = ns * retiring.max(explained - for_stalls);
        Limit::all().for_each(|limit| division.breakdown.add(node_of(limit), division.ns[limit as usize]));
        division.breakdown.add(Node::Unexplained, (ns - division.breakdown.total_ns()).max(0.0));
        division
    }
}

/// Changes the total by `change`, by having some misses served a level farther out or nearer in.
fn move_first_touches(cycles: &mut ByLimit, mut change: f64, machine: &Machine) -> Vec<(usize, usize, f64)> {
    let latency =
        |level: usize| f64::from(machine.latency_cycles.get(level + 1).copied().unwrap_or(0.0)).max(1.0);
    let steps = if change > 0.0 { [(1, 2), (0, 1), (1, 2)] } else { [(2, 1), (1, 0), (2, 1)] };
    let step = |(from, to): (usize, usize)| {
        let (factor, before) = (latency(to) / latency(from), cycles[LEVELS[from] as usize]);
        let moved = Some(change / (factor - 1.0)).filter(|moved| *moved > 0.0).unwrap_or(0.0).min(before);
        cycles[LEVELS[from] as usize] -= moved;
        cycles[LEVELS[to] as usize] += moved * factor;
        change -= moved * (factor - 1.0);
        (from, to, fraction(moved, before))
    };
    let mut moves = Vec::from(steps.map(step));
    // Misses that the model had hidden behind other work.
    if change > 1.0 {
        cycles[Limit::Dram as usize] += change;
        moves.extend([(0, 2, 1.0), (1, 2, 1.0)]);
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A block that retires for a fifth of its time, and waits for L3 for the rest.
    fn shares(fit: f64, more: i32, at_misses: f64) -> [f64; 4] {
        let mut critical = vec![0; Limit::COUNT];
        critical[Limit::L3 as usize] = 80;
        let block = ModelledBlock {
            retiring: 20,
            unstalled: 20,
            cached: 20,
            cycles: 100,
            cold_miss_delta_max: more,
            critical,
            ..ModelledBlock::default()
        };
        let mut cycles = Cycles::default();
        cycles.add(&block, 3.0);
        let machine = Machine { latency_cycles: vec![4.0, 12.0, 50.0, 300.0], ..Machine::default() };
        let breakdown = cycles.divide(1000.0, Some(fit), at_misses, &machine).breakdown;
        assert!((breakdown.total_ns() - 1000.0).abs() < 1e-6);
        [Node::Retiring, Node::L3, Node::Dram, Node::Unexplained]
            .map(|node| (breakdown.share(node) * 100.0).round())
    }

    /// The unexplained share of a chain of 100 modelled cycles, of which a replay has timed all.
    fn unexplained(replayed: f32, measured: f64) -> f64 {
        let mut critical = vec![0; Limit::COUNT];
        critical[Limit::Chain as usize] = 80;
        let replay =
            Some(whyslow_profile::Replay { modelled: 100.0, measured: replayed, ..Default::default() });
        let block = ModelledBlock {
            retiring: 20,
            unstalled: 100,
            cached: 100,
            cycles: 100,
            critical,
            replay,
            ..ModelledBlock::default()
        };
        let mut cycles = Cycles::default();
        cycles.add(&block, 1.0);
        (cycles
            .divide(1.0, Some(100.0 / measured), 0.0, &Machine::default())
            .breakdown
            .share(Node::Unexplained)
            * 100.0)
            .round()
    }

    #[test]
    fn a_replay_explains_only_the_time_that_it_took_itself() {
        assert_eq!(
            [unexplained(160.0, 160.0), unexplained(50.0, 50.0), unexplained(100.0, 220.0)],
            [0.0, 0.0, 50.0]
        );
    }

    #[test]
    fn a_replay_that_has_lost_a_stall_is_set_aside() {
        assert_eq!(unexplained(25.0, 100.0), 0.0);
    }

    #[test]
    fn a_small_mismatch_is_spread() {
        assert_eq!(shares(0.95, 0, 1.0), [19.0, 81.0, 0.0, 0.0]);
    }

    #[test]
    fn a_large_mismatch_is_unexplained_in_both_directions() {
        assert_eq!(shares(0.2, 0, 1.0), [4.0, 18.0, 0.0, 78.0]);
        assert_eq!(shares(2.0, 0, 1.0), [40.0, 15.0, 0.0, 45.0]);
    }

    #[test]
    fn time_goes_to_dram_only_as_far_as_first_touches_allow() {
        assert_eq!(shares(0.25, 400, 1.0), [5.0, 8.0, 87.0, 0.0]);
        assert!(shares(0.25, 100, 1.0)[3] >= 45.0);
        assert_eq!(shares(0.25, 400, 0.1), shares(0.25, 0, 1.0));
    }
}
