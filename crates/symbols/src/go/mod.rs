//! Go's own table of functions, lines, inlined calls and frame sizes (Go 1.18 and later). It survives stripping.

mod module;

use std::cell::OnceCell;
use std::ops::Range;

use module::Module;

use crate::binary::reader;
use crate::{Binary, FunctionName, SourceFrame, c_string_at, u32_at, u64_at};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
/// The positions of the inlined calls among a function's programs, and among its data.
const INLINED_PROGRAM: usize = 2;
const INLINED_DATA: usize = 3;
const MAX_INLINING_DEPTH: usize = 200;

/// The offsets that differ between versions of the table.
struct Layout {
    /// In a function's record.
    flags: usize,
    /// The size of an inlined call's record, and where its name is. The offset of the call follows that.
    call_bytes: usize,
    call_name: usize,
}

pub(crate) struct GoTable {
    text_start: u64,
    function_count: usize,
    instruction_unit: u64,
    layout: Layout,
    module: Option<Module>,
    function_data: OnceCell<Option<&'static [u8]>>,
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
        module::possible_tables(binary).into_iter().find_map(|address| Self::at(binary, address))
    }

    fn at(binary: &Binary, address: u64) -> Option<Self> {
        let data = binary.bytes_from(address)?;
        let layout = match u32_at(data, 0)? {
            MAGIC_1_18 => Layout { flags: 37, call_bytes: 20, call_name: 12 },
            MAGIC_1_20 => Layout { flags: 41, call_bytes: 16, call_name: 4 },
            _ => return None,
        };
        let part = |header_offset: usize| data.get(u64_at(data, header_offset)? as usize..);
        let module = Module::find(binary, address);
        // The header's field is left for the loader in a PIE, and is unused from Go 1.26 on.
        let text_start =
            module.as_ref().map(Module::text_start).or(u64_at(data, 24)).filter(|start| *start != 0)?;
        Some(Self {
            text_start,
            function_count: u64_at(data, 8)?.min(data.len() as u64) as usize,
            instruction_unit: (*data.get(6)?).into(),
            layout,
            module,
            function_data: OnceCell::new(),
            names: part(32)?,
            units: part(40)?,
            files: part(48)?,
            programs: part(56)?,
            functions: part(64)?,
        })
    }

    /// `functions` has pairs of code offset and record offset, then the code offset of the end.
    fn start(&self, index: usize) -> Option<u64> {
        self.text_start.checked_add(u32_at(self.functions, index * 8)?.into())
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let record = self.functions.get(u32_at(self.functions, index * 8 + 4)? as usize..)?;
        Some(GoFunction { table: self, record, range: self.start(index)?..self.start(index + 1)? })
    }

    /// In order of address.
    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.function_count).map_while(|index| self.function(index))
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let (mut low, mut high) = (0, self.function_count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.start(middle)? <= address { low = middle } else { high = middle }
        }
        self.function(low).filter(|function| function.range.contains(&address))
    }

    fn name(&self, offset: u32) -> Option<String> {
        let is_start = offset == 0 || self.names.get(offset as usize - 1) == Some(&0);
        Some(
            String::from_utf8_lossy(c_string_at(self.names, offset as usize).filter(|_| is_start)?)
                .into_owned(),
        )
    }

    /// Innermost first. Empty if `address` is not in Go's code.
    pub fn frames(&self, binary: &Binary, mut address: u64) -> Vec<SourceFrame> {
        let Some(function) = self.function_at(address) else { return Vec::new() };
        let (data, mut frames) =
            (*self.function_data.get_or_init(|| self.find_function_data(binary)), Vec::new());
        let mut add = |name: Option<String>, address: u64| {
            let (file, line) = function.file_and_line(address).unzip();
            let function = name.map_or(FunctionName::Unknown, |name| FunctionName::plain(&name));
            frames.push(SourceFrame { function, file, line: line.unwrap_or(0) });
        };
        for _ in 0..MAX_INLINING_DEPTH {
            let inlined = || function.inlined_call(data?, function.inlined_index(address)?);
            let Some((name, call)) = inlined() else { break };
            add(Some(name), std::mem::replace(&mut address, call));
        }
        add(function.name(), address);
        frames
    }

    /// Its field moves between versions that the table does not tell apart. The right one makes sense of every call.
    /// So would zeros, as calls of the function whose name comes first.
    fn find_function_data(&self, binary: &Binary) -> Option<&'static [u8]> {
        let tried: Vec<_> =
            self.functions().filter(|function| function.inlined_offset().is_some()).take(64).collect();
        let bases = self.module.as_ref()?.possible_data_bases().iter();
        let first_name = self.name(0);
        bases.filter_map(|base| binary.bytes_from(*base)).find(|data| {
            let names = tried.iter().map(|function| Some(function.inlined_call(data, 0)?.0));
            names.clone().all(|name| name.is_some())
                && 2 * names.filter(|name| *name == first_name).count() <= tried.len()
        })
    }
}

impl GoFunction<'_> {
    pub fn name(&self) -> Option<String> {
        self.table.name(u32_at(self.record, 4)?)
    }

    /// After its fixed fields, a record has the offsets of its programs and then those of its data.
    fn extra_field(&self, index: usize) -> usize {
        self.table.layout.flags + 3 + 4 * index
    }

    fn inlined_offset(&self) -> Option<usize> {
        let programs = u32_at(self.record, 28)? as usize;
        let data = usize::from(*self.record.get(self.table.layout.flags + 2)?);
        let offset = u32_at(self.record, self.extra_field(programs + INLINED_DATA))?;
        (programs > INLINED_PROGRAM && data > INLINED_DATA && offset != u32::MAX).then_some(offset as usize)
    }

    fn inlined_index(&self, address: u64) -> Option<usize> {
        self.value(self.extra_field(INLINED_PROGRAM), address)?.try_into().ok()
    }

    /// The name of the function that was inlined, and an address that has the call's line.
    fn inlined_call(&self, data: &[u8], index: usize) -> Option<(String, u64)> {
        let Layout { call_bytes, call_name, .. } = self.table.layout;
        let field = self.inlined_offset()? + index.min(data.len()) * call_bytes + call_name;
        let call = self.range.start.checked_add(u32_at(data, field + 4)?.into())?;
        let name = self.table.name(u32_at(data, field)?)?;
        self.range.contains(&call).then_some((name, call))
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.record.get(self.table.layout.flags).is_some_and(|flags| flags & flag != 0)
    }

    /// Whether stacks begin here.
    pub fn is_top_frame(&self) -> bool {
        self.has_flag(FLAG_TOP_FRAME)
    }

    pub fn switches_stacks(&self) -> bool {
        self.has_flag(FLAG_WRITES_SP)
    }

    /// How far the stack pointer has moved since entry, leaving aside any switch of stacks.
    pub fn frame_size(&self, address: u64) -> Option<i64> {
        self.value(16, address)
    }

    fn file_and_line(&self, address: u64) -> Option<(String, u32)> {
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
