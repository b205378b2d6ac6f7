//! Opens the very file that a process has mapped, even if its path now leads elsewhere or nowhere.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{Module, ModuleId, ModuleKind};
use whyslow_symbols::unwind::UnwindTables;
use whyslow_symbols::{Binary, SearchPath};
use whyslow_sys::foreign_file::{Author, Located};
use whyslow_sys::procfs::{self, Mapping};
use whyslow_sys::{Pid, clock, memory, own_process};

use super::Interner;
use super::space::Backing;
use crate::naming::{BinaryFile, NameSource, overwritten_warning};
use crate::store::Store;

pub(crate) const VDSO: &str = "[vdso]";
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
/// The most that is copied out of a process for a file that cannot be opened.
const MAX_IMAGE_BYTES: u64 = 256 << 20;
/// A library of the user's own is copied up to this size, and all of them up to this total, since `cp` can overwrite one.
const MAX_COPY_BYTES: usize = 8 << 20;
const MAX_COPIED_BYTES: usize = 64 << 20;

type Loaded = Option<(ModuleId, Rc<UnwindTables>)>;

/// Tells files apart, and a file from what it was before it was overwritten.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    File { device: u64, inode: u64, size: u64, modified: (i64, i64) },
    Unreachable { inode: u64, path: PathBuf },
}

impl Identity {
    fn of(file: &Metadata) -> Self {
        Self::File {
            device: file.dev(),
            inode: file.ino(),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        }
    }
}

pub(crate) struct Binaries {
    loaded: FxHashMap<Identity, Loaded>,
    /// The process and inode of each file that could not be had. A JIT may map one many thousands of times.
    missing: FxHashSet<(Pid, u64)>,
    /// What each path and inode was last. We keep the file mapped, so no other can get that inode.
    latest: FxHashMap<(PathBuf, u64), Loaded>,
    /// The libraries that were copied, by path. A new file with an old one's content is the same module.
    copies: FxHashMap<PathBuf, Vec<(ModuleId, Rc<UnwindTables>)>>,
    copied_bytes: usize,
    /// The modules that stand for what a path held before it was overwritten.
    overwritten: FxHashMap<PathBuf, ModuleId>,
    vdso: Loaded,
    debug_folders: Vec<PathBuf>,
    own_root: Option<(PathBuf, u64)>,
}

/// The mount namespace and root folder of a process.
fn root_of(pid: Pid) -> Option<(PathBuf, u64)> {
    Some((
        fs::read_link(format!("/proc/{pid}/ns/mnt")).ok()?,
        fs::metadata(format!("/proc/{pid}/root")).ok()?.ino(),
    ))
}

/// Every 64-bit process has the same one as we do.
pub(crate) fn own_vdso() -> Option<Binary> {
    let mappings = procfs::mappings(own_process::pid()).ok()?;
    let mapping = mappings.iter().find(|mapping| mapping.path == Path::new(VDSO))?;
    let mut image = vec![0; (mapping.end - mapping.start) as usize];
    memory::read(own_process::pid(), mapping.start, &mut image).ok()?;
    Binary::parse(image.leak())
}

impl Binaries {
    pub fn new(debug_folders: Vec<PathBuf>, interner: &mut Interner) -> Self {
        let mut binaries = Self {
            loaded: FxHashMap::default(),
            missing: FxHashSet::default(),
            latest: FxHashMap::default(),
            copies: FxHashMap::default(),
            copied_bytes: 0,
            overwritten: FxHashMap::default(),
            vdso: None,
            debug_folders,
            own_root: root_of(own_process::pid()),
        };
        binaries.vdso =
            own_vdso().map(|binary| binaries.add(binary, own_process::pid(), VDSO.as_ref(), None, interner));
        binaries
    }

    pub fn backing(&mut self, pid: Pid, mapping: &Mapping, interner: &mut Interner) -> Backing {
        self.backing_of(
            (mapping.inode != 0).then(|| find_file(pid, mapping)).flatten(),
            pid,
            mapping,
            interner,
        )
    }

    fn backing_of(
        &mut self,
        found: Option<Located>,
        pid: Pid,
        mapping: &Mapping,
        interner: &mut Interner,
    ) -> Backing {
        let loaded = match mapping.inode {
            _ if mapping.path == Path::new(VDSO) => self.vdso.clone(),
            0 => None,
            _ => self.load(found, pid, mapping, interner),
        };
        let binary = loaded.and_then(|(module, tables)| Backing::of_code(module, tables, mapping));
        binary.unwrap_or(Backing::Generated)
    }

