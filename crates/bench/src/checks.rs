//! What is wrong with a benchmark itself.

use crate::{Machine, Series, median};

/// Starting a shell and a process takes about a millisecond.
const SHORTEST_S: f64 = 0.01;
/// A smaller drift, or gap between humps, is not worth a line.
const NOTABLE_FACTOR: f64 = 1.05;
/// In standard errors of the rank correlation with time.
const DRIFT_Z: f64 = 3.0;
/// The gap between two humps' centres over the spread within them. Halving one flat hump gives 3.5.
const HUMP_SEPARATION: f64 = 5.5;
const SMALLEST_HUMP: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// Its position among the commands, unless it is about all.
    pub command: Option<usize>,
    pub symptom: Symptom,
}

/// A symptom of one command goes on from that command's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Symptom {
    #[error("is too short: under 10 ms, much of the time goes to starting it. Give it more work.")]
    TooShort,
    /// The last third's figure over the first third's.
    #[error(
        "drifts: its last runs differ from its first by {:+.0}%. Look for state that builds up (--prepare), a cold start (--warmup) or other load.",
        (.0 - 1.0) * 100.0
    )]
    Drifting(f64),
    #[error(
        "is two-humped: {:.0}% of its runs lie {factor:.2}× above the rest, so one figure describes it poorly. Look for a cache, or load that comes and goes.",
        .upper_share * 100.0
    )]
    TwoHumped { factor: f64, upper_share: f64 },
    #[error("failed in {failures} of {runs} runs, which may have done less work.")]
    Failing { failures: usize, runs: usize },
    #[error("printed something other than the first command's first run did, from line {line}.")]
    DifferentOutput { line: u64 },
    #[error(
        "With only {0} of each, the interval assumes that runs vary by a bell curve. Raise --runs or --time-limit."
    )]
    FewRuns(usize),
    #[error("The baseline is from another machine ({0}), so a difference may not be the program's.")]
    OtherMachine(Machine),
}

impl Symptom {
    pub fn key(&self) -> &'static str {
        match self {
            Self::TooShort => "too-short",
            Self::Drifting(_) => "drifting",
            Self::TwoHumped { .. } => "two-humped",
            Self::Failing { .. } => "failing",
            Self::DifferentOutput { .. } => "different-output",
            Self::FewRuns(_) => "few-runs",
            Self::OtherMachine(_) => "other-machine",
        }
    }
}

pub(crate) fn problems(commands: &[Series]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, series) in commands.iter().enumerate() {
        let (values, failures) = (series.logarithms(), series.failures());
        let is_timed = series.runs.iter().all(|run| run.metric.is_none());
        let symptoms = [
            (failures > 0).then_some(Symptom::Failing { failures, runs: values.len() }),
            (is_timed && series.median(|run| run.wall_s) < SHORTEST_S).then_some(Symptom::TooShort),
            drift(&values),
            humps(&values),
        ];
        problems
            .extend(symptoms.into_iter().flatten().map(|symptom| Problem { command: Some(index), symptom }));
    }
    problems
}

fn drift(values: &[f64]) -> Option<Symptom> {
    let (count, third) = (values.len() as f64, values.len() / 3);
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|a, b| values[*a].total_cmp(&values[*b]));
    let squares: f64 =
        order.iter().enumerate().map(|(rank, time)| (rank as f64 - *time as f64).powi(2)).sum();
    let spearman = 1.0 - 6.0 * squares / (count * (count * count - 1.0));
    let change = median(values[values.len() - third..].to_vec()) - median(values[..third].to_vec());
    (spearman.abs() * (count - 1.0).sqrt() > DRIFT_Z && change.abs() > NOTABLE_FACTOR.ln())
        .then(|| Symptom::Drifting(change.exp()))
}

/// Cuts the sorted values where that leaves the least spread. A few outliers are no hump.
fn humps(values: &[f64]) -> Option<Symptom> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (count, total) = (sorted.len(), sorted.iter().sum::<f64>());
    let smallest = SMALLEST_HUMP.max(count / 10);
    let mut below = 0.0;
    let cuts = (1..count).map(|cut| {
        below += sorted[cut - 1];
        let gap = (total - below) / (count - cut) as f64 - below / cut as f64;
        (cut, gap * gap * (cut * (count - cut)) as f64)
    });
    let (cut, _) =
        cuts.filter(|(cut, _)| (*cut).min(count - cut) >= smallest).max_by(|a, b| a.1.total_cmp(&b.1))?;
    let humps = [&sorted[..cut], &sorted[cut..]];
    let centres = humps.map(|hump| median(hump.to_vec()));
    // The mean distance from the centre, scaled to a standard deviation, is less swayed by a long tail.
    let [lower, upper] = [0, 1].map(|side| {
        1.25 * humps[side].iter().map(|value| (value - centres[side]).abs()).sum::<f64>()
            / humps[side].len() as f64
    });
    let gap = centres[1] - centres[0];
    (gap > NOTABLE_FACTOR.ln() && gap > HUMP_SEPARATION * lower.midpoint(upper))
        .then(|| Symptom::TwoHumped { factor: gap.exp(), upper_share: (count - cut) as f64 / count as f64 })
}

#[test]
fn each_symptom_is_told_from_plain_noise() {
    let symptoms = |wall_s: &dyn Fn(usize) -> f64| {
        let mut random = fastrand::Rng::with_seed(1);
        let run =
            |index| crate::Run { wall_s: wall_s(index) * (1.0 + 0.12 * random.f64()), ..Default::default() };
        let series = Series { command: String::new(), runs: (0..60).map(run).collect() };
        problems(&[series]).iter().map(|problem| problem.symptom.key()).collect::<Vec<_>>()
    };
    assert_eq!(symptoms(&|_| 1.0), [""; 0]);
    assert_eq!(symptoms(&|index| if index % 29 == 3 { 3.0 } else { 1.0 }), [""; 0]);
    assert_eq!(symptoms(&|_| 0.002), ["too-short"]);
    assert_eq!(symptoms(&|index| 1.0 + index as f64 / 200.0), ["drifting"]);
    assert_eq!(symptoms(&|index| if index % 4 == 1 { 1.5 } else { 1.0 }), ["two-humped"]);
}
