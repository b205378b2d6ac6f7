//! Where a function's variables are, and those of all that is inlined into it.

use std::ops::Range;
use std::rc::Rc;

use gimli::{Expression, Operation, UnitOffset};

use super::units::{Entry, Id, Unit, Units};
use crate::binary::Reader;

/// The instruction set's number for each of DWARF's general registers.
const REGISTERS: [usize; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// Its value is that of a register plus a constant.
    Value(usize, i64),
    /// It lies at a register plus a constant.
    Memory(usize, i64),
    /// It lies this far from where the stack pointer was before the function was called.
    Frame(i64),
}

/// A part of a variable, over a range of code.
pub struct Piece {
    pub code: Range<u64>,
    pub place: Place,
    pub name: Rc<str>,
    pub type_id: Id,
    /// Within the variable. It goes on to the end if it is the only piece.
    pub bytes: Range<u64>,
}

/// The places of the parts that are somewhere simple.
fn places(
    expression: Expression<Reader>,
    unit: &Unit,
    frame_base: Option<Place>,
) -> Vec<(Place, Range<u64>)> {
    let mut operations = expression.operations(unit.dwarf.encoding());
    let operations = Vec::from_iter(std::iter::from_fn(|| operations.next().ok()?));
    let number = |register: &gimli::Register| REGISTERS.get(usize::from(register.0)).copied();
    let mut start = 0u64;
    let part = |operations: &[Operation<Reader>]| {
        let (operations, end) = match operations {
            [rest @ .., Operation::Piece { size_in_bits, .. }] => {
                (rest, start.saturating_add(size_in_bits / 8))
            }
            whole => (whole, u64::MAX),
        };
        let bytes = std::mem::replace(&mut start, end)..end;
        let place = match (operations, frame_base) {
            ([Operation::Register { register }], _) => Place::Value(number(register)?, 0),
            ([Operation::RegisterOffset { register, offset, .. }, Operation::StackValue], _) => {
                Place::Value(number(register)?, *offset)
            }
            ([Operation::RegisterOffset { register, offset, .. }], _) => {
                Place::Memory(number(register)?, *offset)
            }
            ([Operation::CallFrameCFA], _) => Place::Frame(0),
            ([Operation::FrameOffset { offset }], Some(Place::Frame(_))) => Place::Frame(*offset),
            ([Operation::FrameOffset { offset }], Some(Place::Value(register, _))) => {
                Place::Memory(register, *offset)
            }
            _ => return None,
        };
        Some((place, bytes))
    };
    operations
        .split_inclusive(|operation| matches!(operation, Operation::Piece { .. }))
        .filter_map(part)
        .collect()
}

/// `scope` is the code in which a variable with only one location has it.
fn locations(
    units: &Units,
    unit: &Unit,
    variable: &Entry,
    scope: &[Range<u64>],
) -> Option<Vec<(Range<u64>, Expression<Reader>)>> {
    let value = variable.attr_value(gimli::DW_AT_location).ok()??;
    if let Some(expression) = value.exprloc_value() {
        return Some(scope.iter().map(|code| (code.clone(), expression)).collect());
    }
    let mut list = units.dwarf.attr_locations(&unit.dwarf, value).ok()??;
    Some(
        std::iter::from_fn(|| {
            list.next().ok()?.map(|entry| (entry.range.begin..entry.range.end, entry.data))
        })
        .collect(),
    )
}

/// Outer scopes come first.
pub fn of_function(units: &Units, unit: &Unit, function: UnitOffset) -> Option<Vec<Piece>> {
    let entry = unit.dwarf.entry(function).ok()?;
    let frame_base = entry.attr_value(gimli::DW_AT_frame_base).ok()?.and_then(|value| value.exprloc_value());
    let frame_base = frame_base.and_then(|expression| Some(places(expression, unit, None).first()?.0));
    let (mut scopes, mut pieces) = (vec![(0, units.ranges(unit, &entry))], Vec::new());
    unit.walk(function, |depth, entry| {
        scopes.retain(|(outer, _)| *outer < depth);
        match entry.tag() {
            gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_subprogram => {
                scopes.push((depth, units.ranges(unit, entry)))
            }
            gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                let located = scopes.last().and_then(|(_, scope)| locations(units, unit, entry, scope));
                let Some((located, (name, type_id))) =
                    located.and_then(|located| Some((located, units.variable(unit.id(entry))?)))
                else {
                    return;
                };
                let name = Rc::<str>::from(name);
                for (code, expression) in located {
                    let piece = |(place, bytes)| Piece {
                        code: code.clone(),
                        place,
                        name: name.clone(),
                        type_id,
                        bytes,
                    };
                    pieces.extend(places(expression, unit, frame_base).into_iter().map(piece));
                }
            }
            _ => {}
        }
    });
    Some(pieces)
}
