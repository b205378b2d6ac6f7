//! Branches and blocks, from the latest taken branches that the processor attaches to a sample.
//!
//! Between the target of one record and the source of the next, the code ran straight through. Those runs are the
//! blocks, and the second record's cycle count is the time that one took. A branch inside a run was not taken, which
//! is all that is known of such branches: whether they were predicted is not recorded.

use rustc_hash::FxHashMap;
use whyslow_profile::{EventSample, FunctionId, LocationId, ModuleId, Profile, TakenBranch};

use super::kept_code::KeptCode;
use crate::ratio::observed_share;
use crate::{Ratio, Selection, Site, heaviest_first};

/// Code that seems to run straight for longer was left by a branch that is not in the records.
const LONGEST_RUN_BYTES: u64 = 16 << 10;
/// About how many taken branches could run in the time that one mispredict costs. It only ranks rows.
const MISPREDICT_WEIGHT: u64 = 15;
const SHOWN_TARGETS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordedTotals {
    pub records: u64,
    /// `None` if the processor does not say.
    pub mispredicted: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordedBranch<'a> {
    pub(crate) location: LocationId,
    pub site: Site<'a>,
    pub opcode: Option<String>,
    pub totals: RecordedTotals,
    /// Of the times that it was taken.
    pub mispredict_rate: Option<Ratio>,
    /// `None` unless every kind of branch was recorded.
    pub taken: Option<Ratio>,
    /// Commonest first.
    pub targets: Vec<(Site<'a>, Ratio)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordedBlock<'a> {
    pub site: Site<'a>,
    /// The address of the branch that ends it.
    pub end_address: u64,
    /// In instructions, if its code was kept.
    pub length: Option<u64>,
    pub records: u64,
    /// For one pass, on average.
    pub cycles: Option<f64>,
    /// Of the cycles of all blocks, or of their passes if there are no cycle counts.
    pub share: Ratio,
}

/// Code that ran straight through, and the branch that left it.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub start: LocationId,
    pub end: &'a TakenBranch,
}

/// Whether execution can have gone straight from one place to the other.
pub(super) fn is_straight(profile: &Profile, start: LocationId, end: LocationId) -> bool {
    let [start, end] = [start, end].map(|location| profile.locations[location as usize]);
    start.module == end.module && end.address.wrapping_sub(start.address) < LONGEST_RUN_BYTES
}

/// A sample's runs, oldest first. `None` stands for a gap.
pub(super) fn runs<'a>(
    profile: &'a Profile,
    sample: &'a EventSample,
) -> impl Iterator<Item = Option<Run<'a>>> {
    let has_all = profile.events[sample.event as usize].has_all_branches;
    let retired = sample.branches().iter().filter(move |branch| has_all && !branch.wrong_path);
    let run = |(before, end): (&TakenBranch, &'a TakenBranch)| {
        is_straight(profile, before.to, end.from).then_some(Run { start: before.to, end })
    };
    retired.clone().zip(retired.skip(1)).map(run)
}

/// How often something was recorded, in how many samples, and how long it took.
#[derive(Clone, Copy, Default)]
pub(super) struct Passes {
    pub count: u64,
    pub samples: u64,
    last_sample: usize,
    pub cycles: u64,
    timed: u64,
}

impl Passes {
    /// Samples are added in order. 0 cycles are unknown ones.
    pub fn add(&mut self, sample: usize, cycles: u64) {
        self.samples += u64::from(self.count == 0 || self.last_sample != sample);
        (self.count, self.last_sample) = (self.count + 1, sample);
        (self.cycles, self.timed) = (self.cycles + cycles, self.timed + u64::from(cycles > 0));
    }

    pub fn mean_cycles(&self) -> Option<f64> {
        (self.timed > 0).then(|| self.cycles as f64 / self.timed as f64)
    }

    /// What it counts for among `all`.
    pub fn weight(&self, all: &Self) -> u64 {
        if all.timed > 0 { self.cycles } else { self.count }
    }
}

impl RecordedTotals {
    fn add(&mut self, branch: &TakenBranch) {
        self.records += 1;
        if let Some(is_missed) = branch.mispredicted {
            *self.mispredicted.get_or_insert(0) += u64::from(is_missed);
        }
    }

    /// Of the selected branches. `None` if there are none.
    pub(super) fn of(selection: &Selection) -> Option<Self> {
        let mut totals = Self::default();
        let branches = selection.detailed_samples().flat_map(EventSample::branches);
        branches.filter(|branch| selection.has_location(branch.from)).for_each(|branch| totals.add(branch));
        Some(totals).filter(|totals| totals.records > 0)
    }
}

#[derive(Default)]
struct BranchTally {
    totals: RecordedTotals,
    passes: Passes,
    targets: FxHashMap<LocationId, u64>,
}

