//! Follows the perf map or jitdump of each process that runs generated code.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use whyslow_profile::{LocationId, ModuleId, ModuleKind};
use whyslow_symbols::jit::{EntryId, JitSymbols};
use whyslow_symbols::{FunctionName, SourceFrame};
use whyslow_sys::{Pid, clock, own_process, procfs};

use super::Interner;
use super::tasks::Process;
use crate::naming::NameSource;

#[derive(Default)]
pub(super) struct JitFiles {
    /// By the process's serial.
    processes: FxHashMap<u64, JitProcess>,
}

struct JitProcess {
    pid: Pid,
    uid: Option<u32>,
    /// Its name for the perf map, which has its id in its own pid namespace.
    perf_map_path: PathBuf,
    jitdump_path: Option<PathBuf>,
    perf_map: Tail,
    jitdump: Tail,
    symbols: JitSymbols,
    read_ns: u64,
    places: FxHashMap<(u64, Option<EntryId>), Place>,
}

/// A location, and when it was sampled.
struct Place {
    location: LocationId,
    first_ns: u64,
    last_ns: u64,
}

/// A file that is still being written.
#[derive(Default)]
struct Tail {
    file: Option<File>,
    unparsed: Vec<u8>,
}

fn module(interner: &mut Interner) -> ModuleId {
    interner.special_module("[jit]", ModuleKind::Generated, NameSource::None)
}

impl JitFiles {
    pub fn locate(
        &mut self,
        process: &Process,
        address: u64,
        time_ns: u64,
        interner: &mut Interner,
    ) -> LocationId {
        let jit = self.processes.entry(process.serial).or_insert_with(|| JitProcess::new(process.pid));
        if jit.read_ns < time_ns {
            jit.jitdump_path.clone_from(&process.jitdump);
            jit.read_files();
        }
        let place =
            jit.places.entry((address, jit.symbols.entry_at(address, time_ns))).or_insert_with(|| {
                let module = module(interner);
                let place = Place {
                    location: interner.add_location(module, address),
                    first_ns: time_ns,
                    last_ns: time_ns,
                };
                place.name(address, &jit.symbols, interner);
                place
            });
        place.last_ns = place.last_ns.max(time_ns);
        place.location
    }

    /// Names every location again: some runtimes write their file late, or only as they exit.
    pub fn finish(&mut self, interner: &mut Interner) {
        for jit in self.processes.values_mut() {
            jit.read_files();
            jit.places.iter().for_each(|((address, _), place)| place.name(*address, &jit.symbols, interner));
        }
    }
}

impl Place {
    fn name(&self, address: u64, symbols: &JitSymbols, interner: &mut Interner) {
        let frame = symbols.frame(address, self.first_ns, self.last_ns);
        let module = module(interner);
        interner.name(
            self.location,
            module,
            frame.unwrap_or(SourceFrame::without_line(FunctionName::Unknown)),
        );
    }
}

impl JitProcess {
    fn new(pid: Pid) -> Self {
        let ids = procfs::status_field(pid, "NSpid").unwrap_or_else(|_| pid.to_string());
        Self {
            pid,
            uid: fs::metadata(format!("/proc/{pid}")).ok().map(|folder| folder.uid()),
            perf_map_path: format!(
                "/tmp/perf-{}.map",
                ids.split_ascii_whitespace().last().unwrap_or_default()
            )
            .into(),
            jitdump_path: None,
            perf_map: Tail::default(),
            jitdump: Tail::default(),
            symbols: JitSymbols::default(),
            read_ns: 0,
            places: FxHashMap::default(),
        }
    }

    /// Anyone can put a file in /tmp, so only the process's user, or ours, is believed.
    fn open(&self, path: &Path) -> Option<File> {
        let in_its_root = Path::new(&format!("/proc/{}/root", self.pid)).join(path.strip_prefix("/").ok()?);
        let open = |path: &Path| {
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()
        };
        let is_gone = || fs::metadata(format!("/proc/{}/root", self.pid)).is_err();
        let file = open(&in_its_root).or_else(|| is_gone().then(|| open(path))?)?;
        let metadata = file.metadata().ok()?;
        let is_trusted = [self.uid, Some(own_process::effective_uid())].contains(&Some(metadata.uid()));
        (metadata.is_file() && is_trusted).then_some(file)
    }

    fn read_files(&mut self) {
        let since_ns = std::mem::replace(&mut self.read_ns, clock::now_ns());
        // A jitdump has all that a perf map has, and times.
        if let Some(path) = &self.jitdump_path {
            self.jitdump.file = self.jitdump.file.take().or_else(|| self.open(path));
        }
        if self.jitdump.file.is_some() {
            self.jitdump.read(|bytes| self.symbols.add_jitdump(bytes, since_ns));
        } else {
            self.perf_map.file = self.perf_map.file.take().or_else(|| self.open(&self.perf_map_path));
            self.perf_map.read(|bytes| self.symbols.add_perf_map(bytes, since_ns));
        }
    }
}

impl Tail {
    /// Offers what is new to `parse`, which says how much of it was whole.
    fn read(&mut self, parse: impl FnOnce(&[u8]) -> usize) {
        if self
            .file
            .as_mut()
            .is_some_and(|file| file.read_to_end(&mut self.unparsed).is_ok_and(|length| length > 0))
        {
            let parsed = parse(&self.unparsed);
            self.unparsed = self.unparsed.split_off(parsed);
        }
    }
}
