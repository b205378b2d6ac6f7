//! The code of the hot functions. Its samples are not here: the page adds those up for the time that is chosen.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde_json::json;
use whyslow_analysis::{
    self as analysis, AnnotatedInstruction, Annotation, CallTree, Measure, MeasureKind, Site,
};
use whyslow_profile::{Profile, StackId};

use super::payload::{Payload, Section};
use crate::json::topdown::{Misses, TopDown};
use crate::terminal::{instruction_behaviour, instruction_text};
use crate::views::list;

/// By function of the tree, the instructions of it that some stack has.
type Inlined = BTreeMap<u32, BTreeSet<usize>>;

pub(crate) struct Listings<'l, 'a> {
    profile: &'a Profile,
    annotations: &'l [Annotation<'a>],
    /// By location: its annotation, and its instruction in that.
    places: Vec<Option<(usize, usize)>>,
    /// By the same: the share of the first measure, and the nanoseconds of waiting, in what it calls.
    called: FxHashMap<(usize, usize), f64>,
    waited: FxHashMap<(usize, usize), f64>,
}

fn instructions<'l, 'a>(annotation: &'l Annotation<'a>) -> Vec<&'l AnnotatedInstruction<'a>> {
    annotation.listings.iter().flat_map(|listing| &listing.instructions).collect()
}

impl<'l, 'a> Listings<'l, 'a> {
    pub fn new(profile: &'a Profile, annotations: &'l [Annotation<'a>], measures: &[Measure]) -> Self {
        let by_name: FxHashMap<_, _> = (0..)
            .zip(annotations)
            .map(|(index, annotation)| {
                ((annotation.module, annotation.name), (index, instructions(annotation)))
            })
            .collect();
        let place = |(location, frames): (&whyslow_profile::Location, &Vec<whyslow_profile::Frame>)| {
            let function = &profile.functions[frames.last()?.function as usize];
            let (index, listing) =
                by_name.get(&(&*profile.modules[function.module as usize].name, &*function.name))?;
            // A caller's location lies inside its call instruction.
            Some((*index, listing.partition_point(|row| row.address <= location.address).checked_sub(1)?))
        };
        let places: Vec<_> = profile.locations.iter().zip(&profile.frames).map(place).collect();
        let by_call = |measure: &Measure, unit: u64| {
            let mut sums = FxHashMap::default();
            for (location, amount) in measure.by_call(profile) {
                if let Some(place) = places[location as usize] {
                    *sums.entry(place).or_default() += amount as f64 / unit as f64;
                }
            }
            sums
        };
        let waiting = measures.iter().find(|measure| measure.kind == MeasureKind::Waiting);
        let called = by_call(&measures[0], measures[0].total());
        let waited = waiting.map(|waiting| by_call(waiting, 1)).unwrap_or_default();
        Self { profile, annotations, places, called, waited }
    }

    /// One more than the place of a stack's innermost instruction in its listing; 0 if it is in none.
    pub fn spot(&self, stack: StackId) -> u64 {
        let place = self.profile.stack(stack).next().and_then(|leaf| self.places[leaf as usize]);
        place.map_or(0, |(_, instruction)| instruction as u64 + 1)
    }

    /// For each annotation.
    fn inlined(&self, tree: &CallTree<'a>) -> Vec<Inlined> {
        let mut all = vec![Inlined::new(); self.annotations.len()];
        for (place, frames) in self.places.iter().zip(&self.profile.frames) {
            let Some((index, instruction)) = *place else { continue };
            let names = frames
                .iter()
                .rev()
                .skip(1)
                .map(|frame| &self.profile.functions[frame.function as usize].name);
            for function in names.filter_map(|name| tree.find(self.annotations[index].module, name)) {
                all[index].entry(function).or_default().insert(instruction);
            }
        }
        all
    }

    /// By function of the tree.
    pub fn pack(&self, tree: &CallTree<'a>, payload: &mut Payload) -> BTreeMap<String, Section> {
        let mut inlined = self.inlined(tree);
        let pack = |(index, annotation): (usize, &Annotation<'a>)| {
            let function = tree.find(annotation.module, annotation.name)?;
            Some((
                function.to_string(),
                payload.json(json!(Listing::new(self, index, std::mem::take(&mut inlined[index])))),
            ))
        };
        self.annotations.iter().enumerate().filter_map(pack).collect()
    }
}

views! {
    #[serde(rename_all = "camelCase")]
    struct Listing<'a>(listings: &Listings<'a, '_>, index: usize, inlined: Inlined) {
        let annotation = &listings.annotations[index];
        let all = instructions(annotation);
        let files = files(&all);
        instructions: Vec<Instruction> =
            list(0..all.len(), |at| Instruction::new(listings, (index, at), &all, &files)),
        files: Vec<&'a str> = files,
        inlined: Inlined = inlined,
        notes: &'a [String] = &annotation.notes,
        hot_loops: Vec<HotLoop<'a>> = annotation.hot_loops.iter()
            .filter_map(|found| Some(HotLoop::new(found, index_of(&all, found.site.address)?, annotation, &all)))
            .collect(),
    }

