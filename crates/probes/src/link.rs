//! One conversation with the runtime in a process, which waits until it ends. `runtime/common/loader.c` is the other end.

use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use whyslow_symbols::Binary;
use whyslow_sys::shared_memory::{self, SharedMemory};

use crate::Stubs;

pub(crate) const PAGE_BYTES: u64 = 4096;
/// For a process that is stopped meanwhile.
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_MODULES: u64 = 4096;
/// Stubs lie within a gigabyte of a module's start, and must reach its end.
const LARGEST_MODULE: u64 = 900 << 20;
/// An ELF segment's flags, and then `mprotect`'s.
pub(crate) const EXECUTABLE_SEGMENT: u32 = 1;
const WRITABLE_SEGMENT: u32 = 2;
const READ_AND_EXECUTE: u64 = 5;
const WRITE: u64 = 2;

enum Order {
    Start = 1,
    Reserve,
    Write,
    Protect,
    Patch,
    Extent,
    Note,
}

/// All addresses are the process's.
pub struct Greeting {
    /// The process has just begun this program, whose executable is then the first of `modules`.
    pub is_new_program: bool,
    /// The function that the loader calls whenever it has changed the list of modules.
    pub loader_hook: u64,
    /// Those that it has not told of before, in the order in which symbols are looked up.
    pub modules: Vec<LoadedModule>,
}

#[derive(Clone, Copy)]
pub struct LoadedModule {
    pub bias: u64,
    /// The address of its dynamic section, or of its entry point if it is a static program.
    pub dynamic: u64,
}

impl LoadedModule {
    fn in_process(self, range: Range<u64>) -> Range<u64> {
        range.start.wrapping_add(self.bias)..range.end.wrapping_add(self.bias)
    }

    pub fn extent(self, binary: &Binary) -> Option<Range<u64>> {
        let segments = binary.loaded_segments().map(|(range, _)| range);
        Some(self.in_process(segments.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?))
    }
}

pub struct Link {
    stream: BufWriter<UnixStream>,
    pub enter_hook: u64,
}

impl Link {
    pub fn open(stream: UnixStream) -> io::Result<(Self, Greeting)> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut link = Self { stream: BufWriter::new(stream), enter_hook: 0 };
        let is_new_program = link.receive()? != 0;
        link.enter_hook = link.receive()?;
        let (loader_hook, count) = (link.receive()?, link.receive()?.min(MOST_MODULES));
        let modules =
            (0..count).map(|_| Ok(LoadedModule { bias: link.receive()?, dynamic: link.receive()? }));
        let modules = modules.collect::<io::Result<_>>()?;
        Ok((link, Greeting { is_new_program, loader_hook, modules }))
    }

    fn receive(&mut self) -> io::Result<u64> {
        let mut word = [0; 8];
        self.stream.flush()?;
        self.stream.get_mut().read_exact(&mut word)?;
        Ok(u64::from_le_bytes(word))
    }

    fn order(&mut self, order: Order, address: u64, bytes: u64, value: u64) -> io::Result<()> {
        self.stream.write_all([order as u64, address, bytes, value].map(u64::to_le_bytes).as_flattened())
    }

    fn answer(&mut self, failure: &str) -> io::Result<u64> {
        Some(self.receive()?).filter(|answer| *answer != 0).ok_or_else(|| io::Error::other(failure))
    }

    /// Comes first in a new program. With `reports_modules`, the runtime calls again when the loader adds some.
    pub fn start(&mut self, memory: &SharedMemory, reports_modules: bool) -> io::Result<()> {
        let path = shared_memory::path_of(memory.file());
        self.order(Order::Start, reports_modules.into(), 8 * memory.words().len() as u64, path.len() as u64)?;
        self.stream.write_all(path.as_bytes())?;
        self.answer("it may not map whyslow's gigabyte of shared memory or make memory executable, or has a limit on its size").map(drop)
    }

    /// Says where a module lies, which the runtime can otherwise only guess.
    pub fn describe(&mut self, binary: &Binary, module: LoadedModule) -> io::Result<()> {
        let Some(extent) = module.extent(binary) else { return Ok(()) };
        self.order(Order::Extent, extent.start, extent.end.wrapping_sub(extent.start), module.dynamic)
    }

    /// Leaves a word with a module, for the runtime's own use.
    pub fn note(&mut self, module: LoadedModule, word: u64) -> io::Result<()> {
        self.order(Order::Note, word, 0, module.dynamic)?;
        self.stream.flush()
    }

    fn protect(&mut self, range: &Range<u64>, protection: u64) -> io::Result<()> {
        let start = range.start / PAGE_BYTES * PAGE_BYTES;
        self.order(Order::Protect, start, range.end - start, protection)?;
        self.answer("the system's security policy forbids changing code").map(drop)
    }

    /// Puts the stubs that `build` makes near a module, and patches it. Returns where they are.
    pub fn patch(
        &mut self,
        binary: &Binary,
        module: LoadedModule,
        build: impl Fn(&mut Stubs),
    ) -> io::Result<Range<u64>> {
        let enter_hook = self.enter_hook;
        let stubs_at = |start: u64| {
            let mut stubs = Stubs::new(binary, start, enter_hook);
            build(&mut stubs);
            stubs
        };
        let trial = stubs_at(0);
        let Some(extent) = module.extent(binary).filter(|_| !trial.patches.is_empty()) else {
            return Ok(0..0);
        };
        if extent.end.checked_sub(extent.start).is_none_or(|bytes| bytes > LARGEST_MODULE) {
            return Err(io::Error::other("it is too large for 32-bit jumps"));
        }
        let bytes = (trial.code.len() as u64).next_multiple_of(PAGE_BYTES);
        self.order(Order::Reserve, extent.start / PAGE_BYTES * PAGE_BYTES, bytes, module.dynamic)?;
        let start = self.answer("there is no free memory near it")?;
        let place = start..start.checked_add(bytes).ok_or(io::ErrorKind::InvalidData)?;
        let stubs = stubs_at(start.wrapping_sub(module.bias));
        self.order(Order::Write, start, stubs.code.len() as u64, 0)?;
        self.stream.write_all(&stubs.code)?;
        self.protect(&place, READ_AND_EXECUTE)?;
        for (segment, flags) in binary.loaded_segments().filter(|(_, flags)| flags & EXECUTABLE_SEGMENT != 0)
        {
            self.protect(&module.in_process(segment.clone()), READ_AND_EXECUTE | WRITE)?;
            for (address, patch) in stubs.patches.iter().filter(|(address, _)| segment.contains(address)) {
                let value = patch.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte));
                self.order(Order::Patch, address.wrapping_add(module.bias), patch.len() as u64, value)?;
            }
            self.protect(
                &module.in_process(segment),
                READ_AND_EXECUTE | if flags & WRITABLE_SEGMENT != 0 { WRITE } else { 0 },
            )?;
        }
        Ok(place)
    }
}
