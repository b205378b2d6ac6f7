//! Names for code made at run time, from the perf map or jitdump that its runtime writes.
//!
//! A runtime reuses addresses, so a name holds only from some time on. A jitdump record states that time; a perf
//! map line gets the time at which we last saw the file without it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{FunctionName, SourceFrame, c_string_at, u32_at, u64_at};

/// Entries are found by the pages that they touch. A larger entry uses larger pages, so that it touches few.
const PAGE_BITS: [u32; 4] = [12, 16, 20, 24];
const PAGES_PER_ENTRY: u64 = 16;

const DUMP_MAGIC: u32 = 0x4a69_5444;
const DUMP_USES_CYCLE_COUNTER: u64 = 1;
/// V8 puts this in the header's padding, and adds the size of an ELF header to each line's address to suit `perf inject`.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_SHIFT_BYTES: u64 = 64;
const RECORD_HEADER_BYTES: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;

pub type EntryId = u32;

/// Offset, file and line.
type Line = (u64, Arc<str>, u32);

#[derive(Clone)]
struct Entry {
    start: u64,
    size: u64,
    since_ns: u64,
    name: Arc<str>,
    /// In order of offset.
    lines: Option<Arc<[Line]>>,
}

#[derive(Default)]
pub struct JitSymbols {
    entries: Vec<Entry>,
    /// For each of `PAGE_BITS`.
    by_page: [FxHashMap<u64, Vec<EntryId>>; PAGE_BITS.len()],
    /// `Some` once a jitdump's header is read: whether its times are on our clock.
    dump_has_times: Option<bool>,
    line_shift_bytes: u64,
    lines_of_next_load: Vec<Line>,
}

impl JitSymbols {
    fn add(&mut self, entry: Entry) {
        let mut sizes = PAGE_BITS.iter().zip(&mut self.by_page);
        let fitting = sizes.find(|(bits, _)| entry.size <= PAGES_PER_ENTRY << **bits);
        let Some(((bits, by_page), end)) = fitting.zip(entry.start.checked_add(entry.size)) else { return };
        for page in entry.start >> bits..=end >> bits {
            by_page.entry(page).or_default().push(self.entries.len() as EntryId);
        }
        self.entries.push(entry);
    }

    /// Takes the whole lines of `text`, each `START SIZE NAME`, and returns their length.
    pub fn add_perf_map(&mut self, text: &[u8], since_ns: u64) -> usize {
        let whole = text.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let parse = |line: &str| {
            let (start, rest) = line.trim_start_matches('\u{feff}').trim().split_once(char::is_whitespace)?;
            let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
            Some(Entry {
                start: number(start)?,
                size: number(size)?,
                since_ns,
                name: name.trim().into(),
                lines: None,
            })
        };
        String::from_utf8_lossy(&text[..whole]).lines().filter_map(parse).for_each(|entry| self.add(entry));
        whole
    }

    /// Takes the whole records of the next part of a jitdump, and returns their length.
    pub fn add_jitdump(&mut self, bytes: &[u8], since_ns: u64) -> usize {
        let mut position = 0;
        if self.dump_has_times.is_none() {
            let (Some(magic), Some(size), Some(flags)) =
                (u32_at(bytes, 0), u32_at(bytes, 8), u64_at(bytes, 32))
            else {
                return 0;
            };
            if magic != DUMP_MAGIC || size as usize > bytes.len() {
                return 0;
            }
            self.dump_has_times = Some(flags & DUMP_USES_CYCLE_COUNTER == 0);
            self.line_shift_bytes =
                if u32_at(bytes, 16) == Some(V8_PADDING) { V8_LINE_SHIFT_BYTES } else { 0 };
            position = size as usize;
        }
        while let Some(size) = u32_at(bytes, position + 4)
            && let Some(record) = bytes.get(position..position + (size as usize).max(RECORD_HEADER_BYTES))
        {
            self.add_record(record, since_ns);
            position += record.len();
        }
        position
    }

