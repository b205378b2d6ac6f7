//! The model's columns: a group's division, with each limit shared among the instructions that were waited for.
//!
//! Nearly every stall shows as time in the code that causes it. A mispredict does not: the core stands still at the
//! branch's target, which may be after a loop or in a callee. So code with more bad speculation than its own branches
//! account for gives the rest to those branches, in its function or its caller, that have too little.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use whyslow_profile::{FunctionId, Limit};

use super::cells::{Column, Table};
use crate::traces::modelling::{
    Division, Group, InstructionStalls, LEVELS, MISPREDICTS, Modelling, is_in_replay, sum_of,
};
use crate::weights::{fraction, sums};
use crate::{Node, Source};

/// Where the model explains less than one part in this many of some code's time, it says little about the rest.
const MOST_STRETCH: f64 = 3.0;
/// How many times as many scattered misses as streamed ones leave a stream no room.
const CROWDING: f64 = 4.0;
/// A smaller shortfall of branches is within the noise.
const LEAST_SHORTFALL: f64 = 0.1;

/// A group's code in one function.
pub(super) type Code = (FunctionId, Group);

pub(super) struct ModelColumns<'m> {
    divisions: &'m BTreeMap<Group, Division>,
    instructions: BTreeMap<Code, Vec<&'m InstructionStalls>>,
    /// The cycles of bad speculation that show in some code, and those that its branches cause.
    suffered: BTreeMap<Code, f64>,
    caused: BTreeMap<Code, f64>,
    lacking_branches: FxHashSet<Code>,
}

fn get(amounts: &BTreeMap<Code, f64>, code: &Code) -> f64 {
    amounts.get(code).copied().unwrap_or(0.0)
}

impl<'m> ModelColumns<'m> {
    pub fn new(modelling: &'m Modelling, cpu_ns: &BTreeMap<Code, f64>) -> Self {
        let mut instructions = BTreeMap::<_, Vec<_>>::new();
        for instruction in modelling.instructions.values() {
            instructions
                .entry((instruction.function, modelling.group_at(instruction.location)))
                .or_default()
                .push(&**instruction);
        }
        let by_group = sums(cpu_ns.iter().map(|((_, group), ns)| (*group, *ns)));
        let suffered = sums(cpu_ns.iter().filter_map(|(code @ (_, group), ns)| {
            let cycles = sum_of(&modelling.divisions.get(group)?.cycles, &MISPREDICTS);
            Some((*code, cycles * fraction(*ns, by_group[group])))
        }));
        let mut caused = sums(instructions.iter().flat_map(|(code, all)| {
            all.iter().map(|instruction| (*code, sum_of(&instruction.cycles, &MISPREDICTS)))
        }));
        // The critical path leaves out the wait for a branch's inputs, which is lost as well.
        let scale = suffered.values().sum::<f64>() / caused.values().sum::<f64>().max(f64::MIN_POSITIVE);
        caused.values_mut().filter(|cycles| **cycles > 0.0).for_each(|cycles| *cycles *= scale);
        let lacking =
            suffered.iter().filter(|(code, cycles)| get(&caused, code) < (1.0 - LEAST_SHORTFALL) * **cycles);
        let lacking_branches = lacking.map(|(code, _)| *code).collect();
        Self { divisions: &modelling.divisions, instructions, suffered, caused, lacking_branches }
    }

    /// Whether its columns depend on its caller.
    pub fn lacks_branches(&self, code: &Code) -> bool {
        self.lacking_branches.contains(code)
    }

