//! The binary files of perf: perf.data, and the jitdumps that runtimes write for it.

use std::io::Cursor;

use whyslow_collect::{ImportOptions, Observer};
use whyslow_formats::perf;
use whyslow_symbols::jit::JitSymbols;

use crate::image::words;
use crate::views;

const MAGIC: &[u8] = b"PERFILE2";
const TASK: u64 = 7 | 7 << 32;

struct Silent;

impl Observer for Silent {
    fn will_pause(&mut self, _: f64) {}
    fn recording(&mut self, _: u64, _: u64) {}
    fn finishing(&mut self, _: &str) {}
}

/// The input is a perf.data file, whose first byte is replaced by a choice of views.
pub fn import(input: &[u8]) {
    let mut rest = Cursor::new(input);
    rest.set_position(MAGIC.len() as u64);
    let imported = perf::File::open(MAGIC, rest)
        .and_then(|file| whyslow_collect::import(file, &ImportOptions::default(), &mut Silent));
    imported.iter().for_each(|profile| views::some(profile, input[0]));
}

fn record(kind: u32, misc: u16, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(8 + body.len() as u16).to_le_bytes(), &body].concat()
}

/// Precise cycles or loads, whose samples have every field that is read, and whose other records have trailers.
fn attr(event: u64) -> Vec<u8> {
    let (fields, group_with_ids, flags) = (0x1_ffff, 0xc, 2 << 15 | 1 << 18);
    words(&[
        (event * 4) | 96 << 32,
        event * 0x1cd,
        1000,
        fields,
        group_with_ids,
        flags,
        0,
        0,
        0,
        8,
        0x1c0,
        64,
    ])
}

fn sample(id: u64, time_ns: u64, is_deferred: bool) -> Vec<u8> {
    let user = if is_deferred { [-640i64 as u64, 77] } else { [-512i64 as u64, 0x1010] };
    let fields: [&[u64]; 8] = [
        // identifier, ip, thread, time, data address, id, stream id, CPU, period
        &[id, 0x1010, TASK, time_ns, 0x9000, id, id, 1, 1000],
        // the counts of a group
        &[u64::from(!is_deferred)],
        &[time_ns, 3 - id][..if is_deferred { 0 } else { 2 }],
        // a call chain, and four bytes of raw data
        &[4, -128i64 as u64, !0xfff_ffff, user[0], user[1], 4],
        // two branches
        &[2, 0x1020, 0x1000, 1 | 17 << 4, 0x1020, 0x1000, 2],
        // the frame pointer, the stack pointer and the ip
        &[2, 0x8000, 0x8000, 0x1010],
        // two words of stack
        &[16, 0, 0x1030, 16],
        // a weight, and a load from L2
        &[120, 2 | 2 << 33],
    ];
    record(9, if id == 1 { 2 } else { 1 }, &[&words(&fields.concat())])
}

fn kernel_records() -> Vec<u8> {
    let trailer = |time_ns| words(&[TASK, time_ns, 1, 1, 0, 1]);
    let mapping = |start, name: &[u8]| {
        record(10, 2, &[&words(&[TASK, start, 0x1000, 0, 0, 5, 0, 5]), name, &trailer(2)])
    };
    [
        record(
            1,
            1,
            &[&words(&[!0, !0xfff_ffff, 0x1000, !0xfff_ffff]), b"[kernel.kallsyms]_text\0\0", &trailer(0)],
        ),
        record(3, 1 << 13, &[&words(&[TASK]), b"app\0\0\0\0\0", &trailer(1)]),
        mapping(0x1000, b"/absent\0"),
        mapping(0x2000, b"//anon\0\0"),
        mapping(0x3000, b"[vdso]\0\0"),
        record(17, 0, &[&words(&[!0xffff, 64]), b"bpf_a\0\0\0", &trailer(3)]),
        sample(1, 1000, false),
        record(68, 0, &[]),
        record(7, 0, &[&words(&[8 | 7 << 32, 8 | 7 << 32, 1500]), &trailer(1500)]),
        sample(2, 2000, false),
        sample(2, 2500, true),
        record(22, 2, &[&words(&[77, 1, 0x1010]), &trailer(2600)]),
        record(2, 0, &[&words(&[1, 5]), &trailer(3000)]),
        record(4, 0, &[&words(&[TASK, TASK, 4000]), &trailer(4000)]),
    ]
    .concat()
}

