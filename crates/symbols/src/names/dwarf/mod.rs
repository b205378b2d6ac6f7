//! Lines and inlined frames from DWARF, whole or split.
//!
//! Only the units that samples fall in are parsed: the C library has thousands. Linkers leave the descriptions of the
//! functions that they drop, at address 0 or at their offset from it, and those can reach into real code. So a function or
//! a sequence of lines counts only if it starts in code, and an inlined call only if its function counts.

mod checksums;
mod folded;
mod functions;
mod lines;
mod ranges;
mod split;
mod units;

use std::cell::{Cell, OnceCell};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use checksums::Checksums;
use functions::{Function, Functions};
use gimli::{AttributeValue, SectionId, UnitOffset};
use lines::Lines;
use ranges::RangeIndex;
use rustc_hash::FxHasher;
use split::SplitFiles;
use units::{Unit, Units};

use super::debug_files::SearchPath;
use super::{FunctionName, SourceFrame, demangle};
use crate::Binary;
use crate::binary::{Reader, reader};

pub(super) struct Dwarf {
    units: Units,
    /// From the start of the binary's code to its end.
    code: Range<u64>,
    /// The positions of units by address, from `.debug_aranges`.
    listed: RangeIndex<usize>,
    /// The same for the units that are not listed there, which takes a look at each.
    unlisted: OnceCell<RangeIndex<usize>>,
    is_listed: Vec<bool>,
    described: Vec<OnceCell<Option<Box<Described>>>>,
    split_files: SplitFiles,
    checksums: OnceCell<Checksums>,
    has_gaps: Cell<bool>,
}

/// What one unit says about code.
struct Described {
    position: usize,
    split: Option<Units>,
    lines: Lines,
    functions: Functions,
    is_fortran: bool,
}

/// A missing section is an empty one. Those that describe variables are large, and of no use here.
fn section(file: &Binary, id: SectionId, name: Option<&str>) -> Result<Reader, gimli::Error> {
    use SectionId::*;
    let needed = !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes);
    Ok(reader(name.filter(|_| needed).and_then(|name| file.section(name)).unwrap_or_default()))
}

fn root_attribute(unit: Unit, name: gimli::DwAt) -> Option<AttributeValue<Reader>> {
    unit.entries().next_dfs().ok()??.1.attr_value(name).ok()?
}

/// The same however a path is spelled.
fn scope_of(path: &Path, line: u64) -> u32 {
    let (mut hasher, mut ups) = (FxHasher::default(), 0);
    line.hash(&mut hasher);
    for part in path.components().rev() {
        match part {
            Component::ParentDir => ups += 1,
            Component::Normal(_) if ups > 0 => ups -= 1,
            Component::Normal(name) => name.hash(&mut hasher),
            _ => {}
        }
    }
    hasher.finish() as u32
}