    #[serde(rename_all = "camelCase")]
    struct Instruction(listings: &Listings, place: (usize, usize), all: &[&AnnotatedInstruction], files: &[&str]) {
        let row = all[place.1];
        let (position, modelled) = (row.position.as_ref(), row.modelled.as_ref());
        let recorded = row.sampled.branch.as_ref().and_then(|branch| branch.taken);
        address: String = format!("{:x}", row.address),
        text: String = instruction_text(row, |target, _| target.into()),
        jump?: usize = row.destination.filter(|_| !row.text.starts_with("call")).and_then(|to| index_of(all, to)),
        file?: usize = position.and_then(|position| files.iter().position(|file| *file == position.file)),
        line?: u32 = position.map(|position| position.line),
        runs?: u64 = row.executions.map(|count| count.value as u64),
        taken?: f32 = recorded.or(row.branch.as_ref().map(|branch| branch.taken)).map(|taken| taken.value as f32),
        behaviour?: String = instruction_behaviour(row),
        // The model's rates are for one execution, over `modelled_runs`.
        mispredicted?: f64 = modelled.map(|events| events.mispredicts),
        misses?: Misses = modelled.map(|events| Misses::new(&events.misses)),
        stall?: f64 = modelled.map(|events| events.stall_share),
        modelled_runs?: f64 = modelled.and_then(|events| events.executions),
        called?: f64 = listings.called.get(&place).copied(),
        waited?: f64 = listings.waited.get(&place).copied(),
    }

    struct HotLoop<'a>(
        found: &'a analysis::HotLoop, first: usize, annotation: &Annotation, all: &[&AnnotatedInstruction]
    ) {
        let place = |site: &Site| index_of(all, site.address).filter(|_| site.module == annotation.module);
        first: usize = first,
        last: usize = loop_end(annotation, found.site.address).and_then(|end| index_of(all, end)).unwrap_or(first),
        iterations: Option<f64> = found.iterations,
        instructions: f64 = found.instructions,
        cycles: f64 = found.cycles,
        topdown: TopDown<'a> = TopDown::new(&found.breakdown),
        ports: &'a [(&'a str, f64)] = &found.ports,
        chain: Vec<ChainLink<'a>> = list(&found.chain, |link| ChainLink::new(place(&link.0), link.1, link.2)),
    }

    struct ChainLink<'a>(at: Option<usize>, opcode: &'a str, cycles: f64) {
        at: Option<usize> = at,
        opcode: &'a str = opcode,
        cycles: f64 = cycles,
    }
}

fn index_of(all: &[&AnnotatedInstruction], address: u64) -> Option<usize> {
    all.binary_search_by_key(&address, |row| row.address).ok()
}

/// That of the hottest line comes first.
fn files<'a>(all: &[&AnnotatedInstruction<'a>]) -> Vec<&'a str> {
    let mut placed: Vec<_> =
        all.iter().filter_map(|row| Some((row.line_share, row.position.as_ref()?.file))).collect();
    placed.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut files = Vec::new();
    placed.into_iter().for_each(|(_, file)| files.extend((!files.contains(&file)).then_some(file)));
    files
}

/// The last address of the innermost loop around `address`.
fn loop_end(annotation: &Annotation, address: u64) -> Option<u64> {
    let spans = annotation.listings.iter().flat_map(|listing| {
        let address_of = |index: &usize| listing.instructions[*index].address;
        listing.loops.iter().map(move |found| address_of(found.span.start())..=address_of(found.span.end()))
    });
    spans.filter(|span| span.contains(&address)).map(|span| *span.end()).min()
}
