//! Condenses a trace into counts. A summary holds addresses and mnemonics, and nothing that memory held.

mod accesses;
mod flow;
mod paths;

use std::ops::Range;

use whyslow_isa::trace::{AccessKind, Trace};

use whyslow_isa::{Description, Flow};

pub const LINE_BYTES: u64 = 64;
/// Paths and accesses cost several times as much to summarize as to trace, so they come from this many
/// instructions at the start of a trace.
const DETAILED_INSTRUCTIONS: u64 = 400_000;

/// Counts are of the trace alone. Each burst stands for the same user time, so before adding bursts up,
/// weigh one by its rate over its `instructions`, or over `detailed_instructions` for paths and accesses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub instructions: u64,
    /// The start of the trace that `paths` and `accesses` cover.
    pub detailed_instructions: u64,
    /// By address.
    pub blocks: Vec<BasicBlock>,
    /// By address.
    pub branches: Vec<Branch>,
    /// The one with the most instructions first.
    pub paths: Vec<Path>,
    /// By `instruction`.
    pub accesses: Vec<Access>,
}

/// Instructions that always ran together. Another burst may see more ways in, and cut it finer.
#[derive(Clone, Debug, PartialEq)]
pub struct BasicBlock {
    pub address: u64,
    pub executions: u64,
    pub instructions: Vec<InstructionSummary>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InstructionSummary {
    pub address: u64,
    pub length: u8,
    pub description: Description,
    /// Over all executions.
    pub bytes_loaded: u64,
    pub bytes_stored: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    pub address: u64,
    pub flow: Flow,
    pub taken: u64,
    pub not_taken: u64,
    /// Where it went when taken, and how often; the commonest first.
    pub targets: Vec<(u64, u64)>,
    /// If it is a conditional back edge, and its loop repeated.
    pub trips: Option<Trips>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Trips {
    /// The visits to a loop that the trace saw from start to finish, and their iterations.
    pub visits: u64,
    pub iterations: u64,
    /// The most iterations of a visit that the trace's start or end cut off: a lower bound on its trip count.
    pub longest_partial: u64,
}

/// A way through the code that ends at a backward branch, an indirect jump, or a limit on its length.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    /// The address of each straight run on it.
    pub blocks: Vec<u64>,
    /// In one pass.
    pub instructions: u64,
    pub executions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// It ran once.
    Unknown,
    /// At least three steps in four were this many bytes. 0 means the same address.
    Stride(i64),
    Scattered,
}

/// One memory operand of an instruction. The lanes of a gather or scatter count as accesses of one operand.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub instruction: u64,
    pub kind: AccessKind,
    /// Of one element, for a string instruction.
    pub size: u16,
    pub count: u64,
    pub pattern: Pattern,
    /// The footprint, in distinct cache lines.
    pub lines: u64,
    /// The share of those lines' bytes that any instruction in the trace touched.
    pub line_use: f64,
    /// Accesses that were not aligned to their size, and those that spanned two lines.
    pub misaligned: u64,
    pub line_splits: u64,
    /// A few ranges that cover every access, in order, each with its share of them.
    pub ranges: Vec<(Range<u64>, f64)>,
    /// A few of its addresses, spread evenly over its accesses.
    pub examples: Vec<u64>,
}

impl Summary {
    pub fn description_at(&self, address: u64) -> Option<&Description> {
        let block = self.blocks[..self.blocks.partition_point(|block| block.address <= address)].last()?;
        Some(&block.instructions.iter().find(|instruction| instruction.address == address)?.description)
    }

    pub fn of(trace: Trace) -> Self {
        let counts = flow::Counts::of(trace);
        let (start, detailed_instructions) = trace.prefix(DETAILED_INSTRUCTIONS);
        Summary {
            instructions: counts.instructions(),
            detailed_instructions,
            blocks: counts.basic_blocks(),
            branches: counts.branches(),
            paths: paths::hottest(start),
            accesses: accesses::summarize(start),
        }
    }
}

#[cfg(test)]
mod tests;
