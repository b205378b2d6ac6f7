//! When to stop, and what the runs then say.
//!
//! Each round runs every command once, and its evidence is the ratio of two commands within it, so slow changes in the
//! machine cancel. Every look at the results is a chance of a false alarm, so the level is a budget: the last look,
//! when time is up, gets half, and the early ones, which come ever further apart, share the other half. The intervals
//! of all looks then hold together, and it does not matter by which rule one of them is chosen.

use crate::checks::{self, Problem};
use crate::interval::{self, Interval, can_rank};
use crate::{Measure, Run, Series, Step};

const FIRST_LOOK: usize = 12;
/// However slow a command is, it runs this often.
const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 10_000;
/// An interval this narrow, as a share either way, is an answer unless it leaves the gate open.
const RESOLUTION: f64 = 0.01;
/// With no gate, "no difference" means that a change of this share, either way, is ruled out.
const NOTABLE_CHANGE: f64 = 0.10;

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// The chance of any false verdict.
    pub level: f64,
    /// A fixed number of rounds, with one look at the end.
    pub rounds: Option<usize>,
    /// The share by which a command may be worse.
    pub gate: Option<f64>,
    /// The share by which the machine's speed may have changed since a saved step.
    pub drift: f64,
    pub higher_is_better: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Clear,
    Rounds,
    TimeLimit,
    Interrupted,
}

/// For a metric, faster means better.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    NoDifference,
    /// The interval is too wide to rule out the change that was asked about.
    Inconclusive,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// Its position among the commands.
    pub command: usize,
    /// Its figure over that of the first command, or of the baseline.
    pub ratio: Interval,
    pub verdict: Verdict,
    /// The change, as a share, that an interval of this width shows about nine times in ten.
    pub detectable: f64,
    pub trips_gate: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub rules: Rules,
    pub measure: Option<Measure>,
    pub commands: Vec<Series>,
    pub baseline: Option<Step>,
    pub comparisons: Vec<Comparison>,
    pub problems: Vec<Problem>,
    pub ending: Ending,
}

pub struct Trial {
    rules: Rules,
    commands: Vec<Series>,
    baseline: Option<Step>,
    looks: usize,
    next_look: usize,
}

impl Verdict {
    pub fn key(self) -> &'static str {
        ["faster", "slower", "no-difference", "inconclusive"][self as usize]
    }
}

impl Outcome {
    pub fn is_inconclusive(&self) -> bool {
        self.comparisons.iter().any(|comparison| comparison.verdict == Verdict::Inconclusive)
    }
}

impl Rules {
    /// The change, as a share, that a comparison must either show or rule out.
    pub fn asked_change(&self, has_baseline: bool) -> f64 {
        match self.gate {
            // No number of runs rules out every slowdown.
            Some(gate) => gate.max(RESOLUTION),
            None if has_baseline => (1.0 + NOTABLE_CHANGE) * (1.0 + self.drift) - 1.0,
            None => NOTABLE_CHANGE,
        }
    }

    fn judge(&self, command: usize, logarithm: Interval, has_baseline: bool) -> Comparison {
        let (loss, asked) = (self.as_loss(logarithm), self.asked_change(has_baseline).ln_1p());
        let trips_gate = loss.low > 0.0 && self.gate.is_some_and(|gate| loss.value > gate.ln_1p());
        let verdict = if self.gate.is_some() && !trips_gate && loss.high > asked {
            Verdict::Inconclusive
        } else if loss.low > 0.0 {
            Verdict::Slower
        } else if loss.high < 0.0 {
            Verdict::Faster
        } else if self.gate.is_none() && loss.high.max(-loss.low) > asked {
            Verdict::Inconclusive
        } else {
            Verdict::NoDifference
        };
        Comparison {
            command,
            ratio: logarithm.exp(),
            verdict,
            // The half-width is nearly 3 standard errors, and 9 in 10 takes 1.3 more.
            detectable: (1.45 * logarithm.half_width()).exp_m1(),
            trips_gate,
        }
    }

    /// Turned so that more is worse.
    fn as_loss(&self, Interval { value, low, high }: Interval) -> Interval {
        if self.higher_is_better {
            Interval { value: -value, low: -high, high: -low }
        } else {
            Interval { value, low, high }
        }
    }
}

