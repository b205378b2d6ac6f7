//! Saved `perf stat` output: text, `-x` or `-j`, in any locale, with anything around it.
//!
//! Only the counts and the times are read. Every figure is worked out again.

mod blocks;
mod guess;
mod line;
mod number;
mod reading;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use blocks::Block;
use reading::Reading;

use crate::{Catalog, CpuId, Error, Machine, Request, Run, Vetter};

/// The formulas are compiled anew for each.
const MOST_EVENT_LISTS: usize = 1000;

pub struct Context<'a> {
    /// The file's name, for messages.
    pub place: &'a str,
    pub cpu_id: Option<&'a CpuId>,
    pub request: &'a Request,
    /// Adds the vendors' catalogs and the user's metrics to the built-in tables.
    pub extend: &'a dyn Fn(&Machine, &mut Catalog) -> Result<(), Error>,
}

/// A run for each block, interval and scope.
pub fn analyse(text: &str, context: &Context) -> Result<Vec<Run>, Error> {
    let (mut blocks, skipped) = blocks::read(text);
    blocks.retain(|block| !block.lines.is_empty());
    if blocks.is_empty() {
        let why = "it holds no counts from `perf stat`. perf prints them on stderr, so save them with \
            `perf stat -o FILE`, and without --metric-only";
        let why =
            skipped.first().map_or(why.into(), |first| format!("none of its counts can be read. {first}"));
        return Err(Error::BadFile { place: context.place.into(), why });
    }
    let (readings, reading_of) = readings(&blocks, context)?;
    let mut vetters: BTreeMap<usize, Vetter> = BTreeMap::new();
    let mut runs = Vec::new();
    for (block, reading) in blocks.iter().zip(&reading_of) {
        let counts = readings[*reading].counts(block);
        vetters.entry(block.session).or_default().learn(&counts);
        runs.push(Run { label: block.label.clone(), times: block.times, counts, ..Run::default() });
    }
    for ((run, block), reading) in runs.iter_mut().zip(&blocks).zip(reading_of) {
        vetters[&block.session].vet(&mut run.counts);
        run.figures = readings[reading].figures(&run.counts, run.times);
        run.warnings = readings[reading].warnings.clone();
    }
    drop_foreign_metrics(&mut runs);
    runs[0].warnings.extend(skipped);
    // In newer versions, plain `perf stat` prints the name of the group where its counts would be.
    if text.contains("tma_retiring")
        && text.contains("TopdownL1")
        && !text.contains("topdown-retiring")
        && runs.iter().all(|run| run.trees().is_empty())
    {
        let advice = "perf left out the counts behind its TopdownL1, so there is no tree here; `perf stat -M TopdownL1` prints them.";
        runs[0].warnings.push(advice.into());
    }
    Ok(runs)
}

/// In a file of several runs, `-M` is about those that counted its events.
fn drop_foreign_metrics(runs: &mut [Run]) {
    let is_foreign =
        |figure: &crate::Figure| figure.value.as_ref().is_err_and(|why| why.ends_with(reading::ABSENT));
    let found: BTreeSet<_> = runs
        .iter()
        .flat_map(|run| &run.figures)
        .filter(|figure| !is_foreign(figure))
        .map(|figure| figure.name.clone())
        .collect();
    runs.iter_mut()
        .for_each(|run| run.figures.retain(|figure| !is_foreign(figure) || !found.contains(&figure.name)));
}

/// One for each distinct list of events, and the position of each block's.
fn readings(blocks: &[Block], context: &Context) -> Result<(Vec<Reading>, Vec<usize>), Error> {
    let (mut positions, mut examples, mut reading_of) = (HashMap::new(), Vec::<&Block>::new(), Vec::new());
    let values = |block: &Block| {
        block.lines.iter().filter(|line| line.value.as_ref().is_ok_and(|value| *value > 0.0)).count()
    };
    for block in blocks {
        let names: Vec<_> = block.lines.iter().map(|line| &line.name).collect();
        let position = *positions.entry((names, block.is_on_cpus())).or_insert(examples.len());
        match examples.get_mut(position) {
            Some(example) if values(block) > values(example) => *example = block,
            Some(_) => {}
            None => examples.push(block),
        }
        reading_of.push(position);
    }
    if examples.len() > MOST_EVENT_LISTS {
        let why = format!("its runs have over {MOST_EVENT_LISTS} different lists of events; split it");
        return Err(Error::BadFile { place: context.place.into(), why });
    }
    let named = context.cpu_id.map(|cpu_id| {
        let machine = Machine::typical(cpu_id);
        let catalog = Catalog::builtin(&machine);
        extended(machine, catalog, context)
    });
    let named = named.transpose()?;
    let (mut readings, mut checks) = (Vec::new(), Vec::new());
    for block in examples {
        let (machine, catalog) = match &named {
            Some(named) => with_fallback(block, named, context.request),
            None => {
                let (machine, catalog) = guess::machine(block);
                extended(machine, catalog, context)?
            }
        };
        checks.push(context.request.check(&catalog.cores));
        readings.push(Reading::new(block, &machine, &catalog, context.request));
    }
    match checks.iter().all(Result::is_err).then(|| checks.swap_remove(0)) {
        Some(Err(error)) => Err(error),
        _ => Ok((readings, reading_of)),
    }
}

fn extended(machine: Machine, mut catalog: Catalog, context: &Context) -> Result<(Machine, Catalog), Error> {
    (context.extend)(&machine, &mut catalog)?;
    Ok((machine, catalog))
}

/// A vendor's tree can need more events than perf's default `topdown-*`, which still give level 1 by themselves.
fn with_fallback(block: &Block, named: &(Machine, Catalog), request: &Request) -> (Machine, Catalog) {
    if !block.lines.iter().any(|line| line.name.contains("topdown-")) {
        return named.clone();
    }
    let roots = |(machine, catalog): &(Machine, Catalog)| {
        let figures = Reading::new(block, machine, catalog, request).figures_alone(block);
        figures.iter().filter(|figure| figure.level == 1 && figure.value.is_ok()).count()
    };
    let guessed = guess::machine(block);
    let is_better = request.check(&guessed.1.cores).is_ok() && roots(&guessed) > roots(named);
    if is_better { guessed } else { named.clone() }
}
