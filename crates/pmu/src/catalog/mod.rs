//! What a CPU's events and metrics are called: whyslow's own small tables, with the vendors' catalogs on top.

mod arm;
pub(crate) mod builtin;
mod json;
mod linux;
mod mapfile;
mod metric;
mod perfmon;
mod source;
mod text;

use std::collections::BTreeMap;

pub use metric::{Metric, Position, plain_name};
pub use source::{Definitions, Source};

use crate::device::Pmu;
use crate::{Error, Files, Machine};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// One for each type of core, in the machine's order.
    pub cores: Vec<Core>,
    pub(crate) uncore: Vec<EventDefinition>,
    /// What could not be read.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Core {
    pub pmu: String,
    /// Such as `Zen 4`.
    pub name: String,
    /// By lower-case name.
    pub events: BTreeMap<String, EventDefinition>,
    /// Whether those are all of the vendor's.
    pub is_complete: bool,
    /// The general counters that a thread has with SMT, and without.
    counters: [u32; 2],
    /// Built in, the vendor's and the user's, in that order. Each has its own idea of a name such as `retiring`.
    pub(crate) layers: Vec<Vec<Metric>>,
}

#[derive(Clone, Debug, Default)]
pub struct EventDefinition {
    pub name: String,
    pub description: String,
    /// The family of an uncore event's PMU.
    pub(crate) unit: Option<String>,
    /// Without those that are 0.
    pub terms: Vec<(String, u64)>,
    /// The general counters that can count it, a bit for each.
    pub(crate) counters: Option<u32>,
    pub(crate) counters_without_smt: Option<u32>,
    /// The mean, in cycles, as the vendor measured it.
    pub(crate) retire_latency: Option<f64>,
    pub(crate) is_precise: bool,
    pub(crate) always_happens: bool,
    /// Exists only where sysfs lists it.
    pub(crate) is_kernel_made: bool,
}

impl EventDefinition {
    /// The event select and the unit mask.
    pub(crate) fn code(&self) -> (u64, u64) {
        let term = |name| self.terms.iter().find(|(term, _)| term == name).map_or(0, |(_, value)| *value);
        (term("event"), term("umask"))
    }
}

impl Catalog {
    pub fn builtin(machine: &Machine) -> Self {
        Self::of(machine.cores().map(builtin::core).collect())
    }

    pub(crate) fn of(cores: Vec<Core>) -> Self {
        Self { cores, ..Self::default() }
    }

    pub fn load(machine: &Machine, files: &dyn Files, sources: &[Source]) -> Self {
        let mut catalog = Self::builtin(machine);
        catalog.add_sources(machine, files, sources);
        catalog
    }

    /// Adds what `sources` have for the machine. Events come from all, and metrics from the first that has any.
    pub fn add_sources(&mut self, machine: &Machine, files: &dyn Files, sources: &[Source]) {
        for (core, pmu) in self.cores.iter_mut().zip(machine.cores()) {
            let mut metrics = Vec::new();
            for found in sources.iter().rev().map(|source| source.read(files, pmu)) {
                self.warnings.extend(found.warnings);
                for mut event in found.events {
                    if event.unit.is_some() {
                        self.uncore.push(event);
                        continue;
                    }
                    let key = event.name.to_lowercase();
                    event.always_happens = core.events.get(&key).is_some_and(|known| known.always_happens);
                    core.events.insert(key, event);
                    core.is_complete = true;
                }
                if !found.metrics.is_empty() {
                    metrics = found.metrics;
                }
            }
            core.layers.push(metrics);
        }
    }

    /// Adds a file of `NAME = FORMULA` lines, or of perf's JSON.
    pub fn add_metrics(&mut self, path: &str, text: &str) -> Result<(), Error> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        // A Markdown fence becomes an empty line, so that errors keep their line numbers.
        let lines = text.split(['\n', '\r']).map(|line| if line.starts_with("```") { "" } else { line });
        let bad = |why| Error::BadFile { place: path.into(), why };
        let metrics = if text.contains("\"MetricName\"") || text.contains("\"MetricExpr\"") {
            linux::user_metrics(&lines.collect::<Vec<_>>().join("\n"))
        } else {
            text::metrics(lines.map(text::without_comment))
        };
        let metrics = metrics.map_err(bad)?;
        if metrics.is_empty() {
            return Err(
                bad("it defines no metric. Write lines such as `ipc = instructions / cycles`".into()),
            );
        }
        self.cores.iter_mut().for_each(|core| core.layers.push(metrics.clone()));
        Ok(())
    }

    pub fn core(&self, pmu: &str) -> Option<&Core> {
        self.cores.iter().find(|core| core.pmu == pmu)
    }

    pub(crate) fn events<'a>(&'a self, pmu: &'a Pmu) -> impl Iterator<Item = &'a EventDefinition> {
        let uncore = self.uncore.iter().rev().filter(|event| event.unit.as_deref() == Some(pmu.family()));
        self.core(&pmu.name).into_iter().flat_map(|core| core.events.values()).chain(uncore)
    }

    pub(crate) fn event<'a>(&'a self, pmu: &'a Pmu, name: &str) -> Option<&'a EventDefinition> {
        match self.core(&pmu.name) {
            Some(core) => core.events.get(&name.to_lowercase()),
            None => self.events(pmu).find(|event| event.name.eq_ignore_ascii_case(name)),
        }
    }
}

impl Core {
    pub fn general_counters(&self, smt: bool) -> u32 {
        self.counters[usize::from(!smt)]
    }
}
