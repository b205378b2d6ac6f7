//! Where control went: blocks, branches, loops and paths.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use whyslow_profile::{AccessCount, BlockCount, BranchCount, LocationId};

use super::{Ratio, Site, Tally, Traces, detail_ratio};
use crate::estimate::Estimate;

const SHOWN_TARGETS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct BlockRow<'a> {
    pub site: Site<'a>,
    pub length: usize,
    pub executions: Option<Estimate>,
    /// Of all instructions.
    pub share: Ratio,
}

/// Iterations for each visit to a loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trips {
    Mean(Ratio),
    /// Its visits are longer than a trace.
    AtLeast(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct BranchRow<'a> {
    pub site: Site<'a>,
    pub opcode: &'a str,
    pub executions: Option<Estimate>,
    pub taken: Ratio,
    /// Of an indirect branch, commonest first.
    pub targets: Vec<(Site<'a>, Ratio)>,
    /// If it closes a loop.
    pub trips: Option<Trips>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PathRow<'a> {
    /// The start of each straight run on it.
    pub sites: Vec<Site<'a>>,
    pub length: u64,
    pub executions: Option<Estimate>,
    /// Of all instructions.
    pub share: Ratio,
}

#[derive(Default)]
struct BranchTally {
    executions: Tally,
    taken: Tally,
    targets: FxHashMap<LocationId, Tally>,
    visits: Tally,
    iterations: Tally,
    longest_partial: Option<u64>,
}

/// What the traces counted in some code. Each count has the position of its burst, and they are in that order.
#[derive(Default)]
pub(crate) struct Portion<'a> {
    pub(super) blocks: Vec<(usize, &'a BlockCount)>,
    /// Of selected instructions only.
    pub(super) branches: Vec<(usize, &'a BranchCount)>,
    pub(super) accesses: Vec<(usize, &'a AccessCount)>,
    /// Of its selected code, if that has samples.
    pub(super) user_ns: Option<f64>,
}

impl<'a> Traces<'_, 'a> {
    /// The portion of each key that some location has.
    pub(crate) fn portions<K: Hash + Eq>(
        &self,
        key: impl Fn(LocationId) -> Option<K>,
    ) -> FxHashMap<K, Portion<'a>> {
        let (selection, profile) = (self.selection, self.selection.profile);
        let selected = |location: LocationId, operation| {
            let address = profile.locations[location as usize].address;
            key(location).filter(|_| selection.has_instruction(location, address, operation))
        };
        let mut portions = FxHashMap::<K, Portion>::default();
        for (index, burst) in self.each_burst() {
            for count in &burst.blocks {
                let Some(key) = key(profile.blocks[count.block as usize].location) else { continue };
                portions.entry(key).or_default().blocks.push((index, count));
            }
            for branch in &burst.branches {
                let Some(key) = selected(branch.location, branch.operation) else { continue };
                portions.entry(key).or_default().branches.push((index, branch));
            }
            for access in &burst.accesses {
                let Some(key) = selected(access.location, access.operation) else { continue };
                portions.entry(key).or_default().accesses.push((index, access));
            }
        }
        let times = self.user_ns_by(|_, location| key(location).filter(|_| selection.has_location(location)));
        for (key, ns) in times.into_iter().filter_map(|(key, ns)| Some((key?, ns))) {
            portions.entry(key).or_default().user_ns = Some(ns);
        }
        portions
    }

    pub(super) fn whole(&self) -> Portion<'a> {
        self.portions(|_| Some(())).remove(&()).unwrap_or_default()
    }

    /// The executions of each instruction, by module and address.
    fn instruction_tallies(&self, portion: &Portion) -> FxHashMap<(u32, u64), Tally> {
        let profile = self.selection.profile;
        let mut tallies = FxHashMap::<_, Tally>::default();
        for &(index, count) in &portion.blocks {
            let block = &profile.blocks[count.block as usize];
            let module = profile.locations[block.location as usize].module;
            self.instructions_of(block).for_each(|(address, _)| {
                tallies.entry((module, address)).or_default().add(index, count.executions as f64)
            });
        }
        tallies
    }

    /// How often each instruction of one function's portion ran, by address.
    pub(crate) fn executions(&self, portion: &Portion) -> FxHashMap<u64, Estimate> {
        self.instruction_tallies(portion)
            .into_iter()
            .filter_map(|((_, address), tally)| Some((address, self.count(&tally)?)))
            .collect()
    }

    /// Bursts cut code into blocks in different places, so these end wherever any burst began one.
    pub fn blocks(&self, limit: usize) -> Vec<BlockRow<'a>> {
        let profile = self.selection.profile;
        let key = |location: LocationId, address: u64| (profile.locations[location as usize].module, address);
        let start = |location: LocationId| key(location, profile.locations[location as usize].address);
        let starts: rustc_hash::FxHashSet<_> =
            profile.blocks.iter().map(|block| start(block.location)).collect();
        let executions = self.instruction_tallies(&self.whole());
        let mut found = FxHashMap::default();
        for block in &profile.blocks {
            let selected: Vec<_> = (0..)
                .zip(self.instructions_of(block))
                .take_while(|(index, (address, _))| {
                    *index == 0 || !starts.contains(&key(block.location, *address))
                })
                .collect();
            let is_selected = selected.iter().any(|(_, (address, operation))| {
                self.selection.has_instruction(block.location, *address, *operation)
            });
            if let Some(tally) = executions.get(&start(block.location)).filter(|_| is_selected) {
                let instructions = Tally(
                    tally.0.iter().map(|(burst, count)| (*burst, count * selected.len() as f64)).collect(),
                );
                found.insert(block.location, (instructions, selected.len(), tally));
            }
        }
        let all = self.all_instructions();
        let row =
            |(location, (instructions, length, tally)): (LocationId, (Tally, usize, &Tally))| BlockRow {
                site: self.selection.site(location),
                length,
                executions: self.count(tally),
                share: self.share(&instructions, &all),
            };
        self.hottest(found, |(instructions, ..)| instructions, limit).into_iter().map(row).collect()
    }

    pub(crate) fn branches_of(&self, portion: &Portion, limit: usize) -> Vec<BranchRow<'a>> {
        let mut tallies = FxHashMap::<_, BranchTally>::default();
        for &(index, branch) in &portion.branches {
            let tally = tallies.entry((branch.location, branch.operation)).or_default();
            tally.executions.add(index, branch.taken as f64 + branch.not_taken as f64);
            tally.taken.add(index, branch.taken as f64);
            branch.targets.iter().for_each(|target| {
                tally.targets.entry(target.location).or_default().add(index, target.count as f64)
            });
            if let Some(trips) = branch.trips {
                tally.longest_partial = tally.longest_partial.max(Some(trips.longest_partial));
                if trips.visits > 0 {
                    tally.visits.add(index, trips.visits as f64);
                    tally.iterations.add(index, trips.iterations as f64);
                }
            }
        }
        let row = |((location, operation), tally): ((LocationId, u32), BranchTally)| {
            // If most iterations were in visits that a trace cut off, the whole ones are the untypical short ones.
            let are_whole = self.heat(&tally.iterations) * 2.0 > self.heat(&tally.executions);
            let trips = |longest: u64| {
                if are_whole {
                    Trips::Mean(self.ratio(&tally.iterations, &tally.visits))
                } else {
                    Trips::AtLeast(longest)
                }
            };
            let target = |(location, count): (LocationId, Tally)| {
                (self.selection.site(location), self.share(&count, &tally.executions))
            };
            BranchRow {
                site: self.selection.site(location),
                opcode: &self.selection.profile.operations[operation as usize].opcode,
                executions: self.count(&tally.executions),
                taken: self.share(&tally.taken, &tally.executions),
                trips: tally.longest_partial.map(trips),
                targets: self
                    .hottest(tally.targets, |entry| entry, SHOWN_TARGETS)
                    .into_iter()
                    .map(target)
                    .collect(),
            }
        };
        self.hottest(tallies, |tally| &tally.executions, limit).into_iter().map(row).collect()
    }

    /// Those that pass through selected code.
    pub fn paths(&self, limit: usize) -> Vec<PathRow<'a>> {
        let mut tallies = FxHashMap::<(&[LocationId], u64), [Tally; 2]>::default();
        for (index, burst) in self.each_burst() {
            for path in burst
                .paths
                .iter()
                .filter(|path| path.locations.iter().any(|location| self.selection.has_location(*location)))
            {
                let [instructions, executions] =
                    tallies.entry((&path.locations, path.instructions)).or_default();
                executions.add(index, path.executions as f64 * detail_ratio(burst));
                instructions
                    .add(index, path.executions as f64 * detail_ratio(burst) * path.instructions as f64);
            }
        }
        let all = self.all_instructions();
        let row =
            |((locations, length), [instructions, executions]): ((&[LocationId], u64), [Tally; 2])| PathRow {
                sites: locations.iter().map(|location| self.selection.site(*location)).collect(),
                length,
                executions: self.count(&executions),
                share: self.share(&instructions, &all),
            };
        self.hottest(tallies, |[instructions, _]| instructions, limit).into_iter().map(row).collect()
    }
}
