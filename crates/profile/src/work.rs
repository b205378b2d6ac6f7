//! What a study showed of how a program's calls and loops repeat themselves. The rules of `facts` apply.

use prost::Message;

use crate::LocationId;

#[derive(Clone, PartialEq, Message)]
pub struct Work {
    /// Of the study, which may be longer or shorter than its burst's trace.
    #[prost(uint64, tag = "1")]
    pub instructions: u64,
    /// The largest.
    #[prost(message, repeated, tag = "2")]
    pub units: Vec<Unit>,
}

/// A call site or a loop. A *visit* is one call, or one stay in the loop. Each count includes what the unit calls, and
/// is of the visits that were seen from start to finish.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Unit {
    /// The call instruction, or the loop from its header to its last jump back.
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    #[prost(uint32, tag = "2")]
    pub bytes: u32,
    #[prost(bool, tag = "3")]
    pub is_call: bool,
    /// The caller used a register that holds results.
    #[prost(bool, tag = "4")]
    pub returns_value: bool,
    #[prost(message, required, tag = "5")]
    pub scans: Scans,
    #[prost(uint64, tag = "10")]
    pub visits: u64,
    /// A string instruction counts as one for every 16 bytes.
    #[prost(uint64, tag = "11")]
    pub instructions: u64,
    /// Instructions that only call, return, save, restore or pass on.
    #[prost(uint64, tag = "12")]
    pub linkage: u64,
    /// Comparisons and conditional branches.
    #[prost(uint64, tag = "13")]
    pub checks: u64,
    /// The visits whose inputs were new,
    #[prost(uint64, tag = "14")]
    pub distinct: u64,
    /// their instructions,
    #[prost(uint64, tag = "15")]
    pub first_instructions: u64,
    /// and those of visits that had the inputs of an earlier one, but were made for another item.
    #[prost(uint64, tag = "16")]
    pub repeated_instructions: u64,
    /// The visits before which the program had turned to another item.
    #[prost(uint64, tag = "17")]
    pub items: u64,
    /// The visits whose stores were followed. Of what they left in memory:
    #[prost(uint64, tag = "18")]
    pub followed_visits: u64,
    /// the bytes that other code loaded,
    #[prost(uint64, tag = "19")]
    pub read_bytes: u64,
    /// and those that were overwritten unread.
    #[prost(uint64, tag = "20")]
    pub dead_bytes: u64,
    /// The calls whose second floating-point argument was a small multiple of a half.
    #[prost(uint64, tag = "21")]
    pub plain_exponents: u64,
    /// The cache lines of short visits that the visit before did not have.
    #[prost(uint64, tag = "22")]
    pub fresh_lines: u64,
    /// A sample of the different inputs, each weighed as all that it stands for,
    #[prost(uint64, tag = "23")]
    pub marked: u64,
    /// and those of them that an earlier study had for another item.
    #[prost(uint64, tag = "24")]
    pub recaptured: u64,
}

/// How a unit's visits go over memory. It leaves out those that are far shorter than the others, such as the early
/// returns of a function that sometimes scans.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Scans {
    /// The sums of each visit's instructions squared,
    #[prost(double, tag = "1")]
    pub instruction_squares: f64,
    /// and of its cache lines squared.
    #[prost(double, tag = "2")]
    pub line_squares: f64,
    #[prost(uint64, tag = "10")]
    pub visits: u64,
    #[prost(uint64, tag = "11")]
    pub instructions: u64,
    /// The visits that were longer than the one before,
    #[prost(uint64, tag = "12")]
    pub rises: u64,
    /// and those that were shorter.
    #[prost(uint64, tag = "13")]
    pub falls: u64,
    /// Multiplications and the like whose operands were new, and stores of computed values.
    #[prost(uint64, tag = "14")]
    pub products: u64,
    /// These and the lines leave out the stack frame.
    #[prost(uint64, tag = "15")]
    pub loaded_bytes: u64,
    #[prost(uint64, tag = "16")]
    pub stored_bytes: u64,
    /// The cache lines of each visit, added up,
    #[prost(uint64, tag = "17")]
    pub lines: u64,
    /// those of them that the visit before had too,
    #[prost(uint64, tag = "18")]
    pub kept_lines: u64,
    /// those that no earlier visit had,
    #[prost(uint64, tag = "19")]
    pub new_lines: u64,
    /// and those that other code stored to in between.
    #[prost(uint64, tag = "20")]
    pub rewritten_lines: u64,
    /// Multiplications and the like whose operands had come up before.
    #[prost(uint64, tag = "21")]
    pub old_products: u64,
    /// The times that a line was stored to just after it was loaded from.
    #[prost(uint64, tag = "22")]
    pub updated_lines: u64,
}

impl Unit {
    pub fn counts(&mut self) -> impl Iterator<Item = &mut u64> {
        let scans = &mut self.scans;
        [
            &mut self.visits,
            &mut self.instructions,
            &mut self.linkage,
            &mut self.checks,
            &mut self.distinct,
            &mut self.first_instructions,
            &mut self.repeated_instructions,
            &mut self.items,
            &mut self.followed_visits,
            &mut self.read_bytes,
            &mut self.dead_bytes,
            &mut self.plain_exponents,
            &mut self.fresh_lines,
            &mut self.marked,
            &mut self.recaptured,
        ]
        .into_iter()
        .chain([
            &mut scans.visits,
            &mut scans.instructions,
            &mut scans.rises,
            &mut scans.falls,
            &mut scans.products,
            &mut scans.old_products,
            &mut scans.loaded_bytes,
            &mut scans.stored_bytes,
            &mut scans.lines,
            &mut scans.kept_lines,
            &mut scans.new_lines,
            &mut scans.rewritten_lines,
            &mut scans.updated_lines,
        ])
    }
}
