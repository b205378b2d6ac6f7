//! Settles everything in a formula that is known before counting, so that only the events that matter are counted.

use std::collections::HashMap;

use super::{Availability, Setting, Step};
use crate::catalog::{Core, Metric, Position, plain_name};
use crate::device::Pmu;
use crate::formula::{Expr, Operator, Question};
use crate::{Encoder, Error, Event};

/// Formulas that use each other can grow without bound. These are far above any vendor's.
const MOST_STEPS: usize = 200_000;
const MOST_STEPS_IN_ALL: usize = 2_000_000;
const DEEPEST: usize = 400;

pub(super) struct Compiler<'a> {
    encoder: Encoder<'a>,
    core: &'a Core,
    pmu: &'a Pmu,
    setting: Setting,
    available: Availability<'a>,
    pub terms: Vec<Vec<Event>>,
    /// Whether, in the latest metric, a count of both threads of a core was replaced by an estimate from one.
    pub has_stand_in: bool,
    term_of: HashMap<String, Result<usize, String>>,
    /// The metrics being expanded, with their layers.
    path: Vec<(String, usize)>,
    /// In the latest metric, and in those before it.
    steps: usize,
    earlier_steps: usize,
    depth: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(
        encoder: Encoder<'a>,
        core: &'a Core,
        pmu: &'a Pmu,
        setting: Setting,
        available: Availability<'a>,
    ) -> Self {
        let (terms, term_of, path) = Default::default();
        Self {
            encoder,
            core,
            pmu,
            setting,
            available,
            terms,
            term_of,
            path,
            has_stand_in: false,
            steps: 0,
            earlier_steps: 0,
            depth: 0,
        }
    }

    pub fn metric(&mut self, metric: &Metric) -> Step {
        self.earlier_steps += self.steps;
        (self.steps, self.has_stand_in) = (0, false);
        self.expand(metric, metric.layer)
    }

    /// As `record -e` takes it, if this core has it.
    pub fn sample_event(&self, name: &str) -> Option<String> {
        let plain = name.strip_suffix("_PS").unwrap_or(name);
        let event = self.encoder.event(plain, Some(&self.pmu.name)).ok()?.pop()?;
        let is_precise = plain != name
            || self.core.events.get(&plain.to_lowercase()).is_some_and(|known| known.is_precise);
        let colon = if event.name.ends_with('/') { "" } else { ":" };
        Some(if is_precise { format!("{}{colon}P", event.name) } else { event.name })
    }

    fn expand(&mut self, metric: &Metric, layer: usize) -> Step {
        self.path.push((metric.name.clone(), layer));
        let step = self.step(&metric.formula, layer);
        self.path.pop();
        step
    }

    fn step(&mut self, expr: &Expr, layer: usize) -> Step {
        self.steps += 1;
        if self.steps > MOST_STEPS || self.depth > DEEPEST {
            return Step::Missing("its formula is too large".into());
        } else if self.earlier_steps > MOST_STEPS_IN_ALL {
            return Step::Missing("the formulas before it are too large; ask for fewer metrics".into());
        }
        self.depth += 1;
        let step = match expr {
            Expr::Number(number) => Step::Number(*number),
            Expr::Name(name) => self.name(name, layer),
            Expr::Constant(name) => self.constant(name),
            Expr::Ask(question, subject) => self.answer(*question, subject),
            // This is how Intel's formulas ask whether a latency is known, before they fall back on a constant.
            Expr::Apply(Operator::AtLeast, parts) if matches!(&parts[0], Expr::Name(name) if self.latency(name) == Some(None)) => {
                Step::Number(0.0)
            }
            Expr::Apply(operator, parts) => {
                Step::apply(*operator, self.step(&parts[0], layer), self.step(&parts[1], layer))
            }
            Expr::Choose(parts) => match self.step(&parts[0], layer) {
                Step::Number(truth) => self.step(&parts[if truth != 0.0 { 1 } else { 2 }], layer),
                missing @ Step::Missing(_) => missing,
                condition => match [self.step(&parts[1], layer), self.step(&parts[2], layer)] {
                    [missing @ Step::Missing(_), Step::Missing(_)] => missing,
                    [then, otherwise] => Step::Choose(Box::new([condition, then, otherwise])),
                },
            },
        };
        self.depth -= 1;
        step
    }

    fn name(&mut self, name: &str, layer: usize) -> Step {
        let core = self.core;
        let is_new = |metric: &&Metric, layer: usize| !self.path.contains(&(metric.name.clone(), layer));
        if let Some(metric) =
            core.layers[layer].iter().find(|metric| metric.name == name && is_new(metric, layer))
        {
            return self.expand(metric, layer);
        }
        if name == "duration_time" {
            return Step::Elapsed;
        }
        if let Some(latency) = self.latency(name) {
            return latency
                .map_or(Step::Missing(format!("the catalog has no latency for {name}")), Step::Number);
        }
        let is_stand_in = |metric: &&Metric| metric.name.strip_prefix("_for_one_thread.") == Some(name);
        if self.setting.smt
            && !self.setting.whole_cores
            && let Some(stand_in) = core.layers[0].iter().find(is_stand_in)
        {
            self.has_stand_in = true;
            return self.expand(stand_in, 0);
        }
        // Another layer's metric stands for the value that is shown for it.
        let is_meant = |metric: &&Metric| {
            metric.position != Position::Helper && plain_name(&metric.name) == plain_name(name)
        };
        let mut earlier =
            (0..layer).rev().filter_map(|layer| Some((core.layers[layer].iter().find(is_meant)?, layer)));
        match earlier.next() {
            Some((metric, layer)) => {
                Step::apply(Operator::Multiply, Step::Number(metric.scale), self.expand(metric, layer))
            }
            None => self.term(name).map_or_else(Step::Missing, Step::Count),
        }
    }

    /// `None` unless the name asks for an event's retirement latency, as `EVENT:R` does.
    fn latency(&self, name: &str) -> Option<Option<f64>> {
        let event = name.strip_suffix(":R").or(name.strip_suffix("/R"))?.rsplit('/').next()?;
        Some(self.core.events.get(&event.to_lowercase()).and_then(|event| event.retire_latency))
    }

    fn term(&mut self, name: &str) -> Result<usize, String> {
        if let Some(known) = self.term_of.get(name) {
            return known.clone();
        }
        let term = self.events(name).map(|events| {
            let key = |events: &[Event]| (events[0].identity.clone(), events[0].attr.mode());
            self.terms.iter().position(|known| key(known) == key(&events)).unwrap_or_else(|| {
                self.terms.push(events);
                self.terms.len() - 1
            })
        });
        self.term_of.insert(name.into(), term.clone());
        term
    }

    fn events(&self, name: &str) -> Result<Vec<Event>, String> {
        let events = match self.encoder.event(name, Some(&self.pmu.name)) {
            Ok(events) => events,
            Err(_) if self.encoder.machine.is_elsewhere() => {
                vec![self.encoder.by_name_alone(name, &self.pmu.name)]
            }
            Err(Error::BadEvent { why, .. }) => return Err(format!("it needs {name}: {why}")),
            Err(_) => return Err(format!("it needs {name}, which this machine does not have")),
        };
        (self.available)(&events[0]).map_err(|why| format!("it needs {name}: {why}"))?;
        Ok(events)
    }

    fn answer(&mut self, question: Question, subject: &str) -> Step {
        let truth = |holds: bool| Step::Number(u8::from(holds).into());
        match question {
            Question::HasEvent => truth(self.term(subject).is_ok()),
            Question::CpuIs => truth(self.pmu.cpu_id.is_at_least(subject)),
            Question::Seconds => self.term(subject).map_or_else(Step::Missing, Step::Seconds),
            Question::SourceCount if self.encoder.machine.is_elsewhere() => {
                Step::Missing(format!("it needs the number of units that count {subject}"))
            }
            Question::SourceCount => self
                .term(subject)
                .map_or_else(Step::Missing, |term| Step::Number(self.terms[term].len() as f64)),
        }
    }

    fn constant(&mut self, name: &str) -> Step {
        let machine = self.encoder.machine;
        if name == "tsc_ticks" {
            return match machine.tsc_hz {
                Some(hz) => Step::apply(Operator::Multiply, Step::Number(hz), Step::Elapsed),
                None => self.term("msr/tsc/").map_or_else(Step::Missing, Step::Count),
            };
        }
        let truth = |holds: bool| Some(f64::from(u8::from(holds)));
        let units = |family| {
            Some(machine.pmus.iter().filter(|pmu| pmu.family() == family).count() as f64)
                .filter(|count| *count > 0.0)
        };
        let value = match name {
            "smt_on" => truth(self.setting.smt),
            "core_wide" => truth(self.setting.whole_cores || !self.setting.smt),
            "per_task" => truth(self.setting.per_task),
            "has_pmem" => truth(machine.has_persistent_memory),
            "num_cpus" | "num_cpus_online" => machine.count_of(|cpu, _| cpu),
            "num_cores" => machine.count_of(|_, seat| seat),
            "num_dies" => machine.count_of(|_, seat| (seat.socket, seat.die)),
            "num_packages" => machine.count_of(|_, seat| seat.socket),
            "num_chas" => units("uncore_cha").or(units("uncore_cbox")),
            "system_tsc_freq" => machine.tsc_hz,
            "slots" => self.pmu.slots.map(|slots| slots as f64).or_else(|| self.builtin_width()),
            _ => None,
        };
        value
            .map_or_else(|| Step::Missing(format!("it needs #{name}, which is not known here")), Step::Number)
    }

    fn builtin_width(&self) -> Option<f64> {
        self.core.layers[0].iter().find(|metric| metric.name == "_width")?.formula.judge(&|_| None)
    }
}
