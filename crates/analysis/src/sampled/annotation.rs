//! What the samples of events say of each instruction of one function.

use rustc_hash::FxHashMap;
use whyslow_profile::FunctionId;

use super::branch_records::BranchRecords;
use super::{Columns, EventFigures, RecordedBranch, SampledAccess, memory};
use crate::Selection;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SampledInstruction<'a> {
    /// Shares are of the function's counts. Empty if it has no samples of any event.
    pub events: EventFigures<'a>,
    pub branch: Option<RecordedBranch<'a>>,
    pub accesses: Vec<SampledAccess<'a>>,
}

/// The function's figures, and those of its instructions by address. `None` if the profile has no samples of events.
pub(crate) fn by_instruction<'a>(
    selection: &Selection<'a>,
    function: FunctionId,
) -> Option<(EventFigures<'a>, FxHashMap<u64, SampledInstruction<'a>>)> {
    let columns = Columns::new(selection)?;
    let is_own = |leaf| selection.function_at(leaf) == function;
    let whole = columns.figures(columns.tally(|pool| is_own(pool.leaf).then_some(())).get(&()));
    let mut instructions = FxHashMap::<u64, SampledInstruction>::default();
    for (address, tally) in columns
        .tally(|pool| is_own(pool.leaf).then(|| selection.profile.locations[pool.leaf as usize].address))
    {
        let mut events = columns.figures(Some(&tally));
        events
            .counts
            .iter_mut()
            .zip(&whole.counts)
            .for_each(|(here, all)| here.share = here.count / all.count.max(1.0));
        instructions.entry(address).or_default().events = events;
    }
    for branch in BranchRecords::new(selection)
        .map(|records| records.branches(Some(function), usize::MAX))
        .unwrap_or_default()
    {
        let address = branch.site.address;
        instructions.entry(address).or_default().branch = Some(branch);
    }
    for access in memory::rows_of(selection, function) {
        instructions.entry(access.site.address).or_default().accesses.push(access);
    }
    Some((whole, instructions))
}
