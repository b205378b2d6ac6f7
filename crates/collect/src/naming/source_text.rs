//! Copies lines of source into the profile.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{FileId, SourceLine};

use super::BinaryFile;
use crate::store::Store;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_CACHED_BYTES: usize = 48 << 20;
const MAX_LINE_CHARS: usize = 200;
/// The comments, declarations and braces around a line have no code, and it is hard to read without them.
const LINES_AROUND: u32 = 4;

#[derive(Default)]
pub(super) struct SourceText {
    /// The lines of each file; none if it cannot be read.
    files: FxHashMap<FileId, Vec<Box<str>>>,
    cached_bytes: usize,
    kept: FxHashSet<(FileId, u32)>,
    pub copied_lines: usize,
}

impl SourceText {
    pub fn keep(&mut self, file: FileId, path: &Path, line: u32, binary: &BinaryFile, store: &Store) {
        let around = line.saturating_sub(LINES_AROUND).max(1)..=line.saturating_add(LINES_AROUND);
        let new: Vec<_> = around.filter(|near| line > 0 && self.kept.insert((file, *near))).collect();
        if new.is_empty() {
            return;
        }
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.files, self.cached_bytes) = Default::default();
        }
        let lines = self.files.entry(file).or_insert_with(|| {
            let (text, is_edited) = read(path, binary).unwrap_or_default();
            store.pending().facts.edited_files.extend(is_edited.then_some(file));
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

/// A file's text, and whether it is newer than the binary.
fn read(path: &Path, binary: &BinaryFile) -> Option<(Vec<u8>, bool)> {
    // A relative path could be anyone's file.
    let path = binary.search.in_root(Some(path).filter(|path| path.is_absolute())?);
    let source = fs::metadata(&path).ok()?;
    // The binary chooses the path: it must not get us to copy a file that its owner could not read.
    let is_public = source.mode() & 0o004 != 0;
    let is_its_own = binary.metadata.as_ref().is_some_and(|binary| binary.uid() == source.uid());
    // Files in /proc and devices have no size.
    if !source.is_file() || !(1..=MAX_FILE_BYTES).contains(&source.len()) || !(is_public || is_its_own) {
        return None;
    }
    let is_edited = binary.metadata.as_ref().is_some_and(|binary| source.mtime() > binary.mtime());
    Some((fs::read(path).ok()?, is_edited))
}
