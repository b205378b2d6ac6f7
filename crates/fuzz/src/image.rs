//! Makes small ELF files, in which each byte's address is its offset.

use std::ops::Range;

/// The first address after the headers.
pub const START: u64 = 128;
const SECTION_BYTES: u64 = 64;
const PROGRAM_BITS: u64 = 1;
const SYMBOLS: u64 = 2;
const STRINGS: u64 = 3;
const DYNAMIC_SYMBOLS: u64 = 11;
const ALLOCATED_CODE: u64 = 6;
const GLOBAL_OBJECT: u64 = 0x11;

pub struct Image {
    bytes: Vec<u8>,
    strings: Vec<u8>,
    symbols: Vec<[u64; 3]>,
    sections: Vec<[u64; 8]>,
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Image {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; START as usize],
            strings: vec![0],
            symbols: vec![[0; 3]],
            sections: vec![[0; 8]],
        }
    }

    /// Returns their address, which is a multiple of 8.
    pub fn add(&mut self, bytes: &[u8]) -> u64 {
        let start = self.bytes.len();
        self.bytes.extend(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        start as u64
    }

    pub fn put(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Adds words at their offsets. Where two overlap, the later holds.
    pub fn record(&mut self, fields: &[(u64, u64)]) -> u64 {
        let start =
            self.add(&vec![0; fields.iter().map(|(offset, _)| *offset as usize + 8).max().unwrap_or(0)]);
        fields.iter().for_each(|(offset, value)| self.put(start + offset, &value.to_le_bytes()));
        start
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.extend(text.bytes().chain([0]));
        (self.strings.len() - text.len() - 1) as u64
    }

    pub fn export(&mut self, name: &str, range: Range<u64>) {
        let name = self.string(name);
        self.symbols.push([name | GLOBAL_OBJECT << 32 | 1 << 48, range.start, range.end - range.start]);
    }

    pub fn variable(&mut self, name: &str, value: u64) {
        let start = self.add(&value.to_le_bytes());
        self.export(name, start..start + 8);
    }

    /// Returns its address. Only `.text` is code.
    pub fn section(&mut self, name: &str, bytes: &[u8]) -> u64 {
        let (flags, start) = (if name == ".text" { ALLOCATED_CODE } else { 0 }, self.add(bytes));
        let name = self.string(name);
        self.sections.push([name | PROGRAM_BITS << 32, flags, start, start, bytes.len() as u64, 0, 1, 0]);
        start
    }

    pub fn finish(mut self) -> Vec<u8> {
        let (strings, symbols) = (self.strings.clone(), words(self.symbols.as_flattened()));
        let (strings_at, symbols_at, link) =
            (self.add(&strings), self.add(&symbols), self.sections.len() as u64);
        self.sections.push([STRINGS << 32, 0, 0, strings_at, strings.len() as u64, 0, 1, 0]);
        for kind in [SYMBOLS, DYNAMIC_SYMBOLS] {
            self.sections.push([kind << 32, 0, 0, symbols_at, symbols.len() as u64, link, 8, 24]);
        }
        let (table, count) = (self.add(&words(self.sections.as_flattened())), self.sections.len() as u64);
        // A library for x86-64, and its one segment, which allows everything.
        let sizes = 1 | SECTION_BYTES << 16 | count << 32 | link << 48;
        let header = [0x01_0102_464c_457f, 0, 0x1_003e_0003, 0, 64, table, 64 << 32 | 56 << 48, sizes];
        self.put(0, &words(&[&header[..], &[1 | 7 << 32, 0, 0, 0, table, table, 8]].concat()));
        self.bytes
    }
}
