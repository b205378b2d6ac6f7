//! What was counted, and what follows from it. Live and saved counts fill the same types.

use crate::Event;

/// One set of counts: of a whole run, or of one interval, thread or CPU.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub label: Label,
    pub times: Times,
    pub counts: Vec<Count>,
    /// Each top-down tree with every node before its children, and the other metrics.
    pub figures: Vec<Figure>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Label {
    /// What was counted, such as the command.
    pub title: String,
    /// When the interval ended.
    pub time_s: Option<f64>,
    /// Such as `CPU3`, `S0-D0-C1` or `worker-4711`.
    pub scope: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    pub elapsed_s: Option<f64>,
    pub user_s: Option<f64>,
    pub system_s: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Count {
    pub event: Event,
    /// In the event's unit, and scaled up to the whole time. Or why it was not measured.
    pub value: Result<f64, String>,
    /// The share of the time in which it had a counter.
    pub coverage: Option<f64>,
    /// The CPU time that the value stands for.
    pub seconds: Option<f64>,
    /// Counts of one group were taken at the same moments.
    pub group: Option<usize>,
    /// Wanted for itself, and not only by a formula.
    pub is_asked: bool,
}

/// A metric's result.
#[derive(Clone, Debug)]
pub struct Figure {
    pub name: String,
    /// The type of core, on a hybrid chip.
    pub pmu: Option<String>,
    /// Or why it was not measured.
    pub value: Result<f64, String>,
    pub unit: String,
    pub description: String,
    /// The least of its counts'.
    pub coverage: Option<f64>,
    /// Its depth in the top-down tree, or 0.
    pub level: u8,
    pub parent: Option<String>,
    /// Whether the catalog has nodes below it, measured or not.
    pub has_children: bool,
    /// Over its threshold.
    pub is_notable: bool,
    /// The end of the path that goes down through the largest notable nodes.
    pub is_bottleneck: bool,
    /// What to give `record -e` to find the code responsible.
    pub sample_events: Vec<String>,
}

impl Run {
    /// The share of all slots, from 0 to 1, of the node that has this plain name on one type of core.
    pub fn share(&self, pmu: Option<&str>, name: &str) -> Option<f64> {
        let mut nodes = self.figures.iter().filter(|figure| figure.level > 0 && figure.pmu.as_deref() == pmu);
        let node = nodes.find(|figure| crate::catalog::plain_name(&figure.name) == name)?;
        node.value.as_ref().ok().map(|percent| percent / 100.0)
    }

    /// The types of core that have a top-down tree. `None` stands for the only type.
    pub fn trees(&self) -> Vec<Option<&str>> {
        let nodes = self.figures.iter().filter(|figure| figure.level > 0);
        let mut pmus: Vec<_> = nodes.map(|figure| figure.pmu.as_deref()).collect();
        pmus.dedup();
        pmus
    }

    /// The first count of an event, by the name of a generic one, on each type of core.
    pub fn generic<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Count> {
        let mut seen = Vec::new();
        self.counts.iter().filter(move |count| {
            let is_first = count.event.generic_name == Some(name) && !seen.contains(&&count.event.pmu);
            seen.extend(is_first.then_some(&count.event.pmu));
            is_first
        })
    }
}
