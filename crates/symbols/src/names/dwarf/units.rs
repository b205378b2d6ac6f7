//! The units of one file, each parsed when it is first needed. A damaged one costs none of the others.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, Reader as _, Section, UnitHeader, UnitOffset};

use crate::binary::Reader;

pub(super) type Unit<'a> = gimli::UnitRef<'a, Reader>;

/// How many entries may lie between a function and its name.
const MAX_REFERENCES: usize = 16;

struct Slot {
    offset: usize,
    /// `None` if it is damaged.
    header: Option<UnitHeader<Reader>>,
    unit: OnceCell<Option<Box<gimli::Unit<Reader>>>>,
}

pub(super) struct Units {
    pub sections: Arc<gimli::Dwarf<Reader>>,
    /// In order of offset.
    slots: Vec<Slot>,
    supplement: Option<Box<Units>>,
}

#[derive(Default)]
pub(super) struct Names<'a> {
    pub linkage: Option<&'static [u8]>,
    pub plain: Option<&'static [u8]>,
    pub is_external: bool,
    /// The number of the file that declares it, and the unit whose number that is.
    pub file: Option<(Unit<'a>, u64)>,
    pub line: u64,
}

impl Units {
    /// Units are known to start at `starts`, which leads past one whose length is wrong.
    pub fn new(sections: Arc<gimli::Dwarf<Reader>>, starts: impl Iterator<Item = usize>) -> Self {
        let mut headers = BTreeMap::new();
        for mut offset in std::iter::once(0).chain(starts) {
            while let Some(mut rest) =
                sections.debug_info.reader().slice().get(offset..).map(crate::binary::reader)
                && !rest.is_empty()
                && !headers.contains_key(&offset)
            {
                headers.insert(offset, sections.debug_info.header_from_offset(DebugInfoOffset(offset)).ok());
                let Ok((length @ 1.., format)) = rest.read_initial_length() else { break };
                offset = offset.saturating_add(length).saturating_add(format.initial_length_size().into());
            }
        }
        let slots =
            headers.into_iter().map(|(offset, header)| Slot { offset, header, unit: OnceCell::new() });
        let supplement = sections.sup.clone().map(|shared| Box::new(Self::new(shared, std::iter::empty())));
        Self { slots: slots.collect(), supplement, sections }
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// The position of the unit that holds `offset`.
    pub fn position(&self, offset: DebugInfoOffset) -> Option<usize> {
        self.slots.partition_point(|slot| slot.offset <= offset.0).checked_sub(1)
    }

    /// `None` if it is damaged.
    pub fn get(&self, position: usize) -> Option<Unit<'_>> {
        let slot = self.slots.get(position)?;
        let unit = slot.unit.get_or_init(|| self.parse(position).map(Box::new));
        Some(unit.as_ref()?.unit_ref(&self.sections))
    }

    /// As `get`, without keeping the result.
    pub fn parse(&self, position: usize) -> Option<gimli::Unit<Reader>> {
        self.sections.unit(self.slots.get(position)?.header?).ok()
    }

    /// For a file of split DWARF, whose first unit takes its addresses from `skeleton`.
    pub fn of_split(sections: gimli::Dwarf<Reader>, skeleton: &gimli::Unit<Reader>) -> Option<Self> {
        let mut units = Self::new(Arc::new(sections), std::iter::empty());
        // Type units may come first, and other units only after link-time optimization.
        let find =
            |position| Some((position, units.parse(position).filter(|unit| unit.dwo_id == skeleton.dwo_id)?));
        let (position, mut unit) = (0..units.count()).find_map(find)?;
        unit.copy_relocated_attributes(skeleton);
        units.slots.drain(..position);
        units.slots[0].unit = Some(Box::new(unit)).into();
        Some(units)
    }

    /// Those of an entry, or of the declaration or abstract function that it refers to.
    pub fn names<'a>(&'a self, mut unit: Unit<'a>, mut offset: UnitOffset) -> Names<'a> {
        let (mut names, mut file) = (Names::default(), self);
        let mut follow = || {
            let (entry, mut next) = (unit.unit.entry(offset).ok()?, None);
            let mut attributes = entry.attrs();
            while let Some(attribute) = attributes.next().ok()? {
                let text = || Some(unit.attr_string(attribute.value()).ok()?.slice());
                match attribute.name() {
                    gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                        names.linkage = names.linkage.or_else(text)
                    }
                    gimli::DW_AT_name => names.plain = names.plain.or_else(text),
                    gimli::DW_AT_external => names.is_external = true,
                    gimli::DW_AT_decl_line => names.line = attribute.udata_value().unwrap_or(0),
                    gimli::DW_AT_decl_file => {
                        if let AttributeValue::FileIndex(number) = attribute.value() {
                            names.file = Some((unit, number));
                        }
                    }
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        next = Some(attribute.value())
                    }
                    _ => {}
                }
            }
            let target = match next? {
                AttributeValue::UnitRef(target) => {
                    offset = target;
                    return Some(());
                }
                AttributeValue::DebugInfoRef(target) => target,
                AttributeValue::DebugInfoRefSup(target) => {
                    file = file.supplement.as_ref()?;
                    target
                }
                _ => return None,
            };
            unit = file.get(file.position(target)?)?;
            offset = target.to_unit_offset(&unit.header)?;
            Some(())
        };
        (0..MAX_REFERENCES).try_for_each(|_| follow());
        names
    }
}
