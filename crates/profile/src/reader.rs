//! Reads a profile file as far as it is whole.

use std::io::{self, Read};
use std::sync::Mutex;
use std::thread;

use prost::Message;

use crate::chunk::{self, Allowance, Chunk, ChunkError};
use crate::event_columns::EventColumns;
use crate::samples::SampleColumns;
use crate::wire::Omitted;
use crate::{EventSample, Facts, Profile, Sample};

/// So many stored bytes are read, and then decoded side by side.
const ROUND_BYTES: usize = 16 << 20;
/// A thread is worth starting for so many stored bytes.
const BYTES_PER_THREAD: usize = 32 << 10;
const MOST_THREADS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parts {
    /// Decoded on several threads.
    All,
    /// What is added up across profiles: no code or source, and no branches, paths, accesses or work of bursts. Decoded on
    /// the calling thread, since such profiles are read side by side.
    Summable,
}

const NOT_SUMMABLE: Omitted = {
    const ALL: Omitted = Omitted(&[]);
    Omitted(&[(11, ALL), (12, ALL), (22, ALL), (17, Omitted(&[(12, ALL), (13, ALL), (14, ALL), (22, ALL)]))])
};

enum Contents {
    Facts(Box<Facts>),
    Samples(Vec<Sample>),
    EventSamples(Vec<EventSample>),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not a whyslow profile or a perf.data file; make one with `whyslow record -- CMD`")]
    Foreign,
    #[error("a newer whyslow wrote it; upgrade to open it")]
    Newer,
    #[error("it is cut off before any data; record it again")]
    Empty,
    #[error("it is damaged at its start; record it again")]
    Damaged,
    #[error("it unpacks to over 100 times its size, which no recording does; record it again")]
    Inflated,
    #[error("it has a stack of over four million frames, which no recording has; record it again")]
    TooDeep,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A file that is cut or damaged after its first chunk gives the profile up to there, with a warning in it.
pub fn read(input: impl Read) -> Result<Profile, ReadError> {
    read_parts(input, Parts::All)
}

/// As `read`.
pub fn read_parts(mut input: impl Read, parts: Parts) -> Result<Profile, ReadError> {
    read_header(&mut input)?;
    let mut profile = Profile::default();
    let (mut chunks, mut allowance) = (0, Allowance::default());
    let problem = 'file: loop {
        let (round, has_more) = read_round(&mut input);
        for (chunk, ahead) in round.iter().zip(decode_ahead(&round, parts)) {
            if chunk.version > chunk::CHUNK_VERSION {
                return Err(ReadError::Newer);
            }
            let contents = match ahead {
                Some((contents, unused)) => {
                    allowance.add(unused);
                    Ok(contents)
                }
                None => decode(chunk, parts, &mut allowance),
            };
            match contents.and_then(|contents| add(&mut profile, contents).ok_or(ChunkError::Damaged)) {
                Ok(()) => chunks += 1,
                Err(problem) => break 'file Some(problem),
            }
        }
        match has_more {
            Ok(true) => {}
            Ok(false) => break (!profile.totals.finished).then_some(ChunkError::Cut),
            Err(problem) => break Some(problem),
        }
    };
    profile.finish().ok_or(ReadError::TooDeep)?;
    let Some(problem) = problem else { return Ok(profile) };
    let state = match (problem, chunks) {
        (ChunkError::Io(error), _) => return Err(error.into()),
        (ChunkError::Inflated, _) => return Err(ReadError::Inflated),
        (ChunkError::Cut, 0) => return Err(ReadError::Empty),
        (ChunkError::Damaged, 0) => return Err(ReadError::Damaged),
        (ChunkError::Cut, _) => {
            "cut short (whyslow was killed, the disk filled up, or the copy is incomplete)"
        }
        (ChunkError::Damaged, _) => "damaged",
    };
    let event_times = profile.event_samples.iter().map(|sample| sample.time_ns);
    let last_sample_ns =
        profile.samples.iter().map(|sample| sample.time_ns).chain(event_times).max().unwrap_or(0);
    profile.totals.wall_ns = profile.totals.wall_ns.max(last_sample_ns);
    let seconds = profile.totals.wall_ns as f64 / 1e9;
    profile.warnings.push(format!(
        "The file is {state}; this shows the first {seconds:.1} s. Record again for all of it."
    ));
    Ok(profile)
}

fn read_header(input: &mut impl Read) -> Result<(), ReadError> {
    let mut header = Vec::new();
    input.take(12).read_to_end(&mut header)?;
    match header.split_first_chunk::<8>() {
        Some((&chunk::MAGIC, version)) => match version.try_into().map(u32::from_le_bytes) {
            Ok(chunk::FORMAT_VERSION) => Ok(()),
            Ok(_) => Err(ReadError::Newer),
            Err(_) => Err(ReadError::Empty),
        },
        None if chunk::MAGIC.starts_with(&header) => Err(ReadError::Empty),
        _ => Err(ReadError::Foreign),
    }
}

