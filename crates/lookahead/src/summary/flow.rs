//! Execution counts of blocks, branches and loops.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use iced_x86::Instruction;
use rustc_hash::FxHashMap;
use whyslow_isa::loops::back_edge;
use whyslow_isa::trace::{AccessKind, Block, NO_ACCESS, Trace};
use whyslow_isa::{Descriptions, Flow, x86};

use super::{BasicBlock, Branch, InstructionSummary, Trips};

#[derive(Default)]
pub struct Counts<'a> {
    visited: Vec<Visited<'a>>,
    loops: Vec<TripCounter>,
    /// Indexes into `loops`, by the address of the back edge.
    latches: FxHashMap<u64, usize>,
}

struct Visited<'a> {
    block: &'a Block,
    address: u64,
    executions: u64,
    /// For a string instruction its elements, and for a gather or scatter its active lanes.
    elements: Option<u64>,
    /// The address just behind the block and its direct target, and how often each came next.
    successors: [(u64, u64); 2],
    other_targets: FxHashMap<u64, u64>,
    /// Index into `loops`, which blocks that end in the same latch share.
    latch_of: Option<usize>,
}

impl Visited<'_> {
    /// Adds the bytes that one of its instructions moved.
    fn count_bytes(&self, instruction: u8, summary: &mut InstructionSummary) {
        // The lanes of a gather are all alike, and `elements` has counted them.
        let sites = if self.elements.is_some() && !self.block.is_string { 1 } else { usize::MAX };
        for site in self.block.sites.iter().take(sites).filter(|site| site.instruction == instruction) {
            let bytes = u64::from(site.size) * self.elements.unwrap_or(self.executions);
            summary.bytes_loaded += if site.kind == AccessKind::Store { 0 } else { bytes };
            summary.bytes_stored += if site.kind.writes() { bytes } else { 0 };
        }
    }
}

#[derive(Default)]
struct TripCounter {
    trips: Trips,
    /// The iterations of the visit under way.
    current: u64,
    /// The trace saw that visit begin.
    entered: bool,
}

impl TripCounter {
    fn count(&mut self, repeats: bool) {
        self.current += 1;
        if repeats {
            return;
        }
        let iterations = std::mem::take(&mut self.current);
        if std::mem::replace(&mut self.entered, true) {
            self.trips.visits += 1;
            self.trips.iterations += iterations;
        } else {
            self.trips.longest_partial = iterations;
        }
    }

    fn finish(&self) -> Option<Trips> {
        let trips = Trips { longest_partial: self.trips.longest_partial.max(self.current), ..self.trips };
        (trips.longest_partial > 1 || trips.iterations > trips.visits).then_some(trips)
    }
}

impl<'a> Counts<'a> {
    pub fn of(trace: Trace<'a>) -> Self {
        let mut counts = Self::default();
        let mut slots = vec![u32::MAX; trace.blocks().len()];
        let mut previous: Option<usize> = None;
        for step in trace.steps() {
            if slots[step.index] == u32::MAX {
                slots[step.index] = counts.visited.len() as u32;
                counts.add(step.block);
            }
            let slot = slots[step.index] as usize;
            let visited = &mut counts.visited[slot];
            visited.executions += 1;
            if let Some(elements) = &mut visited.elements {
                let lanes = || step.addresses.iter().filter(|&&address| address != NO_ACCESS).count() as u64;
                *elements += if step.block.is_string { step.elements } else { lanes() };
            }
            let address = visited.address;
            if let Some(previous) = previous.replace(slot) {
                counts.follow(previous, address);
            }
        }
        counts
    }

    fn add(&mut self, block: &'a Block) {
        let last = block.instructions.last();
        let is_latch = |last: &&Instruction| matches!(x86::flow(last), flow @ Flow::Branch(_) if back_edge(last.ip(), flow).is_some());
        let latch_of = last.filter(is_latch).map(|last| {
            *self.latches.entry(last.ip()).or_insert_with(|| {
                self.loops.push(TripCounter::default());
                self.loops.len() - 1
            })
        });
        self.visited.push(Visited {
            block,
            address: block.address(),
            executions: 0,
            elements: (block.is_string || last.is_some_and(Instruction::is_vsib)).then_some(0),
            successors: [(block.end(), 0), (last.map_or(0, Instruction::near_branch_target), 0)],
            other_targets: FxHashMap::default(),
            latch_of,
        });
    }

    fn follow(&mut self, from: usize, to: u64) {
        let from = &mut self.visited[from];
        let taken = to != from.successors[0].0;
        match &mut from.successors[usize::from(taken)] {
            (address, count) if *address == to => *count += 1,
            _ => *from.other_targets.entry(to).or_default() += 1,
        }
        if let Some(index) = from.latch_of {
            self.loops[index].count(taken);
        }
    }

    pub fn instructions(&self) -> u64 {
        self.visited.iter().map(|visited| visited.executions * visited.block.instructions.len() as u64).sum()
    }

    /// Cuts the overlapping blocks of the trace wherever one of them starts or ends.
    pub fn basic_blocks(&self) -> Vec<BasicBlock> {
        let mut places: Vec<(u64, u32, u8)> = Vec::new();
        for (slot, visited) in (0..).zip(&self.visited) {
            let addresses = visited.block.instructions.iter().map(Instruction::ip);
            places.extend(addresses.zip(0..).map(|(address, index)| (address, slot, index)));
        }
        places.sort_unstable();
        let (mut blocks, mut descriptions) = (Vec::<BasicBlock>::new(), Descriptions::default());
        let mut next_address = None;
        for same in places.chunk_by(|one, next| one.0 == next.0) {
            let (address, slot, index) = same[0];
            let instruction = &self.visited[slot as usize].block.instructions[usize::from(index)];
            let (length, description) = (instruction.len() as u8, descriptions.of(instruction));
            let mut summary =
                InstructionSummary { address, length, description, bytes_loaded: 0, bytes_stored: 0 };
            let (mut executions, mut leads) = (0, false);
            for &(_, slot, index) in same {
                let visited = &self.visited[slot as usize];
                visited.count_bytes(index, &mut summary);
                executions += visited.executions;
                leads |= index == 0;
            }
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
        let mut merged: BTreeMap<u64, (Flow, u64, BTreeMap<u64, u64>)> = BTreeMap::new();
        for Visited { block, successors: [(_, fell_through), direct], other_targets, .. } in &self.visited {
            let Some(last) = block.instructions.last() else { continue };
            let flow = x86::flow(last);
            if matches!(flow, Flow::Next | Flow::Trap) {
                continue;
            }
            let (_, not_taken, all_targets) = merged.entry(last.ip()).or_insert((flow, 0, BTreeMap::new()));
            if let Flow::Branch(_) = flow {
                *not_taken += fell_through;
            } else if *fell_through > 0 {
                *all_targets.entry(block.end()).or_default() += fell_through;
            }
            let direct = Some((&direct.0, &direct.1)).filter(|(_, count)| **count > 0);
            for (&target, count) in other_targets.iter().chain(direct) {
                *all_targets.entry(target).or_default() += count;
            }
        }
        let branches = merged.into_iter().map(|(address, (flow, not_taken, targets))| {
            let mut targets: Vec<_> = targets.into_iter().collect();
            targets.sort_by_key(|&(_, count)| Reverse(count));
            let trips = self.latches.get(&address).and_then(|index| self.loops[*index].finish());
            Branch {
                address,
                flow,
                taken: targets.iter().map(|(_, count)| count).sum(),
                not_taken,
                targets,
                trips,
            }
        });
        branches.filter(|branch| branch.taken + branch.not_taken > 0).collect()
    }
}