impl Dwarf {
    /// `None` if `file`, which was found at `path`, has no DWARF.
    pub fn load(file: &Binary, path: &Path, search: &SearchPath) -> Option<Self> {
        if !file.has_section(".debug_info") {
            return None;
        }
        let mut sections = gimli::Dwarf::load(|id| section(file, id, Some(id.name()))).ok()?;
        if let Some(supplement) = search.supplement(file, path) {
            sections.load_sup(|id| section(&supplement, id, Some(id.name()))).ok()?;
        }
        let code = file.code_sections().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        let (mut ranges, mut headers) = (Vec::new(), sections.debug_aranges.headers());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                let gimli::Range { begin, end } = entry.range();
                ranges.extend(code.contains(&begin).then_some((begin..end, header.debug_info_offset())));
            }
        }
        let units = Units::new(Arc::new(sections), ranges.iter().map(|(_, unit)| unit.0));
        let ranges: Vec<_> =
            ranges.into_iter().filter_map(|(range, unit)| Some((range, units.position(unit)?))).collect();
        let mut is_listed = vec![false; units.count()];
        ranges.iter().for_each(|(_, position)| is_listed[*position] = true);
        Some(Self {
            code,
            listed: RangeIndex::new(ranges),
            unlisted: OnceCell::new(),
            described: is_listed.iter().map(|_| OnceCell::new()).collect(),
            is_listed,
            split_files: SplitFiles::new(search.clone(), path.to_owned()),
            checksums: OnceCell::new(),
            has_gaps: Cell::new(units.count() == 0),
            units,
        })
    }

    /// Whether a part that was looked for was damaged or missing.
    pub fn has_gaps(&self) -> bool {
        self.has_gaps.get()
    }

    fn noting_gap<T>(&self, part: Option<T>) -> Option<T> {
        self.has_gaps.update(|has_gaps| has_gaps || part.is_none());
        part
    }

    fn stated_ranges(&self, unit: Unit) -> Vec<Range<u64>> {
        let Ok(mut list) = unit.unit_ranges() else { return Vec::new() };
        let all = std::iter::from_fn(|| list.next().ok()?).map(|range| range.begin..range.end);
        all.filter(|range| self.code.contains(&range.start)).collect()
    }

    fn index_unlisted(&self) -> RangeIndex<usize> {
        let mut all = Vec::new();
        for position in (0..self.units.count()).filter(|position| !self.is_listed[*position]) {
            let Some(unit) = self.noting_gap(self.units.parse(position)) else { continue };
            let unit = unit.unit_ref(&self.units.sections);
            let mut ranges = self.stated_ranges(unit);
            // Assemblers may state none. Units that only hold what others share have no producer.
            let has = |name| root_attribute(unit, name).is_some();
            if ranges.is_empty()
                && has(gimli::DW_AT_producer)
                && !has(gimli::DW_AT_ranges)
                && !has(gimli::DW_AT_high_pc)
            {
                ranges = Lines::new(unit, &self.code).extents;
            }
            all.extend(ranges.into_iter().map(|range| (range, position)));
        }
        RangeIndex::new(all)
    }

    fn describe(&self, position: usize) -> Option<Box<Described>> {
        let skeleton = self.noting_gap(self.units.get(position))?;
        let split = skeleton.dwo_id.and_then(|_| self.noting_gap(self.split_files.find(skeleton)));
        let unit = split.as_ref().and_then(|units| units.get(0)).unwrap_or(skeleton);
        let lines = Lines::new(skeleton, &self.code);
        // A dropped function that did not start its section is left at its offset, which can be in another unit's code.
        let own = RangeIndex::new(
            lines
                .extents
                .iter()
                .cloned()
                .chain(self.stated_ranges(skeleton))
                .map(|range| (range, ()))
                .collect(),
        );
        let functions = Functions::new(unit, |range| own.at(range.start).next().is_some());
        self.has_gaps.update(|has_gaps| has_gaps || lines.is_damaged || functions.is_damaged);
        let language = root_attribute(unit, gimli::DW_AT_language);
        let is_fortran = matches!(language, Some(AttributeValue::Language(language))
            if language.static_string().is_some_and(|name| name.contains("Fortran")));
        Some(Box::new(Described { position, split, lines, functions, is_fortran }))
    }

    fn described(&self, position: usize) -> Option<&Described> {
        self.described[position].get_or_init(|| self.describe(position)).as_deref()
    }

    /// Several units may claim an address: each with a copy of an inline function, or with a function that was folded.
    fn find(&self, address: u64) -> Option<(&Described, Option<&Function>)> {
        let within = |index: &RangeIndex<usize>| {
            let mut with_lines = None;
            for (_, position) in index.at(address) {
                let Some(unit) = self.described(*position) else { continue };
                match unit.functions.at(address) {
                    None => with_lines = with_lines.or(unit.lines.at(address).map(|_| (unit, None))),
                    function => return Some((unit, function)),
                }
            }
            with_lines
        };
        within(&self.listed).or_else(|| within(self.unlisted.get_or_init(|| self.index_unlisted())))
    }

    /// The unit that has the entries, and its file.
    fn entries<'a>(&'a self, described: &'a Described) -> Option<(&'a Units, Unit<'a>)> {
        match &described.split {
            Some(units) => Some((units, units.get(0)?)),
            None => Some((&self.units, self.units.get(described.position)?)),
        }
    }

    pub fn producer(&self, address: u64) -> Option<String> {
        let (_, unit) = self.entries(self.find(address)?.0)?;
        Some(
            unit.attr_string(root_attribute(unit, gimli::DW_AT_producer)?)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    }

    fn name(&self, described: &Described, entry: UnitOffset) -> Option<FunctionName> {
        let (units, unit) = self.entries(described)?;
        let names = units.names(unit, entry);
        let linkage = names.linkage.map(String::from_utf8_lossy);
        // Fortran's linkage names only add an underscore, unless they hold a module's name.
        let linkage = linkage.filter(|raw| !described.is_fortran || demangle::fortran(raw).is_some());
        let raw = self.noting_gap(linkage.or(names.plain.map(String::from_utf8_lossy)))?.into();
        // A static function is known by where it is declared, whichever unit has compiled or inlined it.
        let scope = names.file.filter(|_| !names.is_external).and_then(|(declarer, number)| {
            if std::ptr::eq(declarer.unit, unit.unit) {
                described.lines.file(number).map(|path| scope_of(path, names.line))
            } else {
                lines::file(declarer, number).map(|(path, _)| scope_of(&path, names.line))
            }
        });
        Some(FunctionName::Symbol { raw, scope: scope.unwrap_or(0) })
    }

    /// The name of the Fortran procedure or program at `address`.
    pub fn fortran_name(&self, address: u64) -> Option<FunctionName> {
        let (described, function) = self.find(address).filter(|(described, _)| described.is_fortran)?;
        self.name(described, function?.offset)
    }

    /// The file and line at which the function at `address` opens.
    pub fn opening(&self, address: u64) -> Option<(&Path, u32)> {
        let (described, function) = self.find(address)?;
        let (file, line) = described.lines.opening(function?.start)?;
        Some((described.lines.file(file)?, line))
    }

    /// Innermost first. Empty if the address is not described, or its description is damaged.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let Some((described, function)) = self.find(address) else { return Vec::new() };
        let mut place = described.lines.at(address).map_or((None, 0), |(file, line)| (Some(file), line));
        let frame = |entry: Option<UnitOffset>, (file, line): (Option<u64>, u32)| SourceFrame {
            function: entry.and_then(|entry| self.name(described, entry)).unwrap_or(FunctionName::Unknown),
            file: file.and_then(|file| Some(described.lines.file(file)?.to_string_lossy().into_owned())),
            line,
        };
        let mut frames = Vec::new();
        if let Some((function, (_, unit))) = function.zip(self.entries(described)) {
            let calls = function.inlined_at(unit, address);
            frames.extend(
                calls.map(|call| frame(Some(call.offset), std::mem::replace(&mut place, call.place))),
            );
        }
        frames.push(frame(function.map(|function| function.offset), place));
        frames
    }

    fn described_so_far(&self) -> impl Iterator<Item = &Described> {
        self.described.iter().filter_map(|described| described.get()?.as_deref())
    }

    /// The path that a frame shows as `file`. The two differ if it is not UTF-8.
    pub fn exact_path(&self, file: &str) -> Option<PathBuf> {
        let mut paths = self.described_so_far().flat_map(|described| &described.lines.files).flatten();
        paths.find(|path| path.to_string_lossy() == file).cloned()
    }

    pub fn verify_source(&self, path: &Path, text: &[u8]) -> Option<bool> {
        self.checksums.get_or_init(|| Checksums::new(&self.units)).verify(path, text)
    }

    /// The lines and names of the functions in the file at `path`, according to one unit that frames have come from.
    pub fn declarations(&self, path: &Path) -> Vec<(u32, &'static [u8])> {
        let of_unit = |described: &Described| {
            let is_it = |number: u64| described.lines.file(number) == Some(path);
            (0..described.lines.files.len() as u64).find(|number| is_it(*number))?;
            let ((units, unit), mut found) = (self.entries(described)?, Vec::new());
            let _ = functions::walk(unit, None, &[gimli::DW_TAG_subprogram], |entry| {
                if let (Some(file), line @ 1..) = entry.place
                    && is_it(file)
                {
                    found.extend(units.names(unit, entry.offset).plain.map(|name| (line, name)));
                }
            });
            Some(found).filter(|found| !found.is_empty())
        };
        self.described_so_far().find_map(of_unit).unwrap_or_default()
    }
}
