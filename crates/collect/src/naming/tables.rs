//! Gives each distinct function and source file one id.

use rustc_hash::FxHashMap;
use whyslow_profile::{FileId, Frame, Function, FunctionId, ModuleId};
use whyslow_symbols::{FunctionName, SourceFrame};

use crate::store::Store;

pub(super) struct NameTables {
    pub store: Store,
    functions: FxHashMap<(ModuleId, FunctionName), FunctionId>,
    files: FxHashMap<String, FileId>,
}

impl NameTables {
    pub fn new(store: Store) -> Self {
        Self { store, functions: FxHashMap::default(), files: FxHashMap::default() }
    }

    pub fn frames(&mut self, module: ModuleId, module_name: &str, frames: &[SourceFrame]) -> Vec<Frame> {
        let frame = |frame: &SourceFrame| Frame {
            function: self.function(module, module_name, &frame.function),
            file: frame.file.as_deref().map(|path| self.file(path)),
            line: frame.line,
        };
        frames.iter().map(frame).collect()
    }

    fn function(&mut self, module: ModuleId, module_name: &str, name: &FunctionName) -> FunctionId {
        let next = self.functions.len() as FunctionId;
        *self.functions.entry((module, name.clone())).or_insert_with(|| {
            let function = Function { module, name: name.display(module_name), unnamed: name.is_unnamed() };
            self.store.pending().facts.functions.push(function);
            next
        })
    }

    fn file(&mut self, path: &str) -> FileId {
        if let Some(id) = self.files.get(path) {
            return *id;
        }
        let id = self.files.len() as FileId;
        self.files.insert(path.to_owned(), id);
        self.store.pending().facts.files.push(path.to_owned());
        id
    }
}
