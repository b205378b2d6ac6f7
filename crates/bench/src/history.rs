//! Saved steps. Every later release must read what any release wrote: `docs/format.md` has the layout.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Measure, Run, Series};

const MARK: &str = "whyslow_bench";
const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub host: String,
    pub cpu: String,
    pub cpus: u32,
    pub kernel: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub saved_unix_s: u64,
    pub machine: Machine,
    /// `None` if it is of time.
    #[serde(default)]
    pub metric: Option<Measure>,
    #[serde(flatten)]
    pub series: Series,
}

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("it is not a history of benchmarks. Name another file with --file")]
    Foreign,
    #[error("a newer whyslow wrote it; upgrade to open it")]
    Newer,
    #[error("it is damaged: {0}. Restore it, or name another file with --file")]
    Damaged(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    /// Oldest first.
    pub steps: Vec<Step>,
    /// As it was read, so that saving keeps the keys that a later release added.
    document: Value,
}

impl Machine {
    /// A new kernel does not make it another machine.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.host, &self.cpu, self.cpus) == (&other.host, &other.cpu, other.cpus)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, {} × {}", self.host, self.cpus, self.cpu)
    }
}

impl Default for History {
    fn default() -> Self {
        Self { steps: Vec::new(), document: json!({MARK: VERSION, "steps": []}) }
    }
}

impl History {
    pub fn parse(text: &str) -> Result<Self, HistoryError> {
        let damaged = |error: serde_json::Error| HistoryError::Damaged(error.to_string());
        if !text.contains(MARK) {
            return Err(HistoryError::Foreign);
        }
        let document: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(damaged)?;
        match document[MARK].as_u64() {
            Some(VERSION) => {}
            Some(1..) => return Err(HistoryError::Newer),
            _ => return Err(HistoryError::Foreign),
        }
        let steps = Vec::<Step>::deserialize(&document["steps"]).map_err(damaged)?;
        let is_sound = |step: &&Step| {
            let fits = |run: &Run| run.figure() > 0.0 && run.metric.is_some() == step.metric.is_some();
            !step.series.runs.is_empty() && step.series.runs.iter().all(fits)
        };
        match steps.iter().find(|step| !is_sound(step)) {
            Some(step) => {
                Err(HistoryError::Damaged(format!("the step `{}` lacks a figure above 0", step.name)))
            }
            None => Ok(Self { steps, document }),
        }
    }

    /// The latest step of that name.
    pub fn find(&self, name: &str) -> Option<&Step> {
        self.steps.iter().rfind(|step| step.name == name)
    }

    pub fn add(&mut self, step: Step) {
        self.document["steps"].as_array_mut().into_iter().for_each(|steps| steps.push(json!(step)));
        self.steps.push(step);
    }

    pub fn to_text(&self) -> String {
        format!("{:#}\n", self.document)
    }
}

#[test]
fn what_a_later_release_added_survives_saving() {
    let step = Step {
        series: Series { command: "a".into(), runs: vec![Run { wall_s: 1.0, ..Run::default() }] },
        ..Step::default()
    };
    let mut history = History::default();
    history.add(step.clone());
    let later = history.to_text().replace("\"name\"", "\"goal\": 7, \"name\"");
    let mut history = History::parse(&later).unwrap();
    history.add(step.clone());
    assert!(history.to_text().contains("\"goal\": 7"));
    assert_eq!(History::parse(&history.to_text()).unwrap().steps, [step.clone(), step]);
    assert!(matches!(History::parse(&later.replace("bench\": 1", "bench\": 2")), Err(HistoryError::Newer)));
    assert!(matches!(History::parse(&later[..later.len() - 9]), Err(HistoryError::Damaged(_))));
}
