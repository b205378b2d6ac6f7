//! From the metrics that are wanted to the groups of events that give them, and from the counts back to figures.

mod compile;
mod evaluate;
mod plan;
mod sampled;
mod step;
mod tree;

pub use plan::{Group, Plan};
pub use sampled::SampledTree;
use step::Step;

use crate::catalog::{Core, Metric, Position, plain_name};
use crate::device::Pmu;
use crate::{Counter, Encoder, Error, Event, Run, similar};

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// What `-e` was given. Each is counted as written, even twice.
    pub events: Vec<String>,
    /// Further events to show, which may share groups with the formulas.
    pub usual_events: Vec<String>,
    /// What `-M` was given. One that cannot be measured is shown with the reason.
    pub metrics: Vec<String>,
    /// Groups whose metrics are wanted only as far as this machine has them. `*` is every metric outside the tree.
    pub usual_groups: Vec<String>,
    /// How deep the top-down tree goes.
    pub level: u8,
    /// Nodes whose children are wanted too.
    pub expanded: Vec<String>,
}

/// How the events are, or were, counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    /// On threads, rather than on CPUs.
    pub per_task: bool,
    /// Each count covers both threads of its cores.
    pub whole_cores: bool,
    pub smt: bool,
    /// The kernel allows no more.
    pub user_only: bool,
}

/// Whether an event can be had, or why not.
pub type Availability<'a> = &'a dyn Fn(&Event) -> Result<(), String>;

/// The chosen metrics of one type of core.
pub(crate) struct Study {
    /// On a hybrid chip.
    pmu: Option<String>,
    /// The events that the steps refer to, each on every unit that it is summed over.
    terms: Vec<Vec<Event>>,
    recipes: Vec<Recipe>,
    /// How many nodes level 1 has, chosen or not.
    roots: usize,
    has_stand_in: bool,
}

struct Recipe {
    metric: Metric,
    step: Step,
    want: Want,
    has_children: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Want {
    /// Shown if its events happen to be counted.
    IfFree,
    IfAvailable,
    Named,
}

impl Request {
    /// Adds the children of each bottleneck in `runs` that has some unmeasured, and returns those bottlenecks.
    pub fn deepen(&mut self, runs: &[Run]) -> Vec<String> {
        let nodes =
            runs.iter().flat_map(|run| &run.figures).filter(|node| node.is_bottleneck && node.has_children);
        let open = nodes.filter(|node| node.level >= self.level && !self.expanded.contains(&node.name));
        let names: Vec<_> = open.map(|node| node.name.clone()).collect();
        self.expanded.extend(names.iter().cloned());
        names
    }

    fn names(&self, metric: &Metric) -> bool {
        self.metrics.iter().any(|name| is_called(metric, name))
    }

    fn want(&self, metric: &Metric, is_saved: bool) -> Option<Want> {
        let is_expanded =
            matches!(&metric.position, Position::Under(parent) if self.expanded.contains(parent));
        let is_usual = |group: &String| group == "*" || metric.is_in(group);
        match metric.level {
            _ if self.names(metric) => Some(Want::Named),
            0 if self.usual_groups.iter().any(is_usual) => Some(Want::IfAvailable),
            0 if metric.layer == 0 || is_saved && self.metrics.is_empty() => Some(Want::IfFree),
            0 => None,
            level if level <= self.level || is_expanded => Some(Want::IfAvailable),
            1 => Some(Want::IfFree),
            _ => None,
        }
    }

