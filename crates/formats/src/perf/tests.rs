//! Files built field by field, for what real recordings are too rare to show.

use std::io::{Cursor, Write};

use proptest::prelude::*;

use super::attr::{branch, field, read};
use super::*;

const ALL_FIELDS: u64 = (field::WEIGHT - 1) | field::DATA_SRC | field::IDENTIFIER | field::WEIGHT_STRUCT;
const TRAILERS: u64 = 1 << 18;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(8 + body.len() as u16).to_le_bytes(), body].concat()
}

fn attr(size: usize, sample_type: u64) -> Vec<u8> {
    let read_format = read::GROUP | read::ID | read::TIMES;
    let branch_type = branch::ANY | branch::HW_INDEX | branch::COUNTERS;
    let mut attr = bytes(&[
        (size as u64) << 32,
        0,
        1000,
        sample_type,
        read_format,
        TRAILERS,
        0,
        0,
        0,
        branch_type,
        0b101,
    ]);
    attr.resize(size, 0);
    attr
}

fn plain_sample(time_ns: u64) -> Vec<u8> {
    record(9, 2, &bytes(&[0x1000 + time_ns, 7 | 8 << 32, time_ns]))
}

const PLAIN: u64 = field::IP | field::TID | field::TIME;

fn pipe(attr: &[u8], records: &[u8]) -> Vec<u8> {
    [b"PERFILE2", &bytes(&[16])[..], &record(64, 0, &[attr, &bytes(&[41])].concat()), records].concat()
}

/// With one section after the data, which names the machine.
fn sectioned(attr: &[u8], records: &[u8]) -> Vec<u8> {
    let (entry, size) = (attr.len() as u64 + 16, records.len() as u64);
    let header = bytes(&[104, entry, 104, entry, 104 + entry, size, 0, 0, 1 << 3, 0, 0, 0]);
    let place = bytes(&[104 + entry + size + 16, 8]);
    [b"PERFILE2", &header[..], attr, &[0; 16], records, &place, b"\x04\0\0\0box\0"].concat()
}

#[test]
fn the_parts_of_a_folder_are_merged_by_time() {
    let samples =
        |times: std::ops::Range<u64>, step| times.step_by(step).flat_map(plain_sample).collect::<Vec<_>>();
    let main = sectioned(&attr(128, PLAIN), &plain_sample(1));
    // Each is several buffers long.
    let parts = [samples(2..60_000, 2), samples(3..60_000, 2)];
    let mut times = Vec::new();
    let mut input = Cursor::new(&main);
    input.set_position(8);
    let file = File::open(&main[..8], input).unwrap().with_parts(parts.iter().map(Cursor::new).collect());
    let source = file.read(|_, record| times.push(record.time_ns)).unwrap();
    assert!(times.into_iter().eq(1..60_000) && source.trouble == Trouble::default());
}

fn read(file: &[u8]) -> Result<(Vec<Record<'static>>, Source), Error> {
    let (mut input, mut records) = (Cursor::new(file), Vec::new());
    input.set_position(8);
    let source = File::open(b"PERFILE2", input)?.read(|_, record| records.push(record.into_owned()))?;
    Ok((records, source))
}

fn times(records: &[Record]) -> Vec<u64> {
    records.iter().map(|record| record.time_ns).collect()
}

fn full_sample() -> Vec<u8> {
    let fields: [&[u64]; 8] = [
        // identifier, ip, pid and tid, time, data address, id, stream id, CPU, period
        &[41, 0x1000, 7 | 8 << 32, 5, 0xda7a, 41, 41, 3, 999],
        // a group of two: times enabled and running, then values and ids
        &[2, 0, 0, 500, 41, 70, 42],
        // a call chain: the kernel's marker and a frame, the user's and two
        &[5, -128i64 as u64, 0xf000, -512i64 as u64, 0x1000, 0x2000],
        // four bytes of raw data
        &[4],
        // two branches after the hardware's index, one of them an empty slot, and their counters
        &[2, 0, 0x10, 0x20, 1 | 17 << 4, 0, 0, 0, 9, 9],
        // two 64-bit registers
        &[2, 0xa, 0xb],
        // room for two words of stack, of which one is filled
        &[16, 0x57ac, 0, 8],
        // three weights, then a load from L2
        &[120 | 200 << 32, 2 | 2 << 33],
    ];
    record(9, 2 | 1 << 14, &bytes(&fields.concat()))
}

#[test]
fn every_field_is_found_behind_the_others() {
    let (records, _) = read(&pipe(&attr(136, ALL_FIELDS), &full_sample())).unwrap();
    let [Record { time_ns: 5, pid: 7, tid: 8, body: Body::Sample(sample) }] = &records[..] else {
        panic!("{records:?}")
    };
    assert_eq!((sample.ip, sample.cpu, sample.period, sample.is_exact), (0x1000, Some(3), 999, true));
    assert!(sample.group_counts().eq([(41, 500), (42, 70)]));
    let chain = sample.call_chain().map(|entry| (entry.mode, entry.address, entry.is_return));
    assert!(chain.eq([
        (Mode::Kernel, 0xf000, false),
        (Mode::User, 0x1000, false),
        (Mode::User, 0x2000, true)
    ]));
    let taken = BranchEntry { from: 0x10, to: 0x20, mispredicted: Some(true), cycles: 17, wrong_path: false };
    assert!(sample.branches().eq([taken]));
    assert!(sample.user_registers().unwrap().eq([0xa, 0xb]));
    assert_eq!(sample.user_stack, bytes(&[0x57ac]));
    let access = sample.access().unwrap();
    assert_eq!(
        (access.address, access.latency_cycles, access.level()),
        (0xda7a, Some(120), whyslow_profile::MemoryLevel::L2)
    );
}

