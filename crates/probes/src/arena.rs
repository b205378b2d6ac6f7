//! Reads what the probes have counted. `runtime/calls/records.h` has the layout, and what each field means.
//!
//! A program with a stray pointer may have written anything here, so nothing is trusted to be in range.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashSet;
use whyslow_sys::Pid;
use whyslow_sys::shared_memory::SharedMemory;

const CHUNKS: usize = 1 << 16;
const CHUNK_WORDS: usize = 2048;
const FIRST_CHUNK_WORD: usize = 1 << 17;
const BUCKETS: usize = 188;

/// The words of the header.
const TICKS_PER_MS: usize = 0;
const PID_NAMESPACE: usize = 1;
const MOST_PATHS: usize = 2;
const INNER_TICKS: usize = 3;
const OUTER_TICKS: usize = 4;
const TROUBLE: usize = 5;
const NEXT_CHUNK: usize = 8;
const MEASUREMENTS: usize = 9;
const INNER_SUM: usize = 10;
const OUTER_SUM: usize = 11;
const USES: usize = 12;
/// A flag in a record's function.
const FROM_GENERATED: u32 = 1 << 28;

const CONTINUES_LANE: u64 = 1;
const STARTS_LANE: u64 = 2;
const CHUNK_HEADER_WORDS: usize = 2;
const LANE_WORDS: usize = 16;
const PATH_WORDS: usize = 7;
const TIMES_HEADER_WORDS: usize = 5;
const PATH: u32 = 1;
const CUT_PATH: u32 = 2;
const TIMES: u32 = 3;

pub struct Arena {
    pub memory: SharedMemory,
}

/// The ticks that a probe adds to the function that it times, and to its caller.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    pub inner: i64,
    pub outer: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId(usize);

#[derive(Clone, Debug)]
pub struct LaneOwner {
    pub pid: Pid,
    pub tid: Pid,
    /// Unique to a process and the program that it runs.
    pub process: u64,
    /// Its ids are not ours, so we cannot tell when it ends.
    pub is_foreign: bool,
    pub name: String,
    pub process_name: String,
}

/// One thread's calls. Times are in ticks, and can be below 0 where the probes cost less than was measured.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    /// Callers come before their callees.
    pub paths: Vec<Path>,
    pub times: Vec<Times>,
    pub clock: i64,
    pub blocked: i64,
    pub last_tick: i64,
    pub current_path: Option<usize>,
    pub checked_tick: i64,
    pub checked_cpu_ns: i64,
    pub housekeeping: i64,
    pub preempted: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Path {
    pub function: u32,
    /// Generated code made these calls, so their returns went unseen.
    pub is_from_generated_code: bool,
    /// The position of the caller's path.
    pub caller: Option<usize>,
    /// Instead, once there are too many paths.
    pub calling_function: Option<u32>,
    pub count: u64,
    pub own: i64,
    pub own_blocked: i64,
    pub total: i64,
    pub total_blocked: i64,
}

#[derive(Clone, Debug)]
pub struct Times {
    pub function: u32,
    /// The path of the outermost call that is under way, and the lane's `clock` and `blocked` when that began.
    pub open: Option<(usize, i64, i64)>,
    pub lengths: Histogram,
}

/// The lengths of calls, in four buckets for each power of two.
#[derive(Clone, Debug)]
pub struct Histogram {
    counts: Box<[u64; BUCKETS]>,
    pub slowest: i64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: Box::new([0; BUCKETS]), slowest: 0 }
    }
}

impl Histogram {
    fn bucket_start(bucket: usize) -> f64 {
        if bucket < 4 { bucket as f64 } else { (4 + bucket % 4) as f64 * 2f64.powi(bucket as i32 / 4 - 1) }
    }

    pub fn add_one(&mut self, length: i64) {
        let bucket = (1..BUCKETS).take_while(|bucket| Self::bucket_start(*bucket) <= length as f64).count();
        self.counts[bucket] = self.counts[bucket].saturating_add(1);
        self.slowest = self.slowest.max(length);
    }

    pub fn add(&mut self, other: &Self) {
        self.counts
            .iter_mut()
            .zip(other.counts.iter())
            .for_each(|(sum, count)| *sum = sum.saturating_add(*count));
        self.slowest = self.slowest.max(other.slowest);
    }

