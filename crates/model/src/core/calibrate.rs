//! Amends a table until the model agrees with small loops that were timed on the real core.
//!
//! A busy sibling thread makes a core look narrower than it is, and never wider. So a width or a number of units is only
//! ever raised. A chain's latency is much the same with a sibling, and is taken as it is.

use whyslow_isa::kernels::{TimedCode, TimedCore, TimedKernel};

use super::{Core, Ports, TICKS_PER_CYCLE, Table, cycles};
use crate::{Error, Model};

/// A smaller difference is within the error of timing.
const TOLERANCE: f64 = 0.15;
/// No loop shows these for certain. They are taken to grow with the width, as they have so far.
const GROW_WITH_WIDTH: [&str; 15] = [
    "width",
    "retire-width",
    "op-cache-width",
    "decode-width",
    "length-decode-width",
    "decode-bytes",
    "op-cache-slots",
    "near-branch-targets",
    "branch-targets",
    "predictor-entries",
    "window",
    "scheduler",
    "load-queue",
    "store-queue",
    "page-walkers",
];

/// A table, and the lines that were added to it.
struct Amended {
    table: Table,
    lines: String,
}

impl Amended {
    fn set(&mut self, key: &str, value: impl std::fmt::Display) -> Result<(), Error> {
        let line = format!("{key} {value}\n");
        self.lines += &line;
        self.table.amend(&line)
    }

    fn modelled(&self, timed: &TimedCode) -> Result<f64, Error> {
        Ok(Model::new(Core::new(&self.table)?).loop_cycles(timed.code))
    }

    fn widen(&mut self, width: f64) -> Result<(), Error> {
        // A loop never quite reaches the full width.
        let factor = (width + 0.2).round().min(16.0) / self.table.count("width")? as f64;
        for key in GROW_WITH_WIDTH.into_iter().filter(|_| factor > 1.0) {
            self.set(key, (self.table.count(key)? as f64 * factor).round())?;
        }
        Ok(())
    }

    /// Replaces the word after `before` in a class's line, or its first.
    fn set_figure(&mut self, class: &str, before: Option<&str>, figure: f64) -> Result<(), Error> {
        let mut words = Vec::from_iter(self.table.text(class)?.split_whitespace().map(String::from));
        let position =
            words.iter().position(|word| Some(word.as_str()) == before).map_or(0, |before| before + 1);
        words[position] = format!("{figure:.1}");
        self.set(class, words.join(" "))
    }

    /// Gives a group more ports: those of a more general group if that has them to spare, or else new ones.
    fn grow(&mut self, group: &str, units: u32) -> Result<(), Error> {
        let general = if is_vector(group) { "@vector" } else { "@alu" };
        let (mut names, mut ports) = (self.table.port_names()?, self.table.ports(group)?);
        let mut spare = if is_memory(group) { 0 } else { self.table.ports(general)? & !ports };
        while ports.count_ones() < units && (spare != 0 || names.len() < Ports::BITS as usize) {
            let port = if spare == 0 { names.len() as u32 } else { spare.ilog2() };
            names.extend((spare == 0).then(|| format!("extra{port}")));
            (ports, spare) = (ports | 1 << port, spare & !(1 << port));
        }
        self.set("ports", names.join(" "))?;
        let members = names.iter().enumerate().filter(|(port, _)| ports >> port & 1 == 1);
        self.set(group, Vec::from_iter(members.map(|(_, name)| name.as_str())).join("|"))
    }

    fn fit_latency(&mut self, kernel: &TimedKernel, chained: &TimedCode) -> Result<(), Error> {
        let (modelled, latency) = (self.modelled(chained)?, cycles(self.table.timing(kernel.key)?.latency));
        let change = ((chained.cycles - modelled) / kernel.count as f64).round();
        if change == 0.0 || (chained.cycles / modelled - 1.0).abs() < TOLERANCE {
            return Ok(());
        }
        self.set_figure(kernel.key, None, (latency + change).max(1.0))
    }

    fn fit_throughput(&mut self, kernel: &TimedKernel) -> Result<(), Error> {
        let speed = self.modelled(&kernel.independent)? / kernel.independent.cycles;
        let is_class = !kernel.key.starts_with('@');
        let timing = is_class.then(|| self.table.timing(kernel.key)).transpose()?.unwrap_or_default();
        if speed < 1.0 + TOLERANCE {
            return Ok(());
        }
        if timing.busy > 0 {
            return self.set_figure(kernel.key, Some("busy"), cycles(timing.busy) / speed);
        }
        let line = if is_class { self.table.text(kernel.key)? } else { kernel.key };
        let Some(group) = line.split_whitespace().find(|word| word.starts_with('@')).map(String::from) else {
            return Ok(());
        };
        // A loop's own counting takes a unit now and then.
        let units = (kernel.count as f64 / kernel.independent.cycles + 0.25).round().min(8.0) as u32;
        if is_class && timing.operations[1] != 0 {
            // It is no longer in several parts.
            self.set(kernel.key, format!("{} {group}", cycles(timing.latency)))?;
        } else if is_class && !is_named_after(&group, kernel.key) {
            // Other classes that shared its ports have not become quicker.
            let own = format!("@{}", kernel.key);
            self.set(&own, self.table.text(&group)?.to_owned())?;
            self.set(kernel.key, format!("{} {own}", cycles(timing.latency)))?;
            return self.grow(&own, units);
        } else {
            self.grow(&group, units)?;
        }
        if group == "@store-data" {
            self.set("stores-per-cycle", units)?;
        }
        Ok(())
    }
}

fn is_named_after(group: &str, class: &str) -> bool {
    group.strip_prefix('@').is_some_and(|name| name == class || (name, class) == ("vector", "vector-logic"))
}

fn is_vector(group: &str) -> bool {
    !["@alu", "@taken", "@shift", "@select", "@complex-lea", "@multiply", "@bit-count", "@deposit", "@crc"]
        .contains(&group)
}

fn is_memory(group: &str) -> bool {
    ["@load", "@vector-load", "@store-data"].contains(&group)
}

/// The lines to amend `table` with.
pub fn calibrate(table: &Table, timed: &TimedCore) -> Result<String, Error> {
    let mut amended = Amended { table: table.clone(), lines: String::new() };
    let has_whole_core = timed.width > (1.0 - TOLERANCE) * table.count("width")? as f64;
    amended.widen(timed.width)?;
    for (key, cycles) in
        timed.branches.iter().filter(|(_, cycles)| has_whole_core && (0.25..30.0).contains(cycles))
    {
        amended.set(key, (2.0 * cycles).round() / 2.0)?;
    }
    if amended.table.cycles("taken-branch-cycles")? < TICKS_PER_CYCLE {
        amended.grow("@taken", 2)?;
    }
    let is_timed = |code: &TimedCode| code.cycles > 0.0 && code.cycles.is_finite();
    for kernel in timed.kernels.iter().filter(|kernel| is_timed(&kernel.independent)) {
        kernel
            .chained
            .iter()
            .filter(|code| is_timed(code))
            .try_for_each(|chained| amended.fit_latency(kernel, chained))?;
        amended.fit_throughput(kernel)?;
    }
    amended.set("calibrated", "yes")?;
    Ok(amended.lines)
}
