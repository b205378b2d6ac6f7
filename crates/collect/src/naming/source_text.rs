//! Copies lines of source into the profile.

use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{FileId, ModuleId, SourceLine};
use whyslow_symbols::{Resolver, SourceFrame};

use super::BinaryFile;
use super::source_search::{self, Source};
use crate::store::Store;

const MAX_CACHED_BYTES: usize = 48 << 20;
const MAX_LINE_CHARS: usize = 200;
/// The comments, declarations and braces around a line have no code, and it is hard to read without them.
const LINES_AROUND: u32 = 4;

/// A binary that names source files.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub module: ModuleId,
    pub file: &'a BinaryFile,
    pub resolver: &'a Resolver,
}

#[derive(Default)]
pub(super) struct SourceText {
    /// The lines of each file; none if it cannot be read. Two binaries may be from different versions of it.
    files: FxHashMap<(ModuleId, FileId), Vec<Box<str>>>,
    cached_bytes: usize,
    kept: FxHashSet<(ModuleId, FileId, u32)>,
    pub copied_lines: usize,
    /// Where else to look for files.
    folders: Rc<[PathBuf]>,
}

impl SourceText {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders: folders.into(), ..Self::default() }
    }

    pub fn keep(&mut self, file: FileId, frame: &SourceFrame, origin: Origin, store: &Store) {
        let folders = self.folders.clone();
        let text = || {
            let path = origin.resolver.source_path(frame.file.as_deref()?);
            match source_search::find(&path, &frame.function, origin, &folders) {
                Source::Text(text) => return Some(text),
                Source::Edited => store.pending().facts.edited_files.push(file),
                Source::Missing => store.pending().facts.missing_files.push(file),
            }
            None
        };
        self.keep_lines(origin.module, file, frame.line, text, store);
    }

    pub fn keep_lines(
        &mut self,
        module: ModuleId,
        file: FileId,
        line: u32,
        text: impl FnOnce() -> Option<Vec<u8>>,
        store: &Store,
    ) {
        let around = line.saturating_sub(LINES_AROUND).max(1)..=line.saturating_add(LINES_AROUND);
        let new: Vec<_> = around.filter(|near| line > 0 && self.kept.insert((module, file, *near))).collect();
        if new.is_empty() {
            return;
        }
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.files, self.cached_bytes) = Default::default();
        }
        let lines = self.files.entry((module, file)).or_insert_with(|| {
            let text = text().unwrap_or_default();
            self.cached_bytes += text.len();
            String::from_utf8_lossy(&text).lines().map(Box::from).collect()
        });
        for (line, text) in new.into_iter().filter_map(|line| Some((line, lines.get(line as usize - 1)?))) {
            let text = text.trim_end().chars().take(MAX_LINE_CHARS).collect();
            self.copied_lines += 1;
            store.pending().facts.source.push(SourceLine { file, line, text });
        }
    }
}
