//! Finds the functions that a linker folded into one, where it kept only one of their symbols.
//!
//! gold drops those of static functions, and points their entries at the code that it kept. With `--gc-sections`, mold
//! drops all and marks their entries as dropped. Both leave each function its own sequence of lines for that code.

use std::ops::Range;

use gimli::UnitOffset;

use super::{Described, Dwarf, functions};

/// Every unit with a copy of an inline function may claim it, and each takes time to read.
const MOST_UNITS: usize = 16;

impl Dwarf {
    /// The linker's names for all that is described as having exactly this code.
    pub fn sharers(&self, code: &Range<u64>) -> Vec<&'static str> {
        let unlisted = self.unlisted.get_or_init(|| self.index_unlisted());
        let claims = self.listed.at(code.start).chain(unlisted.at(code.start));
        let mut positions = Vec::from_iter(claims.map(|(_, position)| *position));
        positions.dedup();
        let units = positions.into_iter().take(MOST_UNITS).filter_map(|position| self.described(position));
        let names_in = |described| {
            let (units, unit) = self.entries(described)?;
            Some(self.sharers_in(described, code).into_iter().filter_map(move |entry| {
                let names = units.names(unit, entry);
                str::from_utf8(names.linkage.or(names.plain)?).ok()
            }))
        };
        units.filter_map(names_in).flatten().collect()
    }

    fn sharers_in(&self, described: &Described, code: &Range<u64>) -> Vec<UnitOffset> {
        let openings = Vec::from_iter(described.lines.openings(code));
        let mut found =
            Vec::from_iter(described.functions.starting_at(code.start).map(|function| function.offset));
        // An assembler describes each alias as a function, with one sequence for them all.
        found.truncate(openings.len());
        let Some((_, unit)) = self.entries(described).filter(|_| found.len() < openings.len()) else {
            return found;
        };
        let mut alike = Vec::new();
        let _ = functions::walk(unit, None, &[gimli::DW_TAG_subprogram], |entry| {
            if let [range] = &entry.ranges[..]
                && (range.start == code.start || !self.code.contains(&range.start))
                && range.end.wrapping_sub(range.start) == code.end - code.start
            {
                alike.push((entry.place.1, entry.offset));
            }
        });
        let declared_before = |line: u32| alike.iter().filter(|(declared, _)| *declared <= line).max();
        found.extend(openings.into_iter().filter_map(declared_before).map(|(_, entry)| *entry));
        found
    }
}