    /// For a mapping that was made at `time_ns`. If the file has been written to since, what it held then is lost.
    pub fn backing_at(
        &mut self,
        time_ns: u64,
        pid: Pid,
        mapping: &Mapping,
        interner: &mut Interner,
        store: &Store,
    ) -> Backing {
        let found = (mapping.inode != 0).then(|| find_file(pid, mapping)).flatten();
        let age = Duration::from_nanos(clock::now_ns().saturating_sub(time_ns));
        let is_newer = |file: &Located| {
            let since_written =
                file.metadata.modified().ok().and_then(|time| SystemTime::now().duration_since(time).ok());
            // The files behind generated or moved code are filled after they are mapped, and hold no binary.
            let is_binary = || file.metadata.len() == 0 || file.open().is_ok_and(|file| starts_as_elf(&file));
            since_written.is_some_and(|since| since < age) && file.metadata.nlink() > 0 && is_binary()
        };
        if !found.as_ref().is_some_and(is_newer) {
            return self.backing_of(found, pid, mapping, interner);
        }
        let module = *self.overwritten.entry(mapping.path.clone()).or_insert_with(|| {
            let module = module_at(&mapping.path, &[], ModuleKind::Absent);
            store.warn(overwritten_warning(&module.name));
            interner.add_module(module, NameSource::Addresses)
        });
        Backing::Absent { module, bias: mapping.start.wrapping_sub(mapping.file_offset) }
    }

    /// For a file that `pid` has, or had, mapped from `path`.
    pub fn module_of(
        &mut self,
        file: &Located,
        pid: Pid,
        path: &Path,
        interner: &mut Interner,
    ) -> Option<ModuleId> {
        let identity = Identity::of(&file.metadata);
        let loaded = self.loaded.get(&identity).cloned().unwrap_or_else(|| {
            Some(self.add(
                Binary::from_file(&file.open().ok()?)?,
                pid,
                path,
                Some(file.metadata.clone()),
                interner,
            ))
        });
        self.loaded.insert(identity, loaded.clone());
        Some(loaded?.0)
    }

    fn load(
        &mut self,
        found: Option<Located>,
        pid: Pid,
        mapping: &Mapping,
        interner: &mut Interner,
    ) -> Loaded {
        let place = (mapping.path.clone(), mapping.inode);
        if let (None, Some(loaded)) = (&found, self.latest.get(&place)) {
            return loaded.clone();
        }
        let identity = match &found {
            Some(file) => Identity::of(&file.metadata),
            None => Identity::Unreachable { inode: mapping.inode, path: mapping.path.clone() },
        };
        if let Some(loaded) = self.loaded.get(&identity) {
            return loaded.clone();
        }
        if found.is_none() && self.missing.contains(&(pid, mapping.inode)) {
            return None;
        }
        let from_file = found.as_ref().and_then(|file| file.open().ok()).map(|file| Binary::from_file(&file));
        let loaded = from_file.unwrap_or_else(|| copy_from_process(pid, mapping));
        let loaded = loaded.and_then(|binary| match found {
            Some(file) => self.add_file(binary, pid, &mapping.path, file.metadata, interner),
            None => Some(self.add(binary, pid, &mapping.path, None, interner)),
        });
        if loaded.is_some() && matches!(identity, Identity::File { .. }) {
            self.latest.insert(place, loaded.clone());
        }
        // Another process may still hold a file that this one took with it when it exited.
        if loaded.is_some() || matches!(identity, Identity::File { .. }) {
            self.loaded.insert(identity, loaded.clone());
        } else {
            self.missing.insert((pid, mapping.inode));
        }
        loaded
    }

    fn add_file(
        &mut self,
        binary: Binary,
        pid: Pid,
        path: &Path,
        metadata: Metadata,
        interner: &mut Interner,
    ) -> Loaded {
        let mut earlier = self.copies.get(path).into_iter().flatten();
        if let Some(same) = earlier.find(|(_, tables)| tables.binary().data() == binary.data()) {
            return Some(same.clone());
        }
        // Nobody can write to a running program, and package managers replace files by renaming.
        let is_safe = binary.is_executable() || path.starts_with("/usr") || path.starts_with("/lib");
        let size = binary.data().len();
        if is_safe || size > MAX_COPY_BYTES || self.copied_bytes + size > MAX_COPIED_BYTES {
            return Some(self.add(binary, pid, path, Some(metadata), interner));
        }
        self.copied_bytes += size;
        let loaded = self.add(binary.copied()?, pid, path, Some(metadata), interner);
        self.copies.entry(path.to_owned()).or_default().push(loaded.clone());
        Some(loaded)
    }