impl Trial {
    /// With a `baseline`, every command is compared with it. Otherwise the later ones are compared with the first.
    pub fn new(rules: Rules, commands: &[String], baseline: Option<Step>) -> Self {
        let commands = commands.iter().map(|command| Series { command: command.clone(), runs: Vec::new() });
        Self { rules, commands: commands.collect(), baseline, looks: 0, next_look: FIRST_LOOK }
    }

    pub fn rounds(&self) -> usize {
        self.commands[0].runs.len()
    }

    /// Takes a run of each command, in the order of the commands, and says whether that was the last round.
    pub fn add_round(&mut self, runs: &[Run], is_time_up: bool) -> Option<Ending> {
        self.commands.iter_mut().zip(runs).for_each(|(series, run)| series.runs.push(*run));
        let rounds = self.rounds();
        if let Some(wanted) = self.rules.rounds {
            return (rounds >= wanted).then_some(Ending::Rounds);
        }
        if is_time_up && rounds >= FEWEST_ROUNDS {
            return Some(Ending::TimeLimit);
        }
        if rounds == self.next_look {
            (self.looks, self.next_look) = (self.looks + 1, rounds * 3 / 2);
            let level = self.level(Ending::Clear);
            if can_rank(rounds, level) && self.is_clear(level) {
                return Some(Ending::Clear);
            }
        }
        (rounds >= MOST_ROUNDS).then_some(Ending::Rounds)
    }

    /// For one comparison at one look.
    fn level(&self, ending: Ending) -> f64 {
        let part = match ending {
            // These add up to a half over all looks.
            Ending::Clear => 2.0 / ((self.looks + 3) * (self.looks + 4)) as f64,
            _ if self.rules.rounds.is_some() => 1.0,
            _ => 0.5,
        };
        self.rules.level * part / (self.commands.len() - usize::from(self.baseline.is_none())).max(1) as f64
    }

    /// The logarithm of each ratio, by the position of its command.
    fn differences(&self, level: f64) -> Vec<(usize, Interval)> {
        let numbered = self.commands.iter().map(Series::logarithms).enumerate();
        if let Some(step) = &self.baseline {
            let saved = interval::centre(&step.series.logarithms(), self.rules.level);
            let against =
                |logs: &[f64]| interval::centre(logs, level).minus(saved).widened(self.rules.drift.ln_1p());
            return numbered.map(|(index, logs)| (index, against(&logs))).collect();
        }
        let first = self.commands[0].logarithms();
        let paired = |logs: &[f64]| Vec::from_iter(logs.iter().zip(&first).map(|(log, base)| log - base));
        numbered.skip(1).map(|(index, logs)| (index, interval::centre(&paired(&logs), level))).collect()
    }

    fn judge(&self, command: usize, difference: Interval) -> Comparison {
        self.rules.judge(command, difference, self.baseline.is_some())
    }

    fn is_clear(&self, level: f64) -> bool {
        let differences = self.differences(level);
        // Against a saved step, more runs cannot narrow the allowance for drift.
        let enough =
            if self.baseline.is_some() { RESOLUTION.max(self.rules.drift / 4.0) } else { RESOLUTION };
        let is_steady =
            |series: &Series| interval::centre(&series.logarithms(), level).half_width() <= enough;
        let is_settled = |(index, difference): &(usize, Interval)| {
            let loss = self.rules.as_loss(*difference);
            let straddles_gate =
                self.rules.gate.is_some_and(|gate| (loss.low..loss.high).contains(&gate.ln_1p()));
            let is_narrow = loss.half_width() <= RESOLUTION
                || loss.half_width() <= loss.value.abs() / 2.0 && !straddles_gate;
            is_narrow && self.judge(*index, *difference).verdict != Verdict::Inconclusive
                || self.baseline.is_some() && is_steady(&self.commands[*index])
        };
        if differences.is_empty() { is_steady(&self.commands[0]) } else { differences.iter().all(is_settled) }
    }