    /// Exact for a single call, and otherwise within its bucket.
    pub fn median(&self) -> f64 {
        let all: f64 = self.counts.iter().map(|count| *count as f64).sum();
        let mut below = 0.0;
        for (bucket, count) in self.counts.iter().map(|count| *count as f64).enumerate().filter(|_| all > 1.0)
        {
            if below + count >= all / 2.0 {
                let (start, end) =
                    (Self::bucket_start(bucket), Self::bucket_start(bucket + 1).min(self.slowest as f64));
                return start + (end - start).max(0.0) * (all / 2.0 - below) / count;
            }
            below += count;
        }
        self.slowest as f64
    }
}

pub(crate) fn load(word: &AtomicU64) -> u64 {
    word.load(Ordering::Acquire)
}

/// At most `length` bytes, up to a zero.
pub(crate) fn text(words: &[AtomicU64], length: usize) -> String {
    let bytes: Vec<_> = words
        .iter()
        .flat_map(|word| load(word).to_le_bytes())
        .take(length)
        .take_while(|byte| *byte != 0)
        .collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn chunk_words(chunk: usize) -> std::ops::Range<usize> {
    FIRST_CHUNK_WORD + chunk * CHUNK_WORDS..FIRST_CHUNK_WORD + (chunk + 1) * CHUNK_WORDS
}

impl Arena {
    pub fn new(ticks_hz: f64, most_paths: u32) -> io::Result<Self> {
        let memory = SharedMemory::new(c"whyslow-calls", chunk_words(CHUNKS).start)?;
        let namespace = std::fs::metadata("/proc/self/ns/pid")?.ino();
        for (index, value) in [
            (TICKS_PER_MS, (ticks_hz / 1000.0) as u64),
            (PID_NAMESPACE, namespace),
            (MOST_PATHS, most_paths.into()),
        ] {
            memory.words()[index].store(value, Ordering::Relaxed);
        }
        Ok(Self { memory })
    }

    fn word(&self, index: usize) -> u64 {
        load(&self.memory.words()[index])
    }

    /// On average, so far.
    pub fn costs(&self) -> Costs {
        let mean = |first: usize, sum: usize| {
            (self.word(first).saturating_add(self.word(sum)) / self.word(MEASUREMENTS).saturating_add(1))
                as i64
        };
        Costs { inner: mean(INNER_TICKS, INNER_SUM), outer: mean(OUTER_TICKS, OUTER_SUM) }
    }

    /// Whether some calls went uncounted for want of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        self.word(TROUBLE) & 1 != 0
    }

    /// Whether the returns to some call sites went unseen.
    pub fn ran_out_of_thunks(&self) -> bool {
        self.word(TROUBLE) & 2 != 0
    }

    /// Whether a process loaded modules after it had started.
    pub fn has_late_modules(&self) -> bool {
        self.word(TROUBLE) & 4 != 0
    }

    /// Whether a call returned after it had been taken for ended.
    pub fn has_switched_stacks(&self) -> bool {
        self.word(TROUBLE) & 8 != 0
    }

    pub fn lanes(&self) -> impl Iterator<Item = LaneId> {
        let ever_used = self.word(NEXT_CHUNK).min(CHUNKS as u64) as usize;
        (0..ever_used).filter(|chunk| self.word(USES + chunk) == STARTS_LANE).map(LaneId)
    }

    fn records(&self, chunk: usize) -> &[AtomicU64] {
        &self.memory.words()[chunk_words(chunk)][CHUNK_HEADER_WORDS..]
    }

    /// They end at a link that leads back, or to what continues no lane.
    fn chunks(&self, lane: LaneId) -> impl Iterator<Item = usize> {
        let mut seen = FxHashSet::default();
        std::iter::successors(Some(lane.0), move |chunk| {
            let next = (self.word(chunk_words(*chunk).start) as usize).checked_sub(1)?;
            (next < CHUNKS && self.word(USES + next) == CONTINUES_LANE && seen.insert(next)).then_some(next)
        })
    }

    pub fn owner(&self, lane: LaneId) -> LaneOwner {
        let words = self.records(lane.0);
        let [pid, tid, process, is_foreign] = std::array::from_fn(|index| load(&words[index]));
        let (name, process_name) = (text(&words[4..6], 16), text(&words[6..8], 16));
        LaneOwner {
            pid: pid as Pid,
            tid: tid as Pid,
            process,
            is_foreign: is_foreign != 0,
            name,
            process_name,
        }
    }

    pub fn read(&self, id: LaneId) -> Lane {
        let mut lane = Lane::default();
        for chunk in self.chunks(id) {
            let mut rest = &self.records(chunk)[if chunk == id.0 { LANE_WORDS } else { 0 }..];
            while let Some(length) = lane.add_record(rest) {
                rest = &rest[length..];
            }
        }
        let [clock, blocked, last_tick, current_path, checked_tick, checked_cpu_ns, housekeeping, preempted] =
            std::array::from_fn(|index| load(&self.records(id.0)[8 + index]) as i64);
        let count = lane.paths.len();
        lane.times.iter_mut().for_each(|times| times.open = times.open.filter(|(path, ..)| *path < count));
        let current_path = (current_path as usize).checked_sub(1).filter(|path| *path < count);
        Lane {
            clock,
            blocked,
            last_tick,
            current_path,
            checked_tick,
            checked_cpu_ns,
            housekeeping,
            preempted,
            ..lane
        }
    }

    /// Its thread must have ended.
    pub fn free(&self, lane: LaneId) {
        for chunk in self.chunks(lane).collect::<Vec<_>>() {
            let is_clear = self.memory.clear(chunk_words(chunk)).is_ok();
            // One that cannot be cleared stays taken, as no lane.
            self.memory.words()[USES + chunk].store(u64::from(!is_clear), Ordering::Release);
        }
    }
}

