//! The MD5 sums of source files, which DWARF 5 line tables may hold.

use std::path::{Path, PathBuf};

use md5::{Digest, Md5};
use rustc_hash::FxHashMap;

use super::debug_files::path_from;
use crate::binary::Reader;

/// A file has several if it changed between the builds of two units.
pub(super) struct Checksums(FxHashMap<PathBuf, Vec<[u8; 16]>>);

impl Checksums {
    pub fn new(dwarf: &gimli::Dwarf<Reader>) -> Self {
        let (mut sums, mut headers) = (FxHashMap::<_, Vec<_>>::default(), dwarf.units());
        while let Ok(Some(header)) = headers.next() {
            let Some(unit) = (header.version() >= 5).then(|| dwarf.unit(header).ok()).flatten() else {
                continue;
            };
            let table = unit.line_program.as_ref().map(|program| program.header());
            let Some(table) = table.filter(|table| table.file_has_md5()) else { continue };
            let part = |value| Some(path_from(dwarf.attr_string(&unit, value).ok()?.slice()));
            for file in table.file_names().iter().filter(|file| *file.md5() != [0; 16]) {
                // Folder 0 is the unit's own.
                let folder = file.directory(table).filter(|_| file.directory_index() != 0).and_then(part);
                let parts =
                    [unit.comp_dir.map(|path| path_from(path.slice())), folder, part(file.path_name())];
                let known = sums.entry(parts.into_iter().flatten().collect::<PathBuf>()).or_default();
                if !known.contains(file.md5()) {
                    known.push(*file.md5());
                }
            }
        }
        Self(sums)
    }

    pub fn verify(&self, path: &Path, text: &[u8]) -> Option<bool> {
        let recorded = self.0.get(path)?;
        let actual: [u8; 16] = Md5::digest(text).into();
        // The GNU assembler stores a sum backwards.
        Some(recorded.iter().all(|sum| *sum == actual || sum.iter().rev().eq(&actual)))
    }
}
