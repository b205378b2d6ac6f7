//! The units of a binary's DWARF, and what one pass over each finds in it.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{AttributeValue, Operation, UnitHeader, UnitOffset};

use crate::Binary;
use crate::binary::{Reader, reader};

/// An entry's offset in `.debug_info`.
pub type Id = usize;
pub type Entry<'u> = gimli::DebuggingInformationEntry<'u, 'u, Reader>;

const LIBRARY_NAMESPACES: [&str; 5] = ["std", "core", "alloc", "hashbrown", "__gnu_cxx"];
/// A copy of a variable refers to its original, which may refer to its declaration.
const MOST_REFERENCES: usize = 4;

#[derive(Default)]
pub struct Contents {
    /// The entries in the namespaces of a standard library.
    pub library: Vec<Range<usize>>,
    pub functions: Vec<(Range<u64>, UnitOffset)>,
    /// By address.
    pub globals: Vec<(u64, Id)>,
    /// The variables that are defined elsewhere, by their symbols.
    pub declared: rustc_hash::FxHashMap<String, Id>,
}

pub struct Unit {
    pub dwarf: gimli::Unit<Reader>,
    pub start: Id,
    contents: OnceCell<Contents>,
}

pub struct Units {
    pub dwarf: gimli::Dwarf<Reader>,
    all: Vec<(Id, UnitHeader<Reader>, OnceCell<Option<Unit>>)>,
}

impl Unit {
    pub fn id(&self, entry: &Entry) -> Id {
        self.start + entry.offset().0
    }

    /// The entry that an attribute refers to.
    pub fn reference(&self, entry: &Entry, name: gimli::DwAt) -> Option<Id> {
        match entry.attr_value(name).ok()?? {
            AttributeValue::UnitRef(offset) => self.start.checked_add(offset.0),
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        }
    }

    /// Calls `visit` with each entry below `parent`, and its depth, which is 1 for a child.
    pub fn walk(&self, parent: UnitOffset, mut visit: impl FnMut(isize, &Entry)) {
        let Ok(mut cursor) = self.dwarf.entries_at_offset(parent) else { return };
        let mut depth = 0;
        _ = cursor.next_dfs();
        while let Ok(Some((step, entry))) = cursor.next_dfs() {
            depth += step;
            if depth <= 0 {
                return;
            }
            visit(depth, entry);
        }
    }
}

pub fn number(entry: &Entry, name: gimli::DwAt) -> Option<u64> {
    entry.attr_value(name).ok()??.udata_value()
}

impl Units {
    pub fn new(file: &Binary) -> Option<Self> {
        use gimli::SectionId::*;
        let section = |id: gimli::SectionId| {
            let is_needed = !matches!(id, DebugMacinfo | DebugMacro | DebugTypes);
            Ok::<_, ()>(reader(is_needed.then(|| file.section(id.name())).flatten().unwrap_or_default()))
        };
        let dwarf = gimli::Dwarf::load(section).ok()?;
        let (mut headers, mut all) = (dwarf.units(), Vec::new());
        while let Ok(Some(header)) = headers.next() {
            all.push((header.offset().as_debug_info_offset()?.0, header, OnceCell::new()));
        }
        Some(Units { dwarf, all })
    }

    fn unit_of(&self, id: Id) -> Option<&Unit> {
        let (start, header, unit) =
            self.all[..self.all.partition_point(|(start, ..)| *start <= id)].last()?;
        unit.get_or_init(|| {
            Some(Unit { dwarf: self.dwarf.unit(*header).ok()?, start: *start, contents: OnceCell::new() })
        })
        .as_ref()
    }

    pub fn entry(&self, id: Id) -> Option<(&Unit, Entry<'_>)> {
        let unit = self.unit_of(id)?;
        Some((unit, unit.dwarf.entry(UnitOffset(id - unit.start)).ok()?))
    }

    pub fn name(&self, unit: &Unit, entry: &Entry) -> Option<String> {
        self.text(unit, entry, gimli::DW_AT_name)
    }

    fn text(&self, unit: &Unit, entry: &Entry, attribute: gimli::DwAt) -> Option<String> {
        let value = entry.attr_value(attribute).ok()??;
        Some(self.dwarf.attr_string(&unit.dwarf, value).ok()?.to_string_lossy().into_owned())
    }

