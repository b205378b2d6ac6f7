//! What must be known of a binary to patch it: its functions, and its ties to other modules.

use std::ops::Range;

use object::read::elf::{Dyn, ProgramHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, Object, SymbolIndex, elf};
use rustc_hash::{FxHashMap, FxHashSet};

use super::demangle::base_name;
use super::symtab::SymbolTable;
use super::{SearchPath, debug_files};
use crate::Binary;
use crate::unwind::Cfi;

pub struct Outline {
    /// Sorted by address. Without the linker's stubs, and the cold parts of functions.
    pub functions: Vec<OutlinedFunction>,
    /// Every stretch of code with a known extent: the functions, their cold parts and the linker's stubs.
    pub pieces: Vec<Range<u64>>,
    /// Where any symbol or relocation points.
    pub labels: Vec<u64>,
}

pub struct OutlinedFunction {
    pub range: Range<u64>,
    /// As the linker has it; `None` if only the unwind tables know the function.
    pub name: Option<&'static str>,
    /// The compiler made several functions of one, and only the end of their names tells them apart.
    pub is_one_of_clones: bool,
}

/// A word that the loader fills with the address of another module's symbol.
pub struct Import {
    pub slot: u64,
    pub name: &'static str,
    /// It is the program's own data, rather than a part of the linker's table.
    pub is_pointer: bool,
}

/// Where the return address is, from an address on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnSlot {
    /// At this offset from the register with this DWARF number.
    At(u16, i64),
    Elsewhere,
}

/// How to get from a frame to its caller's, for an unwinder that has only the stack and frame pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameStep {
    Outermost,
    /// The canonical frame address is `offset` above the register with the DWARF number `base`, and just above the return
    /// address. The frame pointer is saved at `saved_fp` from it, unless that is 0.
    Plain {
        base: u16,
        offset: i64,
        saved_fp: i64,
    },
    Other,
}

pub struct FrameTables(Cfi);

impl FrameTables {
    pub fn new(binary: &Binary) -> Self {
        Self(Cfi::new(binary))
    }

    /// In order of address, for the function that holds `address`. Empty if it has no unwind table.
    pub fn return_slots(&self, address: u64) -> Vec<(u64, ReturnSlot)> {
        self.0.return_slots(address).unwrap_or_default()
    }

    pub fn section_address(&self) -> u64 {
        self.0.eh_frame_address()
    }

    /// The start of each function in `.eh_frame`, and the address of its entry there.
    pub fn entries(&self) -> impl Iterator<Item = [u64; 2]> {
        self.0.eh_frame_entries()
    }

    /// Of all the code, in order of address. Each lasts until the next.
    pub fn steps(&self, frame_pointer: u16) -> Vec<(u64, FrameStep)> {
        self.0.steps(gimli::Register(frame_pointer))
    }
}

impl Outline {
    pub fn new(binary: &Binary, search: &SearchPath) -> Self {
        let debug_file = if binary.has_section(".symtab") { None } else { search.debug_file(binary) };
        let mini_debug_info = debug_files::mini_debug_info(binary);
        let symbols =
            SymbolTable::new(binary, debug_file.iter().map(|(file, _)| file).chain(&mini_debug_info));
        let unwound: FxHashMap<_, _> =
            Cfi::new(binary).function_ranges().map(|range| (range.start, range)).collect();
        let range_of = |address: u64, size: u64| match size {
            0 => unwound.get(&address).cloned(),
            _ => Some(address..address.checked_add(size)?),
        };
        let named = symbols
            .entries()
            .filter_map(|(address, size, name)| Some((range_of(address, size)?, Some(name))));
        let is_unnamed = |range: &&Range<u64>| !symbols.covers(range.start);
        let mut all: Vec<_> =
            named.chain(unwound.values().filter(is_unnamed).map(|range| (range.clone(), None))).collect();
        let stubs = binary.plt_ranges();
        all.retain(|(range, _)| !stubs.iter().any(|stub| stub.contains(&range.start)));
        all.sort_by_key(|(range, _)| range.start);
        let mut pieces: Vec<_> = all.iter().map(|(range, _)| range.clone()).chain(stubs).collect();
        pieces.sort_by_key(|range| range.start);

        all.retain(|(_, name)| !name.is_some_and(|name| name.split('.').skip(1).any(|part| part == "cold")));
        let mut seen = FxHashSet::default();
        let shared: FxHashSet<_> = all
            .iter()
            .filter_map(|(_, name)| name.map(base_name))
            .filter(|base| !seen.insert(*base))
            .collect();
        let function = |(range, name): (Range<u64>, Option<&'static str>)| {
            let is_clone = |name: &str| {
                name[base_name(name).len()..].starts_with('.') && shared.contains(base_name(name))
            };
            OutlinedFunction { range, name, is_one_of_clones: name.is_some_and(is_clone) }
        };
        let labels = symbols.entries().map(|(address, ..)| address).chain(binary.own_pointers()).collect();
        Self { functions: all.into_iter().map(function).collect(), pieces, labels }
    }
}

impl OutlinedFunction {
    /// The name that reports give it.
    pub fn function_name(&self) -> super::FunctionName {
        let shown = |name| if self.is_one_of_clones { name } else { base_name(name) };
        self.name.map_or(super::FunctionName::Range(self.range.start), |name| {
            super::FunctionName::plain(shown(name))
        })
    }
}