    /// There must have been a round.
    pub fn finish(self, ending: Ending, measure: Option<Measure>) -> Outcome {
        let level = self.level(ending);
        let judge = |(command, difference)| self.judge(command, difference);
        let comparisons: Vec<_> = self.differences(level).into_iter().map(judge).collect();
        let mut problems = checks::problems(&self.commands);
        if !comparisons.is_empty() && !can_rank(self.rounds(), level) {
            problems.push(Problem { command: None, symptom: checks::Symptom::FewRuns(self.rounds()) });
        }
        let Self { rules, commands, baseline, .. } = self;
        Outcome { rules, measure, commands, baseline, comparisons, problems, ending }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: Rules = Rules { level: 0.01, rounds: None, gate: None, drift: 0.1, higher_is_better: false };

    /// Up to 150 rounds on a machine that is 1.6 times slower in spells, and where going first costs 3%.
    fn simulate(seed: u64, factor: f64, rules: Rules) -> Outcome {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut trial, mut is_loaded) = (Trial::new(rules, &["a".into(), "b".into()], None), false);
        loop {
            let (mut runs, first) = ([Run::default(); 2], usize::from(random.bool()));
            for (index, cost) in [(first, 1.03), (1 - first, 1.0)] {
                is_loaded ^= random.f64() < 0.1;
                let noise = (1.0 + 0.1 * random.f64().powi(3)) * if is_loaded { 1.6 } else { 1.0 };
                runs[index].wall_s = [1.0, factor][index] * cost * noise;
            }
            if let Some(ending) = trial.add_round(&runs, trial.rounds() == 149) {
                return trial.finish(ending, None);
            }
        }
    }

    #[test]
    fn looking_again_and_again_stays_within_the_level() {
        let rules = Rules { level: 0.05, ..RULES };
        let is_alarm = |seed: &u64| {
            matches!(
                simulate(*seed, 1.0, rules.clone()).comparisons[0].verdict,
                Verdict::Faster | Verdict::Slower
            )
        };
        assert!((5..=50).contains(&(0..1000).filter(is_alarm).count()));
    }

    #[test]
    fn a_real_change_is_found_early_and_held_by_the_interval() {
        for seed in 0..20 {
            let outcome = simulate(seed, 1.3, RULES);
            let Comparison { ratio, verdict, .. } = outcome.comparisons[0];
            assert_eq!((verdict, outcome.ending), (Verdict::Slower, Ending::Clear));
            assert!(ratio.low < 1.3 && 1.3 < ratio.high, "{ratio:?}");
        }
    }

    #[test]
    fn the_gate_follows_the_direction_of_the_metric() {
        let trips = |factor, gate, higher_is_better| {
            simulate(1, factor, Rules { gate: Some(gate), higher_is_better, ..RULES }).comparisons[0]
                .trips_gate
        };
        assert!(trips(1.3, 0.1, false) && trips(0.7, 0.1, true));
        assert!(!trips(1.3, 0.5, false) && !trips(1.3, 0.1, true) && !trips(0.7, 0.0, false));
    }

    #[test]
    fn an_interval_that_holds_the_asked_change_is_inconclusive() {
        use Verdict::*;
        for (gate, [low, value, high], expected) in [
            (None, [0.38, 1.21, 3.8], Inconclusive),
            (None, [0.8, 0.9, 1.01], Inconclusive),
            (None, [0.95, 1.0, 1.05], NoDifference),
            (None, [1.1, 2.0, 3.8], Slower),
            (Some(0.03), [0.38, 1.21, 3.8], Inconclusive),
            (Some(0.03), [1.01, 1.02, 1.04], Inconclusive),
            (Some(0.03), [1.01, 1.015, 1.02], Slower),
            (Some(0.03), [1.01, 1.04, 1.07], Slower),
            (Some(0.03), [0.8, 0.9, 1.01], NoDifference),
            (Some(0.0), [0.995, 1.0, 1.005], NoDifference),
        ] {
            let [low, value, high] = [low, value, high].map(f64::ln);
            let judged = Rules { gate, ..RULES }.judge(1, Interval { value, low, high }, false);
            assert_eq!(judged.verdict, expected, "{gate:?} {judged:?}");
        }
    }

    #[test]
    fn a_saved_step_is_allowed_its_drift() {
        let run = |wall_s| Run { wall_s, ..Run::default() };
        let verdict = |wall_s: f64| {
            let series = Series { command: "old".into(), runs: vec![run(1.0); 20] };
            let mut trial = Trial::new(RULES, &["new".into()], Some(Step { series, ..Step::default() }));
            let ending = std::iter::repeat_with(|| trial.add_round(&[run(wall_s)], false)).flatten().next();
            trial.finish(ending.unwrap(), None).comparisons[0].verdict
        };
        assert_eq!([0.8, 1.08, 1.2].map(verdict), [Verdict::Faster, Verdict::NoDifference, Verdict::Slower]);
    }
}
