//! The code of the hot functions. Its samples are not here: the page adds those up for the time that is chosen.

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};
use whyslow_analysis::{AnnotatedInstruction, Annotation, CallTree, HotLoop, Measure, MeasureKind};
use whyslow_profile::{Profile, StackId};

use super::payload::Payload;
use crate::json::topdown::{Misses, TopDown};
use crate::terminal::{instruction_behaviour, instruction_text};

pub(super) struct Listings<'l, 'a> {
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

    /// By function of the tree.
    pub fn pack(&self, tree: &CallTree<'a>, payload: &mut Payload) -> Json {
        let pack = |(index, annotation): (usize, &Annotation<'a>)| {
            Some((
                tree.find(annotation.module, annotation.name)?.to_string(),
                payload.json(self.listing(index)),
            ))
        };
        self.annotations.iter().enumerate().filter_map(pack).collect()
    }

    fn listing(&self, listing: usize) -> Json {
        let annotation = &self.annotations[listing];
        let all = instructions(annotation);
        let index_of = |address: u64| all.binary_search_by_key(&address, |row| row.address).ok();
        // The file of the hottest line comes first.
        let mut placed: Vec<_> =
            all.iter().filter_map(|row| Some((row.line_share, row.position.as_ref()?.file))).collect();
        placed.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut files = Vec::new();
        placed.into_iter().for_each(|(_, file)| files.extend((!files.contains(&file)).then_some(file)));

        let describe = |(index, instruction): (usize, &&AnnotatedInstruction)| {
            let (position, modelled) = (instruction.position.as_ref(), instruction.modelled.as_ref());
            let recorded = instruction.sampled.branch.as_ref().and_then(|branch| branch.taken);
            let jump =
                instruction.destination.filter(|_| !instruction.text.starts_with("call")).and_then(index_of);
            let file = position.and_then(|position| files.iter().position(|file| *file == position.file));
            let taken = recorded.or(instruction.branch.as_ref().map(|branch| branch.taken));
            let fields: [(&str, Json); 14] = [
                ("address", format!("{:x}", instruction.address).into()),
                ("text", instruction_text(instruction, |target, _| target.into()).into()),
                ("jump", jump.into()),
                ("file", file.into()),
                ("line", position.map(|position| position.line).into()),
                ("runs", instruction.executions.map(|count| count.value as u64).into()),
                ("taken", taken.map(|taken| taken.value as f32).into()),
                ("behaviour", instruction_behaviour(instruction).into()),
                ("mispredicted", modelled.map(|events| events.mispredicts).into()),
                ("misses", modelled.map(|events| json!(Misses::new(&events.misses))).into()),
                ("stall", modelled.map(|events| events.stall_share).into()),
                ("modelledRuns", modelled.and_then(|events| events.executions).into()),
                ("called", self.called.get(&(listing, index)).copied().into()),
                ("waited", self.waited.get(&(listing, index)).copied().into()),
            ];
            // Most are absent, and there are many instructions.
            Json::from_iter(fields.into_iter().filter(|(_, value)| !value.is_null()))
        };
        let hot_loop = |found: &HotLoop| {
            let first = index_of(found.site.address)?;
            let chain = found.chain.iter().map(|(site, opcode, cycles)| {
                json!({"at": index_of(site.address).filter(|_| site.module == annotation.module), "opcode": opcode, "cycles": cycles})
            });
            Some(json!({
                "first": first, "last": loop_end(annotation, found.site.address).and_then(index_of).unwrap_or(first),
                "iterations": found.iterations, "instructions": found.instructions, "cycles": found.cycles,
                "topdown": TopDown::new(&found.breakdown), "ports": found.ports, "chain": Json::from_iter(chain),
            }))
        };
        json!({
            "instructions": Json::from_iter(all.iter().enumerate().map(describe)), "files": files, "notes": annotation.notes,
            "hotLoops": Json::from_iter(annotation.hot_loops.iter().filter_map(hot_loop)),
        })
    }
}

/// The last address of the innermost loop around `address`.
fn loop_end(annotation: &Annotation, address: u64) -> Option<u64> {
    let spans = annotation.listings.iter().flat_map(|listing| {
        let address_of = |index: &usize| listing.instructions[*index].address;
        listing.loops.iter().map(move |found| address_of(found.span.start())..=address_of(found.span.end()))
    });
    spans.filter(|span| span.contains(&address)).map(|span| *span.end()).min()
}