    fn instructions_in(&self, code: &Code) -> impl Iterator<Item = &'m InstructionStalls> {
        self.instructions.get(code).into_iter().flatten().copied()
    }

    /// Each piece of code whose branches are to blame, with its weight.
    fn branches_for(&self, code: &Code, caller: Option<FunctionId>) -> Vec<(Code, f64)> {
        let functions = [Some(code.0), caller.filter(|caller| *caller != code.0)].into_iter().flatten();
        let first = Group { function: None, hot_loop: None };
        let near = functions.flat_map(|function| {
            self.caused.range((function, first)..).take_while(move |(other, _)| other.0 == function)
        });
        let spare = near.map(|(other, cycles)| (*other, cycles - get(&self.suffered, other)));
        let mut spare: Vec<_> =
            spare.filter(|(_, cycles)| *cycles > 0.0 && self.lacks_branches(code)).collect();
        let taken = fraction(
            get(&self.suffered, code) - get(&self.caused, code),
            spare.iter().map(|(_, cycles)| cycles).sum(),
        );
        spare.iter_mut().for_each(|(_, cycles)| *cycles *= taken);
        spare.push((*code, get(&self.caused, code)));
        spare
    }

    pub fn columns(&self, code: &Code, caller: Option<FunctionId>) -> Vec<Column> {
        let Some(division) = self.divisions.get(&code.1) else { return Vec::new() };
        let share_of =
            |limits: &[Limit]| fraction(sum_of(&division.ns, limits), division.breakdown.total_ns());
        let far_misses = |is_prefetched: bool| -> f64 {
            let alike =
                self.instructions_in(code).filter(|access| access.misses.is_prefetched() == is_prefetched);
            alike.map(|access| access.misses.l3 + access.misses.dram).sum()
        };
        // A thin stream waits only because the scattered misses beside it have taken all the room for misses.
        let is_crowded = far_misses(false) > CROWDING * far_misses(true);
        let mut columns = Vec::new();
        for limit in
            Limit::all().filter(|limit| !MISPREDICTS.contains(limit) && division.ns[*limit as usize] > 0.0)
        {
            // Measured time moves misses from one level to another.
            let alike = if LEVELS.contains(&limit) { &LEVELS[..] } else { &[limit] };
            let is_victim = |access: &InstructionStalls| {
                is_crowded && LEVELS.contains(&limit) && access.misses.is_prefetched()
            };
            let waited_for = || {
                self.instructions_in(code)
                    .filter(|instruction| sum_of(&instruction.cycles, alike) > 0.0 && !is_victim(instruction))
            };
            let cycles: f64 = waited_for().map(|instruction| sum_of(&instruction.cycles, alike)).sum();
            // The critical path has cycles in which the core also retires, and the division does not.
            let stalled = fraction(sum_of(&division.cycles, alike), cycles);
            let at_level = |instruction: &InstructionStalls| {
                let counts = [instruction.misses.l2, instruction.misses.l3, instruction.misses.dram];
                let level = LEVELS.iter().position(|level| *level == limit);
                // A little of each level is anyone's, since an instruction also waits for lines that others missed.
                sum_of(&instruction.cycles, alike)
                    * level.map_or(1.0, |level| fraction(counts[level], instruction.misses.all()) + 0.01)
            };
            let (whole, all) = (
                Column::of_limit(limit, share_of(&[limit]), Source::Model),
                waited_for().map(at_level).sum(),
            );
            columns.extend(waited_for().map(|instruction| Column {
                share: whole.share * fraction(at_level(instruction), all),
                instruction: Some(instruction.location),
                saving: fraction(
                    sum_of(&instruction.saved, alike),
                    stalled * sum_of(&instruction.cycles, alike),
                ),
                ..whole
            }));
            // Code that is too large is slow all over, at no instruction that a burst would keep.
            let saving = f64::from(matches!(limit, Limit::CodeMiss | Limit::Decoder));
            columns.extend((cycles <= 0.0).then_some(Column { saving, ..whole }));
        }

        let (branches, share) = (self.branches_for(code, caller), share_of(&MISPREDICTS));
        let all: f64 = branches.iter().map(|(_, weight)| weight).sum();
        for (other, weight) in &branches {
            let cycles: f64 =
                self.instructions_in(other).map(|branch| sum_of(&branch.cycles, &MISPREDICTS)).sum();
            for (branch, limit) in
                self.instructions_in(other).flat_map(|branch| MISPREDICTS.map(|limit| (branch, limit)))
            {
                let own_cycles = branch.cycles[limit as usize];
                columns.extend((own_cycles > 0.0).then(|| Column {
                    instruction: Some(branch.location),
                    is_in_caller: other.0 != code.0,
                    saving: fraction(branch.saved[limit as usize], own_cycles),
                    ..Column::of_limit(
                        limit,
                        share * fraction(*weight, all) * own_cycles / cycles,
                        Source::Model,
                    )
                }));
            }
        }
        columns.extend((all <= 0.0).then(|| Column::of_node(Node::BadSpeculation, share, Source::Model)));
        for column in &mut columns {
            column.is_replayed = division.is_replayed && column.limit.is_some_and(is_in_replay)
                || division.has_replayed_mispredicts && column.is_any_of(&MISPREDICTS);
        }
        columns
    }
}

/// Shares a table's unexplained time among the model's columns. The timing of a few bursts is far noisier than the
/// samples, and this keeps that noise out of a column's size.
///
/// A model that `is_slower` than the code has stalls enough for all that does not retire. One that is faster may have
/// missed a cause, so its columns only keep their proportions.
pub(super) fn spread_unexplained(table: &mut Table, is_slower: bool) {
    let grows =
        |column: &Column| column.source == Source::Model && !(is_slower && column.node == Node::Retiring);
    let stretch = 1.0 + table.share_of(|column| column.node == Node::Unexplained) / table.share_of(grows);
    let stretch = if is_slower { stretch } else { stretch.min(MOST_STRETCH) };
    for column in table.columns.iter_mut().filter(|column| grows(column)) {
        (column.share, column.unexplained) = (column.share * stretch, 1.0 - 1.0 / stretch);
    }
    table.settle();
}
