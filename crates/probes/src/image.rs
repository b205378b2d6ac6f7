//! The call runtime as it must lie in the memory of a static program, which has no loader to put it there.
//!
//! Such a program's unwinder knows only the program's own headers, which it gets from the kernel. So the program is given
//! a copy of them that takes in the runtime, and a search table that has the thunks' unwind entry beside its own.

use whyslow_symbols::{Binary, FrameTables};

use crate::link::PAGE_BYTES;

const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/static-calls.so"));
const HEADER_BYTES: usize = 56;
const LOAD: u32 = 1;
const HEADERS: u32 = 6;
const SEARCH_TABLE: u32 = 0x6474_e550;
const READ_AND_EXECUTE: u32 = 5;
/// Version 1; the address of `.eh_frame` is relative, the count has 32 bits, and so have the entries' offsets.
const TABLE_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

pub struct StaticImage {
    /// What to write, by offset. The rest is zeros.
    pub parts: Vec<(u64, Vec<u8>)>,
    /// Where the program is to start instead. The word below its stack pointer must then hold its bias.
    pub entry: u64,
    /// The address and number of the program headers that it is to be told of.
    pub headers: (u64, u64),
}

impl StaticImage {
    /// No image for `program` is larger.
    pub fn most_bytes(program: &Binary) -> Option<u64> {
        let tables = FrameTables::new(program).entries().count() * 8 + program.program_headers().len();
        Some((end_of(&Binary::parse(CODE)?)? + tables as u64).next_multiple_of(PAGE_BYTES) + PAGE_BYTES)
    }

    /// For the process address `start`, which must be above the program and within 2 GB of it.
    pub fn new(program: &Binary, bias: u64, start: u64) -> Option<Self> {
        let runtime = Binary::parse(CODE)?;
        let segment = |(range, _): (std::ops::Range<u64>, u32)| {
            Some((range.start, runtime.bytes_from(range.start)?.to_vec()))
        };
        let mut parts: Vec<_> = runtime.loaded_segments().filter_map(segment).collect();
        parts.extend(
            runtime.own_slots().map(|(slot, target)| (slot, (start + target).to_le_bytes().to_vec())),
        );

        let table_at = start + end_of(&runtime)?;
        let table = search_table(table_at, [(program, bias), (&runtime, start)])?;
        let headers_at = (table_at + table.len() as u64).next_multiple_of(8);
        let own = program.program_headers().as_chunks::<HEADER_BYTES>().0;
        let is = |kind: u32| move |header: &&[u8; HEADER_BYTES]| header.starts_with(&kind.to_le_bytes());
        let kept = own.iter().filter(|header| !is(HEADERS)(header) && !is(SEARCH_TABLE)(header));
        let count = kept.clone().count() as u64 + 3;
        let header = |kind: u32, address: u64, bytes: u64| {
            let (kind, address) =
                (u64::from(kind) | u64::from(READ_AND_EXECUTE) << 32, address.wrapping_sub(bias));
            [kind, 0, address, address, bytes, bytes, 8].map(u64::to_le_bytes).concat()
        };
        let mut headers = header(HEADERS, headers_at, count * HEADER_BYTES as u64);
        headers.extend(kept.flatten());
        headers.extend(header(LOAD, start, headers_at - start));
        headers.extend(header(SEARCH_TABLE, table_at, table.len() as u64));
        parts.extend([(table_at - start, table), (headers_at - start, headers)]);
        Some(Self { parts, entry: start + runtime.entry_point(), headers: (headers_at, count) })
    }
}

fn end_of(binary: &Binary) -> Option<u64> {
    Some(binary.loaded_segments().map(|(range, _)| range.end).max()?.next_multiple_of(8))
}

/// An `.eh_frame_hdr` for the process address `at`, of binaries with these biases.
fn search_table(at: u64, binaries: [(&Binary, u64); 2]) -> Option<Vec<u8>> {
    let mut entries = Vec::new();
    for (binary, bias) in binaries {
        entries.extend(
            FrameTables::new(binary).entries().map(|entry| entry.map(|address| address.wrapping_add(bias))),
        );
    }
    let offset = |address: u64| i32::try_from(address.wrapping_sub(at) as i64).ok().map(i32::to_le_bytes);
    // Unwinders take the section's address only as a lower bound, or to search it when the table fails them.
    let (first, first_bias) = binaries[0];
    let section = FrameTables::new(first).section_address().wrapping_add(first_bias);
    let mut table = [
        TABLE_FORMAT,
        offset(section.wrapping_sub(4)).unwrap_or_default(),
        (entries.len() as u32).to_le_bytes(),
    ]
    .concat();
    entries.sort_unstable();
    for address in entries.into_iter().flatten() {
        table.extend(offset(address)?);
    }
    Some(table)
}