/// A stream, the same with its records in zstd, and a file with sections.
pub fn seeds() -> Vec<Vec<u8>> {
    let text = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let command = [3u32.to_le_bytes().into(), text("record"), text("-gF9"), text("./app")].concat();
    let features = [(6, text("x86_64")), (8, text("Intel")), (11, command)];
    let build_id = record(67, 2, &[&[7; 28], b"/absent\0"]);
    let mut start = [MAGIC, &words(&[16]), &build_id].concat();
    start.extend([0, 1].iter().flat_map(|event| record(64, 0, &[&attr(*event), &words(&[event + 1])])));
    start.extend(features.iter().flat_map(|(feature, body)| record(80, 0, &[&words(&[*feature]), body])));
    start.extend(record(78, 0, &[&words(&[2, 2]), b"cpu_core/mem-loads/P\0"]));

    let records = kernel_records();
    let size = records.len() as u64;
    // A frame with one block that is stored as it is.
    let packed = record(81, 0, &[b"\x28\xb5\x2f\xfd\0\x50", &(size << 3).to_le_bytes()[..3], &records]);

    let (ids, attrs, data) = (104, 120, 344);
    let header = words(&[104, 112, attrs, 224, data, size, 0, 0, 1 << 2, 0, 0, 0, 1, 2]);
    let entries = [attr(0), words(&[ids, 8]), attr(1), words(&[ids + 8, 8])].concat();
    let place = words(&[data + size + 16, build_id.len() as u64]);
    let sectioned = [MAGIC, &header, &entries, &records, &place, &build_id].concat();
    vec![[&start[..], &records].concat(), [start, packed].concat(), sectioned]
}

/// The first byte says where the file was when it was first read.
pub fn jitdump(input: &[u8]) {
    let Some((cut, dump)) = input.split_first() else { return };
    let mut symbols = JitSymbols::default();
    let taken = symbols.add_jitdump(&dump[..dump.len().min((*cut).into())], 0);
    symbols.add_jitdump(&dump[taken..], 10);
    for address in dump.windows(8).flat_map(|bytes| bytes.try_into().map(u64::from_le_bytes)).take(256) {
        symbols.frame(address, 5, 30);
    }
}

pub fn jitdump_seeds() -> Vec<Vec<u8>> {
    let record = |kind: u64, body: &[u64], text: &[u8]| {
        [&words(&[kind | (16 + 8 * body.len() as u64 + text.len() as u64) << 32, 10])[..], &words(body), text]
            .concat()
    };
    let lines = record(2, &[0x1000, 1, 0x1004, 42], b"a.js\0");
    let load = record(0, &[0, 0x1000, 0x1000, 0x20, 0], b"hot\0");
    let moved = record(1, &[0, 0x5000, 0x1000, 0x5000, 0x20, 0], b"");
    vec![[vec![50], words(&[0x1_4a69_5444, 40, 0, 0, 0]), lines, load, moved].concat()]
}

#[test]
fn the_seeds_are_whole_recordings() {
    for seed in seeds() {
        let mut rest = Cursor::new(seed);
        rest.set_position(8);
        let file = perf::File::open(MAGIC, rest).unwrap();
        let profile = whyslow_collect::import(file, &ImportOptions::default(), &mut Silent).unwrap();
        assert_eq!(profile.event_samples.iter().filter(|sample| sample.is_own()).count(), 3);
        assert!(profile.totals.finished);
    }
}
