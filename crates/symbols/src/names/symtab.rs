//! The ELF symbol tables of a binary and its debug files, merged.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use object::read::elf::{Dyn, ProgramHeader, Sym};
use object::{LittleEndian as LE, Object, ObjectSection, SectionKind, elf};
use rustc_hash::FxHashMap;
use whyslow_isa::{Flow, decode};

use super::aliases::{self, Alias};
use super::demangle::{base_name, openmp_parent};
use super::{FunctionName, Symbol};
use crate::{Binary, c_string_at};

/// How many earlier symbols to try for an address, since a symbol can lie inside another.
const MAX_NESTING: usize = 8;
/// A function this short that ends in a jump only forwards its call.
const MAX_THUNK_BYTES: u64 = 9;
/// The longest instruction, and the start of the next.
const TWO_INSTRUCTIONS_BYTES: usize = 16;

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    size: u64,
    name: &'static str,
    /// For a static function, a number for its source file; otherwise 0.
    file: u32,
    /// Other files can call it. A linker lists those that it has made local under a file with no name.
    is_shared: bool,
    /// Or it is that of a function which the loader picks by running this code.
    is_weak: bool,
    is_exported: bool,
}

pub(super) struct SymbolTable {
    /// Sorted by address, with one entry for each.
    entries: Vec<Entry>,
    /// The other names of those addresses, sorted too.
    aliases: Vec<Entry>,
    /// The names of the code at each address that has been asked about. Most have none but their own.
    folded: RefCell<FxHashMap<u64, Arc<[&'static str]>>>,
    code: Vec<Range<u64>>,
    /// Only exported functions have symbols, so others may lie between them.
    is_stripped: bool,
    /// Each function's `file`, by its name and by the file that alone can call it, or else 0.
    files: OnceCell<FxHashMap<(&'static str, u32), u32>>,
}

impl SymbolTable {
    pub fn new<'a>(binary: &'a Binary, debug_files: impl Iterator<Item = &'a Binary>) -> Self {
        let mut entries = Vec::new();
        let is_code = |section: &object::read::elf::ElfSection64<LE>| section.kind() == SectionKind::Text;
        let code: Vec<_> = binary
            .elf
            .sections()
            .filter(is_code)
            .map(|s| s.address()..s.address().saturating_add(s.size()))
            .collect();
        for file in debug_files.chain([binary]) {
            for (table, is_exported) in
                [(file.elf.elf_symbol_table(), false), (file.elf.elf_dynamic_symbol_table(), true)]
            {
                add(
                    table.symbols(),
                    |symbol| symbol.name(LE, table.strings()).ok(),
                    is_exported,
                    &code,
                    &mut entries,
                );
            }
        }
        if let Some((symbols, strings)) = loaded_symbols(binary).filter(|_| entries.is_empty()) {
            add(
                symbols,
                |symbol| c_string_at(strings, symbol.st_name(LE) as usize),
                true,
                &code,
                &mut entries,
            );
        }
        let is_stripped = entries.iter().all(|entry| entry.is_exported);
        // The vDSO exports only thunks; let each lend its name to the code that it jumps to.
        if !binary.has_section(".symtab") {
            let thunks = entries.iter().filter(|entry| (1..=MAX_THUNK_BYTES).contains(&entry.size));
            let targets: Vec<_> = thunks.filter_map(|entry| thunk_target(binary, entry)).collect();
            entries.extend(targets);
        }
        // Of several names for one address, prefer the one that a programmer would have called.
        let underscores = |name: &str| name.len() - name.trim_start_matches('_').len();
        let rank =
            |e: &Entry| (e.size == 0, underscores(e.name), e.file != 0, e.name.len(), e.name, !e.is_exported);
        entries.sort_unstable_by(|a, b| a.address.cmp(&b.address).then_with(|| rank(a).cmp(&rank(b))));
        let mut aliases = Vec::new();
        entries.dedup_by(|later, first| {
            let is_same_code = (later.address, later.size) == (first.address, first.size);
            aliases.extend((is_same_code && later.size > 0 && later.name != first.name).then_some(*later));
            later.address == first.address
        });
        Self { entries, aliases, folded: RefCell::default(), code, is_stripped, files: OnceCell::new() }
    }

    /// The address, size and name of each.
    pub fn entries(&self) -> impl Iterator<Item = (u64, u64, &'static str)> {
        self.entries.iter().map(|entry| (entry.address, entry.size, entry.name))
    }

    fn aliases_at(&self, address: u64) -> impl Iterator<Item = &Entry> {
        let rest = &self.aliases[self.aliases.partition_point(|other| other.address < address)..];
        rest.iter().take_while(move |other| other.address == address)
    }

    pub fn names_at(&self, address: u64) -> impl Iterator<Item = &'static str> {
        let first = self.up_to(address).last().filter(|entry| entry.address == address);
        first.into_iter().chain(self.aliases_at(address)).map(|entry| entry.name)
    }

