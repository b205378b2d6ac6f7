//! whyslow's own tables, in `tables/`. They hold enough for top-down levels 1 and 2, and for the basic ratios.
//!
//! A table is a series of sections. Later lines replace earlier ones of the same name.
//!
//! ```text
//! == NAME                          starts a section
//! use NAME                         takes in another section
//! cpus PATTERN [PMU]               makes it the section for these CPUs; the first match wins
//! counters WITH_SMT WITHOUT        the general counters of a thread
//! event NAME TERMS [FLAG...] ; DESCRIPTION
//! ```
//!
//! The flags are `always` (every program causes some), `kernel` (exists only where sysfs lists it), `precise`, and
//! `on=0-3` (the counters that can count it). Any other line is a metric, as in a user's file. `nodes.txt` puts
//! those that are in the top-down tree in their places.

use super::{Core, EventDefinition, Metric, Position, json, text};
use crate::device::Pmu;
use crate::event::syntax::parse_terms;
use crate::files::{integer, number_list};
use crate::{CpuId, formula};

const TABLES: [&str; 4] = [
    include_str!("../../tables/intel.txt"),
    include_str!("../../tables/amd.txt"),
    include_str!("../../tables/arm.txt"),
    include_str!("../../tables/common.txt"),
];
const NODES: &str = include_str!("../../tables/nodes.txt");
const FALLBACK: &str = "Any CPU";

/// Each one's name and lines.
fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLES
        .iter()
        .flat_map(|table| table.split("\n== ").skip(1))
        .filter_map(|section| section.split_once('\n'))
}

fn directives(lines: &'static str, word: &'static str) -> impl Iterator<Item = &'static str> {
    lines.lines().filter_map(move |line| line.strip_prefix(word)?.strip_prefix(' '))
}

/// The sections that cover this CPU, each with its PMU if the chip is hybrid.
fn matching(cpu_id: &CpuId) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    sections().flat_map(move |(name, lines)| {
        directives(lines, "cpus").filter_map(move |cpus| {
            let (pattern, pmu) =
                cpus.split_once(' ').map_or((cpus, None), |(pattern, pmu)| (pattern, Some(pmu)));
            let is_any_arm = pattern == "arm" && matches!(cpu_id, CpuId::Arm { .. });
            (is_any_arm || cpu_id.matches(pattern)).then_some((name, pmu))
        })
    })
}

pub(crate) fn pmu_names(cpu_id: &CpuId) -> Vec<&'static str> {
    let mut names: Vec<_> = matching(cpu_id).filter_map(|(_, pmu)| pmu).collect();
    names.sort_by_key(|name| (*name != "cpu_core", *name));
    if names.is_empty() { vec!["cpu"] } else { names }
}

pub(crate) fn core(pmu: &Pmu) -> Core {
    // A hybrid chip that shows only one PMU is running on its large cores.
    let wanted = if pmu.name == "cpu" { "cpu_core" } else { &pmu.name };
    let section = matching(&pmu.cpu_id).find(|(_, role)| role.is_none_or(|role| role == wanted));
    build(section.map_or(FALLBACK, |(name, _)| name), &pmu.name)
}

/// Every known type of core, with the id of some CPU from its vendor, as if it were on `pmu`.
pub(crate) fn all_cores(pmu: &str) -> impl Iterator<Item = (CpuId, Core)> {
    sections().filter_map(move |(name, lines)| {
        let pattern = directives(lines, "cpus").next()?;
        let vendor_id = || format!("{}-0-0", pattern.split('-').next().unwrap_or_default()).parse();
        let cpu_id = match pattern {
            "arm" => CpuId::Arm { midr: 0 },
            _ if pattern.starts_with("0x") => pattern.parse().ok()?,
            _ => vendor_id().ok()?,
        };
        Some((cpu_id, build(name, pmu)))
    })
}

fn expand(section: &str, into: &mut Vec<&'static str>) {
    let (_, lines) = sections().find(|(name, _)| *name == section).expect("a built-in section");
    for line in lines.lines() {
        match line.strip_prefix("use ") {
            Some(other) => expand(other, into),
            None => into.push(line),
        }
    }
}

fn build(section: &str, pmu: &str) -> Core {
    let mut lines = Vec::new();
    expand(section, &mut lines);
    let mut core = Core { pmu: pmu.into(), name: section.into(), ..Core::default() };
    lines.retain(|line| {
        match line.split_once(' ') {
            Some(("cpus", _)) => {}
            Some(("counters", counts)) => {
                let mut counts = counts.split(' ').filter_map(|count| count.parse().ok());
                core.counters = [(); 2].map(|()| counts.next().expect("two counts"));
            }
            Some(("event", definition)) => {
                let event = event(definition).expect("a well-formed built-in event");
                core.events.insert(event.name.to_lowercase(), event);
            }
            _ => return true,
        }
        false
    });
    let mut metrics = text::metrics(lines.into_iter()).expect("well-formed built-in metrics");
    metrics.iter_mut().for_each(place_in_tree);
    core.layers.push(metrics);
    core
}

fn event(line: &str) -> Option<EventDefinition> {
    let (fields, description) = line.split_once(" ; ")?;
    let fields: Vec<_> = fields.split_whitespace().collect();
    let [name, terms, flags @ ..] = &fields[..] else { return None };
    let terms = parse_terms(terms).into_iter().map(|(term, value)| Some((term, integer(&value?)?)));
    let counters = flags.iter().find_map(|flag| number_list(flag.strip_prefix("on=")?));
    let counters = counters.map(|counters| counters.iter().fold(0, |mask, counter| mask | 1 << counter));
    Some(EventDefinition {
        name: (*name).into(),
        description: description.into(),
        terms: terms.collect::<Option<_>>()?,
        counters,
        counters_without_smt: counters,
        is_precise: flags.contains(&"precise"),
        always_happens: flags.contains(&"always"),
        is_kernel_made: flags.contains(&"kernel"),
        ..EventDefinition::default()
    })
}

fn place_in_tree(metric: &mut Metric) {
    metric.is_bounded = metric.unit == "%";
    let mut rows = NODES.lines().map(|line| line.splitn(5, ';').map(str::trim).collect::<Vec<_>>());
    let Some([name, parent, limit, sample_events, description]) =
        rows.find(|row| row[0] == metric.name).and_then(|row| <[_; 5]>::try_from(row).ok())
    else {
        return;
    };
    metric.position = if parent.is_empty() { Position::Root } else { Position::Under(parent.into()) };
    (metric.scale, metric.unit, metric.description) = (100.0, "%".into(), description.into());
    metric.groups.clear();
    metric.threshold = formula::parse(&format!("{name} > {limit}")).ok();
    metric.sample_events = json::names(&sample_events.replace(' ', ";"));
}
