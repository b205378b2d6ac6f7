//! Recognizes the vendors' catalogs in a folder.

use serde_json::Value;

use super::metric::check_count;
use super::{EventDefinition, Metric, arm, json, linux, perfmon};
use crate::Files;
use crate::device::Pmu;

/// How far below the given folder a catalog may be.
const DEEPEST: usize = 5;

/// The order is that of preference: the vendors' own files are newer than Linux's copies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The folder with the mapfile.
    IntelPerfmon(String),
    ArmTelemetry(Vec<String>),
    /// An architecture's folder, with the mapfile.
    Linux(String),
    /// One model's folder, which is taken to be for the CPU in question.
    LinuxModel(String),
    /// Lists of events with no metrics.
    ArmEvents(Vec<String>),
}

/// What one source has for one type of core.
#[derive(Debug, Default)]
pub struct Definitions {
    pub events: Vec<EventDefinition>,
    pub metrics: Vec<Metric>,
    pub warnings: Vec<String>,
}

impl Definitions {
    pub(super) fn add_events<'a>(&mut self, path: &str, entries: impl IntoIterator<Item = &'a Value>) {
        for entry in entries {
            match json::event(entry) {
                Ok(event) => self.events.extend(event),
                Err(why) => self.warnings.push(format!("An event in {path} was skipped: {why}.")),
            }
        }
    }

    pub(super) fn add_metrics<T>(
        &mut self,
        path: &str,
        entries: &[T],
        read: impl Fn(&T) -> Result<Metric, String>,
    ) {
        if let Err(why) = check_count(self.metrics.len() + entries.len()) {
            return self.warnings.push(format!("The metrics in {path} were skipped: {why}."));
        }
        for entry in entries {
            match read(entry) {
                Ok(metric) => self.metrics.push(metric),
                Err(why) => self.warnings.push(format!("A metric in {path} was skipped: {why}.")),
            }
        }
    }
}

impl Source {
    /// The catalogs in or below `folder`, best first.
    pub fn find(files: &dyn Files, folder: &str) -> Vec<Self> {
        let mut sources = Vec::new();
        let in_kernel_tree = format!("{folder}/tools/perf/pmu-events/arch");
        let start = if files.list(&in_kernel_tree).is_empty() { folder } else { &in_kernel_tree };
        search(files, start, 0, &mut sources);
        sources.sort();
        sources
    }

    pub fn read(&self, files: &dyn Files, pmu: &Pmu) -> Definitions {
        match self {
            Self::IntelPerfmon(folder) => perfmon::read(files, folder, pmu),
            Self::Linux(folder) => linux::read(files, folder, pmu),
            Self::LinuxModel(folder) => linux::read_model(files, folder, &format!("{folder}/../.."), pmu),
            Self::ArmTelemetry(paths) | Self::ArmEvents(paths) => arm::read(files, paths, pmu),
        }
    }
}

fn search(files: &dyn Files, folder: &str, depth: usize, sources: &mut Vec<Source>) {
    if let Some(mapfile) = files.read(&format!("{folder}/mapfile.csv")) {
        let kind = if mapfile.contains(".json") { Source::IntelPerfmon } else { Source::Linux };
        return sources.push(kind(folder.into()));
    }
    let paths = files
        .list(folder)
        .into_iter()
        .filter(|name| !name.starts_with('.'))
        .map(|name| format!("{folder}/{name}"));
    let (mut telemetry, mut lists, mut is_model) = (Vec::new(), Vec::new(), false);
    for path in paths.chain((depth == 0 && folder.ends_with(".json")).then(|| folder.to_owned())) {
        match path.ends_with(".json").then(|| files.read(&path)).flatten() {
            Some(text) if text.contains("\"$id\"") => {}
            Some(text) if text.contains("\"product_configuration\"") => telemetry.push(path),
            Some(text) if text.contains("\"cpuid\"") && text.contains("\"events\"") => lists.push(path),
            Some(text) => {
                is_model |= ["\"EventName\"", "\"MetricExpr\"", "\"ArchStdEvent\""]
                    .iter()
                    .any(|key| text.contains(key))
            }
            None if depth < DEEPEST && path != folder => search(files, &path, depth + 1, sources),
            None => {}
        }
    }
    sources.extend((!telemetry.is_empty()).then_some(Source::ArmTelemetry(telemetry)));
    sources.extend((!lists.is_empty()).then_some(Source::ArmEvents(lists)));
    sources.extend((is_model && depth == 0).then(|| Source::LinuxModel(folder.into())));
}