    fn up_to(&self, address: u64) -> &[Entry] {
        &self.entries[..self.entries.partition_point(|entry| entry.address <= address)]
    }

    pub fn containing(&self, address: u64) -> Option<Symbol> {
        let entry = self
            .up_to(address)
            .iter()
            .rev()
            .take(MAX_NESTING)
            .find(|entry| address - entry.address < entry.size)?;
        Some(Symbol {
            name: self.name(entry),
            range: entry.address..entry.address.saturating_add(entry.size),
        })
    }

    /// Whether a symbol starts at `address` or holds it.
    pub fn covers(&self, address: u64) -> bool {
        self.up_to(address)
            .iter()
            .rev()
            .take(MAX_NESTING)
            .any(|entry| address - entry.address < entry.size.max(1))
    }

    pub fn label_at(&self, address: u64) -> Option<FunctionName> {
        self.up_to(address).last().filter(|entry| entry.address == address).map(|entry| self.name(entry))
    }

    /// Assembly often gives its labels no size: take one to reach the next symbol in its section. In a stripped binary, it
    /// reaches only as far as its code runs on.
    pub fn after_label(&self, binary: &Binary, address: u64) -> Option<Symbol> {
        let before = self.up_to(address);
        let label = before.last().filter(|entry| entry.size == 0)?;
        let section =
            self.code.iter().find(|range| range.contains(&label.address) && range.contains(&address))?;
        let end = self.entries.get(before.len()).map_or(section.end, |next| next.address.min(section.end));
        let end = if self.is_stripped { end_of_routine(binary, label.address..end)? } else { end };
        (address < end).then(|| Symbol { name: self.name(label), range: label.address..end })
    }

    fn name(&self, entry: &Entry) -> FunctionName {
        if self.aliases_at(entry.address).next().is_some() {
            let alias =
                |&Entry { name, is_weak, is_exported, .. }: &Entry| Alias { name, is_weak, is_exported };
            let others = self.aliases_at(entry.address).map(alias);
            let mut known = self.folded.borrow_mut();
            let names =
                known.entry(entry.address).or_insert_with(|| aliases::folded(&alias(entry), others).into());
            if !names.is_empty() {
                return FunctionName::Folded(names.clone());
            }
        }
        let base = base_name(entry.name);
        // A piece is local even where its function is not. A static function may have only pieces left.
        let files = || {
            let key = |entry: &Entry| (entry.name, if entry.is_shared { 0 } else { entry.file });
            self.entries.iter().map(|entry| (key(entry), entry.file)).collect()
        };
        let of_whole =
            || [entry.file, 0].into_iter().find_map(|file| self.files.get_or_init(files).get(&(base, file)));
        let scope = (base != entry.name).then(of_whole).flatten().unwrap_or(&entry.file);
        FunctionName::Symbol { raw: base.into(), scope: *scope }
    }
}

