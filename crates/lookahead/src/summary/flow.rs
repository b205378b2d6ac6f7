//! Execution counts of blocks, branches and loops.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use iced_x86::{FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashMap;

use super::{Access, BasicBlock, Branch, BranchKind, InstructionSummary, Loop, describe};
use crate::trace::{AccessKind, Block, Trace};

pub struct Flow<'a> {
    visited: Vec<Visited<'a>>,
    loops: Vec<LoopCounter>,
}

struct Visited<'a> {
    block: &'a Block,
    executions: u64,
    /// How often the next block was the one just behind it, and how often any other.
    fell_through: u64,
    targets: FxHashMap<u64, u64>,
    /// Index into `loops`, which blocks that end in the same latch share.
    latch_of: Option<usize>,
}

struct LoopCounter {
    totals: Loop,
    /// The iterations of the visit under way.
    current: u64,
    /// The trace saw that visit begin.
    entered: bool,
}

impl LoopCounter {
    fn count(&mut self, repeats: bool) {
        self.totals.iterations += 1;
        self.current += 1;
        if !repeats {
            self.end_visit();
        }
    }

    fn end_visit(&mut self) {
        let (totals, trips) = (&mut self.totals, std::mem::take(&mut self.current));
        if std::mem::replace(&mut self.entered, true) {
            totals.visits += 1;
            totals.visit_iterations += trips;
            totals.trips =
                Some(totals.trips.map_or((trips, trips), |(min, max)| (min.min(trips), max.max(trips))));
        } else {
            totals.longest_partial = trips;
        }
    }
}

pub fn branch_kind(instruction: &Instruction) -> Option<BranchKind> {
    match instruction.flow_control() {
        FlowControl::ConditionalBranch => Some(BranchKind::Conditional),
        FlowControl::UnconditionalBranch => Some(BranchKind::Jump),
        FlowControl::IndirectBranch => Some(BranchKind::IndirectJump),
        FlowControl::Call if instruction.mnemonic() != Mnemonic::Syscall => Some(BranchKind::Call),
        FlowControl::IndirectCall => Some(BranchKind::IndirectCall),
        FlowControl::Return => Some(BranchKind::Return),
        _ => None,
    }
}

impl<'a> Flow<'a> {
    pub fn of(trace: Trace<'a>) -> Self {
        let mut flow = Flow { visited: Vec::new(), loops: Vec::new() };
        let mut slots = vec![u32::MAX; trace.blocks().len()];
        let mut latches = FxHashMap::default();
        let mut previous: Option<usize> = None;
        for step in trace.steps() {
            if slots[step.index] == u32::MAX {
                slots[step.index] = flow.visited.len() as u32;
                flow.add(step.block, &mut latches);
            }
            let slot = slots[step.index] as usize;
            flow.visited[slot].executions += 1;
            if let Some(previous) = previous.replace(slot) {
                flow.follow(previous, step.block.address());
            }
        }
        flow
    }

    fn add(&mut self, block: &'a Block, latches: &mut FxHashMap<u64, usize>) {
        let is_latch = |last: &&Instruction| {
            branch_kind(last) == Some(BranchKind::Conditional) && last.near_branch_target() <= last.ip()
        };
        let latch_of = block.instructions.last().filter(is_latch).map(|last| {
            *latches.entry(last.ip()).or_insert_with(|| {
                let (header, latch) = (last.near_branch_target(), last.ip());
                let totals = Loop {
                    header,
                    latch,
                    iterations: 0,
                    visits: 0,
                    visit_iterations: 0,
                    trips: None,
                    longest_partial: 0,
                };
                self.loops.push(LoopCounter { totals, current: 0, entered: false });
                self.loops.len() - 1
            })
        });
        self.visited.push(Visited {
            block,
            executions: 0,
            fell_through: 0,
            targets: FxHashMap::default(),
            latch_of,
        });
    }

    fn follow(&mut self, from: usize, to: u64) {
        let from = &mut self.visited[from];
        let taken = to != from.block.end();
        *if taken { from.targets.entry(to).or_default() } else { &mut from.fell_through } += 1;
        if let Some(index) = from.latch_of {
            self.loops[index].count(taken);
        }
    }

    pub fn instructions(&self) -> u64 {
        self.visited.iter().map(|visited| visited.executions * visited.block.instructions.len() as u64).sum()
    }

    /// Cuts the overlapping blocks of the trace wherever one of them starts or ends.
    pub fn basic_blocks(&self, accesses: &[Access]) -> Vec<BasicBlock> {
        let mut executed: BTreeMap<u64, (&Instruction, u64, bool)> = BTreeMap::new();
        for Visited { block, executions, .. } in &self.visited {
            for (index, instruction) in block.instructions.iter().enumerate() {
                let (_, count, leads) = executed.entry(instruction.ip()).or_insert((instruction, 0, false));
                *count += executions;
                *leads |= index == 0;
            }
        }
        let mut blocks: Vec<BasicBlock> = Vec::new();
        let mut next_address = None;
        for (address, (instruction, executions, leads)) in executed {
            let own = &accesses[accesses.partition_point(|access| access.instruction < address)..];
            let own = own.iter().take_while(|access| access.instruction == address);
            let bytes_unless = |kind| own.clone().filter(|a| a.kind != kind).map(|a| a.bytes).sum();
            let summary = InstructionSummary {
                address,
                length: instruction.len() as u8,
                description: describe(instruction),
                bytes_loaded: bytes_unless(AccessKind::Store),
                bytes_stored: bytes_unless(AccessKind::Load),
            };
            match blocks.last_mut() {
                Some(block) if !leads && next_address == Some(address) && block.executions == executions => {
                    block.instructions.push(summary);
                }
                _ => blocks.push(BasicBlock { address, executions, instructions: vec![summary] }),
            }
            next_address = Some(instruction.next_ip());
        }
        blocks
    }

    pub fn branches(&self) -> Vec<Branch> {
        let mut merged: BTreeMap<u64, (BranchKind, u64, BTreeMap<u64, u64>)> = BTreeMap::new();
        for Visited { block, fell_through, targets, .. } in &self.visited {
            let Some((last, Some(kind))) = block.instructions.last().map(|last| (last, branch_kind(last)))
            else {
                continue;
            };
            let (_, not_taken, all_targets) = merged.entry(last.ip()).or_insert((kind, 0, BTreeMap::new()));
            if kind == BranchKind::Conditional {
                *not_taken += fell_through;
            } else if *fell_through > 0 {
                *all_targets.entry(block.end()).or_default() += fell_through;
            }
            for (&target, count) in targets {
                *all_targets.entry(target).or_default() += count;
            }
        }
        let branches = merged.into_iter().map(|(address, (kind, not_taken, targets))| {
            let mut targets: Vec<_> = targets.into_iter().collect();
            targets.sort_by_key(|&(_, count)| Reverse(count));
            Branch { address, kind, taken: targets.iter().map(|(_, count)| count).sum(), not_taken, targets }
        });
        branches.filter(|branch| branch.taken + branch.not_taken > 0).collect()
    }

    pub fn loops(&self) -> Vec<Loop> {
        let finish = |counter: &LoopCounter| Loop {
            longest_partial: counter.totals.longest_partial.max(counter.current),
            ..counter.totals.clone()
        };
        let repeated = |found: &Loop| found.longest_partial > 1 || found.visit_iterations > found.visits;
        let mut loops: Vec<_> = self.loops.iter().map(finish).filter(repeated).collect();
        loops.sort_by_key(|found| found.latch);
        loops
    }
}