    /// Fails on the first name in `-M` that no core has.
    pub(crate) fn check(&self, cores: &[Core]) -> Result<(), Error> {
        let metrics: Vec<_> =
            cores.iter().filter(|_| !self.metrics.is_empty()).flat_map(Core::metrics).collect();
        let Some(name) =
            self.metrics.iter().find(|name| !metrics.iter().any(|metric| is_called(metric, name)))
        else {
            return Ok(());
        };
        let known =
            metrics.iter().flat_map(|metric| metric.groups.iter().chain([&metric.name])).map(String::as_str);
        let is_complete = cores.iter().all(|core| core.is_complete);
        Err(Error::UnknownMetric { name: name.clone(), close: similar(name, known), is_complete })
    }
}

fn is_called(metric: &Metric, name: &str) -> bool {
    plain_name(&metric.name) == plain_name(name) || metric.is_in(name)
}

impl Study {
    /// One for each type of core.
    pub fn all(encoder: Encoder, request: &Request, setting: Setting, available: Availability) -> Vec<Self> {
        let cores = encoder.catalog.cores.iter().zip(encoder.machine.cores());
        let mut studies: Vec<_> =
            cores.map(|(core, pmu)| Self::new(encoder, core, pmu, request, setting, available)).collect();
        // What needs no core, such as memory bandwidth, is the same for all of them.
        for Self { terms, recipes, .. } in studies.iter_mut().skip(1) {
            recipes
                .retain(|recipe| matches!(recipe.step, Step::Missing(_)) || uses_core(terms, &recipe.step));
        }
        studies
    }

    fn new(
        encoder: Encoder,
        core: &Core,
        pmu: &Pmu,
        request: &Request,
        setting: Setting,
        available: Availability,
    ) -> Self {
        let mut compiler = compile::Compiler::new(encoder, core, pmu, setting, available);
        let metrics = core.metrics();
        let mut has_stand_in = false;
        let recipe = |metric: &Metric| {
            let want = request.want(metric, encoder.machine.is_elsewhere())?;
            let step = compiler.metric(metric);
            has_stand_in |= compiler.has_stand_in && want != Want::IfFree;
            let has_children =
                metrics.iter().any(|other| other.position == Position::Under(metric.name.clone()));
            let sample_events =
                metric.sample_events.iter().filter_map(|name| compiler.sample_event(name)).collect();
            Some(Recipe { metric: Metric { sample_events, ..metric.clone() }, step, want, has_children })
        };
        let mut recipes: Vec<_> = metrics.iter().filter_map(recipe).collect();
        // A tree keeps its gaps, so that nobody takes the rest for the whole.
        let is_possible = |recipe: &Recipe| !matches!(recipe.step, Step::Missing(_));
        let levels: Vec<_> =
            recipes.iter().filter(|recipe| is_possible(recipe)).map(|recipe| recipe.metric.level).collect();
        let shows_gaps = !encoder.machine.is_elsewhere();
        recipes.retain(|recipe| {
            let is_gap = shows_gaps && recipe.metric.level > 0 && levels.contains(&recipe.metric.level);
            is_possible(recipe) || recipe.want == Want::Named || is_gap
        });
        let roots = metrics.iter().filter(|metric| metric.level == 1).count();
        Self {
            roots,
            has_stand_in,
            pmu: encoder.machine.is_hybrid().then(|| pmu.name.clone()),
            terms: compiler.terms,
            recipes,
        }
    }

    /// Marks the parts of each formula that are to be counted together, as large as `fits` allows, and returns them.
    pub fn divide(&mut self, fits: &dyn Fn(&[Event]) -> bool) -> Vec<Vec<Event>> {
        let events =
            |terms: &[usize]| -> Vec<_> { terms.iter().flat_map(|term| self.terms[*term].clone()).collect() };
        let mut sets = Vec::new();
        for recipe in &mut self.recipes {
            let parts = recipe.step.divide(&|terms| fits(&events(terms)));
            sets.extend(parts.into_iter().filter(|_| recipe.want != Want::IfFree));
        }
        sets.sort();
        sets.dedup();
        sets.iter().map(|terms| events(terms)).collect()
    }

    /// The identities of the events that its formulas use.
    pub fn identities(&self) -> impl Iterator<Item = &str> {
        self.recipes
            .iter()
            .flat_map(|recipe| recipe.step.terms())
            .map(|term| self.terms[term][0].identity.as_str())
    }
}

fn uses_core(terms: &[Vec<Event>], step: &Step) -> bool {
    step.terms().iter().any(|term| terms[*term][0].counter == Counter::Core)
}