    fn add(
        &self,
        binary: Binary,
        pid: Pid,
        path: &Path,
        metadata: Option<Metadata>,
        interner: &mut Interner,
    ) -> (ModuleId, Rc<UnwindTables>) {
        let is_elsewhere = root_of(pid).is_some_and(|root| Some(root) != self.own_root);
        let root = is_elsewhere.then(|| format!("/proc/{pid}/root").into());
        let author = metadata.as_ref().map_or(Author::Anyone, Author::of);
        let search = SearchPath {
            binary_path: path.to_owned(),
            root,
            author,
            debug_folders: self.debug_folders.clone(),
        };
        add_binary(BinaryFile { binary: Arc::new(binary), search, metadata }, interner)
    }
}

pub(crate) fn module_at(path: &Path, build_id: &[u8], kind: ModuleKind) -> Module {
    Module {
        name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        path: path.to_string_lossy().into_owned(),
        build_id: build_id.to_vec(),
        kind: kind.into(),
    }
}

pub(crate) fn add_binary(file: BinaryFile, interner: &mut Interner) -> (ModuleId, Rc<UnwindTables>) {
    let module = module_at(&file.search.binary_path, file.binary.build_id(), ModuleKind::File);
    let tables = Rc::new(UnwindTables::new(file.binary.clone(), &file.search));
    (interner.add_module(module, NameSource::Binary(Box::new(file))), tables)
}

/// The mapped file itself.
pub(crate) fn find_file(pid: Pid, mapping: &Mapping) -> Option<Located> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let in_its_root = process.join("root").join(mapping.path.strip_prefix("/").ok()?);
    let mapped = process.join(format!("map_files/{:x}-{:x}", mapping.start, mapping.end));
    // The kernel's path for a mapping is never a link.
    let by_name =
        || [&in_its_root, &mapping.path].into_iter().filter_map(|path| Located::exactly_at(path).ok());
    let held = [mapped, process.join("exe")].into_iter().filter_map(|path| Located::at(&path).ok());
    // Overlay file systems can show the kernel and us different inodes for one file, so compare content too.
    by_name()
        .chain(held)
        .find(|file| file.metadata.ino() == mapping.inode)
        .or_else(|| by_name().find(|file| starts_alike(pid, mapping, file)))
}

fn starts_as_elf(file: &fs::File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == ELF_MAGIC
}

/// Every mapping of the same file as `mapping`.
fn parts_of(pid: Pid, mapping: &Mapping) -> Vec<Mapping> {
    let all = procfs::mappings(pid).unwrap_or_default();
    all.into_iter().filter(|part| part.inode == mapping.inode && part.path == mapping.path).collect()
}

/// Whether the first page, which holds the ELF headers and the build id, is the same in the file and the process.
fn starts_alike(pid: Pid, mapping: &Mapping, file: &Located) -> bool {
    let compare = || {
        let first = parts_of(pid, mapping).into_iter().find(|part| part.file_offset == 0)?;
        let (mut mapped, mut stored) = ([0; 4096], [0; 4096]);
        memory::read(pid, first.start, &mut mapped).ok()?;
        std::io::Read::read(&mut file.open().ok()?, &mut stored).ok()?;
        Some(mapped == stored)
    };
    compare().unwrap_or(false)
}

/// The last resort, which gives exported names and unwind tables, and a build id to find the rest by.
fn copy_from_process(pid: Pid, mapping: &Mapping) -> Option<Binary> {
    let parts = parts_of(pid, mapping);
    let base = parts.iter().find(|part| part.file_offset == 0)?.start;
    if memory::read_array(pid, base).ok()? != ELF_MAGIC {
        return None;
    }
    let offsets = |part: &Mapping| part.file_offset..part.file_offset + (part.end - part.start);
    let size = parts.iter().map(|part| offsets(part).end).max().filter(|size| *size <= MAX_IMAGE_BYTES)?;
    let mut image = vec![0; size as usize];
    // Where two parts share a page of the file, the lower is the one that the loader left unchanged.
    for part in parts.iter().rev() {
        let range = offsets(part);
        // A gap between segments is mapped but unreadable, and stays zero.
        let _ = memory::read(pid, part.start, &mut image[range.start as usize..range.end as usize]);
    }
    Binary::from_loaded_image(image, base)
}
