//! Paths through the code, from branch records: the hottest, or those that led to the samples of a miss.

use rustc_hash::FxHashMap;
use whyslow_profile::{Event, EventRole, EventSample, LocationId, Profile};

use super::branch_records::{Passes, Run, is_straight, runs};
use super::kept_code::KeptCode;
use crate::ratio::observed_share;
use crate::{Ratio, Selection, Site, heaviest_first};

/// A longer path is cut, since no processor's records would often hold all of it.
const LONGEST_PATH: usize = 8;
/// How many runs before a sample's own are told apart.
const RUNS_BEFORE_SAMPLE: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct RecordedPath<'a> {
    /// The start of each straight run on it; and last the sampled instruction, if it led to one.
    pub sites: Vec<Site<'a>>,
    /// In instructions, if all its code was kept.
    pub length: Option<u64>,
    pub records: u64,
    /// For one pass, on average.
    pub cycles: Option<f64>,
    /// Of the samples, if it led to them. Else of the cycles of all paths, or without those of their passes.
    pub share: Ratio,
}

/// The first and last instruction of each run.
type Path = Vec<(LocationId, LocationId)>;

#[derive(Default)]
struct Paths {
    each: FxHashMap<Path, Passes>,
    all: Passes,
}

impl Paths {
    fn add(&mut self, path: &Path, sample: usize, cycles: u64) {
        match self.each.get_mut(path) {
            Some(passes) => passes.add(sample, cycles),
            None => self.each.entry(path.clone()).or_default().add(sample, cycles),
        }
        self.all.add(sample, cycles);
    }

    /// A path ends at a branch back. Those that the two ends of the records cut off are left out.
    fn add_whole(&mut self, profile: &Profile, sample: &EventSample, index: usize) {
        let (mut path, mut cycles, mut has_start) = (Path::new(), 0, false);
        for run in runs(profile, sample) {
            let Some(Run { start, end }) = run else {
                (path, cycles, has_start) = (Path::new(), 0, false);
                continue;
            };
            path.push((start, end.from));
            cycles += u64::from(end.cycles);
            let function =
                |location: LocationId| profile.frames[location as usize].last().map(|frame| frame.function);
            let is_unnamed = function(end.to).is_some_and(|id| profile.functions[id as usize].unnamed);
            let goes_back = is_straight(profile, end.to, end.from)
                && (is_unnamed || function(end.to) == function(end.from));
            if goes_back || path.len() == LONGEST_PATH {
                if has_start {
                    self.add(&path, index, cycles);
                }
                path.clear();
                (cycles, has_start) = (0, true);
            }
        }
    }

    fn add_leading_to(&mut self, leaf: LocationId, profile: &Profile, sample: &EventSample, index: usize) {
        let all: Vec<_> = runs(profile, sample).collect();
        let mut path: Path = all
            .iter()
            .rev()
            .map_while(|run| run.map(|run| (run.start, run.end.from)))
            .take(RUNS_BEFORE_SAMPLE)
            .collect();
        path.reverse();
        // The sampled instruction is the last branch itself, or comes after it, or the records ran on past it.
        match sample.branches().last() {
            Some(last) if last.from == leaf => {}
            Some(last) if is_straight(profile, last.to, leaf) => path.push((last.to, leaf)),
            _ => return,
        }
        if !path.is_empty() {
            self.add(&path, index, 0);
        }
    }
}

/// Whether a sample of it marks one instruction as the trouble.
fn is_miss(event: &Event, sample: &EventSample) -> bool {
    use EventRole::*;
    matches!(event.role(), BranchMisses | CacheMisses | L1LoadMisses | TlbMisses | CodeMisses)
        || (event.role() == Other && sample.access().is_some())
}

/// The paths, and the event that they lead to if they are those of its samples.
pub(super) fn view<'a>(
    selection: &Selection<'a>,
    limit: usize,
) -> Option<(Vec<RecordedPath<'a>>, Option<&'a str>)> {
    let profile = selection.profile;
    let event_of = |sample: &EventSample| &profile.events[sample.event as usize];
    let samples = || {
        selection
            .detailed_samples()
            .filter(|sample| !sample.branches().is_empty() && event_of(sample).has_all_branches)
    };
    // Records that misses triggered show what comes before a miss, and not what is hot.
    let first = samples().next()?;
    let miss = samples().all(|sample| is_miss(event_of(sample), sample)).then(|| event_of(first));
    let mut paths = Paths::default();
    for (index, sample) in samples().enumerate() {
        match (miss, selection.leaf(sample)) {
            (Some(miss), Some(leaf)) if sample.event == miss.id => {
                paths.add_leading_to(leaf, profile, sample, index)
            }
            (None, _) if !is_miss(event_of(sample), sample) => paths.add_whole(profile, sample, index),
            _ => {}
        }
    }
    let (code, Paths { each, all }) = (KeptCode::new(selection), &paths);
    let wanted = each.iter().filter(|(path, _)| {
        path.iter().any(|(start, end)| selection.has_location(*start) || selection.has_location(*end))
    });
    let row = |(path, weight): (&Path, u64)| {
        let sampled = path.last().filter(|(start, end)| miss.is_some() && start != end).map(|(_, end)| *end);
        RecordedPath {
            sites: path
                .iter()
                .map(|(start, _)| *start)
                .chain(sampled)
                .map(|location| selection.site(location))
                .collect(),
            length: path.iter().map(|(start, end)| code.length(*start, *end)).sum(),
            records: each[path].count,
            cycles: each[path].mean_cycles(),
            share: observed_share(weight, all.weight(all), all.samples),
        }
    };
    let rows = heaviest_first(wanted.map(|(path, passes)| (path, passes.weight(all))))
        .into_iter()
        .take(limit)
        .map(row);
    Some((rows.collect(), miss.map(|event| event.name.as_str())))
}