    /// A record that is too short for its kind is passed over.
    fn add_record(&mut self, record: &[u8], seen_since_ns: u64) -> Option<()> {
        let since_ns = if self.dump_has_times == Some(true) { u64_at(record, 8)? } else { seen_since_ns };
        let text = |offset: usize| c_string_at(record, offset).map(String::from_utf8_lossy);
        match u32_at(record, 0)? {
            CODE_LOAD => {
                let (start, size) = (u64_at(record, 32)?, u64_at(record, 40)?);
                let mut lines = std::mem::take(&mut self.lines_of_next_load);
                lines.retain_mut(|(address, ..)| {
                    address.checked_sub(start).map(|offset| *address = offset).is_some()
                });
                self.add(Entry { start, size, since_ns, name: text(56)?.into(), lines: Some(lines.into()) });
            }
            CODE_MOVE => {
                let moved = self.entries[self.entry_at(u64_at(record, 32)?, since_ns)? as usize].clone();
                self.add(Entry { start: u64_at(record, 40)?, since_ns, ..moved });
            }
            DEBUG_INFO => {
                self.lines_of_next_load.clear();
                let mut offset = 32;
                for _ in 0..u64_at(record, 24)? {
                    let name = c_string_at(record, offset + 16)?;
                    let file = match (name, self.lines_of_next_load.last()) {
                        (b"\xff", Some((_, same, _))) => same.clone(),
                        _ => String::from_utf8_lossy(name).into(),
                    };
                    self.lines_of_next_load.push((
                        u64_at(record, offset)?.wrapping_sub(self.line_shift_bytes),
                        file,
                        u32_at(record, offset + 8)?,
                    ));
                    offset += 16 + name.len() + 1;
                }
            }
            _ => {}
        }
        Some(())
    }

    /// For each size of page, the entries that ever held `address`, latest first.
    fn histories(&self, address: u64) -> impl Iterator<Item = impl Iterator<Item = (EntryId, &Entry)>> {
        let pages = PAGE_BITS.iter().zip(&self.by_page);
        pages.filter_map(move |(bits, by_page)| by_page.get(&(address >> bits))).map(move |ids| {
            let entries = ids.iter().rev().map(|id| (*id, &self.entries[*id as usize]));
            entries.filter(move |(_, entry)| address.wrapping_sub(entry.start) < entry.size)
        })
    }

    pub fn entry_at(&self, address: u64, time_ns: u64) -> Option<EntryId> {
        let latest =
            self.histories(address).filter_map(|mut all| all.find(|(_, entry)| entry.since_ns <= time_ns));
        latest.map(|(id, _)| id).max()
    }

