//! Names, lines and inlined frames for the addresses of one binary.

mod aliases;
pub(crate) mod debug_files;
mod demangle;
mod dwarf;
pub(crate) mod outline;
mod plt;
mod symtab;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use debug_files::SearchPath;
use dwarf::Dwarf;
use symtab::SymbolTable;

use crate::Binary;
use crate::go::GoTable;
use crate::types::{Accessed, Callee, Returned, Types};
use crate::unwind::Cfi;

/// Hundreds of instances of a template can share their code.
const MOST_FOLDED_NAMES: usize = 32;

/// What makes one function of a module different from the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FunctionName {
    /// A name as the linker or DWARF has it. `scope` tells apart static functions of the same name.
    Symbol {
        raw: Arc<str>,
        scope: u32,
    },
    /// A name as a script's source has it.
    Script {
        name: Arc<str>,
        scope: u32,
    },
    /// The symbols of functions that were identical, and now share one copy of their code.
    Folded(Arc<[&'static str]>),
    /// The symbol of a region or task that OpenMP made a function of, and its file's name and line.
    OpenMp {
        raw: Arc<str>,
        place: Option<Arc<str>>,
    },
    /// The stub through which this symbol is called.
    Stub(Arc<str>),
    /// No name; the unwind tables say that it starts here.
    Range(u64),
    Unknown,
}

impl FunctionName {
    pub fn plain(name: &str) -> Self {
        Self::Symbol { raw: name.into(), scope: 0 }
    }

    pub fn is_unnamed(&self) -> bool {
        matches!(self, Self::Range(_) | Self::Unknown)
    }

    pub fn display(&self, module: &str) -> String {
        match self {
            Self::Symbol { raw, .. } => demangle::demangle(raw),
            Self::Script { name, .. } => name.to_string(),
            Self::Folded(raws) => {
                let names = raws.iter().take(MOST_FOLDED_NAMES).map(|raw| demangle::demangle(raw));
                let rest = raws.len().checked_sub(MOST_FOLDED_NAMES).filter(|count| *count > 0);
                format!(
                    "{} (same code)",
                    Vec::from_iter(names.chain(rest.map(|count| format!("{count} more")))).join(" or ")
                )
            }
            Self::OpenMp { raw, place } => {
                let parent = demangle::openmp_parent(raw).unwrap_or_default();
                // With no line, the number at the end of its symbol tells it from the others.
                let which = place.as_deref().unwrap_or(&raw[parent.len()..]);
                format!("{} (OpenMP {which})", demangle::demangle(parent)).trim_start().to_owned()
            }
            Self::Stub(raw) => format!("{}@plt", demangle::demangle(raw)),
            Self::Range(start) => format!("{module}+{start:#x}"),
            Self::Unknown => "[unknown]".into(),
        }
    }
}

/// A function as compiled, or one contiguous piece of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: FunctionName,
    pub range: Range<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: FunctionName,
    pub file: Option<String>,
    /// 0 if unknown.
    pub line: u32,
}

impl SourceFrame {
    pub fn without_line(function: FunctionName) -> Self {
        Self { function, file: None, line: 0 }
    }
}

