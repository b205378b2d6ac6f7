//! What a burst executed: a sequence of blocks, each followed by the addresses that it accessed.

use std::ops::Range;

use iced_x86::{Instruction, OpAccess};

/// The address recorded for a lane of a gather or scatter that its mask switched off.
pub const NO_ACCESS: u64 = u64::MAX;

/// Far more data pages than a burst has time to copy. A reader stops at so many, which bounds its memory even if the
/// worker has written nonsense.
pub const MOST_PAGES: usize = 1 << 17;
/// No run has room for a longer string.
const MOST_ELEMENTS: u64 = 1 << 27;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum AccessKind {
    #[default]
    Load,
    Store,
    /// A load and a store of the same bytes.
    Modify,
}

impl AccessKind {
    pub fn of(access: OpAccess) -> Self {
        match access {
            OpAccess::Read | OpAccess::CondRead => AccessKind::Load,
            OpAccess::Write | OpAccess::CondWrite => AccessKind::Store,
            _ => AccessKind::Modify,
        }
    }

    pub fn reads(self) -> bool {
        self != AccessKind::Store
    }

    pub fn writes(self) -> bool {
        self != AccessKind::Load
    }
}

/// One memory operand of an instruction, or one lane of a gather or scatter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessSite {
    /// Index into [`Block::instructions`].
    pub instruction: u8,
    /// In bytes. A masked vector access has its full width.
    pub size: u16,
    pub kind: AccessKind,
}

/// Why a value was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueRole {
    /// It was loaded from outside the stack frame.
    Data,
    /// A register that the block starts with, or a variable in memory.
    Operand,
    /// The same, if the block first uses it in a comparison, as it does a key or a loop's bound.
    Compared,
    /// The second floating-point argument of a call.
    Exponent,
}

/// One recorded word, of which only the low `bytes` mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueSite {
    /// Index into [`Block::instructions`].
    pub instruction: u8,
    pub bytes: u8,
    pub role: ValueRole,
}

/// A straight run of instructions that is only entered at its top.
///
/// Blocks overlap where a branch leads into the middle of another one.
#[derive(Clone, Debug, Default)]
pub struct Block {
    /// Never empty.
    pub instructions: Vec<Instruction>,
    pub sites: Vec<AccessSite>,
    /// Only a retrace records values.
    pub values: Vec<ValueSite>,
    /// The block is a single string instruction, whose element count is recorded.
    pub is_string: bool,
}

impl Block {
    #[inline]
    pub fn address(&self) -> u64 {
        self.instructions.first().map_or(0, Instruction::ip)
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.instructions.last().map_or(0, Instruction::next_ip)
    }

    /// The length of one execution's record: the block's index, its values, its addresses, and any element count.
    #[inline]
    pub fn record_words(&self) -> usize {
        1 + self.values.len() + self.sites.len() + usize::from(self.is_string)
    }
}

/// One execution of a block.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// Index into [`Trace::blocks`].
    pub index: usize,
    pub block: &'a Block,
    pub values: &'a [u64],
    /// One for each of the block's sites; for a string instruction, the lowest that it touched.
    pub addresses: &'a [u64],
    /// The elements that a string instruction processed; 1 for any other block.
    pub elements: u64,
}

/// The time that the real core took for a part of a trace, with all of its data in L1.
#[derive(Clone, Debug)]
pub struct Replayed {
    /// Positions in the trace, between two steps.
    pub instructions: Range<u64>,
    /// Once the predictor had learnt its branches. `None` if stopping at its end slowed it down.
    pub warm_cycles: Option<f64>,
    /// How much longer it took before that. `None` if much of the code was new to the core as well.
    pub mispredict_cycles: Option<f64>,
    /// The instructions a cycle that the core would take just then: fewer than its width beside a busy sibling.
    pub width: f64,
}

/// A view of the tracer's buffers.
#[derive(Clone, Copy, Debug)]
pub struct Trace<'a> {
    blocks: &'a [Block],
    words: &'a [u64],
}

impl<'a> Trace<'a> {
    /// `words` holds one record per step: the block's index, then its values and addresses, then any element count.
    pub fn new(blocks: &'a [Block], words: &'a [u64]) -> Self {
        Trace { blocks, words }
    }

    /// Every translated block, including those that only earlier bursts ran.
    pub fn blocks(&self) -> &'a [Block] {
        self.blocks
    }

    /// The whole steps within the first `instructions`, and the instructions in them.
    pub fn prefix(&self, instructions: u64) -> (Trace<'a>, u64) {
        let (mut words, mut count) = (0, 0);
        for Step { block, .. } in self.steps() {
            if count + block.instructions.len() as u64 > instructions {
                break;
            }
            count += block.instructions.len() as u64;
            words += block.record_words();
        }
        (Trace { words: &self.words[..words], ..*self }, count)
    }

    /// The executed blocks in order. A malformed record ends the sequence.
    pub fn steps(&self) -> impl Iterator<Item = Step<'a>> + use<'a> {
        let Trace { blocks, mut words } = *self;
        std::iter::from_fn(move || {
            let index = *words.first()? as usize;
            let block = blocks.get(index)?;
            let (record, rest) = words.split_at_checked(block.record_words())?;
            words = rest;
            prefetch_ahead(words);
            let (values, record) = record[1..].split_at(block.values.len());
            let (addresses, count) = record.split_at(block.sites.len());
            let elements = count.first().copied().unwrap_or(1);
            (elements <= MOST_ELEMENTS).then_some(Step { index, block, values, addresses, elements })
        })
    }
}

/// A trace comes from main memory, and hardware prefetchers start over at each page.
#[inline]
#[allow(unsafe_code)]
fn prefetch_ahead(_words: &[u64]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch does not fault, whatever its address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_words.as_ptr().wrapping_add(512).cast());
    }
}
