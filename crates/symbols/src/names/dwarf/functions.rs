//! One unit's functions, and the calls that were inlined into each.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{AttributeValue, DwTag, UnitOffset};

use super::ranges::RangeIndex;
use super::units::Unit;

/// Entries can share one long list of ranges, so a small file could stand for any number of them.
const MAX_RANGES: usize = 4 << 20;

/// An entry for a function or an inlined call.
pub(super) struct Entry {
    pub offset: UnitOffset,
    /// The number of the file and the line: of the call, or where the function is declared.
    pub place: (Option<u64>, u32),
    tag: DwTag,
    depth: isize,
    pub ranges: Vec<Range<u64>>,
}

pub(super) struct Function {
    pub offset: UnitOffset,
    /// The start of its first range, which is the part that is not cold.
    pub start: u64,
    inlined: OnceCell<Inlined>,
}

#[derive(Default)]
struct Inlined {
    /// Each with the position of the call that holds it.
    calls: Vec<(Entry, Option<usize>)>,
    /// For each depth of inlining.
    levels: Vec<RangeIndex<usize>>,
}

pub(super) struct Functions {
    all: Vec<Function>,
    index: RangeIndex<usize>,
    pub is_damaged: bool,
}

/// Visits the entries with `wanted` tags in the whole unit, or under `root`.
pub(super) fn walk(
    unit: Unit,
    root: Option<UnitOffset>,
    wanted: &[DwTag],
    mut visit: impl FnMut(Entry),
) -> gimli::Result<()> {
    let (mut entries, mut room) = (unit.entries_raw(root)?, MAX_RANGES);
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        if depth <= 0 && root.is_some_and(|root| root != offset) {
            break;
        }
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        if !wanted.contains(&abbreviation.tag()) {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        let mut entry =
            Entry { offset, place: (None, 0), tag: abbreviation.tag(), depth, ranges: Vec::new() };
        let (mut low, mut high) = (None, None);
        let (file, line) = match entry.tag {
            gimli::DW_TAG_subprogram => (gimli::DW_AT_decl_file, gimli::DW_AT_decl_line),
            _ => (gimli::DW_AT_call_file, gimli::DW_AT_call_line),
        };
        for specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(*specification)?;
            match (attribute.name(), attribute.value()) {
                (gimli::DW_AT_low_pc, value) => low = unit.attr_address(value)?,
                (gimli::DW_AT_high_pc, value) => high = Some(value),
                (gimli::DW_AT_ranges, value) => {
                    let Some(mut list) = unit.attr_ranges(value)? else { continue };
                    while let Some(range) = list.next()? {
                        room = room.checked_sub(1).ok_or(gimli::Error::TooManyIterations)?;
                        entry.ranges.push(range.begin..range.end);
                    }
                }
                (name, AttributeValue::FileIndex(number)) if name == file => entry.place.0 = Some(number),
                (name, value) if name == line => entry.place.1 = value.udata_value().unwrap_or(0) as u32,
                _ => {}
            }
        }
        if let (Some(low), Some(high)) = (low, high) {
            let end = unit.attr_address(high)?.or_else(|| low.checked_add(high.udata_value()?));
            entry.ranges.extend(end.map(|end| low..end));
        }
        visit(entry);
    }
    Ok(())
}

impl Functions {
    /// `is_linked` tells a range of real code from that of a function which the linker dropped.
    pub fn new(unit: Unit, is_linked: impl Fn(&Range<u64>) -> bool) -> Self {
        let (mut all, mut ranges) = (Vec::new(), Vec::new());
        let walked = walk(unit, None, &[gimli::DW_TAG_subprogram], |mut entry| {
            entry.ranges.retain(&is_linked);
            if let Some(start) = entry.ranges.first().map(|range| range.start) {
                ranges.extend(entry.ranges.into_iter().map(|range| (range, all.len())));
                all.push(Function { offset: entry.offset, start, inlined: OnceCell::new() });
            }
        });
        Self { all, index: RangeIndex::new(ranges), is_damaged: walked.is_err() }
    }

    pub fn at(&self, address: u64) -> Option<&Function> {
        self.index.at(address).next().map(|(_, position)| &self.all[*position])
    }

    pub fn starting_at(&self, address: u64) -> impl Iterator<Item = &Function> {
        let all = self.index.at(address).map(|(_, position)| &self.all[*position]);
        all.filter(move |function| function.start == address)
    }
}

impl Function {
    /// Innermost first.
    pub fn inlined_at(&self, unit: Unit, address: u64) -> impl Iterator<Item = &Entry> {
        let Inlined { calls, levels } = self.inlined.get_or_init(|| Inlined::new(unit, self.offset));
        let innermost = levels.iter().rev().find_map(|level| level.at(address).last()).map(|(_, call)| *call);
        std::iter::successors(innermost, |call| calls[*call].1).map(|call| &calls[call].0)
    }
}

impl Inlined {
    fn new(unit: Unit, function: UnitOffset) -> Self {
        let (mut calls, mut levels) = (Vec::<(Entry, Option<usize>)>::new(), Vec::<Vec<_>>::new());
        // The calls around the current entry, and the depth of a nested function, whose calls are its own.
        let (mut open, mut nested) = (Vec::<usize>::new(), None);
        let tags = [gimli::DW_TAG_subprogram, gimli::DW_TAG_inlined_subroutine, gimli::DW_TAG_lexical_block];
        // What was read before any damage is still right, and `Functions` has noted the damage.
        let _ = walk(unit, Some(function), &tags, |mut entry| {
            nested = nested.filter(|depth| entry.depth > *depth);
            while open.pop_if(|call| calls[*call].0.depth >= entry.depth).is_some() {}
            if entry.tag == gimli::DW_TAG_subprogram && entry.depth > 0 {
                nested = nested.or(Some(entry.depth));
            } else if entry.tag == gimli::DW_TAG_inlined_subroutine && nested.is_none() {
                levels.resize_with(levels.len().max(open.len() + 1), Vec::new);
                levels[open.len()].extend(entry.ranges.drain(..).map(|range| (range, calls.len())));
                calls.push((entry, open.last().copied()));
                open.push(calls.len() - 1);
            }
        });
        Self { calls, levels: levels.into_iter().map(RangeIndex::new).collect() }
    }
}