pub(super) struct BranchRecords<'s, 'a> {
    selection: &'s Selection<'a>,
    code: KeptCode<'s, 'a>,
    branches: FxHashMap<LocationId, BranchTally>,
    runs: FxHashMap<(LocationId, LocationId), Passes>,
    all_runs: Passes,
}

impl<'s, 'a> BranchRecords<'s, 'a> {
    /// `None` if the selected threads and times have none.
    pub fn new(selection: &'s Selection<'a>) -> Option<Self> {
        let (branches, all_runs) = Default::default();
        let mut records = Self {
            selection,
            code: KeptCode::new(selection),
            branches,
            runs: FxHashMap::default(),
            all_runs,
        };
        for (index, sample) in selection.detailed_samples().enumerate() {
            for branch in sample.branches() {
                let tally = records.branches.entry(branch.from).or_default();
                tally.totals.add(branch);
                tally.passes.add(index, 0);
                *tally.targets.entry(branch.to).or_default() += 1;
            }
            for Run { start, end } in runs(selection.profile, sample).flatten() {
                records.runs.entry((start, end.from)).or_default().add(index, end.cycles.into());
                records.all_runs.add(index, end.cycles.into());
            }
        }
        (!records.branches.is_empty()).then_some(records)
    }

    /// In order of place: how many runs go on past each place where that changes.
    fn runs_through(&self) -> Vec<((ModuleId, u64), u64)> {
        let edges = self.runs.iter().flat_map(|(&(start, end), passes)| {
            [(start, passes.count as i64), (end, -(passes.count as i64))]
        });
        let mut edges: Vec<_> = edges.map(|(location, change)| (self.place(location), change)).collect();
        edges.sort_unstable_by_key(|(place, change)| (*place, -change));
        let mut open = 0u64;
        let sum = |(place, change)| {
            open = open.saturating_add_signed(change);
            (place, open)
        };
        edges.into_iter().map(sum).collect()
    }

    fn place(&self, location: LocationId) -> (ModuleId, u64) {
        let location = self.selection.profile.locations[location as usize];
        (location.module, location.address)
    }

    /// Those of `function`, or of any. The costliest come first.
    pub fn branches(&self, function: Option<FunctionId>, limit: usize) -> Vec<RecordedBranch<'a>> {
        let (through, mut ended) = (self.runs_through(), FxHashMap::<LocationId, u64>::default());
        self.runs.iter().for_each(|((_, end), passes)| *ended.entry(*end).or_default() += passes.count);
        let is_wanted = |location: LocationId| {
            function.is_none_or(|function| self.selection.function_at(location) == function)
                && self.code.is_selected_branch(location)
        };
        let cost =
            |totals: RecordedTotals| totals.records + MISPREDICT_WEIGHT * totals.mispredicted.unwrap_or(0);
        let wanted = self.branches.iter().filter(|(location, _)| is_wanted(**location));
        let row = |(location, _): (LocationId, u64)| {
            let BranchTally { totals, passes, targets } = &self.branches[&location];
            let of_records = |part: u64| observed_share(part, totals.records, passes.samples);
            let before = &through[..through.partition_point(|(place, _)| *place <= self.place(location))];
            let not_taken = before.last().map_or(0, |(_, open)| *open);
            let targets = heaviest_first(targets.clone()).into_iter().take(SHOWN_TARGETS);
            RecordedBranch {
                location,
                site: self.selection.site(location),
                opcode: self.code.opcode(location),
                totals: *totals,
                mispredict_rate: totals.mispredicted.map(of_records),
                taken: ended
                    .get(&location)
                    .map(|taken| observed_share(*taken, taken + not_taken, passes.samples)),
                targets: targets
                    .map(|(target, count)| (self.selection.site(target), of_records(count)))
                    .collect(),
            }
        };
        heaviest_first(wanted.map(|(location, tally)| (*location, cost(tally.totals))))
            .into_iter()
            .take(limit)
            .map(row)
            .collect()
    }

    /// `None` if only some kinds of branch were recorded.
    pub fn blocks(&self, limit: usize) -> Option<Vec<RecordedBlock<'a>>> {
        let all = Some(&self.all_runs).filter(|all| all.count > 0)?;
        let wanted = self.runs.iter().filter(|((start, end), _)| {
            self.code.is_selected_branch(*end) || self.code.is_selected(*start, Vec::new)
        });
        let row = |((start, end), weight): ((LocationId, LocationId), u64)| {
            let passes = &self.runs[&(start, end)];
            RecordedBlock {
                site: self.selection.site(start),
                end_address: self.place(end).1,
                length: self.code.length(start, end),
                records: passes.count,
                cycles: passes.mean_cycles(),
                share: observed_share(weight, all.weight(all), all.samples),
            }
        };
        Some(
            heaviest_first(wanted.map(|(run, passes)| (*run, passes.weight(all))))
                .into_iter()
                .take(limit)
                .map(row)
                .collect(),
        )
    }
}
