//! Works out a study's figures from a set of counts.

use super::{Recipe, Step, Study, Want, tree, uses_core};
use crate::catalog::Position;
use crate::{Count, Counter, Figure, Mode, Times};

pub(super) const IMPOSSIBLE: &str = "its counts cannot be true together";
/// How far, in points, a share may stray outside 0 to 100% through multiplexing and rounding.
const STRAY: f64 = 5.0;
/// The kernel splits CPU time into user and system by ticks, so the split says little about a shorter run.
const SHORTEST_SPLIT_S: f64 = 0.1;

struct Evaluation<'a> {
    counts: &'a [Count],
    times: Times,
    /// For each term, the counts that could stand for it, and the one that does.
    candidates: Vec<Vec<usize>>,
    chosen: Vec<Option<usize>>,
    coverage: Option<f64>,
}

impl Study {
    pub fn evaluate(&self, counts: &[Count], times: Times) -> Vec<Figure> {
        let mut evaluations = [Mode::All, Mode::User, Mode::Kernel].map(|mode| Evaluation {
            counts,
            times,
            candidates: (0..self.terms.len()).map(|term| self.candidates(term, counts, mode)).collect(),
            chosen: vec![None; self.terms.len()],
            coverage: None,
        });
        let mut figures = Vec::new();
        for recipe in &self.recipes {
            // A ratio of user-mode counts to all-mode counts would mean nothing.
            let terms = recipe.step.terms();
            let complete =
                evaluations.iter_mut().find(|way| terms.iter().all(|term| !way.candidates[*term].is_empty()));
            let (value, coverage) = match complete {
                Some(way) => (way.value(&recipe.step), way.coverage.take()),
                None => (Err("its events were not all counted, in the same mode".into()), None),
            };
            let value = value.and_then(|value| judged(value * recipe.metric.scale, recipe));
            let is_news = value.as_ref().err().is_none_or(|why| why.starts_with(IMPOSSIBLE));
            if is_news || recipe.want != Want::IfFree {
                figures.push((recipe, self.figure(recipe, value, coverage)));
            }
        }
        tree::finish(figures, self.roots)
    }

    fn candidates(&self, term: usize, counts: &[Count], mode: Mode) -> Vec<usize> {
        let wanted = &self.terms[term][0];
        let mode = if wanted.attr.mode() == Mode::All { mode } else { wanted.attr.mode() };
        let fits = |count: &Count| {
            count.event.identity == wanted.identity
                && (count.event.attr.mode() == mode || wanted.counter != Counter::Core)
        };
        let mut found: Vec<_> = (0..counts.len()).filter(|index| fits(&counts[*index])).collect();
        if found.iter().any(|index| counts[*index].value.is_ok()) {
            found.retain(|index| counts[*index].value.is_ok());
        }
        found
    }

    fn figure(&self, recipe: &Recipe, value: Result<f64, String>, coverage: Option<f64>) -> Figure {
        let metric = &recipe.metric;
        let is_of_core = matches!(recipe.step, Step::Missing(_)) || uses_core(&self.terms, &recipe.step);
        Figure {
            name: metric.name.clone(),
            pmu: self.pmu.clone().filter(|_| is_of_core),
            coverage: coverage.filter(|_| value.is_ok()),
            value,
            unit: metric.unit.clone(),
            description: metric.description.clone(),
            level: metric.level,
            parent: if let Position::Under(parent) = &metric.position { Some(parent.clone()) } else { None },
            has_children: recipe.has_children,
            is_notable: false,
            is_bottleneck: false,
            sample_events: metric.sample_events.clone(),
        }
    }
}

fn judged(value: f64, recipe: &Recipe) -> Result<f64, String> {
    let metric = &recipe.metric;
    // The vendors' deeper nodes are estimates that overlap, and may pass 100%.
    let highest = if metric.is_bounded { 100.0 } else { f64::MAX };
    match value {
        _ if !value.is_finite() => Err("what it is a ratio of never happened".into()),
        _ if !metric.is_bounded && metric.level == 0 => Ok(value),
        _ if value < -STRAY || value > highest + STRAY => Err(format!("{IMPOSSIBLE}: they give {value:.0}%")),
        _ => Ok(value.clamp(0.0, highest)),
    }
}

impl<'a> Evaluation<'a> {
    fn value(&mut self, step: &Step) -> Result<f64, String> {
        match step {
            Step::Number(number) => Ok(*number),
            Step::Missing(why) => Err(why.clone()),
            Step::Elapsed => self.times.elapsed_s.ok_or("it needs the elapsed time".into()),
            Step::Count(term) => {
                let count = self.count(*term);
                self.coverage = [self.coverage, count.coverage].into_iter().flatten().reduce(f64::min);
                count.value.clone().map_err(|why| format!("it needs {}: {why}", count.event.name))
            }
            Step::Seconds(term) => self
                .seconds(self.count(*term))
                .ok_or("it needs the time spent in the mode that was counted".into()),
            Step::Apply(operator, parts) => {
                Ok(operator.apply(self.value(&parts[0])?, self.value(&parts[1])?))
            }
            Step::Choose(parts) => match self.value(&parts[0])? {
                truth if truth.is_nan() => Ok(f64::NAN),
                truth => self.value(&parts[if truth != 0.0 { 1 } else { 2 }]),
            },
            Step::Together(terms, inner) => {
                self.choose(terms);
                self.value(inner)
            }
        }
    }

    fn seconds(&self, count: &Count) -> Option<f64> {
        let split = self
            .times
            .user_s
            .zip(self.times.system_s)
            .filter(|(user, system)| user + system >= SHORTEST_SPLIT_S);
        match count.event.attr.mode() {
            Mode::All => count.seconds,
            Mode::User => split.and_then(|(user, system)| Some(count.seconds? * user / (user + system))),
            Mode::Kernel => None,
        }
    }

    /// Where an event was counted more than once, takes the counts of one group. perf's output does not show its
    /// groups, but prints their members together, so the closest lines are the next best thing.
    fn choose(&mut self, terms: &[usize]) {
        let distance = |anchor: usize, other: &usize| {
            (self.counts[anchor].group != self.counts[*other].group, anchor.abs_diff(*other))
        };
        let around = |anchor: &usize| -> Vec<usize> {
            let nearest = |term: &usize| {
                self.candidates[*term].iter().copied().min_by_key(|other| distance(*anchor, other))
            };
            terms.iter().filter_map(nearest).collect()
        };
        let spread = |picks: &Vec<usize>| {
            let mut groups: Vec<_> = picks.iter().map(|pick| self.counts[*pick].group).collect();
            groups.sort_unstable();
            groups.dedup();
            (groups.len(), picks.iter().max().zip(picks.iter().min()).map(|(last, first)| last - first))
        };
        let anchors = terms.iter().flat_map(|term| &self.candidates[*term]);
        let picks = anchors.take(64).map(around).min_by_key(spread).unwrap_or_default();
        terms.iter().zip(picks).for_each(|(term, pick)| self.chosen[*term] = Some(pick));
    }

    fn count(&self, term: usize) -> &'a Count {
        &self.counts[self.chosen[term].unwrap_or(self.candidates[term][0])]
    }
}
