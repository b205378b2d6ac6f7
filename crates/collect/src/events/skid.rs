//! Finds the instruction that ran just before another.
//!
//! Intel's older precise events record the state after the instruction that caused them. That is the next one in the
//! code, or the target if it was a taken branch. Branch records say which. Without them the function's code must: a
//! sample moves back only if just one instruction that can cause its event leads to it.

use rustc_hash::FxHashMap;
use whyslow_isa::Flow;
use whyslow_profile::{EventRole, LocationId, TakenBranch};

use super::Raw;
use crate::stacks::{Backing, Recorder};

/// What is known of the instruction that is looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Cause {
    Branch,
    NoBranch,
    NotTaken,
    Anything,
}

#[derive(Default)]
pub(super) struct SkidCorrector {
    known: FxHashMap<(LocationId, Cause), Option<LocationId>>,
}

impl SkidCorrector {
    /// `last_branch` is the latest taken branch, if all were recorded.
    pub fn cause(
        &mut self,
        raw: &Raw,
        role: EventRole,
        sampled: LocationId,
        last_branch: Option<&TakenBranch>,
        recorder: &mut Recorder,
    ) -> Option<LocationId> {
        let cause = match (last_branch, role) {
            (Some(branch), _) if branch.to == sampled => {
                // Across a call or a return the rest of the stack would not fit it.
                let flows = flows_at(raw, recorder)?;
                let from = recorder.interner.location(branch.from);
                let is_own = from.module == recorder.interner.location(sampled).module;
                return (is_own && flows.iter().any(|(address, _)| *address == from.address))
                    .then_some(branch.from);
            }
            (Some(_), _) => Cause::NotTaken,
            (None, EventRole::Branches | EventRole::BranchMisses) => Cause::Branch,
            (
                None,
                EventRole::CacheMisses | EventRole::L1Loads | EventRole::L1LoadMisses | EventRole::TlbMisses,
            ) => Cause::NoBranch,
            (None, _) if raw.sample.access().is_some() => Cause::NoBranch,
            (None, _) => Cause::Anything,
        };
        *self.known.entry((sampled, cause)).or_insert_with(|| {
            let location = recorder.interner.location(sampled);
            let address = only_predecessor(&flows_at(raw, recorder)?, location.address, cause)?;
            Some(recorder.interner.in_binary(location.module, address))
        })
    }
}

fn flows_at(raw: &Raw, recorder: &mut Recorder) -> Option<Vec<(u64, Flow)>> {
    match recorder.tasks.process(raw.pid, &mut recorder.interner).space.backing(raw.sample.ip)? {
        Backing::Binary { tables, bias, .. } => tables.function_flows(raw.sample.ip.wrapping_sub(*bias)),
        _ => None,
    }
}

fn only_predecessor(flows: &[(u64, Flow)], address: u64, cause: Cause) -> Option<u64> {
    let position = flows.iter().position(|(start, _)| *start == address)?;
    // A function's first instruction follows some call, and the one after a call follows some return.
    let (before, flow) = flows[position.checked_sub(1)?];
    let falls_through = match flow {
        Flow::Call(_) => return None,
        Flow::Next | Flow::IndirectCall => cause != Cause::Branch,
        Flow::Branch(_) => cause != Cause::NoBranch,
        Flow::Jump(_) | Flow::IndirectJump | Flow::Return | Flow::Trap => false,
    };
    let may_be_taken = matches!(cause, Cause::Branch | Cause::Anything);
    let jumps = flows
        .iter()
        .filter(|(_, flow)| may_be_taken && (flow.target() == Some(address) || *flow == Flow::IndirectJump));
    let mut candidates = jumps.map(|(jump, _)| *jump).chain(falls_through.then_some(before));
    candidates.next().filter(|_| candidates.next().is_none())
}

#[test]
fn a_sample_moves_back_only_if_one_instruction_can_have_caused_it() {
    use Flow::*;
    // 1 to 4 are a loop, in which 2 may skip 3.
    let flows: Vec<_> = (0..).zip([Next, Next, Branch(4), Next, Branch(1), Call(99), Return]).collect();
    let check = |address: u64, expected: [Option<u64>; 4]| {
        let causes = [Cause::Branch, Cause::NoBranch, Cause::NotTaken, Cause::Anything];
        assert_eq!(causes.map(|cause| only_predecessor(&flows, address, cause)), expected, "at {address}");
    };
    check(0, [None; 4]);
    check(1, [Some(4), Some(0), Some(0), None]);
    check(2, [None, Some(1), Some(1), Some(1)]);
    check(3, [Some(2), None, Some(2), Some(2)]);
    check(4, [Some(2), Some(3), Some(3), None]);
    check(6, [None; 4]);
}
