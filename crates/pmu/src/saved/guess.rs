//! Which core a block is from, when nobody says.
//!
//! The names of the events narrow it down. If the cores that remain give different figures, none is chosen.

use super::blocks::Block;
use super::reading::{Reading, is_vendors};
use crate::catalog::{Core, builtin};
use crate::device::Pmu;
use crate::{Catalog, CpuId, Figure, Machine, Request};

const HYBRID_PMUS: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];

/// The catalog warns if a choice was needed and could not be made.
pub(super) fn machine(block: &Block) -> (Machine, Catalog) {
    let is_named = |pmu: &&str| block.lines.iter().any(|line| line.name.starts_with(&format!("{pmu}/")));
    let mut names: Vec<_> = HYBRID_PMUS.into_iter().filter(is_named).collect();
    if names.is_empty() {
        names.push("cpu");
    }
    let (mut pmus, mut cores, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for name in names {
        let unknown = Pmu::typical(name, &CpuId::Unknown);
        let chosen = core(block, name).unwrap_or_else(|warning| {
            warnings.push(warning);
            None
        });
        let (pmu, core) = chosen.unwrap_or_else(|| (unknown.clone(), builtin::core(&unknown)));
        pmus.push(pmu);
        cores.push(core);
    }
    (Machine { pmus, ..Machine::default() }, Catalog { warnings, ..Catalog::of(cores) })
}

fn core(block: &Block, pmu: &str) -> Result<Option<(Pmu, Core)>, String> {
    let is_own = |name: &str| HYBRID_PMUS.iter().all(|other| *other == pmu || !name.starts_with(other));
    let lines = block.lines.iter().filter(|line| is_own(&line.name)).cloned().collect();
    let block = Block { lines, label: block.label.clone(), ..*block };
    if !block.lines.iter().any(|line| is_vendors(&line.name)) {
        return Ok(None);
    }
    let request = Request { level: u8::MAX, ..Request::default() };
    let trial = |(cpu_id, core): (CpuId, Core)| {
        let pmu = Pmu::typical(pmu, &cpu_id);
        let machine = Machine { pmus: vec![pmu.clone()], ..Machine::default() };
        let reading = Reading::new(&block, &machine, &Catalog::of(vec![core.clone()]), &request);
        let figures = reading.figures_alone(&block);
        let score = (reading.lines_explained(), figures.iter().filter(|figure| figure.level > 0).count());
        (score, figures, pmu, core)
    };
    let mut trials: Vec<_> = builtin::all_cores(pmu).map(trial).collect();
    let best = trials.iter().map(|(score, ..)| *score).max().unwrap_or_default();
    trials.retain(|(score, ..)| *score == best && best.0 > 0);
    if trials.iter().all(|(_, figures, ..)| agree(figures, &trials[0].1)) {
        return Ok(trials.into_iter().next().map(|(.., pmu, core)| (pmu, core)));
    }
    let names: Vec<_> = trials.iter().map(|(.., core)| core.name.as_str()).collect();
    Err(format!(
        "These events could be from {}, whose formulas differ; say which with --cpuid.",
        names.join(" or ")
    ))
}

fn agree(some: &[Figure], others: &[Figure]) -> bool {
    some.iter().all(|figure| {
        others.iter().filter(|other| other.name == figure.name).all(|other| {
            match (&figure.value, &other.value) {
                (Ok(one), Ok(other)) => (one - other).abs() <= 0.001 * one.abs().max(1.0),
                (one, other) => one.is_err() && other.is_err(),
            }
        })
    })
}
