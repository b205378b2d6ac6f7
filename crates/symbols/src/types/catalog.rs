//! Types, read from DWARF as they are asked for, without their typedefs and qualifiers.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::units::{Contents, Entry, Id, Unit, Units, number};
use crate::Binary;

/// The starts of the names of the types that have no namespace, and are Rust's, C's or Go's own.
const LIBRARY_NAMES: [&str; 15] = [
    "(",
    "&str",
    "&[",
    "&mut [",
    "*const ",
    "*mut ",
    "__",
    "pthread_",
    "[]",
    "hash<",
    "bucket<",
    "runtime.",
    "sync.",
    "sync/",
    "internal/",
];
const DEEPEST: usize = 32;

pub struct Member {
    /// Empty for a base class, or a variant of an enum.
    pub name: String,
    pub offset: u64,
    pub type_id: Id,
    /// It shares its bytes with others, as in a union.
    pub is_alternative: bool,
}

pub enum Kind {
    Scalar,
    Pointer(Option<Id>),
    Array(Id),
    /// With the first argument of its template.
    Record(Vec<Member>, Option<Id>),
}

pub struct Type {
    pub id: Id,
    pub name: String,
    /// 0 if it is only declared, or an array of no stated length.
    pub bytes: u64,
    pub kind: Kind,
    pub is_library: bool,
}

pub struct Catalog {
    pub units: Units,
    variables: crate::Variables,
    types: RefCell<FxHashMap<Id, Option<Rc<Type>>>>,
}

impl Catalog {
    pub fn new(file: &Binary) -> Option<Self> {
        Some(Catalog {
            variables: crate::Variables::new(file),
            units: Units::new(file)?,
            types: RefCell::default(),
        })
    }

    /// The start and the entry of the global at `address`, which the unit may only declare.
    pub fn global(&self, unit: &Unit, address: u64) -> Option<(u64, Id)> {
        let Contents { globals, declared, .. } = self.units.contents(unit);
        let external =
            self.variables.symbol_at(address).and_then(|(start, name)| Some((start, *declared.get(name)?)));
        let defined = globals[..globals.partition_point(|(start, _)| *start <= address)].last().copied();
        defined.filter(|(start, _)| external.is_none_or(|(other, _)| other <= *start)).or(external)
    }

    /// An array may be declared with no length, which its symbol has.
    pub fn is_in_symbol(&self, start: u64, address: u64) -> bool {
        self.variables.symbol_at(address).is_some_and(|(other, _)| other == start)
    }

    pub fn get(&self, id: Id) -> Option<Rc<Type>> {
        self.get_within(id, DEEPEST)
    }

    fn get_within(&self, id: Id, depth: usize) -> Option<Rc<Type>> {
        let known = self.types.borrow().get(&id).cloned();
        known.unwrap_or_else(|| {
            let read = self.read(id, depth.checked_sub(1)?);
            self.types.borrow_mut().insert(id, read.clone());
            read
        })
    }

    fn read(&self, id: Id, depth: usize) -> Option<Rc<Type>> {
        let (unit, entry) = self.units.entry(id)?;
        let (inner, name) = (unit.reference(&entry, gimli::DW_AT_type), self.units.name(unit, &entry));
        let stated = number(&entry, gimli::DW_AT_byte_size);
        let (kind, bytes) = match entry.tag() {
            gimli::DW_TAG_typedef => {
                let named = self.get_within(inner?, depth)?;
                if !named.name.is_empty() || !matches!(named.kind, Kind::Record(..)) {
                    return Some(named);
                }
                // C names many a struct only by a typedef.
                let (unit, entry) = self.units.entry(named.id)?;
                (self.record(unit, &entry, ""), named.bytes)
            }
            gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => {
                return self.get_within(inner?, depth);
            }
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => (Kind::Pointer(inner), 8),
            gimli::DW_TAG_array_type => {
                let mut bytes = self.get_within(inner?, depth)?.bytes;
                unit.walk(entry.offset(), |_, range| {
                    let by_bound = || number(range, gimli::DW_AT_upper_bound)?.checked_add(1);
                    bytes = bytes
                        .saturating_mul(number(range, gimli::DW_AT_count).or_else(by_bound).unwrap_or(0));
                });
                (Kind::Array(inner?), stated.unwrap_or(bytes))
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                (self.record(unit, &entry, name.as_deref().unwrap_or_default()), stated.unwrap_or(0))
            }
            _ => (Kind::Scalar, stated?),
        };
        let name = name.unwrap_or_else(|| {
            if matches!(kind, Kind::Pointer(_)) { "pointer".into() } else { String::new() }
        });
        let is_library = matches!(kind, Kind::Record(..))
            && (LIBRARY_NAMES.iter().any(|start| name.starts_with(start))
                || name == "string"
                || self.units.contents(unit).library.iter().any(|range| range.contains(&id)));
        // No object is larger than the address space, so offsets cannot overflow.
        Some(Rc::new(Type { id, name, bytes: bytes.min(1 << 48), kind, is_library }))
    }

    fn record(&self, unit: &Unit, record: &Entry, name: &str) -> Kind {
        let (mut members, mut argument, mut is_in_variants) = (Vec::new(), None, false);
        unit.walk(record.offset(), |depth, entry| {
            is_in_variants =
                if depth == 1 { entry.tag() == gimli::DW_TAG_variant_part } else { is_in_variants };
            let Some(type_id) = unit.reference(entry, gimli::DW_AT_type) else { return };
            let is_variant = is_in_variants && depth == 3;
            match entry.tag() {
                gimli::DW_TAG_template_type_parameter if depth == 1 => argument = argument.or(Some(type_id)),
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance if depth == 1 || is_variant => {
                    let is_in_union = record.tag() == gimli::DW_TAG_union_type;
                    let in_bits = || Some(number(entry, gimli::DW_AT_data_bit_offset)? / 8);
                    let offset = number(entry, gimli::DW_AT_data_member_location)
                        .or_else(in_bits)
                        .or(is_in_union.then_some(0));
                    let name = self.units.name(unit, entry).filter(|_| !is_variant).unwrap_or_default();
                    let member = |offset: u64| Member {
                        name,
                        offset: offset.min(1 << 48),
                        type_id,
                        is_alternative: is_in_union || is_variant,
                    };
                    members.extend(offset.map(member));
                }
                _ => {}
            }
        });
        // libstdc++ keeps a container's element in an array of bytes.
        if let Some(type_id) = argument.filter(|_| name.starts_with("__aligned_")) {
            members = vec![Member { name: String::new(), offset: 0, type_id, is_alternative: false }];
        }
        members.sort_by_key(|member| member.offset);
        Kind::Record(members, argument)
    }
}
