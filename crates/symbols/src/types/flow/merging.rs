//! Joins what is known of a register from two sources: two ways to an instruction, or the code and a variable.

use super::{Function, Pointer, State, Value};
use crate::types::fields::Path;

impl Function<'_> {
    fn is_same(&self, a: &Pointer, b: &Pointer) -> bool {
        let path =
            |pointer: &Pointer| Path::to(self.catalog, pointer.target, pointer.offset.try_into().ok()?);
        a.target == b.target
            && (a.offset == b.offset || path(a).zip(path(b)).is_some_and(|(a, b)| a.is_same_field(&b)))
    }

    pub(super) fn merge_value(&self, into: &mut Value, other: &Value) {
        match (&mut *into, other) {
            (_, Value::Unknown)
            | (
                Value::Number(_) | Value::Pointer(_) | Value::Returned(_),
                Value::Number(_) | Value::InSlot(_),
            )
            | (Value::Pointer(_) | Value::Returned(_), Value::Returned(_)) => {}
            (Value::Unknown | Value::Number(_) | Value::Returned(_) | Value::InSlot(_), _) => {
                *into = other.clone()
            }
            (Value::Pointer(a), Value::Pointer(b)) if self.is_same(a, b) => a.is_in_array |= b.is_in_array,
            (a, b) if a == b => {}
            _ => *into = Value::Conflict,
        }
    }

    pub(super) fn merge(&self, into: &mut State, other: &State) {
        into.registers
            .iter_mut()
            .zip(&other.registers)
            .for_each(|(into, other)| self.merge_value(into, other));
        into.slots
            .retain(|slot, pointer| other.slots.get(slot).is_some_and(|other| self.is_same(pointer, other)));
    }

    /// What was followed here stays if it says more: that the variable's object is a part of a larger one.
    pub(super) fn declare(&self, value: &mut Value, declared: &Pointer) {
        let says_more = |known: &Pointer| {
            let start =
                known.offset.checked_sub(declared.offset).and_then(|offset| u64::try_from(offset).ok());
            let is_part = start
                .and_then(|start| Path::to(self.catalog, known.target, start))
                .is_some_and(|path| path.starts(declared.target));
            // Bytes and a library's nodes are ways of looking at other things.
            is_part
                || self
                    .catalog
                    .get(declared.target)
                    .is_none_or(|target| target.bytes <= 1 || target.is_library)
        };
        let call = self.use_as(value, declared);
        match value {
            Value::Pointer(known) if says_more(known) => {
                known.origin =
                    if known.origin.is_empty() { declared.origin.clone() } else { known.origin.clone() }
            }
            Value::Frame(_) => {}
            _ => *value = Value::Pointer(Pointer { call, ..declared.clone() }),
        }
    }
}
