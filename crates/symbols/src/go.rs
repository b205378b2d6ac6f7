//! Go's own table of functions, lines and frame sizes (Go 1.18 and later). It survives stripping.

use std::ops::Range;

use object::{Object, ObjectSymbol};

use crate::binary::reader;
use crate::{Binary, c_string_at, u32_at, u64_at};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;

pub(crate) struct GoTable {
    text_start: u64,
    function_count: usize,
    instruction_unit: u64,
    flags_offset: usize,
    names: &'static [u8],
    units: &'static [u8],
    files: &'static [u8],
    programs: &'static [u8],
    functions: &'static [u8],
}

pub(crate) struct GoFunction<'a> {
    table: &'a GoTable,
    record: &'static [u8],
    pub range: Range<u64>,
}

impl GoTable {
    pub fn find(binary: &Binary) -> Option<Self> {
        let data = binary.section(".gopclntab").or_else(|| binary.section(".data.rel.ro.gopclntab"))?;
        let flags_offset = match u32_at(data, 0)? {
            MAGIC_1_18 => 37,
            MAGIC_1_20 => 41,
            _ => return None,
        };
        let part = |header_offset: usize| data.get(u64_at(data, header_offset)? as usize..);
        // The header's field is left for the loader in a PIE, and is unused from Go 1.26 on. Where C code was
        // linked in ahead of Go's, only the symbol says where Go's starts.
        let text_start = u64_at(data, 24)
            .filter(|start| *start != 0)
            .or_else(|| Some(binary.elf.symbol_by_name("runtime.text")?.address()))
            .or_else(|| {
                Some(binary.section_range(".text").filter(|_| !binary.has_section(".eh_frame"))?.start)
            })?;
        Some(Self {
            text_start,
            function_count: u64_at(data, 8)?.min(data.len() as u64) as usize,
            instruction_unit: (*data.get(6)?).into(),
            flags_offset,
            names: part(32)?,
            units: part(40)?,
            files: part(48)?,
            programs: part(56)?,
            functions: part(64)?,
        })
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        // Pairs of code offset and record offset, then the code offset of the end.
        let start = |index: usize| self.text_start.checked_add(u32_at(self.functions, index * 8)?.into());
        let (mut low, mut high) = (0, self.function_count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if start(middle)? <= address { low = middle } else { high = middle }
        }
        let range = start(low)?..start(low + 1)?;
        let record = self.functions.get(u32_at(self.functions, low * 8 + 4)? as usize..)?;
        range.contains(&address).then_some(GoFunction { table: self, record, range })
    }
}

impl GoFunction<'_> {
    pub fn name(&self) -> Option<String> {
        Some(
            String::from_utf8_lossy(c_string_at(self.table.names, u32_at(self.record, 4)? as usize)?)
                .into_owned(),
        )
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.record.get(self.table.flags_offset).is_some_and(|flags| flags & flag != 0)
    }

    /// Whether stacks begin here.
    pub fn is_top_frame(&self) -> bool {
        self.has_flag(FLAG_TOP_FRAME)
    }

    /// How far the stack pointer has moved since entry. `None` in code that switches stacks.
    pub fn frame_size(&self, address: u64) -> Option<i64> {
        if self.has_flag(FLAG_WRITES_SP) { None } else { self.value(16, address) }
    }

    pub fn file_and_line(&self, address: u64) -> Option<(String, u32)> {
        let file_index =
            u32_at(self.record, 32)? as usize + usize::try_from(self.value(20, address)?).ok()?;
        let file =
            c_string_at(self.table.files, u32_at(self.table.units, file_index.checked_mul(4)?)? as usize)?;
        Some((String::from_utf8_lossy(file).into_owned(), self.value(24, address)?.try_into().ok()?))
    }

    /// Runs the program whose offset is at `field`: pairs of a zigzag change in value and a length of code.
    fn value(&self, field: usize, address: u64) -> Option<i64> {
        let offset = u32_at(self.record, field).filter(|offset| *offset != 0)?;
        let mut program = reader(self.table.programs.get(offset as usize..)?);
        let mut number = || u32::try_from(gimli::leb128::read::unsigned(&mut program).ok()?).ok();
        let (mut value, mut end) = (-1, self.range.start);
        while end <= address {
            let change = i64::from(number().filter(|change| *change != 0 || end == self.range.start)?);
            value += (change >> 1) ^ -(change & 1);
            end = end.checked_add(u64::from(number()?) * self.table.instruction_unit)?;
        }
        Some(value)
    }
}