#[test]
fn attributes_of_any_size_and_both_forms() {
    let records = [3, 1, 2].map(plain_sample).concat();
    for size in [64, 72, 96, 136, 400] {
        for file in [pipe, sectioned].map(|form| form(&attr(size, PLAIN), &records)) {
            let (records, source) = read(&file).unwrap();
            assert_eq!((times(&records), source.trouble), (vec![1, 2, 3], Trouble::default()));
        }
    }
    assert_eq!(read(&sectioned(&attr(96, PLAIN), &records)).unwrap().1.machine.host_name, "box");
}

/// Of samples at times 1 to `count`, in pieces of both forms that end inside records.
fn compressed(count: u64) -> Vec<u8> {
    in_pieces((1..=count).map(plain_sample))
}

fn in_pieces(records: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    records.for_each(|record| encoder.write_all(&record).unwrap());
    // perf never ends its frame.
    encoder.flush().unwrap();
    let piece = |(index, piece): (usize, &[u8])| match index % 2 {
        0 => record(81, 0, piece),
        _ => record(83, 0, &[&bytes(&[piece.len() as u64])[..], piece, &[0; 3]].concat()),
    };
    encoder.get_ref().chunks(1001).enumerate().flat_map(piece).collect()
}

#[test]
fn compressed_pieces_are_one_stream() {
    let (records, _) = read(&pipe(&attr(96, PLAIN), &compressed(40_000))).unwrap();
    assert!(times(&records).into_iter().eq(1..=40_000));
}

#[test]
fn a_compression_bomb_is_refused_and_empty_stack_copies_are_none() {
    let bomb = in_pieces(std::iter::repeat_n(plain_sample(1).repeat(1000), 2000));
    assert!(matches!(read(&pipe(&attr(96, PLAIN), &bomb)), Err(Error::Inflated)));

    let with_stack = |time_ns| {
        record(9, 2, &[bytes(&[0x1000, 7, time_ns, 65_000]), vec![0; 65_000], bytes(&[8])].concat())
    };
    let file = pipe(&attr(96, PLAIN | field::STACK_USER), &in_pieces((1..=3000).map(with_stack)));
    assert!(3000 * 65_000 > (64 << 20) + 1000 * file.len(), "it would be refused if stacks counted in full");
    assert_eq!(read(&file).unwrap().0.len(), 3000);
}

#[test]
fn deferred_user_frames_join_their_samples() {
    let (kernel, deferred) = (-128i64 as u64, -640i64 as u64);
    let sample = |tid: u64, time_ns, cookie| {
        record(9, 1, &bytes(&[0xf000, tid << 32, time_ns, 4, kernel, 0xf000, deferred, cookie]))
    };
    // The cookie, two frames, then the thread and the time.
    let frames = record(22, 2, &bytes(&[77, 2, 0x1000, 0x2000, 8 << 32, 5]));
    let records = [sample(8, 1, 76), sample(8, 2, 77), sample(9, 3, 78), sample(8, 4, 77), frames].concat();
    let (records, _) = read(&pipe(&attr(96, PLAIN | field::CALLCHAIN), &records)).unwrap();
    let user_frames = |record: &Record| {
        let Body::Sample(sample) = &record.body else { panic!("{record:?}") };
        let entries = sample.call_chain().filter(|entry| entry.mode == Mode::User);
        (record.time_ns, entries.map(|entry| (entry.address, entry.is_return)).collect())
    };
    let joined = vec![(0x1000, false), (0x2000, true)];
    let expected = [(1, vec![]), (2, joined.clone()), (4, joined), (3, vec![])];
    assert_eq!(records.iter().map(user_frames).collect::<Vec<_>>(), expected);
}

#[test]
fn a_stream_of_counts_is_refused() {
    let counts = record(76, 0, &bytes(&[41, 0, 500, 9, 9]));
    assert!(matches!(read(&pipe(&attr(96, PLAIN), &counts)), Err(Error::OnlyCounts)));
}

#[test]
fn a_trace_is_passed_over() {
    let payload = plain_sample(9);
    let trace =
        [record(70, 0, &bytes(&[4])), record(71, 0, &bytes(&[payload.len() as u64, 0, 0, 0, 0])), payload];
    let (records, source) =
        read(&pipe(&attr(96, PLAIN), &[trace.concat(), plain_sample(1)].concat())).unwrap();
    assert_eq!((times(&records), source.trouble.skipped_trace), (vec![1], Some("Arm SPE")));
}

#[test]
fn every_cut_is_noticed() {
    let file = sectioned(&attr(96, PLAIN), &[1, 2, 3].map(plain_sample).concat());
    for length in 8..file.len() {
        match read(&file[..length]) {
            Ok((records, source)) => {
                assert!(source.trouble.is_cut && records.len() == 3.min((length - 216) / 32))
            }
            Err(error) => assert!(matches!(error, Error::Damaged) && length < 216),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn damage_never_panics(is_pipe: bool, changes: Vec<(prop::sample::Index, u8)>) {
        let form = if is_pipe { pipe } else { sectioned };
        let mut file = form(&attr(136, ALL_FIELDS), &[full_sample(), full_sample(), compressed(9)].concat());
        changes.iter().take(6).for_each(|(position, byte)| *position.get_mut(&mut file) = *byte);
        for record in read(&file).map(|(records, _)| records).unwrap_or_default() {
            if let Body::Sample(sample) = record.body {
                let items = sample.call_chain().count() + sample.branches().count() + sample.group_counts().count();
                prop_assert!(items < file.len());
            }
        }
    }
}
