//! One unit's table of lines and source files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use gimli::LineRow;

use super::ranges::RangeIndex;
use super::units::Unit;
use crate::names::debug_files::path_from;

struct Row {
    address: u64,
    file: u32,
    line: u32,
}

pub(super) struct Lines {
    /// By the number that rows and calls give them.
    pub files: Vec<Option<PathBuf>>,
    rows: Vec<Row>,
    /// The rows of each stretch of code.
    sequences: RangeIndex<Range<usize>>,
    pub extents: Vec<Range<u64>>,
    pub is_damaged: bool,
}

/// The path of one of the unit's files, and its MD5 sum if that is recorded.
pub(super) fn file(unit: Unit, number: u64) -> Option<(PathBuf, Option<[u8; 16]>)> {
    let table = unit.unit.line_program.as_ref()?.header();
    let (file, part) = (table.file(number)?, |value| Some(path_from(unit.attr_string(value).ok()?.slice())));
    // Folder 0 is the unit's own.
    let folder = file.directory(table).filter(|_| file.directory_index() != 0).and_then(part);
    let parts = [unit.comp_dir.map(|path| path_from(path.slice())), folder, Some(part(file.path_name())?)];
    let sum = Some(*file.md5()).filter(|sum| table.file_has_md5() && *sum != [0; 16]);
    Some((parts.into_iter().flatten().collect(), sum))
}

/// Each `file` by its number. They count from 1 before DWARF 5.
pub(super) fn files(unit: Unit<'_>) -> impl Iterator<Item = Option<(PathBuf, Option<[u8; 16]>)>> {
    let count = unit.unit.line_program.as_ref().map_or(0, |program| program.header().file_names().len());
    (0..=count as u64).map(move |number| file(unit, number))
}

impl Lines {
    /// A sequence that starts outside `code` belongs to a function that the linker dropped, wherever it ends.
    pub fn new(unit: Unit, code: &Range<u64>) -> Self {
        let (mut rows, mut sequences, mut first) = (Vec::<Row>::new(), Vec::new(), 0);
        let mut run = || -> gimli::Result<()> {
            let Some(mut program) = unit.line_program.clone() else { return Ok(()) };
            // gimli's own iterator passes over the end of a dropped sequence that sets its address twice.
            let (mut steps, mut row) = (program.header().instructions(), LineRow::new(program.header()));
            while let Some(step) = steps.next_instruction(program.header())? {
                if !row.execute(step, &mut program)? {
                    continue;
                }
                if !row.end_sequence() {
                    let line = row.line().map_or(0, |line| line.get() as u32);
                    rows.push(Row { address: row.address(), file: row.file_index() as u32, line });
                } else if let Some(start) =
                    rows.get(first).map(|row| row.address).filter(|at| code.contains(at))
                {
                    sequences.push((start..row.address(), first..rows.len()));
                    first = rows.len();
                } else {
                    rows.truncate(first);
                }
                row.reset(program.header());
            }
            Ok(())
        };
        Self {
            is_damaged: run().is_err(),
            files: files(unit).map(|file| Some(file?.0)).collect(),
            rows,
            extents: sequences.iter().map(|(extent, _)| extent.clone()).collect(),
            sequences: RangeIndex::new(sequences),
        }
    }

    pub fn file(&self, number: u64) -> Option<&Path> {
        self.files.get(number as usize)?.as_deref()
    }

    fn rows_around(&self, address: u64) -> Option<&[Row]> {
        Some(&self.rows[self.sequences.at(address).next()?.1.clone()])
    }

    /// The number of the file, and the line.
    pub fn at(&self, address: u64) -> Option<(u64, u32)> {
        let rows = self.rows_around(address)?;
        let row = rows[..rows.partition_point(|row| row.address <= address)].last()?;
        Some((row.file.into(), row.line))
    }

    /// The first line of each sequence that is for exactly this code.
    pub fn openings(&self, code: &Range<u64>) -> impl Iterator<Item = u32> {
        let exact = self.sequences.at(code.start).filter(move |(extent, _)| extent == code);
        exact.map(|(_, rows)| self.rows[rows.start].line)
    }

    /// As `at`, for the first of the rows at a function's entry, which is where the function opens.
    pub fn opening(&self, entry: u64) -> Option<(u64, u32)> {
        let rows = self.rows_around(entry)?;
        let row = rows.get(rows.partition_point(|row| row.address < entry))?;
        (row.address == entry).then_some((row.file.into(), row.line))
    }
}
