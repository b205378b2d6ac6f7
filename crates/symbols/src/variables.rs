//! The global variables of a binary.

use std::ops::Range;

use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, Object, ObjectSymbol, SymbolKind, elf};

use crate::{Binary, FunctionName};

pub struct Variables {
    /// Sorted by address.
    symbols: Vec<(Range<u64>, &'static str)>,
}

impl Binary {
    /// Whether `address` is in any of its segments, zero-filled parts included.
    pub fn occupies(&self, address: u64) -> bool {
        self.segments(elf::PT_LOAD)
            .any(|segment| address.wrapping_sub(segment.p_vaddr(LE)) < segment.p_memsz(LE))
    }
}

impl Variables {
    pub fn new(binary: &Binary) -> Self {
        let all = binary.elf.symbols().chain(binary.elf.dynamic_symbols());
        let mut symbols: Vec<_> = all
            .filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.is_definition() && symbol.size() > 0)
            .filter_map(|symbol| {
                Some((symbol.address()..symbol.address().checked_add(symbol.size())?, symbol.name().ok()?))
            })
            .collect();
        symbols.sort_by_key(|(range, _)| range.start);
        Self { symbols }
    }

    /// The name of the variable that holds all of `addresses`.
    pub fn name(&self, addresses: Range<u64>) -> Option<String> {
        let (range, name) = self.last_from(addresses.start)?;
        (addresses.end <= range.end).then(|| FunctionName::plain(name).display(""))
    }

    /// The start and the symbol of the variable that holds `address`.
    pub(crate) fn symbol_at(&self, address: u64) -> Option<(u64, &'static str)> {
        self.last_from(address)
            .filter(|(range, _)| address < range.end)
            .map(|(range, name)| (range.start, *name))
    }

    fn last_from(&self, address: u64) -> Option<&(Range<u64>, &'static str)> {
        self.symbols[..self.symbols.partition_point(|(range, _)| range.start <= address)].last()
    }
}
