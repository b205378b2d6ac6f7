//! Keeps the machine code and source of sampled functions in the profile, so that `annotate` needs nothing else.

use std::cmp::Reverse;
use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{Code, CodeSpan, Frame, Label, ModuleId};
use whyslow_symbols::{Resolver, SourceFrame, Symbol};

use super::NamedModule;
use super::source_text::{Origin, SourceText};
use super::tables::NameTables;
use crate::store::Store;

/// A function is kept during the run once it has this many samples,
const EARLY_HITS: u64 = 4;
/// until this much code is kept. The rest of the allowance is for whatever is hottest in the end.
const EARLY_BYTES: u64 = 2 << 20;
const FINAL_FUNCTIONS: usize = 60;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// The allowance for source outside the functions that are kept.
const PASSING_LINES: usize = 4000;

#[derive(Default)]
pub(super) struct HotCode {
    /// By module and start address.
    hits: FxHashMap<(ModuleId, u64), u64>,
    kept: FxHashSet<(ModuleId, u64)>,
    kept_bytes: u64,
    source: SourceText,
    passing_lines: usize,
}

impl HotCode {
    pub fn new(source_folders: Vec<PathBuf>) -> Self {
        Self { source: SourceText::new(source_folders), ..Self::default() }
    }

    /// Counts samples, and returns their function if that has just become worth keeping.
    pub fn hit(&mut self, module: ModuleId, resolver: &Resolver, address: u64, count: u64) -> Option<Symbol> {
        let symbol = resolver.symbol(address)?;
        let hits = self.hits.entry((module, symbol.range.start)).or_default();
        *hits += count;
        ((*hits - count + 1..=*hits).contains(&EARLY_HITS) && self.kept_bytes < EARLY_BYTES).then_some(symbol)
    }

    /// The hottest of the functions that were passed over.
    pub fn not_yet_kept(&self) -> Vec<(ModuleId, u64)> {
        let mut rest: Vec<_> =
            self.hits.keys().filter(|function| !self.kept.contains(function)).copied().collect();
        rest.sort_by_key(|function| (Reverse(self.hits[function]), *function));
        rest.truncate(FINAL_FUNCTIONS);
        rest
    }

    /// A finding can blame a line that only calls a lock or the kernel, in a function with no samples of its own.
    /// The places that stacks pass through most are mostly seen first.
    pub fn keep_passing(&mut self, frames: &[Frame], sources: &[SourceFrame], origin: Origin, store: &Store) {
        if self.passing_lines < PASSING_LINES {
            let before = self.source.copied_lines;
            self.keep_source(frames, sources, origin, store);
            self.passing_lines += self.source.copied_lines - before;
        }
    }

    pub fn keep_script(
        &mut self,
        pid: whyslow_sys::Pid,
        module: ModuleId,
        frames: &[Frame],
        sources: &[SourceFrame],
        store: &Store,
    ) {
        for (frame, source) in frames.iter().zip(sources) {
            if let (Some(file), Some(path)) = (frame.file, &source.file) {
                self.source.keep_lines(
                    module,
                    file,
                    frame.line,
                    || super::source_search::read_script(pid, path.as_ref()),
                    store,
                );
            }
        }
    }

    fn keep_source(&mut self, frames: &[Frame], sources: &[SourceFrame], origin: Origin, store: &Store) {
        for (frame, source) in frames.iter().zip(sources) {
            if let Some(file) = frame.file {
                self.source.keep(file, source, origin, store);
            }
        }
    }

    pub fn keep(&mut self, id: ModuleId, module: &NamedModule, symbol: &Symbol, tables: &mut NameTables) {
        let Some(origin @ Origin { resolver, .. }) = module.origin(id) else { return };
        let range = symbol.range.clone();
        let Some(bytes) =
            resolver.binary().bytes(range.clone()).filter(|bytes| bytes.len() as u64 <= MAX_FUNCTION_BYTES)
        else {
            return;
        };
        if !self.kept.insert((id, range.start)) {
            return;
        }
        self.kept_bytes += bytes.len() as u64;
        let producer = resolver.producer(range.start).unwrap_or_default();
        let mut code = Code { address: range.start, bytes: bytes.to_vec(), producer, ..Code::default() };
        let mut previous = Vec::new();
        for instruction in whyslow_isa::decode(resolver.binary().arch, range.start, bytes) {
            let address = instruction.address;
            let source_frames = resolver.frames_in(symbol.name.clone(), address);
            if source_frames != previous {
                let frames = tables.frames(id, &module.name, &source_frames);
                self.keep_source(&frames, &source_frames, origin, &tables.store);
                code.spans.push(CodeSpan { offset: (address - range.start) as u32, frames });
                previous = source_frames;
            }
            if let Some(target) = instruction.flow().target().filter(|target| !range.contains(target))
                && code.targets.iter().all(|label| label.address != target)
                && let Some(callee) = resolver.symbol(target)
            {
                code.targets.push(Label { address: target, name: callee.name.display(&module.name) });
            }
        }
        if let Some(outer) = code.spans.first().and_then(|span| span.frames.last()) {
            code.function = outer.function;
            tables.store.pending().facts.code.push(code);
        }
    }
}
