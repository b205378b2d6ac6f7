//! The way from a type down to what lies at an offset in it, and which part of that way a user would call it by.

use std::rc::Rc;

use super::catalog::{Catalog, Kind, Member, Type};
use super::units::Id;
use super::{Accessed, Field};

/// The most types that one search looks at.
const FUEL: usize = 200;
const MOST_FIELDS: usize = 256;

struct Step {
    record: Rc<Type>,
    member: usize,
    /// The record is an element of an array.
    is_element: bool,
}

pub struct Path {
    /// Outermost first.
    steps: Vec<Step>,
    leaf: Rc<Type>,
    /// Within the leaf.
    offset: u64,
}

impl Step {
    fn member(&self) -> &Member {
        &members(&self.record)[self.member]
    }
}

fn members(record: &Type) -> &[Member] {
    if let Kind::Record(members, _) = &record.kind { members } else { &[] }
}

/// With those of its base classes.
fn list_fields(catalog: &Catalog, record: &Type, start: u64, fuel: &mut usize, fields: &mut Vec<Field>) {
    for member in members(record).iter().take(MOST_FIELDS.saturating_sub(fields.len())) {
        let Some(inner) = catalog.get(member.type_id) else { continue };
        if member.name.is_empty() && *fuel > 0 {
            *fuel -= 1;
            list_fields(catalog, &inner, start + member.offset, fuel, fields);
        } else {
            fields.push(Field {
                name: member.name.clone(),
                offset: start + member.offset,
                bytes: inner.bytes,
            });
        }
    }
}

/// The name of a type, and those of the structs that it holds.
pub fn names_within(catalog: &Catalog, id: Id) -> Vec<String> {
    let (mut names, mut ahead) = (Vec::new(), Vec::from_iter(catalog.get(id)));
    while let Some(found) = ahead.pop().filter(|_| names.len() < FUEL) {
        let element = if let Kind::Array(element) = found.kind { Some(element) } else { None };
        let inner = members(&found)
            .iter()
            .map(|member| member.type_id)
            .chain(element)
            .filter_map(|id| catalog.get(id));
        ahead.extend(inner.filter(|inner| matches!(inner.kind, Kind::Record(..) | Kind::Array(_))));
        names.push(found.name.clone());
    }
    names.retain(|name| !name.is_empty());
    names
}

impl Path {
    /// `None` if there is only padding there.
    pub fn to(catalog: &Catalog, id: Id, offset: u64) -> Option<Self> {
        Self::find(catalog, catalog.get(id)?, offset, false, &mut { FUEL })
    }

    fn find(
        catalog: &Catalog,
        found: Rc<Type>,
        offset: u64,
        is_element: bool,
        fuel: &mut usize,
    ) -> Option<Self> {
        *fuel = fuel.checked_sub(1)?;
        match &found.kind {
            Kind::Array(element) if offset < found.bytes || found.bytes == 0 => {
                let element = catalog.get(*element)?;
                let offset = offset.checked_rem(element.bytes)?;
                Self::find(catalog, element, offset, true, fuel)
            }
            Kind::Record(members, _) => {
                let mut ways = Vec::new();
                for (index, member) in
                    members.iter().enumerate().rev().filter(|(_, member)| member.offset <= offset)
                {
                    let Some(inner) = catalog.get(member.type_id) else { continue };
                    // An array at the end of a struct is often allocated longer than it is declared.
                    let is_open = index + 1 == members.len()
                        && !member.is_alternative
                        && matches!(inner.kind, Kind::Array(_))
                        && inner.bytes <= 16;
                    let within = offset - member.offset;
                    let within = within.checked_rem(inner.bytes).filter(|_| is_open).unwrap_or(within);
                    if is_open || within < inner.bytes {
                        ways.extend(
                            Self::find(catalog, inner, within, false, fuel).map(|path| (index, path)),
                        );
                        if !member.is_alternative && !ways.is_empty() {
                            break;
                        }
                    }
                }
                if ways.len() > 1 {
                    return Some(Path { steps: Vec::new(), leaf: found, offset });
                }
                let (member, mut path) = ways.pop()?;
                path.steps.insert(0, Step { record: found, member, is_element });
                Some(path)
            }
            _ => (offset < found.bytes).then_some(Path { steps: Vec::new(), leaf: found, offset }),
        }
    }

    /// The type that it points to, if it is a pointer.
    pub fn pointee(&self) -> Option<Id> {
        let Kind::Pointer(target) = self.leaf.kind else { return None };
        // Rust's vectors keep a pointer to bytes.
        let element = self.steps.iter().rev().find_map(|step| match step.record.kind {
            Kind::Record(_, argument)
                if step.record.is_library && step.record.name.starts_with("RawVec<") =>
            {
                argument
            }
            _ => None,
        });
        element.or(target).filter(|_| self.offset == 0)
    }

    /// The type of the entries, if it is the pointer of one of Rust's hash tables.
    pub fn table_entry(&self) -> Option<Id> {
        self.pointee()?;
        self.steps.iter().find_map(|step| match step.record.kind {
            Kind::Record(_, entry) if step.record.is_library && step.record.name.starts_with("RawTable<") => {
                entry
            }
            _ => None,
        })
    }

    pub fn is_same_field(&self, other: &Path) -> bool {
        let way = |step: &Step| (step.record.id, step.member);
        self.steps.iter().map(way).eq(other.steps.iter().map(way)) && self.offset == other.offset
    }

    /// Whether an object of this type starts there.
    pub fn starts(&self, id: Id) -> bool {
        let from_start = self.steps.iter().rev().take_while(|step| step.member().offset == 0);
        self.offset == 0 && (self.leaf.id == id || from_start.into_iter().any(|step| step.record.id == id))
    }

    /// The user's struct that holds it, and the fields from there: up to where a library's insides begin.
    fn in_users_record(&self) -> &[Step] {
        let is_users = |step: &Step| !step.record.is_library;
        let start = self
            .steps
            .iter()
            .rposition(|step| is_users(step) && step.is_element)
            .or(self.steps.iter().position(is_users));
        let steps = &self.steps[start.unwrap_or(self.steps.len())..];
        &steps[..steps.iter().take_while(|step| is_users(step)).count()]
    }

    fn field_name(steps: &[Step]) -> String {
        Vec::from_iter(steps.iter().map(|step| step.member().name.as_str()).filter(|name| !name.is_empty()))
            .join(".")
    }

    /// Such as `Matrix::data`.
    pub fn qualified_field(&self) -> Option<String> {
        let steps = self.in_users_record();
        Some(format!("{}::{}", steps.first()?.record.name, Self::field_name(steps)))
    }

    pub fn name(&self, catalog: &Catalog, variable: &str) -> Option<Accessed> {
        let (steps, mut fields) = (self.in_users_record(), Vec::new());
        let whole = steps.first().or(self.steps.first()).map_or(&self.leaf, |step| &step.record);
        let field = steps.last().and_then(|last| {
            let offset = steps.iter().map(|step| step.member().offset).sum();
            Some(Field {
                name: Self::field_name(steps),
                offset,
                bytes: catalog.get(last.member().type_id)?.bytes,
            })
        });
        if field.is_some() {
            list_fields(catalog, whole, 0, &mut { FUEL }, &mut fields);
            fields.sort_by_key(|field| field.offset);
        }
        let field = field.filter(|field| !field.name.is_empty());
        (!whole.name.is_empty()).then(|| Accessed {
            variable: variable.into(),
            type_name: whole.name.clone(),
            type_bytes: whole.bytes,
            field,
            fields,
        })
    }
}
