//! The MD5 sums of source files, which DWARF 5 line tables may hold.

use std::path::{Path, PathBuf};

use md5::{Digest, Md5};
use rustc_hash::FxHashMap;

use super::lines;
use super::units::Units;

/// A file has several if it changed between the builds of two units.
pub(super) struct Checksums(FxHashMap<PathBuf, Vec<[u8; 16]>>);

impl Checksums {
    pub fn new(units: &Units) -> Self {
        let mut sums = FxHashMap::<_, Vec<_>>::default();
        for unit in (0..units.count()).filter_map(|position| units.parse(position)) {
            if !unit.line_program.as_ref().is_some_and(|program| program.header().file_has_md5()) {
                continue;
            }
            for (path, sum) in lines::files(unit.unit_ref(&units.sections)).flatten() {
                let Some(sum) = sum else { continue };
                let known = sums.entry(path).or_default();
                if !known.contains(&sum) {
                    known.push(sum);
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