    /// The name and the type of a variable, or of a function and its result.
    pub fn variable(&self, mut id: Id) -> Option<(String, Id)> {
        let (mut name, mut type_id) = (None, None);
        for _ in 0..MOST_REFERENCES {
            let (unit, entry) = self.entry(id)?;
            (name, type_id) = (
                name.or_else(|| self.name(unit, &entry)),
                type_id.or(unit.reference(&entry, gimli::DW_AT_type)),
            );
            match [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification]
                .into_iter()
                .find_map(|link| unit.reference(&entry, link))
            {
                Some(original) => id = original,
                None => break,
            }
        }
        Some((name.unwrap_or_default(), type_id?))
    }

    pub fn ranges(&self, unit: &Unit, entry: &Entry) -> Vec<Range<u64>> {
        let Ok(mut ranges) = self.dwarf.die_ranges(&unit.dwarf, entry) else { return Vec::new() };
        std::iter::from_fn(|| ranges.next().ok()?.map(|range| range.begin..range.end)).collect()
    }

    fn address_of(&self, unit: &Unit, variable: &Entry) -> Option<u64> {
        let location = variable.attr_value(gimli::DW_AT_location).ok()??.exprloc_value()?;
        let mut operations = location.operations(unit.dwarf.encoding());
        let address = match operations.next().ok()?? {
            Operation::Address { address } => address,
            Operation::AddressIndex { index } => self.dwarf.address(&unit.dwarf, index).ok()?,
            _ => return None,
        };
        operations.next().ok()?.is_none().then_some(address)
    }

    pub fn contents<'u>(&self, unit: &'u Unit) -> &'u Contents {
        unit.contents.get_or_init(|| {
            let (mut contents, mut is_library) = (Contents::default(), false);
            unit.walk(UnitOffset(unit.dwarf.header.header_size()), |depth, entry| {
                let id = unit.id(entry);
                if depth == 1 {
                    is_library = entry.tag() == gimli::DW_TAG_namespace
                        && self
                            .name(unit, entry)
                            .is_some_and(|name| LIBRARY_NAMESPACES.contains(&name.as_str()));
                    contents.library.extend(is_library.then_some(id..id));
                }
                if let Some(range) = contents.library.last_mut().filter(|_| is_library) {
                    range.end = id + 1;
                }
                match entry.tag() {
                    gimli::DW_TAG_subprogram => contents
                        .functions
                        .extend(self.ranges(unit, entry).into_iter().map(|range| (range, entry.offset()))),
                    gimli::DW_TAG_variable
                        if entry.attr(gimli::DW_AT_declaration).is_ok_and(|flag| flag.is_some()) =>
                    {
                        let symbol = self
                            .text(unit, entry, gimli::DW_AT_linkage_name)
                            .or_else(|| self.name(unit, entry));
                        contents.declared.extend(symbol.map(|symbol| (symbol, id)));
                    }
                    gimli::DW_TAG_variable => {
                        contents.globals.extend(self.address_of(unit, entry).map(|address| (address, id)))
                    }
                    _ => {}
                }
            });
            contents.globals.sort_unstable();
            contents
        })
    }

    /// The function that has this address.
    pub fn function(&self, address: u64) -> Option<(&Unit, UnitOffset)> {
        let in_unit = |id: Id| {
            let unit = self.unit_of(id)?;
            let mut ranges = self.dwarf.unit_ranges(&unit.dwarf).ok()?;
            std::iter::from_fn(|| ranges.next().ok()?)
                .find(|range| (range.begin..range.end).contains(&address))?;
            Some((unit, self.contents(unit).functions.iter().find(|(range, _)| range.contains(&address))?.1))
        };
        let mut headers = self.dwarf.debug_aranges.headers();
        let mut listed = std::iter::from_fn(|| headers.next().ok()?).filter(|header| {
            let mut entries = header.entries();
            std::iter::from_fn(|| entries.next().ok()?)
                .any(|entry| address.wrapping_sub(entry.address()) < entry.length())
        });
        listed
            .find_map(|header| in_unit(header.debug_info_offset().0))
            .or_else(|| self.all.iter().find_map(|(id, ..)| in_unit(*id)))
    }
}
