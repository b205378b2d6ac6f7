//! Finds Go's function table, and the runtime's `moduledata` that points to it, with no help from symbols.

use memchr::memmem;
use object::elf::PF_W;

use crate::{Binary, u64_at};

/// How many words of `moduledata` are read. The fields of interest are among them in every version.
const WORDS: usize = 48;
const TEXT_WORD: usize = 22;
/// The `gofunc` field is here in Go 1.18, and has moved down since.
const FIRST_GOFUNC_WORD: usize = 38;
/// The table starts with one of `MAGIC_1_18` and `MAGIC_1_20`, which differ in their first byte, and two zeros.
const REST_OF_MAGIC: &[u8] = b"\xff\xff\xff\0\0";

impl Binary {
    pub fn is_go(&self) -> bool {
        if self.elf.elf_section_table().is_empty() {
            return occurrences(self, PF_W, b"\xff Go buildinf:".to_vec()).next().is_some();
        }
        [".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo", ".note.go.buildid"]
            .iter()
            .any(|name| self.has_section(name))
    }
}

pub(super) struct Module([u64; WORDS]);

impl Module {
    /// For the table at `table`. It starts with pointers to that and to its names.
    pub fn find(binary: &Binary, table: u64) -> Option<Self> {
        let names = table.checked_add(u64_at(binary.bytes_from(table)?, 32)?)?;
        let relocated = binary.own_slots().filter(|(_, value)| *value == table).map(|(slot, _)| slot);
        let stored = occurrences(binary, PF_W, table.to_le_bytes().to_vec());
        relocated
            .chain(stored)
            .take(16)
            .filter_map(|at| Self::read(binary, at))
            .find(|module| module.0[1] == names)
    }

    fn read(binary: &Binary, address: u64) -> Option<Self> {
        let bytes = binary.bytes_from(address)?;
        let mut words = std::array::from_fn(|index| u64_at(bytes, index * 8).unwrap_or(0));
        for (slot, value) in binary.own_slots() {
            if let Some(word) = words.get_mut((slot.wrapping_sub(address) / 8) as usize) {
                *word = value;
            }
        }
        Some(Self(words))
    }

    pub fn text_start(&self) -> u64 {
        self.0[TEXT_WORD]
    }

    /// One of these is the address from which functions count the offsets of their data.
    pub fn possible_data_bases(&self) -> &[u64] {
        &self.0[FIRST_GOFUNC_WORD..]
    }
}

/// Where the table may start. A C linker merges its section into others, unless the program has a fixed address.
pub(super) fn possible_tables(binary: &Binary) -> Vec<u64> {
    match binary.section_range(".gopclntab").or_else(|| binary.section_range(".data.rel.ro.gopclntab")) {
        Some(section) => vec![section.start],
        None if binary.is_go() => {
            let starts =
                occurrences(binary, 0, REST_OF_MAGIC.to_vec()).map(|address| address.wrapping_sub(1));
            let is_header = |start: &u64| {
                matches!(binary.bytes_from(*start), Some([0xf0 | 0xf1, _, _, _, _, _, 1 | 4, 8, ..]))
            };
            starts.filter(is_header).take(16).collect()
        }
        None => Vec::new(),
    }
}

/// The addresses of `bytes` in the segments that have `flags`.
fn occurrences(binary: &Binary, flags: u32, bytes: Vec<u8>) -> impl Iterator<Item = u64> {
    binary.loaded_segments().filter(move |(_, own)| own & flags == flags).flat_map(move |(segment, _)| {
        let found = memmem::find_iter(binary.bytes_from(segment.start).unwrap_or_default(), &bytes);
        found.into_owned().map(move |offset| segment.start.wrapping_add(offset as u64))
    })
}
