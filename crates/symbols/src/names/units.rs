//! Finds the unit that describes an address without parsing the others, of which the C library has thousands.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{DebugInfo, DebugInfoOffset, Reader as _, Section, SectionId};
use rustc_hash::FxHashMap;

use crate::binary::{Reader, reader};

pub(super) type Context = addr2line::Context<Reader>;

pub(super) struct Units {
    sections: FxHashMap<SectionId, Reader>,
    /// From `.debug_aranges`, in order.
    ranges: Vec<(Range<u64>, DebugInfoOffset)>,
    /// `None` for one that cannot be read without the others.
    contexts: FxHashMap<DebugInfoOffset, OnceCell<Option<Context>>>,
}

impl Units {
    pub fn new(dwarf: &gimli::Dwarf<Reader>, sections: FxHashMap<SectionId, Reader>) -> Self {
        let (mut ranges, mut headers) = (Vec::new(), dwarf.debug_aranges.headers());
        // Any unit may refer to a supplement.
        while let (None, Ok(Some(header))) = (dwarf.sup(), headers.next()) {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                let gimli::Range { begin, end } = entry.range();
                // A linker leaves the functions that it has dropped at 0.
                ranges.extend((0 < begin && begin < end).then_some((begin..end, header.debug_info_offset())));
            }
        }
        ranges.sort_unstable_by_key(|(range, unit)| (range.start, *unit));
        let contexts = ranges.iter().map(|(_, unit)| (*unit, OnceCell::new())).collect();
        Self { sections, ranges, contexts }
    }

    /// One that knows only the unit of `address`. `None` if it takes all units to say what is there.
    pub fn context(&self, address: u64) -> Option<&Context> {
        let before = &self.ranges[..self.ranges.partition_point(|(range, _)| range.start <= address)];
        let (_, unit) = before.last().filter(|(range, _)| address < range.end)?;
        self.contexts[unit].get_or_init(|| self.isolate(*unit)).as_ref()
    }

    pub fn whole(&self) -> Option<gimli::Dwarf<Reader>> {
        self.load(|_| None)
    }

    fn load(&self, replaced: impl Fn(SectionId) -> Option<Reader>) -> Option<gimli::Dwarf<Reader>> {
        gimli::Dwarf::load(|id| replaced(id).or(self.sections.get(&id).copied()).ok_or(())).ok()
    }

    fn isolate(&self, offset: DebugInfoOffset) -> Option<Context> {
        let all = DebugInfo::from(*self.sections.get(&SectionId::DebugInfo)?);
        let mut alone = *all.reader();
        alone.skip(offset.0).ok()?;
        alone.truncate(all.header_from_offset(offset).ok()?.length_including_self()).ok()?;
        let dwarf = self.load(|id| match id {
            SectionId::DebugInfo => Some(alone),
            SectionId::DebugAranges => Some(reader(&[])),
            _ => None,
        })?;
        stands_alone(&dwarf).ok()?.then(|| Context::from_dwarf(dwarf).ok())?
    }
}

/// Whether the first unit refers to no other. Link-time optimization makes some do so.
fn stands_alone(dwarf: &gimli::Dwarf<Reader>) -> gimli::Result<bool> {
    let Some(header) = dwarf.units().next()? else { return Ok(false) };
    let abbreviations = dwarf.abbreviations(&header)?;
    let mut entries = header.entries_raw(&abbreviations, None)?;
    while !entries.is_empty() {
        let attributes = entries.read_abbreviation()?.map_or(&[][..], gimli::Abbreviation::attributes);
        if attributes
            .iter()
            .any(|spec| matches!(spec.form(), gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect))
        {
            return Ok(false);
        }
        entries.skip_attributes(attributes)?;
    }
    Ok(true)
}