    /// What ran at `address` from `first_ns` to `last_ns`. Where that may have been several functions, as when the
    /// runtime wrote its file late, the name says so.
    pub fn frame(&self, address: u64, first_ns: u64, last_ns: u64) -> Option<SourceFrame> {
        let at_first = self.entry_at(address, first_ns);
        let ran = |(id, entry): &(EntryId, &Entry)| Some(*id) >= at_first && entry.since_ns <= last_ns;
        let mut candidates: Vec<_> = self.histories(address).flatten().collect();
        if candidates.iter().any(ran) {
            candidates.retain(ran);
        }
        candidates.sort_by_key(|(id, _)| std::cmp::Reverse(*id));
        let (_, latest) = candidates.first()?;
        if let Some((_, other)) = candidates.iter().find(|(_, other)| other.name != latest.name) {
            let name = format!("{} or {} (address reused)", other.name, latest.name);
            return Some(SourceFrame::without_line(FunctionName::plain(&name)));
        }
        let lines = latest.lines.as_deref().unwrap_or_default();
        let place = lines.iter().take_while(|(offset, ..)| *offset <= address - latest.start).last();
        let (file, line) = place.map_or((None, 0), |(_, file, line)| (Some(file.to_string()), *line));
        Some(SourceFrame { function: FunctionName::plain(&latest.name), file, line })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(symbols: &JitSymbols, address: u64, first_ns: u64, last_ns: u64) -> String {
        symbols.frame(address, first_ns, last_ns).map_or("-".into(), |frame| frame.function.display(""))
    }

    #[test]
    fn a_reused_address_has_the_name_of_its_time() {
        let mut symbols = JitSymbols::default();
        assert_eq!(symbols.add_perf_map(b"1000 20 old one\r\nnonsense\n0x1010 0x2", 10), 26);
        symbols.add_perf_map(b"0x1010 0x2000 new\n", 50);
        assert_eq!(name(&symbols, 0x1018, 20, 40), "old one");
        assert_eq!(name(&symbols, 0x1018, 60, 70), "new");
        assert_eq!(name(&symbols, 0x1008, 60, 70), "old one");
        assert_eq!(name(&symbols, 0x3000, 0, 5), "new", "written late");
        assert_eq!(name(&symbols, 0x1018, 0, 5), "old one or new (address reused)");
        assert_eq!(name(&symbols, 0x3010, 60, 70), "-");
    }

    #[test]
    fn a_huge_entry_takes_little_room_and_still_gives_way() {
        let mut symbols = JitSymbols::default();
        symbols.add_perf_map(b"5000 10 early\n1001 10000000 heap\n6000 10 late\n0 10000001 absurd\n", 0);
        let names = [0x5000, 0x6000, 0x1000_1000, 0x1000].map(|address| name(&symbols, address, 1, 1));
        assert_eq!(names, ["heap", "late", "heap", "-"]);
        assert_eq!(symbols.by_page.iter().map(FxHashMap::len).sum::<usize>(), 2 + 17);
    }

    fn words(values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    fn record(kind: u64, time: u64, body: Vec<u8>) -> Vec<u8> {
        [words(&[kind | (body.len() as u64 + 16) << 32, time]), body].concat()
    }

    #[test]
    fn only_v8s_lines_are_an_elf_header_late() {
        let line_at = |padding: u64, address: u64| {
            let line = |address, number| [words(&[address, number]), b"a.js\0".to_vec()].concat();
            let dump = [
                words(&[u64::from(DUMP_MAGIC) | 1 << 32, 40, padding, 0, 0]),
                record(2, 5, [words(&[0x1000, 2]), line(0x1040, 1), line(0x1080, 2)].concat()),
                record(0, 10, [words(&[0, 0x1000, 0x1000, 0x100, 0]), b"hot\0".to_vec()].concat()),
            ];
            let mut symbols = JitSymbols::default();
            symbols.add_jitdump(&dump.concat(), 0);
            symbols.frame(address, 20, 20).unwrap().line
        };
        assert_eq!([0x1000, 0x103f, 0x1040].map(|address| line_at(0xdead_beef, address)), [1, 1, 2]);
        assert_eq!([0x1000, 0x1040, 0x1080].map(|address| line_at(0, address)), [0, 1, 2]);
    }

    #[test]
    fn a_jitdump_gives_lines_and_follows_moves() {
        let dump = [
            words(&[u64::from(DUMP_MAGIC) | 1 << 32, 40, 0, 0, 0]),
            // The code's address and one line: address, line number, file.
            record(2, 5, [words(&[0x1000, 1, 0x1004, 42]), b"a.js\0".to_vec()].concat()),
            // Ids, address twice, size, index, name.
            record(0, 10, [words(&[0, 0x1000, 0x1000, 0x20, 0]), b"hot\0".to_vec()].concat()),
            // Ids, address, old address, new address, size, index.
            record(1, 20, words(&[0, 0x5000, 0x1000, 0x5000, 0x20, 0])),
        ]
        .concat();
        for cut in 0..dump.len() {
            let mut symbols = JitSymbols::default();
            let taken = symbols.add_jitdump(&dump[..cut], 0);
            symbols.add_jitdump(&dump[taken..], 0);
            let expected =
                SourceFrame { function: FunctionName::plain("hot"), file: Some("a.js".into()), line: 42 };
            assert_eq!(symbols.frame(0x5008, 30, 30), Some(expected));
            assert_eq!(symbols.entry_at(0x5008, 15), None);
        }
    }
}
