//! Copies lines of source into the profile.

use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{FileId, ModuleId, SourceLine};
use whyslow_symbols::{Resolver, SearchPath};
use whyslow_sys::Pid;
use whyslow_sys::foreign_file::Author;

use super::BinaryFile;
use crate::store::Store;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_CACHED_BYTES: usize = 48 << 20;
const MAX_LINE_CHARS: usize = 200;
/// The comments, declarations and braces around a line have no code, and it is hard to read without them.
const LINES_AROUND: u32 = 4;
/// The endings of source files, in lower case.
const SOURCE_ENDINGS: &str = "c cc cp cpp cxx c++ ccm cppm cxxm ixx h hh hpp hxx h++ i ii inc inl ipp tcc tpp txx def \
    cu cuh hip cl ispc m mm s sx asm nasm rs go zig d di swift nim v odin c3 hare ha cr vala mojo jl kt hs lhs ml mli \
    mll mly f for ftn fpp f77 f90 f95 f03 f08 adb ads pas pp lpr mod cob cbl pyx pxd pxi xs y yy ypp l ll lpp rl re \
    gperf py js mjs cjs ts java";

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
}

impl SourceText {
    pub fn keep(&mut self, file: FileId, path: &Path, line: u32, origin: Origin, store: &Store) {
        let text = || {
            let (text, metadata) = read(path, &origin.file.search)?;
            let is_current = origin.was_built_from(path, &text, &metadata);
            store.pending().facts.edited_files.extend((!is_current).then_some(file));
            is_current.then_some(text)
        };
        self.keep_lines(origin.module, file, line, text, store);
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

impl Origin<'_> {
    /// A checksum decides, or else the time. A binary with no file has been replaced, most likely by a newer build.
    fn was_built_from(&self, path: &Path, text: &[u8], source: &Metadata) -> bool {
        let modified = |file: &Metadata| (file.mtime(), file.mtime_nsec());
        let is_older =
            || self.file.metadata.as_ref().is_some_and(|binary| modified(source) <= modified(binary));
        self.resolver.verify_source(path, text).unwrap_or_else(is_older)
    }
}

/// Whether the file is source code. The headers of C++'s library have no ending.
pub(crate) fn is_source(path: &Path) -> bool {
    match path.extension() {
        Some(ending) => SOURCE_ENDINGS.split(' ').any(|known| ending.eq_ignore_ascii_case(known)),
        None => path.iter().rev().take(5).any(|part| part == "c++"),
    }
}

/// The binary chooses the path, so this reads only source code, and only what the binary's author could read.
fn read(path: &Path, search: &SearchPath) -> Option<(Vec<u8>, Metadata)> {
    // A relative path could be anyone's file.
    let source = search.locate(Some(path).filter(|path| path.is_absolute())?)?;
    let size = source.metadata.len();
    if !is_source(&source.real_path().ok()?) || size > MAX_FILE_BYTES {
        return None;
    }
    let mut text = Vec::new();
    source.open().ok()?.take(size).read_to_end(&mut text).ok()?;
    Some((text, source.metadata))
}

/// As the process that runs it could.
pub(super) fn read_script(pid: Pid, path: &Path) -> Option<Vec<u8>> {
    let author = Author::of(&std::fs::metadata(format!("/proc/{pid}")).ok()?);
    read(
        path,
        &SearchPath { root: Some(format!("/proc/{pid}/root").into()), author, ..SearchPath::default() },
    )
    .map(|(text, _)| text)
}