/// The next chunks of known kinds, and whether more may follow them.
fn read_round(input: &mut impl Read) -> (Vec<Chunk>, Result<bool, ChunkError>) {
    let (mut round, mut bytes) = (Vec::new(), 0);
    while bytes < ROUND_BYTES {
        match Chunk::read(input) {
            Ok(Some(chunk)) if matches!(chunk.kind, chunk::FACTS | chunk::SAMPLES | chunk::EVENT_SAMPLES) => {
                bytes += size_of::<Facts>() + chunk.stored_bytes();
                round.push(chunk);
            }
            Ok(Some(_)) => {}
            end => return (round, end.map(|_| false)),
        }
    }
    (round, Ok(true))
}

/// Each chunk's contents and what it leaves of its own allowance. `None` for those that are to be decoded in turn: any
/// that needs more than that, and all if one thread will do.
fn decode_ahead(round: &[Chunk], parts: Parts) -> Vec<Option<(Contents, Allowance)>> {
    let mut decoded = Vec::from_iter(round.iter().map(|_| None));
    let wanted = (round.iter().map(Chunk::stored_bytes).sum::<usize>() / BYTES_PER_THREAD).min(MOST_THREADS);
    if parts == Parts::Summable || wanted < 2 {
        return decoded;
    }
    let mut jobs = Vec::from_iter(round.iter().zip(&mut decoded));
    // The largest are taken first, so that the threads end together.
    jobs.sort_by_key(|(chunk, _)| chunk.stored_bytes());
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().ok()?.pop();
    let work = || {
        while let Some((chunk, result)) = next() {
            let mut allowance = Allowance::NONE;
            *result = decode(chunk, parts, &mut allowance).ok().map(|contents| (contents, allowance));
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(wanted) {
            // If the system refuses a thread, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    decoded
}

fn decode(chunk: &Chunk, parts: Parts, allowance: &mut Allowance) -> Result<Contents, ChunkError> {
    let payload = &chunk.payload((parts == Parts::Summable).then_some(&NOT_SUMMABLE), allowance)?[..];
    let contents = match chunk.kind {
        chunk::FACTS => Facts::decode(payload).ok().map(Box::new).map(Contents::Facts),
        chunk::SAMPLES => {
            SampleColumns::decode(payload).ok().and_then(|all| all.unpack()).map(Contents::Samples)
        }
        _ => EventColumns::decode(payload).ok().and_then(|all| all.unpack()).map(Contents::EventSamples),
    };
    contents.ok_or(ChunkError::Damaged)
}

fn add(profile: &mut Profile, contents: Contents) -> Option<()> {
    match contents {
        Contents::Facts(facts) => profile.add_facts(*facts),
        Contents::Samples(samples) => profile.add_samples(samples),
        Contents::EventSamples(samples) => profile.add_event_samples(samples),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::MAX_DEPTH;
    use crate::*;

    fn sample(time_ns: u64) -> Sample {
        let mode = if time_ns.is_multiple_of(2) { SampleMode::User } else { SampleMode::Kernel };
        Sample {
            time_ns,
            weight_ns: 7,
            thread: 0,
            stack: 1,
            cpu: 3,
            mode,
            truncated: time_ns == 9,
            inferred: time_ns == 4,
        }
    }

    fn batches() -> [Batch; 2] {
        let first = Facts {
            run: Some(Run { command: vec!["app".into()], ..Run::default() }),
            modules: vec![Module::default()],
            threads: vec![Thread::default()],
            locations: vec![Location::default()],
            stacks: vec![StackNode::default()],
            ..Facts::default()
        };
        let last = Facts { totals: Some(Totals { finished: true, ..Totals::default() }), ..Facts::default() };
        [
            Batch { facts: first, samples: vec![sample(9), sample(4)], ..Batch::default() },
            Batch { facts: last, samples: vec![sample(20)], ..Batch::default() },
        ]
    }

    fn file(batches: &[Batch]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes).unwrap();
        batches.iter().for_each(|batch| writer.append(batch.clone()).unwrap());
        bytes
    }

    #[test]
    fn a_whole_file_comes_back() {
        let profile = read(&file(&batches())[..]).unwrap();
        assert_eq!(profile.samples, [sample(9), sample(4), sample(20)]);
        assert_eq!(profile.run.command, ["app"]);
        assert!(profile.warnings.is_empty());
    }

    #[test]
    fn chunks_that_are_decoded_side_by_side_keep_their_order() {
        let [first, last] = batches();
        let scattered = |batch: u64| Batch {
            samples: (0..2000)
                .map(|index: u64| {
                    sample(
                        (batch << 20 | index).wrapping_mul(0x9e37_79b9_7f4a_7c15) % (1 << 40) + index * index,
                    )
                })
                .collect(),
            ..Batch::default()
        };
        // It needs more than its own allowance.
        let alike = Facts { warnings: vec!["a".repeat(1 << 20)], ..Facts::default() };
        let mut all = vec![first, Batch { facts: alike, ..Batch::default() }];
        all.extend((0..40).map(scattered).chain([last]));
        let mut bytes = file(&all);
        assert!(bytes.len() > 2 * BYTES_PER_THREAD);
        let profile = read(&bytes[..]).unwrap();
        assert_eq!(profile.samples, Vec::from_iter(all.iter().flat_map(|batch| batch.samples.clone())));
        assert_eq!(profile.warnings.len(), 1);

        bytes[file(&all[..32]).len() + 9] ^= 1;
        let damaged = read(&bytes[..]).unwrap();
        assert_eq!(damaged.samples, profile.samples[..2 + 30 * 2000]);
        assert!(damaged.warnings[1].contains("damaged"));
    }

    #[test]
    fn only_the_parts_that_cannot_be_summed_are_left_out() {
        let mut batches = batches();
        let summable = Burst {
            instructions: 5,
            sampled: vec![0],
            modelled: Some(Modelled::default()),
            ..Burst::default()
        };
        let facts = &mut batches[0].facts;
        (facts.functions, facts.operations) = (vec![Function::default()], vec![Operation::default()]);
        facts.bursts = vec![summable.clone()];
        let expected = read(&file(&batches)[..]).unwrap();
        let facts = &mut batches[0].facts;
        (facts.code, facts.source) = (vec![Code::default()], vec![SourceLine::default()]);
        facts.bursts = vec![Burst {
            branches: vec![BranchCount::default()],
            paths: vec![PathCount::default()],
            accesses: vec![AccessCount::default()],
            work: Some(Work::default()),
            ..summable
        }];
        assert_ne!(read(&file(&batches)[..]).unwrap(), expected);
        assert_eq!(read_parts(&file(&batches)[..], Parts::Summable).unwrap(), expected);
    }

    #[test]
    fn a_compression_bomb_is_refused_however_it_is_split() {
        for (chunks, bytes) in [(1, 8 << 20), (64, 1 << 17)] {
            let mut file = file(&batches());
            let facts = Facts { warnings: vec!["a".repeat(bytes)], ..Facts::default() };
            (0..chunks).for_each(|_| Chunk::encode(chunk::FACTS, &facts.encode_to_vec(), &mut file).unwrap());
            assert!(matches!(read(&file[..]), Err(ReadError::Inflated)));
        }
    }

    #[test]
    fn empty_messages_that_would_fill_memory_are_refused() {
        let within = |tag: &[u8], message: Vec<u8>| {
            let mut field = tag.to_vec();
            prost::encode_length_delimiter(message.len(), &mut field).unwrap();
            [field, message].concat()
        };
        // Bursts, and the accesses of one. Either is within what a file may unpack to.
        let (burst, access) = ([0x8a, 0x01], [0x72]);
        let bursts = within(&burst, Vec::new()).repeat(1 << 20);
        for payload in [bursts, within(&burst, within(&access, Vec::new()).repeat(3 << 19))] {
            let mut file = file(&batches());
            Chunk::encode(chunk::FACTS, &payload, &mut file).unwrap();
            assert!(matches!(read(&file[..]), Err(ReadError::Inflated)));
        }
    }

    #[test]
    fn inlined_frames_count_towards_the_depth_of_a_stack() {
        let deep = |inlined: usize| {
            let mut batches = batches();
            let facts = &mut batches[0].facts;
            facts.stacks = (0..100_000).map(|caller| StackNode { caller, location: 0 }).collect();
            facts.functions = vec![Function::default()];
            facts.symbols = vec![Symbol { location: 0, frames: vec![Frame::default(); inlined] }];
            read(&file(&batches)[..])
        };
        assert!(deep(MAX_DEPTH / 100_000).unwrap().warnings.is_empty());
        assert!(matches!(deep(MAX_DEPTH / 100_000 + 1), Err(ReadError::TooDeep)));
    }

    #[test]
    fn every_cut_is_noticed() {
        let bytes = file(&batches());
        let first_batch = file(&batches()[..1]).len();
        for length in 0..bytes.len() {
            match read(&bytes[..length]) {
                Ok(profile) => {
                    assert!(profile.warnings[0].contains("cut short"), "at {length}");
                    assert!(length < first_batch || profile.samples.len() >= 2);
                }
                Err(error) => assert!(matches!(error, ReadError::Empty) && length < first_batch),
            }
        }
    }

    #[test]
    fn unknown_chunks_are_skipped() {
        let mut bytes = file(&batches()[..1]);
        Chunk::encode(999, b"from the future", &mut bytes).unwrap();
        bytes.extend(&file(&batches()[1..])[12..]);
        assert_eq!(read(&bytes[..]).unwrap(), read(&file(&batches())[..]).unwrap());
    }

    #[test]
    fn a_stack_that_calls_itself_is_damage() {
        let mut batches = batches();
        batches[0].facts.stacks[0].caller = 1;
        assert!(matches!(read(&file(&batches)[..]), Err(ReadError::Damaged)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_changed_byte_is_never_read_as_whole(position: prop::sample::Index, flip in 1..=255u8) {
            let mut bytes = file(&batches());
            let position = position.index(bytes.len());
            bytes[position] ^= flip;
            prop_assert!(read(&bytes[..]).map_or(true, |profile| !profile.warnings.is_empty()));
        }
    }
}