fn symbols_of(
    table: &object::read::elf::SymbolTable<'static, elf::FileHeader64<LE>>,
    types: &'static [u8],
) -> impl Iterator<Item = (&'static str, Range<u64>)> {
    let defined =
        table.symbols().iter().filter(|symbol| types.contains(&symbol.st_type()) && !symbol.is_undefined(LE));
    defined.filter_map(|symbol| {
        let name = std::str::from_utf8(symbol.name(LE, table.strings()).ok()?).ok()?;
        Some((name, symbol.st_value(LE)..symbol.st_value(LE).checked_add(symbol.st_size(LE))?))
    })
}

fn named(
    table: &object::read::elf::SymbolTable<'static, elf::FileHeader64<LE>>,
    name: &str,
) -> Option<Range<u64>> {
    let is_it = |symbol: &&elf::Sym64<LE>| {
        !symbol.is_undefined(LE) && symbol.name(LE, table.strings()) == Ok(name.as_bytes())
    };
    let symbol = table.symbols().iter().find(is_it)?;
    Some(symbol.st_value(LE)..symbol.st_value(LE).checked_add(symbol.st_size(LE))?)
}

impl Binary {
    pub fn imports(&self) -> Vec<Import> {
        let table = self.elf.elf_dynamic_symbol_table();
        let import = |relocation: &elf::Rela64<LE>| {
            let symbol = table.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok()?;
            let name = std::str::from_utf8(symbol.name(LE, table.strings()).ok()?).ok()?;
            let is_pointer = relocation.r_type(LE, false) == elf::R_X86_64_64;
            symbol.is_undefined(LE).then_some(Import { slot: relocation.r_offset(LE), name, is_pointer })
        };
        self.relocations().filter_map(import).collect()
    }

    /// The names that the loader looks up for it, those that it defines itself included.
    pub fn bound_symbols(&self) -> impl Iterator<Item = &'static str> {
        let table = self.elf.elf_dynamic_symbol_table();
        self.relocations().filter_map(|relocation| {
            let symbol = table.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok()?;
            std::str::from_utf8(symbol.name(LE, table.strings()).ok()?).ok()
        })
    }

    /// The addresses of its own that the loader stores in its data.
    pub fn own_pointers(&self) -> impl Iterator<Item = u64> {
        self.own_slots().map(|(_, address)| address)
    }

    /// The same, each after the address that it is stored at.
    pub fn own_slots(&self) -> impl Iterator<Item = (u64, u64)> {
        let relative = self.relocations().filter(|relocation| relocation.r_sym(LE, false) == 0);
        relative.map(|relocation| (relocation.r_offset(LE), relocation.r_addend(LE) as u64))
    }

    /// The functions that other modules can call, by name.
    pub fn exports(&self) -> FxHashMap<&'static str, Range<u64>> {
        symbols_of(self.elf.elf_dynamic_symbol_table(), &[elf::STT_FUNC, elf::STT_GNU_IFUNC]).collect()
    }

    /// All that other modules can refer to, variables too.
    pub fn exported_symbols(&self) -> impl Iterator<Item = (&'static str, Range<u64>)> {
        symbols_of(self.elf.elf_dynamic_symbol_table(), &[elf::STT_FUNC, elf::STT_OBJECT])
    }

    pub fn export(&self, name: &str) -> Option<Range<u64>> {
        named(self.elf.elf_dynamic_symbol_table(), name)
    }

    /// Exported or not.
    pub fn symbol(&self, name: &str) -> Option<Range<u64>> {
        named(self.elf.elf_symbol_table(), name)
    }

    /// Every name of every function in its own symbol tables.
    pub fn function_symbols(&self) -> impl Iterator<Item = (&'static str, Range<u64>)> {
        let tables = [self.elf.elf_dynamic_symbol_table(), self.elf.elf_symbol_table()];
        tables.into_iter().flat_map(|table| symbols_of(table, &[elf::STT_FUNC]))
    }

    /// The addresses of each loaded segment, and its `PF_` flags.
    pub fn loaded_segments(&self) -> impl Iterator<Item = (Range<u64>, u32)> {
        let range = |start: u64, size: u64| start..start.saturating_add(size);
        self.segments(elf::PT_LOAD)
            .map(move |segment| (range(segment.p_vaddr(LE), segment.p_memsz(LE)), segment.p_flags(LE)))
    }

    /// The sections that hold instructions and nothing else.
    pub fn code_sections(&self) -> impl Iterator<Item = Range<u64>> {
        const LARGEST_CODE_SECTION: u64 = 64 << 30;
        let sections = self.elf.elf_section_table().iter();
        let code = sections.filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0);
        code.filter(|section| section.sh_size(LE) <= LARGEST_CODE_SECTION).filter_map(|section| {
            Some(section.sh_addr(LE)..section.sh_addr(LE).checked_add(section.sh_size(LE))?)
        })
    }

    pub fn program_headers(&self) -> &'static [u8] {
        object::bytes_of_slice(self.elf.elf_program_headers())
    }

    pub fn entry_point(&self) -> u64 {
        self.elf.entry()
    }

    /// The dynamic loader that it asks for.
    pub fn interpreter(&self) -> Option<&'static [u8]> {
        self.segments(elf::PT_INTERP).next()?.interpreter(LE, self.data()).ok()?
    }

    /// Whether the loader writes into its code.
    pub fn has_text_relocations(&self) -> bool {
        let entries = self
            .segments(elf::PT_DYNAMIC)
            .filter_map(|segment| segment.dynamic(LE, self.data()).ok()?)
            .flatten();
        entries.into_iter().any(|entry| match entry.tag32(LE) {
            Some(elf::DT_FLAGS) => entry.d_val(LE) & u64::from(elf::DF_TEXTREL) != 0,
            tag => tag == Some(elf::DT_TEXTREL),
        })
    }
}
