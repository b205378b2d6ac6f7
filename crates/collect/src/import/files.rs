//! Finds the binaries that a perf.data file names.
//!
//! The file may come from another machine, or from before a rebuild, and a wrong binary gives wrong names. So one is
//! used only if its build id is the recorded one. Where none was recorded, the user must have supplied it with
//! `--symfs`, or it must be at its path on the machine that made the recording, unchanged since.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_formats::perf::{self, Machine};
use whyslow_profile::{ModuleId, ModuleKind};
use whyslow_symbols::unwind::UnwindTables;
use whyslow_symbols::{Binary, SearchPath, hex};
use whyslow_sys::foreign_file::{Author, Located};
use whyslow_sys::procfs;

use super::ImportOptions;
use crate::events::{CORE_PREFIX, mapping_from};
use crate::naming::{BinaryFile, NameSource};
use crate::stacks::{Backing, Interner, VDSO, add_binary, module_at, own_vdso};

/// How the kernel names executable memory that no file is behind.
const ANONYMOUS: [&str; 8] =
    ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:", "[anon", "[heap]", "[stack"];

/// Without tables, the file was not found.
type Loaded = (ModuleId, Option<Rc<UnwindTables>>);

pub(super) struct Files<'a> {
    options: &'a ImportOptions,
    own_host: [String; 2],
    /// By path, build id and inode.
    modules: FxHashMap<(PathBuf, Vec<u8>, u64), Loaded>,
}

/// perf keeps the first 20 bytes of a long build id, and older files pad a short one with zeros.
fn is_same_build(recorded: &[u8], actual: &[u8]) -> bool {
    let actual = &actual[..actual.len().min(20)];
    !actual.is_empty()
        && recorded.strip_prefix(actual).is_some_and(|padding| padding.iter().all(|byte| *byte == 0))
}

/// The time alone would not do: a recording that is copied or piped seems newer than any rebuild.
/// The oldest records have no inode.
fn is_unchanged(file: &Metadata, recorded_inode: u64, written_unix_s: i64) -> bool {
    file.mtime() <= written_unix_s && [0, file.ino()].contains(&recorded_inode)
}

/// Where `perf record` keeps a copy of each sampled binary, and where `perf archive`'s are unpacked.
fn cache_entry(build_id: &[u8]) -> Option<PathBuf> {
    let cache = std::env::var_os("PERF_BUILDID_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".debug")))?;
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(cache.join(".build-id").join(hex(first)).join(hex(rest)))
}

fn open(path: &Path) -> Option<(Binary, Option<Metadata>)> {
    let file = Located::at(path).ok()?;
    Some((Binary::from_file(&file.open().ok()?)?, Some(file.metadata)))
}

impl<'a> Files<'a> {
    pub fn new(options: &'a ImportOptions) -> Self {
        let own_host = ["hostname", "osrelease"].map(|name| procfs::kernel_setting(name).unwrap_or_default());
        Self { options, own_host, modules: FxHashMap::default() }
    }

    fn is_from_here(&self, machine: &Machine) -> bool {
        !machine.host_name.is_empty() && self.own_host == [&*machine.host_name, &*machine.kernel_release]
    }

    pub fn backing(
        &mut self,
        recorded: &perf::Mapping,
        machine: &Machine,
        interner: &mut Interner,
    ) -> Backing {
        let (mapping, path) = (mapping_from(recorded), recorded.path.to_string_lossy());
        if !mapping.executable {
            return Backing::of_data(&mapping);
        } else if path.is_empty() || ANONYMOUS.iter().any(|start| path.starts_with(start)) {
            // A runtime's perf map is found by its process id, which means nothing on another machine.
            if self.is_from_here(machine) {
                return Backing::Generated;
            }
            let module = interner.special_module("[generated]", ModuleKind::Generated, NameSource::Addresses);
            return Backing::Absent { module, bias: 0 };
        }
        let listed = || machine.build_ids.get(&recorded.path).cloned().unwrap_or_default();
        let build_id = if recorded.build_id.is_empty() { listed() } else { recorded.build_id.clone() };
        let key = (recorded.path.clone(), build_id, recorded.inode);
        if !self.modules.contains_key(&key) {
            let found = self.find(recorded, &key.1, machine).map(|file| add_binary(file, interner));
            let module = found.map(|(module, tables)| (module, Some(tables)));
            let absent = || {
                (
                    interner.add_module(module_at(&key.0, &key.1, ModuleKind::Absent), NameSource::Addresses),
                    None,
                )
            };
            self.modules.insert(key.clone(), module.unwrap_or_else(absent));
        }
        let (module, tables) = self.modules[&key].clone();
        match tables {
            Some(tables) => Backing::of_code(module, tables, &mapping).unwrap_or(Backing::of_data(&mapping)),
            None => Backing::Absent { module, bias: mapping.start.wrapping_sub(mapping.file_offset) },
        }
    }

    fn find(&self, mapping: &perf::Mapping, build_id: &[u8], machine: &Machine) -> Option<BinaryFile> {
        let (path, symfs) = (&mapping.path, self.options.symfs.as_ref());
        let stays_inside = !path.components().any(|part| part == Component::ParentDir);
        let supplied = symfs.filter(|_| stays_inside).into_iter().flat_map(|folder| {
            [path.strip_prefix("/").ok(), path.file_name().map(Path::new)]
                .into_iter()
                .flatten()
                .map(|rest| folder.join(rest))
        });
        let at_path = || {
            if path == Path::new(VDSO) {
                Some((own_vdso()?, None))
            } else {
                open(path).filter(|_| path.is_absolute())
            }
        };
        let mut supplied = supplied.filter_map(|path| open(&path));
        let (binary, metadata) = if build_id.is_empty() {
            // A file that perf never finished does not name its machine.
            let is_itself = |file: &Metadata| {
                self.is_from_here(machine) || (machine.host_name.is_empty() && file.ino() == mapping.inode)
            };
            let fits = |(_, file): &(Binary, Option<Metadata>)| {
                file.as_ref().map_or(self.is_from_here(machine), |file| {
                    is_unchanged(file, mapping.inode, self.options.written_unix_s) && is_itself(file)
                })
            };
            supplied.next().or_else(|| at_path().filter(fits))?
        } else {
            let cached = cache_entry(build_id)
                .into_iter()
                .flat_map(|entry| [entry.join("elf"), entry.join("vdso"), entry]);
            let mut all = supplied
                .chain(std::iter::once_with(at_path).flatten())
                .chain(cached.filter_map(|path| open(&path)));
            all.find(|(binary, _)| is_same_build(build_id, binary.build_id()))?
        };
        // A stranger's binary belongs to whoever unpacked it, so its owner counts only here, or within `--symfs`.
        let owner = metadata.as_ref().filter(|_| symfs.is_some() || self.is_from_here(machine));
        let search = SearchPath {
            author: owner.map_or(Author::Anyone, Author::of),
            binary_path: path.clone(),
            root: symfs.cloned(),
            debug_folders: self.options.debug_folders.clone(),
        };
        Some(BinaryFile { binary: Arc::new(binary), search, metadata })
    }

    /// A symbol table of the recorded kernel.
    pub fn kernel_table(&self, mapping: &perf::Mapping, machine: &Machine) -> Option<PathBuf> {
        let listed = machine.build_ids.get(Path::new(CORE_PREFIX));
        let build_id =
            Some(&mapping.build_id).filter(|id| !id.is_empty()).or(listed).filter(|id| !id.is_empty());
        // The notes are a few dozen bytes, and the build id is one of them.
        let has_id = |id: &Vec<u8>| {
            fs::read("/sys/kernel/notes").is_ok_and(|notes| notes.windows(id.len()).any(|bytes| bytes == id))
        };
        let running = build_id.map_or(self.is_from_here(machine), has_id).then(|| "/proc/kallsyms".into());
        let cached = build_id
            .and_then(|id| cache_entry(id))
            .map(|entry| entry.join("kallsyms"))
            .filter(|table| table.is_file());
        self.options.kallsyms.clone().or(cached).or(running)
    }
}

#[test]
fn build_ids_of_any_length_match_as_perf_stores_them() {
    let padded = [[7; 8].as_slice(), &[0; 12]].concat();
    assert!(is_same_build(&padded, &[7; 8]) && is_same_build(&[7; 20], &[7; 32]));
    assert!(
        !is_same_build(&[7; 20], &[7; 8])
            && !is_same_build(&[7; 8], &[7; 20])
            && !is_same_build(&[0; 20], &[])
    );
}

#[test]
fn a_binary_that_was_replaced_is_not_the_one_that_ran() {
    let file = tempfile::tempfile().unwrap().metadata().unwrap();
    assert!(is_unchanged(&file, file.ino(), i64::MAX) && is_unchanged(&file, 0, file.mtime()));
    assert!(
        !is_unchanged(&file, file.ino() + 1, i64::MAX) && !is_unchanged(&file, file.ino(), file.mtime() - 1)
    );
}
