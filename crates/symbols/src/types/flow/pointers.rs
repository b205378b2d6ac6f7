//! Makes pointers from types, and moves them within and between their objects.

use std::rc::Rc;

use super::{Function, Pointer};
use crate::types::catalog::Kind;
use crate::types::fields::Path;
use crate::types::units::Id;

impl Function<'_> {
    /// A pointer to an array is one to its first element. The names that a library or a language gives say nothing.
    pub(super) fn pointer(&self, target: Id, offset: i64, origin: &Rc<str>) -> Option<Pointer> {
        let (target, origin) = (
            self.catalog.get(target)?,
            if origin.starts_with("__") || matches!(&**origin, "this" | "self") {
                "".into()
            } else {
                origin.clone()
            },
        );
        match target.kind {
            Kind::Array(element) => self.moved(
                Pointer {
                    target: self.catalog.get(element)?.id,
                    offset: 0,
                    is_in_array: true,
                    origin,
                    call: None,
                    is_table: false,
                },
                offset,
                true,
            ),
            _ => Some(Pointer {
                target: target.id,
                offset,
                is_in_array: false,
                origin,
                call: None,
                is_table: false,
            }),
        }
    }

    /// What a pointer at `offset` in a type points to.
    pub(super) fn held_in(&self, holder: Id, offset: u64, origin: &Rc<str>) -> Option<Pointer> {
        let path = Path::to(self.catalog, holder, offset)?;
        let (origin, entry) =
            (path.qualified_field().map_or_else(|| origin.clone(), Rc::from), path.table_entry());
        let pointer = self.pointer(entry.or(path.pointee())?, 0, &origin)?;
        Some(Pointer {
            is_table: entry.is_some(),
            is_in_array: pointer.is_in_array || entry.is_some(),
            ..pointer
        })
    }

    /// Beyond its object there is the next one only in an array. Elsewhere the code knows of a larger type than we do.
    pub(super) fn moved(&self, pointer: Pointer, bytes: i64, is_step: bool) -> Option<Pointer> {
        let target = self.catalog.get(pointer.target)?;
        let (size, offset) = (target.bytes as i64, pointer.offset.checked_add(bytes)?);
        let is_in_array = pointer.is_in_array
            || !matches!(target.kind, Kind::Record(..))
            || is_step && !target.is_library && bytes.checked_rem(size)? == 0;
        let offset = if is_in_array { offset.checked_rem_euclid(size)? } else { offset };
        Some(Pointer { offset, is_in_array, ..pointer })
    }

    pub(super) fn global(&self, address: u64) -> Option<Pointer> {
        let (start, id) = self.catalog.global(self.unit, address)?;
        let (name, type_id) = self.catalog.units.variable(id)?;
        let bytes = self.catalog.get(type_id)?.bytes;
        (address - start < bytes || bytes == 0 && self.catalog.is_in_symbol(start, address))
            .then(|| self.pointer(type_id, (address - start) as i64, &name.into()))?
    }
}
