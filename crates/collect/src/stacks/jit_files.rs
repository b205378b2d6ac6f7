//! Follows the perf map or jitdump of each process that runs generated code.

use std::fs::{self, File};
use std::io::{Read, Take};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use whyslow_profile::{LocationId, Module, ModuleId, ModuleKind};
use whyslow_symbols::jit::{EntryId, JitSymbols};
use whyslow_symbols::{FunctionName, SourceFrame};
use whyslow_sys::foreign_file::{Author, Located};
use whyslow_sys::{Pid, clock, own_process, procfs};

use super::Interner;
use super::tasks::Process;
use crate::naming::NameSource;

/// No line or record is longer,
const MAX_RECORD_BYTES: u64 = 32 << 20;
/// and no more of a file is read.
const MAX_FILE_BYTES: u64 = 4 << 30;
/// With fewer processes than this being followed, those that have exited keep their files open.
const FEW_PROCESSES: usize = 8;

#[derive(Default)]
pub(super) struct JitFiles {
    /// By the process's serial.
    processes: FxHashMap<u64, JitProcess>,
    /// Those that may still write, and how many there were when that was last checked.
    followed: Vec<u64>,
    followed_at_check: usize,
}

#[derive(Default)]
struct JitProcess {
    pid: Pid,
    /// `Anyone` if it was gone before we could ask.
    user: Author,
    is_closed: bool,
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
    file: Option<Take<File>>,
    unparsed: Vec<u8>,
}

fn module(interner: &mut Interner) -> ModuleId {
    interner.special_module(Module::JIT_NAME, ModuleKind::Generated, NameSource::None)
}

impl JitFiles {
    pub fn locate(
        &mut self,
        process: &Process,
        address: u64,
        time_ns: u64,
        interner: &mut Interner,
    ) -> LocationId {
        if self.followed.len() >= FEW_PROCESSES.max(2 * self.followed_at_check) {
            self.close_exited(process.serial);
        }
        let jit = self.processes.entry(process.serial).or_insert_with(|| {
            self.followed.push(process.serial);
            JitProcess::new(process.pid)
        });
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

    /// Frees their descriptors. That of `spared` is in use.
    fn close_exited(&mut self, spared: u64) {
        self.followed.retain(|serial| {
            let exited = self.processes.get_mut(serial).filter(|jit| *serial != spared && jit.is_gone());
            exited.map(JitProcess::close).is_none()
        });
        self.followed_at_check = self.followed.len();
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
        // The last of the four is the one that owns the files that it makes.
        let id =
            |key: &str| procfs::status_field(pid, key).ok()?.split_ascii_whitespace().last()?.parse().ok();
        Self {
            pid,
            user: id("Uid").zip(id("Gid")).map_or(Author::Anyone, |(uid, gid)| Author::User { uid, gid }),
            perf_map_path: format!(
                "/tmp/perf-{}.map",
                ids.split_ascii_whitespace().last().unwrap_or_default()
            )
            .into(),
            ..Self::default()
        }
    }

    fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.pid).into()
    }

    fn is_gone(&self) -> bool {
        fs::metadata(self.root()).is_err()
    }

    /// Anyone can put a file or a link in /tmp, so only a file of the process's user, or of ours, is believed, and only
    /// under the name that it was made with.
    fn open(&self, path: &Path) -> Option<Take<File>> {
        let us = Author::User { uid: own_process::effective_uid(), gid: own_process::effective_gid() };
        let author = if self.user == Author::Anyone { us } else { self.user };
        let file = Located::within(&self.root(), path, author)
            .ok()
            .or_else(|| Located::within("/".as_ref(), path, author).ok().filter(|_| self.is_gone()))?;
        let is_believed = (author.owns(&file.metadata) || us.owns(&file.metadata))
            && file.metadata.nlink() <= 1
            && file.real_path().ok()?.file_name() == path.file_name();
        Some(is_believed.then(|| file.open().ok())??.take(MAX_FILE_BYTES))
    }

    fn close(&mut self) {
        self.read_files();
        (self.perf_map, self.jitdump, self.is_closed) = (Tail::default(), Tail::default(), true);
    }

    fn read_files(&mut self) {
        if self.is_closed {
            return;
        }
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
    fn read(&mut self, mut parse: impl FnMut(&[u8]) -> usize) {
        let Some(file) = &mut self.file else { return };
        let room = |unparsed: &[u8]| MAX_RECORD_BYTES - unparsed.len() as u64;
        while file.take(room(&self.unparsed)).read_to_end(&mut self.unparsed).is_ok_and(|length| length > 0) {
            let parsed = parse(&self.unparsed);
            self.unparsed = self.unparsed.split_off(parsed);
            // Else this could go on for as long as the runtime writes.
            if ((parsed + self.unparsed.len()) as u64) < MAX_RECORD_BYTES {
                break;
            }
        }
    }
}

#[test]
fn an_endless_line_is_not_read_to_its_end() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(8 * MAX_RECORD_BYTES).unwrap();
    let (mut tail, mut offered) =
        (Tail { file: Some(file.take(MAX_FILE_BYTES)), unparsed: Vec::new() }, Vec::new());
    for _ in 0..2 {
        tail.read(|bytes| {
            offered.push(bytes.len() as u64);
            0
        });
    }
    assert_eq!(offered, [MAX_RECORD_BYTES]);
}

#[test]
fn only_the_runtimes_own_file_is_believed() {
    let folder = tempfile::tempdir().unwrap();
    let (process, path) = (JitProcess::new(own_process::pid()), |name: &str| folder.path().join(name));
    ["own", "linked", "foreign"].iter().for_each(|name| fs::write(path(name), "1000 10 name\n").unwrap());
    fs::hard_link(path("linked"), path("hard")).unwrap();
    std::os::unix::fs::symlink("own", path("soft")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(path("fifo")).status().unwrap().success());
    let is_believed = |name: &str| process.open(&path(name)).is_some();
    assert_eq!(["own", "hard", "soft", "fifo"].map(is_believed), [true, false, false, false]);
    if !whyslow_testkit::is_root() {
        return whyslow_testkit::skip("giving a file to another user needs root");
    }
    std::os::unix::fs::chown(path("foreign"), Some(65534), None).unwrap();
    assert!(!is_believed("foreign"));
}

#[test]
fn the_files_of_exited_processes_are_closed() {
    let mut files = JitFiles { followed: vec![0, 1], ..JitFiles::default() };
    for (serial, pid) in [(0, own_process::pid()), (1, Pid::MAX)] {
        let perf_map = Tail { file: Some(tempfile::tempfile().unwrap().take(1)), unparsed: Vec::new() };
        files.processes.insert(serial, JitProcess { perf_map, ..JitProcess::new(pid) });
    }
    files.close_exited(2);
    assert_eq!([0, 1].map(|serial| files.processes[&serial].perf_map.file.is_some()), [true, false]);
}