fn add(
    symbols: &'static [elf::Sym64<LE>],
    name_of: impl Fn(&elf::Sym64<LE>) -> Option<&'static [u8]>,
    is_exported: bool,
    code: &[Range<u64>],
    entries: &mut Vec<Entry>,
) {
    let (mut file, mut has_name) = (0, false);
    for symbol in symbols {
        let address = symbol.st_value(LE);
        let is_code = match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => !symbol.is_undefined(LE),
            elf::STT_NOTYPE => code.iter().any(|range| range.contains(&address)),
            elf::STT_FILE => {
                (file, has_name) = (file + 1, name_of(symbol).is_some_and(|name| !name.is_empty()));
                false
            }
            _ => false,
        };
        let name = is_code.then(|| std::str::from_utf8(name_of(symbol)?).ok()).flatten();
        // `$x` and `.L1` mark places for other tools.
        let is_name = |name: &&str| {
            !name.is_empty() && (!name.starts_with(['$', '.']) || openmp_parent(name).is_some())
        };
        if let Some(name) = name.filter(is_name) {
            entries.push(Entry {
                address,
                size: symbol.st_size(LE),
                name,
                file: if symbol.is_local() { file } else { 0 },
                is_shared: !symbol.is_local() || !has_name,
                is_weak: symbol.is_weak() || symbol.st_type() == elf::STT_GNU_IFUNC,
                is_exported,
            });
        }
    }
}

/// The end of the first return or jump that no branch before it leads past. A jump may be a call, so it is not followed.
fn end_of_routine(binary: &Binary, room: Range<u64>) -> Option<u64> {
    let (mut address, mut furthest) = (room.start, room.start);
    while address < room.end {
        let code = binary.bytes(address..room.end)?;
        let instructions = decode(binary.arch, address, &code[..code.len().min(TWO_INSTRUCTIONS_BYTES)]);
        let [instruction, next, ..] = &instructions[..] else { break };
        address = next.address;
        match instruction.flow() {
            Flow::Branch(target) if target < room.end => furthest = furthest.max(target),
            flow if !flow.falls_through() && address > furthest => return Some(address),
            _ => {}
        }
    }
    Some(room.end)
}

fn thunk_target(binary: &Binary, entry: &Entry) -> Option<Entry> {
    let code = binary.bytes(entry.address..entry.address.checked_add(entry.size)?)?;
    let instructions = decode(binary.arch, entry.address, code);
    let (last, before) = instructions.split_last()?;
    match last.flow() {
        Flow::Jump(address) if before.iter().all(|landing_pad| landing_pad.text().starts_with("endbr")) => {
            Some(Entry { address, size: 0, ..*entry })
        }
        _ => None,
    }
}

/// The dynamic symbols of a binary that has no section table, as when it was copied out of a process.
fn loaded_symbols(binary: &Binary) -> Option<(&'static [elf::Sym64<LE>], &'static [u8])> {
    let dynamic = binary.segments(elf::PT_DYNAMIC).next()?.dynamic(LE, binary.data()).ok()??;
    let value =
        |tag: u32| dynamic.iter().find(|entry| entry.tag32(LE) == Some(tag)).map(|entry| entry.d_val(LE));
    let (symbols, strings) = (value(elf::DT_SYMTAB)?, value(elf::DT_STRTAB)?);
    // The table has no stated size: it ends where the next one starts.
    let others =
        [elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_VERDEF, elf::DT_VERNEED, elf::DT_HASH, elf::DT_GNU_HASH];
    let size = others.iter().filter_map(|tag| value(*tag)?.checked_sub(symbols)).min()?;
    let table = binary.bytes_from(symbols)?;
    let count = size as usize / size_of::<elf::Sym64<LE>>();
    Some((object::slice_from_bytes(table, count).ok()?.0, binary.bytes_from(strings)?))
}
