//! Reads what a program's region markers write. `runtime/markers/markers.c` has the layout.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use whyslow_sys::Pid;
use whyslow_sys::shared_memory::{self, SharedMemory};

use crate::arena::{load, text};

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/markers.so"));

const BOARD_WORD: usize = 1 << 17;
const REGIONS: usize = 1024;
const REGION_WORDS: usize = 32;
const NAME_WORD: usize = 10;
const RING: usize = 1 << 18;
const NOTE_WORDS: usize = 4;

/// The words of the board.
const IS_ATTACHED: usize = 0;
const START_NS: usize = 1;
const IS_PAUSED: usize = 2;
const HAS_TOO_MANY_NAMES: usize = 3;
const HAS_COUNTERS: usize = 4;
const METRICS_PMU: usize = 5;
const HEAD: usize = 8;
const TAIL: usize = 16;
const FIRST_REGION: usize = 24;
const FIRST_NOTE: usize = FIRST_REGION + REGIONS * REGION_WORDS;

/// Times are on the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    Instance { region: usize, tid: Pid, start_ns: u64, end_ns: u64 },
    Pause(u64),
    Resume(u64),
}

/// What the markers add up themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegionSums {
    /// Instances that found the ring full.
    pub unlisted: u64,
    /// Instances for which the counters were read.
    pub counted: u64,
    pub instructions: u64,
    pub cycles: u64,
    /// Retiring, bad speculation, front end and back end.
    pub slots: [u64; 4],
}

pub struct Board {
    memory: SharedMemory,
    tail: u64,
}

impl Board {
    pub const REGIONS: usize = REGIONS;

    pub fn new() -> io::Result<Self> {
        let memory = SharedMemory::new(c"whyslow-markers", BOARD_WORD + FIRST_NOTE + RING * NOTE_WORDS)?;
        memory.file().write_all_at(LIBRARY, 0)?;
        Ok(Self { memory, tail: 0 })
    }

    /// What a program's environment must hold for its markers to find this.
    pub fn variable(&self) -> (&'static str, OsString) {
        ("WHYSLOW_MARKERS", shared_memory::path_of(self.memory.file()).into())
    }

    fn words(&self) -> &[AtomicU64] {
        &self.memory.words()[BOARD_WORD..]
    }

    /// Instances that begin before `start_ns` are ignored. `metrics_pmu` is the type of a PMU with a metrics register.
    pub fn configure(&self, start_ns: u64, has_counters: bool, metrics_pmu: Option<u32>) {
        for (index, value) in [
            (START_NS, start_ns),
            (HAS_COUNTERS, has_counters.into()),
            (METRICS_PMU, metrics_pmu.unwrap_or(0).into()),
        ] {
            self.words()[index].store(value, Ordering::Release);
        }
    }

    pub fn is_attached(&self) -> bool {
        load(&self.words()[IS_ATTACHED]) != 0
    }

    /// Undoes a pause, and leaves no note of that.
    pub fn resume(&self) {
        self.words()[IS_PAUSED].store(0, Ordering::Release);
    }

    pub fn is_paused(&self) -> bool {
        load(&self.words()[IS_PAUSED]) != 0
    }

    pub fn has_too_many_names(&self) -> bool {
        load(&self.words()[HAS_TOO_MANY_NAMES]) != 0
    }

    fn region(&self, region: usize) -> &[AtomicU64] {
        &self.words()[FIRST_REGION + region * REGION_WORDS..][..REGION_WORDS]
    }

    /// `None` until the thread that first used it has written it.
    pub fn name(&self, region: usize) -> Option<String> {
        let words = self.region(region);
        Some(text(&words[NAME_WORD..], (load(&words[1]) as usize).checked_sub(1)?))
    }

    pub fn sums(&self, region: usize) -> RegionSums {
        let [unlisted, counted, instructions, cycles, slots @ ..]: [u64; 8] =
            std::array::from_fn(|index| load(&self.region(region)[2 + index]));
        RegionSums {
            unlisted,
            counted,
            instructions,
            cycles,
            slots: slots.map(|sum| (sum as i64).max(0) as u64),
        }
    }

    /// Hands over the waiting notes, up to one that is still being written. With `skips`, it passes over those, as
    /// their writers may be dead. Returns whether it stopped at one.
    pub fn drain(&mut self, skips: bool, mut each: impl FnMut(Note)) -> bool {
        let head = load(&self.words()[HEAD]).clamp(self.tail, self.tail + RING as u64);
        while self.tail < head {
            let words = &self.words()[FIRST_NOTE + self.tail as usize % RING * NOTE_WORDS..];
            let [stamp, ids, start_ns, end_ns] = std::array::from_fn(|index| load(&words[index]));
            match (ids as u32 as usize).checked_sub(REGIONS) {
                _ if stamp != self.tail + 1 && skips => {}
                _ if stamp != self.tail + 1 => break,
                None => each(Note::Instance {
                    region: ids as u32 as usize,
                    tid: (ids >> 32) as Pid,
                    start_ns,
                    end_ns,
                }),
                Some(0) => each(Note::Pause(start_ns)),
                Some(_) => each(Note::Resume(start_ns)),
            }
            self.tail += 1;
        }
        self.words()[TAIL].store(self.tail, Ordering::Release);
        self.tail < head
    }
}