impl Lane {
    /// Returns the record's length, or `None` at the end.
    fn add_record(&mut self, words: &[AtomicU64]) -> Option<usize> {
        let first = load(words.first()?);
        let (kind, function) = (first as u32, (first >> 32) as u32);
        let length = match kind {
            PATH | CUT_PATH => PATH_WORDS,
            TIMES => TIMES_HEADER_WORDS + BUCKETS,
            _ => return None,
        };
        let words = words.get(..length)?;
        let word = |index: usize| load(&words[index]) as i64;
        let path = (word(1) as usize).checked_sub(1);
        if kind == TIMES {
            let counts = Box::new(std::array::from_fn(|bucket| word(TIMES_HEADER_WORDS + bucket) as u64));
            let open = path.map(|path| (path, word(2), word(3)));
            let times = Times { function, open, lengths: Histogram { counts, slowest: word(4) } };
            self.times.extend((function & FROM_GENERATED == 0).then_some(times));
        } else {
            self.paths.push(Path {
                function: function & !FROM_GENERATED,
                is_from_generated_code: function & FROM_GENERATED != 0,
                caller: path.filter(|caller| kind == PATH && *caller < self.paths.len()),
                calling_function: (kind == CUT_PATH).then(|| word(1) as u32 & !FROM_GENERATED),
                count: word(2) as u64,
                own: word(3),
                own_blocked: word(4),
                total: word(5),
                total_blocked: word(6),
            });
        }
        Some(length)
    }
}

#[test]
fn the_median_lies_in_the_middle_calls_bucket() {
    let of = |lengths: &[i64]| {
        let mut histogram = Histogram::default();
        lengths.iter().for_each(|length| histogram.add_one(*length));
        histogram.median()
    };
    assert_eq!([of(&[]), of(&[1234]), of(&[-5, 0, 0])], [0.0, 1234.0, 0.0]);
    assert!((896.0..1024.0).contains(&of(&[10, 1000, 1000, 1000, 900_000])));
}

#[test]
fn a_chunk_is_read_once_whatever_its_link_says() {
    let arena = Arena::new(1e9, 1).unwrap();
    let set = |word: usize, value: u64| arena.memory.words()[word].store(value, Ordering::Relaxed);
    for (word, value) in [(USES, STARTS_LANE), (USES + 1, CONTINUES_LANE), (chunk_words(0).start, 2)] {
        set(word, value);
    }
    for next_plus_one in [0, 1, 2, 3, u64::MAX] {
        set(chunk_words(1).start, next_plus_one);
        assert_eq!(Vec::from_iter(arena.chunks(LaneId(0))), [0, 1]);
    }
}
