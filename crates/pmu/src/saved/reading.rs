//! One way to read a block: as the counts of a particular CPU.

use super::blocks::Block;
use super::line::Line;
use crate::study::Study;
use crate::{Catalog, Count, Counter, Encoder, Event, Figure, Machine, Request, Setting, Times, Vetter};

pub(super) const ABSENT: &str = "it is not among the counts";

pub(super) struct Reading {
    /// One for each line of the blocks that it was made for.
    events: Vec<Event>,
    studies: Vec<Study>,
    pub warnings: Vec<String>,
}

impl Reading {
    pub fn new(block: &Block, machine: &Machine, catalog: &Catalog, request: &Request) -> Self {
        let encoder = Encoder::new(machine, catalog);
        let events: Vec<_> = block.lines.iter().map(|line| event(encoder, &line.name)).collect();
        let has = |wanted: &Event| events.iter().any(|event| event.identity == wanted.identity);
        let has_named = |name: &str| has(&event(encoder, name));
        // perf picks these events only where SMT is on.
        let whole_cores = has_named("CPU_CLK_UNHALTED.THREAD_ANY");
        let smt = whole_cores
            || has_named("CPU_CLK_UNHALTED.ONE_THREAD_ACTIVE")
            || has_named("CPU_CLK_UNHALTED.DISTRIBUTED");
        let setting = Setting { per_task: !block.is_on_cpus(), whole_cores, smt, user_only: false };
        let available = |event: &Event| if has(event) { Ok(()) } else { Err(ABSENT.into()) };
        let mut studies = Study::all(encoder, request, setting, &available);
        studies.iter_mut().for_each(|study| drop(study.divide(&|_| true)));
        Self { events, studies, warnings: catalog.warnings.clone() }
    }

    pub fn counts(&self, block: &Block) -> Vec<Count> {
        let mut counts: Vec<_> =
            block.lines.iter().zip(&self.events).map(|(line, event)| count(line, event)).collect();
        let is_clock = |count: &&Count| matches!(count.event.generic_name, Some("task-clock" | "cpu-clock"));
        let seconds =
            counts.iter().find(is_clock).and_then(|count| count.value.clone().ok()).map(|ms| ms / 1e3);
        counts.iter_mut().for_each(|count| count.seconds = seconds);
        counts
    }

    pub fn figures(&self, counts: &[Count], times: Times) -> Vec<Figure> {
        self.studies.iter().flat_map(|study| study.evaluate(counts, times)).collect()
    }

    pub fn figures_alone(&self, block: &Block) -> Vec<Figure> {
        let (mut counts, mut vetter) = (self.counts(block), Vetter::default());
        vetter.learn(&counts);
        vetter.vet(&mut counts);
        self.figures(&counts, block.times)
    }

    /// How many of the lines that only a vendor's table explains are explained.
    pub fn lines_explained(&self) -> usize {
        let used: Vec<_> = self.studies.iter().flat_map(Study::identities).collect();
        // An event that is known by its name alone has no code.
        let is_explained =
            |event: &&Event| event.attr.config[0] != 0 || used.contains(&event.identity.as_str());
        self.events
            .iter()
            .filter(|event| is_vendors(&event.name) && event.counter == Counter::Core)
            .filter(is_explained)
            .count()
    }
}

/// Whether the name is neither generic nor a bare code, which every vendor would claim.
pub(super) fn is_vendors(name: &str) -> bool {
    let inner = name.split('/').nth(1).unwrap_or(name).split([':', ',']).next().unwrap_or_default();
    let is_code = inner.contains('=')
        || inner.strip_prefix('r').is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok());
    !is_code && crate::event::generic::find(inner).is_none()
}

fn event(encoder: Encoder, name: &str) -> Event {
    // Some versions of perf print `cpu_core/cycles:u/`.
    let inside = name
        .strip_suffix('/')
        .and_then(|name| name.rsplit_once(':'))
        .filter(|(_, modifiers)| modifiers.len() < 4);
    let text = inside.map_or(name.into(), |(event, modifiers)| format!("{event}/{modifiers}"));
    let first_core = encoder.machine.pmus[0].name.as_str();
    let known = encoder.event(&text, None).ok().and_then(|events| events.into_iter().next());
    Event { name: name.into(), ..known.unwrap_or_else(|| encoder.by_name_alone(&text, first_core)) }
}

fn count(line: &Line, event: &Event) -> Count {
    // Some versions of perf print the clocks in nanoseconds, with no unit.
    let is_in_ns = |value: f64| {
        event.unit == "msec" && (line.unit == "ns" || line.unit.is_empty() && value.fract() == 0.0)
    };
    let unit = if event.unit.is_empty() { &line.unit } else { &event.unit };
    Count {
        event: Event { unit: unit.clone(), ..event.clone() },
        value: line.value.clone().map(|value| if is_in_ns(value) { value / 1e6 } else { value }),
        coverage: line.coverage.filter(|_| line.value.is_ok()),
        seconds: None,
        group: None,
        is_asked: true,
    }
}
