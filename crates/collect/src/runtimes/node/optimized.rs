//! The place in the source of an instruction that V8 has optimized, through the functions that it inlined there.

use super::{Node, pointer};

const PAGE_BYTES: u64 = 4096;
/// A function's code is no longer.
const MOST_PAGES: u64 = 64;
const MOST_INLINED: usize = 32;
/// Of an entry in a table of inlinings: the position of the call, and the index of the function.
const INLINING_BYTES: u64 = 16;

#[derive(Clone, Copy)]
pub(super) struct CodeLayout {
    stream_type: u64,
    code_type: u64,
    instructions: u64,
    deoptimization: u64,
    positions: u64,
    literals_index: u64,
    inlinings_index: u64,
    /// How many low bits of each step in a table of positions are flags.
    flag_bits: u32,
}

impl CodeLayout {
    /// `None` for a version of V8 whose tables are not known.
    pub fn new(constant: impl Fn(&str) -> Option<u64>, version: [u64; 2]) -> Option<Self> {
        // Since V8 12 these two fields come first, and have no constants.
        let (deoptimization, positions) = match version[0] {
            11 => (
                constant("class_Code__deoptimization_data__")?,
                constant("class_Code__source_position_table__")?,
            ),
            _ => (8, 16),
        };
        Some(Self {
            stream_type: constant("type_InstructionStream__")?,
            code_type: constant("type_Code__")?,
            instructions: constant("class_InstructionStream__instruction_start__")?,
            deoptimization,
            positions,
            literals_index: constant("DeoptimizationDataLiteralArrayIndex")?,
            inlinings_index: constant("DeoptimizationDataInliningPositionsIndex")?,
            flag_bits: match version {
                [11 | 12, _] | [13, ..=6] => 1,
                [14, ..=6] => 2,
                _ => return None,
            },
        })
    }
}

/// The last position at or before `offset`. A table has steps in the code and in the source, as variable-length numbers.
fn position_at(table: &[u8], flag_bits: u32, offset: u64) -> Option<u64> {
    let number =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f));
    let mut numbers = table.split_inclusive(|byte| byte & 0x80 == 0).map(number);
    let (mut code, mut position, mut found) = (0u64, 0u64, None);
    while let Some((step, zigzag)) = numbers.next().zip(numbers.next()) {
        code = code.saturating_add(step >> flag_bits);
        position = position.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
        if code > offset {
            break;
        }
        // The others are lines of V8's own source.
        found = (position & 1 == 0).then_some(position).or(found);
    }
    found
}

impl Node {
    /// The object that holds the instruction at `address`. Its first word says so, and its second points to its `Code`.
    fn stream_and_code(&self, layout: CodeLayout, address: u64) -> Option<(u64, u64)> {
        let pages = (0..MOST_PAGES).map_while(|back| (address / PAGE_BYTES).checked_sub(back));
        let mut pages = pages
            .map_while(|page| Some((page * PAGE_BYTES, self.remote.bytes(page * PAGE_BYTES, PAGE_BYTES)?)));
        pages.find_map(|(start, bytes)| {
            let words = bytes
                .as_chunks()
                .0
                .iter()
                .enumerate()
                .map(|(index, word)| (start + 8 * index as u64, u64::from_le_bytes(*word)));
            words.rev().filter(|(at, word)| *at < address && word >> 47 == 0 && word >> 32 != 0).find_map(
                |(stream, word)| {
                    (u64::from(self.remote.u16(pointer(word)?, self.layout.instance_type)?)
                        == layout.stream_type)
                        .then_some(())?;
                    let code = self
                        .field(stream, 8)
                        .filter(|code| self.instance_type(*code) == Some(layout.code_type))?;
                    Some((stream, code))
                },
            )
        })
    }

    /// Of an array, which has its map and its length first. Its pointer may be weak.
    fn element(&self, array: u64, index: u64) -> Option<u64> {
        (index < self.remote.u64(array, 8)? >> 32).then_some(())?;
        pointer(self.remote.u64(array, 16 + 8 * index)? & !2)
    }

    fn byte_array(&self, array: u64) -> Option<Vec<u8>> {
        self.remote.bytes(array + 16, self.remote.u64(array, 8)? >> 32)
    }

    /// Innermost first, the shared part of each function and the offset in its script. The last is `outermost`.
    pub(super) fn inlined_at(&self, outermost: u64, address: u64) -> Option<Vec<(u64, u64)>> {
        let layout = self.code_layout?;
        let (stream, code) = self.stream_and_code(layout, address)?;
        let data = self.field(code, layout.deoptimization)?;
        let literals = self.element(data, layout.literals_index)?;
        let inlinings = super::Fields::from(self.byte_array(self.element(data, layout.inlinings_index)?)?);
        // Code that is not optimized has other data, which does not name its function here.
        let named = self.element(data, layout.inlinings_index.checked_sub(1)?)?;
        (named == outermost || self.field(named, 8) == Some(outermost)).then_some(())?;
        let table = self.byte_array(self.field(code, layout.positions)?)?;
        let mut position =
            position_at(&table, layout.flag_bits, address.checked_sub(stream + layout.instructions)?)?;
        let mut frames = Vec::new();
        while frames.len() < MOST_INLINED {
            // Both are stored with 1 added, so that 0 means none.
            let offset = (position >> 1 & 0x3fff_ffff).saturating_sub(1);
            let Some(inlining) = (position >> 31 & 0xffff).checked_sub(1) else {
                frames.push((outermost, offset));
                return Some(frames);
            };
            let index = u64::try_from(inlinings.i32(inlining * INLINING_BYTES + 8)?);
            frames.push((index.map_or(Some(outermost), |index| self.element(literals, index))?, offset));
            position = inlinings.u64(inlining * INLINING_BYTES)?;
        }
        None
    }
}

#[test]
fn a_position_holds_until_the_next() {
    // At 3 the position 200, and at 10 one that is 2 less.
    let table = [3 << 1, 0x90, 0x03, 7 << 1 | 1, 3];
    assert_eq!(
        [2, 3, 9, 10].map(|offset| position_at(&table, 1, offset)),
        [None, Some(200), Some(200), Some(198)]
    );
}