/// By the start of the code that they share.
type FoldedNames = rustc_hash::FxHashMap<u64, Arc<[&'static str]>>;

pub struct Resolver {
    binary: Arc<Binary>,
    symbols: SymbolTable,
    stubs: Vec<Symbol>,
    dwarf: Option<Dwarf>,
    debug_file: Option<Binary>,
    /// Few recordings ask for them, and their sections are large.
    types: OnceCell<Option<RefCell<Types>>>,
    /// What the loader puts in each: an address of this binary's, or else another's symbol.
    slots: OnceCell<rustc_hash::FxHashMap<u64, Result<u64, &'static str>>>,
    /// If the linker is one that drops the symbols of functions that it folds.
    folded: Option<RefCell<FoldedNames>>,
    go: Option<GoTable>,
    cfi: Cfi,
}

impl Resolver {
    /// Reads the binary's tables, and those of its debug files. That can take a while.
    pub fn new(binary: Arc<Binary>, search: &SearchPath) -> Self {
        let has_own_dwarf = binary.has_section(".debug_info") && binary.has_section(".symtab");
        let debug_file = if has_own_dwarf { None } else { search.debug_file(&binary) };
        let mini_debug_info = debug_files::mini_debug_info(&binary);
        let symbols =
            SymbolTable::new(&binary, debug_file.iter().map(|(file, _)| file).chain(&mini_debug_info));
        let dwarf = match &debug_file {
            Some((file, path)) => Dwarf::load(file, path, search),
            None => Dwarf::load(&binary, &search.binary_path, search),
        };
        let stubs = plt::stubs(&binary, &symbols);
        let drops_folded = binary.has_section(".note.gnu.gold-version")
            || binary
                .section(".comment")
                .is_some_and(|text| text.split(|byte| *byte == 0).any(|tool| tool.starts_with(b"mold ")));
        let (debug_file, types) = (debug_file.map(|(file, _)| file), OnceCell::new());
        Self {
            symbols,
            stubs,
            dwarf,
            debug_file,
            types,
            slots: OnceCell::new(),
            folded: drops_folded.then(RefCell::default),
            go: GoTable::find(&binary),
            cfi: Cfi::new(&binary),
            binary,
        }
    }

    pub fn binary(&self) -> &Binary {
        &self.binary
    }

    pub fn has_debug_info(&self) -> bool {
        self.dwarf.is_some()
    }

    /// Whether `text` is what was compiled as the source file at `path`. `None` if no checksum was recorded.
    pub fn verify_source(&self, path: &Path, text: &[u8]) -> Option<bool> {
        self.dwarf.as_ref()?.verify_source(path, text)
    }

    /// Whether some of the debug information that was needed so far was damaged or missing.
    pub fn has_gaps(&self) -> bool {
        self.dwarf.as_ref().is_some_and(Dwarf::has_gaps)
    }

    /// The path of a frame's file, whose bytes need not be UTF-8.
    pub fn source_path(&self, file: &str) -> PathBuf {
        let dwarf = self.dwarf.as_ref().filter(|_| file.contains(char::REPLACEMENT_CHARACTER));
        dwarf.and_then(|dwarf| dwarf.exact_path(file)).unwrap_or_else(|| file.into())
    }

    /// The lines and names of functions in the source file at `path`, which a frame has named. Empty if none are known.
    pub fn declarations(&self, path: &Path) -> Vec<(u32, &'static [u8])> {
        self.dwarf.as_ref().map(|dwarf| dwarf.declarations(path)).unwrap_or_default()
    }

    /// What compiled the code at `address`: its name and version, and its options for code generation.
    pub fn producer(&self, address: u64) -> Option<String> {
        let is_stub = self.stubs.iter().any(|stub| stub.range.contains(&address));
        Some(without_private_options(&self.dwarf.as_ref().filter(|_| !is_stub)?.producer(address)?))
    }

    /// The type and the field that the instruction at `address` loads or stores, if they are certain. `data` is an address in
    /// this binary that it was seen to touch.
    pub fn accessed(&self, address: u64, data: Option<u64>) -> Option<Accessed> {
        let function = self.linker_symbol(address)?.range;
        self.types()?.borrow_mut().accessed(function.clone(), self.binary.bytes(function)?, address, data)
    }

    /// Another module's has no range.
    pub(crate) fn callee(&self, callee: Callee) -> Option<Symbol> {
        let slots = || {
            let imports = self.binary.imports().into_iter().map(|import| (import.slot, Err(import.name)));
            imports.chain(self.binary.own_slots().map(|(slot, address)| (slot, Ok(address)))).collect()
        };
        let target = match callee {
            Callee::At(address) => Ok(address),
            Callee::InSlot(slot) => *self.slots.get_or_init(slots).get(&slot)?,
        };
        target.map_or_else(
            |name| Some(Symbol { name: FunctionName::plain(name), range: 0..0 }),
            |address| self.symbol(address),
        )
    }

    /// Whether `accessed` has been asked.
    pub fn has_read_types(&self) -> bool {
        self.types.get().is_some()
    }

    fn types(&self) -> Option<&RefCell<Types>> {
        self.dwarf.as_ref().filter(|_| self.binary.arch == whyslow_isa::Arch::X86_64)?;
        self.types
            .get_or_init(|| Types::new(self.debug_file.as_ref().unwrap_or(&self.binary)).map(RefCell::new))
            .as_ref()
    }

    /// What the results of a function's calls are used as, for the callees whose symbols are wanted.
    pub fn returned(&self, function: Range<u64>, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<Returned>> {
        let is_wanted = |callee: Callee| match self.callee(callee).map(|symbol| symbol.name) {
            Some(FunctionName::Symbol { raw, .. } | FunctionName::Stub(raw)) => is_wanted(&raw),
            _ => false,
        };
        let code = self.binary.bytes(function.clone())?;
        // Most functions have no such call, and following types is slow.
        let mut callees = whyslow_isa::x86::decode(function.start, code).filter_map(|instruction| {
            let slot = instruction
                .is_ip_rel_memory_operand()
                .then(|| Callee::InSlot(instruction.ip_rel_memory_address()));
            slot.or(instruction.is_call_near().then(|| Callee::At(instruction.near_branch_target())))
        });
        self.dwarf.as_ref().and_then(|_| callees.find(|callee| is_wanted(*callee)))?;
        Some(self.types()?.borrow_mut().returned(function.start, code, is_wanted))
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        let Symbol { name, range } = self.linker_symbol(address)?;
        let described = self.source_name(&name, address).or_else(|| self.folded_names(&name, &range));
        Some(Symbol { name: described.unwrap_or(name), range })
    }

    /// Where the debug information has more names for this code than the symbols have.
    fn folded_names(&self, name: &FunctionName, code: &Range<u64>) -> Option<FunctionName> {
        let (dwarf, mut known) = (self.dwarf.as_ref()?, self.folded.as_ref()?.borrow_mut());
        let in_symbols = match name {
            FunctionName::Symbol { .. } => 1,
            FunctionName::Folded(names) => names.len(),
            _ => return None,
        };
        let names = known.entry(code.start).or_insert_with(|| aliases::distinct(dwarf.sharers(code)).into());
        (names.len() > in_symbols).then(|| FunctionName::Folded(names.clone()))
    }

    /// Whether `raw` is any of the names that the symbol tables have for the function at `address`.
    pub fn has_symbol(&self, address: u64, raw: &str) -> bool {
        self.linker_symbol(address)
            .is_some_and(|symbol| self.symbols.names_at(symbol.range.start).any(|name| name == raw))
    }

    /// For the symbols that say less than the debug information does.
    fn source_name(&self, name: &FunctionName, address: u64) -> Option<FunctionName> {
        let FunctionName::Symbol { raw, .. } = name else { return None };
        let Some(parent) = demangle::openmp_parent(raw) else {
            // gfortran adds an underscore to a name, or a number to that of an internal procedure.
            let may_be_fortran = raw.ends_with('_') || raw.contains('.') || &**raw == "_QQmain";
            return self.dwarf.as_ref().filter(|_| may_be_fortran)?.fortran_name(address);
        };
        let opening = self.dwarf.as_ref().and_then(|dwarf| dwarf.opening(address));
        let place =
            opening.and_then(|(file, line)| Some(format!("{}:{line}", file.file_name()?.display()).into()));
        // Clang makes two functions of one region, which the place then joins.
        let raw = if place.is_some() { format!("{parent}.omp_outlined").into() } else { raw.clone() };
        Some(FunctionName::OpenMp { raw, place })
    }

    fn linker_symbol(&self, address: u64) -> Option<Symbol> {
        let from_go = || {
            let function = self.go.as_ref()?.function_at(address)?;
            Some(Symbol { name: FunctionName::plain(&function.name()?), range: function.range })
        };
        let from_stubs = || self.stubs.iter().find(|stub| stub.range.contains(&address)).cloned();
        let from_unwind_tables = || {
            let range = self.cfi.function_range(&self.binary, address)?;
            let name = self.symbols.label_at(range.start).unwrap_or(FunctionName::Range(range.start));
            Some(Symbol { name, range })
        };
        from_go()
            .or_else(|| self.symbols.containing(address))
            .or_else(from_stubs)
            .or_else(from_unwind_tables)
            .or_else(|| self.symbols.after_label(&self.binary, address))
    }

    /// Innermost first. The last is the function as compiled, so there is always one.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        self.frames_in(self.symbol(address).map_or(FunctionName::Unknown, |symbol| symbol.name), address)
    }

    /// As `frames`, for an address known to lie in `function`.
    pub fn frames_in(&self, function: FunctionName, address: u64) -> Vec<SourceFrame> {
        // The linker makes stubs, and it would take a look at every unit to find that none describes one.
        let dwarf = self.dwarf.as_ref().filter(|_| !matches!(function, FunctionName::Stub(_)));
        let mut frames = dwarf.map(|dwarf| dwarf.frames(address)).unwrap_or_default();
        if let Some(table) = self.go.as_ref().filter(|_| frames.is_empty()) {
            frames = table.frames(&self.binary, address);
        }
        // Clang inlines the body of an OpenMP region into a function that only calls it.
        let is_region = |frame: &SourceFrame| matches!(&frame.function, FunctionName::Symbol { raw, .. } if demangle::openmp_parent(raw).is_some());
        if matches!(&frames[..], [.., body, outer] if is_region(body) && is_region(outer)) {
            frames.pop();
        }
        match frames.last_mut() {
            Some(outer) if function.is_unnamed() && !outer.function.is_unnamed() => {}
            Some(outer) => match (&mut outer.function, function) {
                // Symbols cannot always tell a function's pieces from another file's function of the same name.
                (FunctionName::Symbol { raw: described, .. }, FunctionName::Symbol { raw, .. }) => {
                    *described = raw
                }
                (described, function) => *described = function,
            },
            None => frames.push(SourceFrame::without_line(function)),
        }
        frames
    }
}

/// A compiler can record its whole command line, with paths and definitions.
fn without_private_options(producer: &str) -> String {
    let words = || producer.split_whitespace();
    let name = words().take_while(|word| !word.starts_with(['-', '/']));
    let is_about_code =
        |word: &&str| ["-O", "-m", "-f"].iter().any(|start| word.starts_with(start)) && !word.contains('/');
    Vec::from_iter(name.chain(words().filter(is_about_code))).join(" ")
}

#[test]
fn a_producer_keeps_no_paths_or_definitions() {
    let recorded =
        "clang version 14.0.6 /opt/bin/clang -O2 -D TOKEN=abc -fprofile-use=/home/x -march=haswell a.c";
    assert_eq!(without_private_options(recorded), "clang version 14.0.6 -O2 -march=haswell");
}
