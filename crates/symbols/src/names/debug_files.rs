//! Finds debug information that is kept apart from a binary. A file is used only if it provably belongs to it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use object::Object;
use whyslow_sys::foreign_file::{Author, Located, has_trusted_owner};

use crate::{Binary, c_string_at, expand, hex};

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where to look for one binary's debug files.
#[derive(Clone, Debug, Default)]
pub struct SearchPath {
    /// As the process sees it.
    pub binary_path: PathBuf,
    /// The process's root folder, if it is not ours.
    pub root: Option<PathBuf>,
    /// Who stands behind the paths that the binary names.
    pub author: Author,
    /// Further folders laid out like /usr/lib/debug.
    pub debug_folders: Vec<PathBuf>,
}

pub(super) fn path_from(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn below(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

impl SearchPath {
    /// The file at an absolute path of the process's, if the binary's author could read it.
    pub fn locate(&self, path: &Path) -> Option<Located> {
        Located::within(self.root.as_deref().unwrap_or("/".as_ref()), path, self.author).ok()
    }

    /// The files that `path` can mean: in the process's file system, and then in ours.
    fn candidates(&self, path: &Path) -> impl Iterator<Item = Located> {
        // A debug file names source files, so one that a third user has put there is not believed.
        let is_believed =
            |file: &Located| self.author.owns(&file.metadata) || has_trusted_owner(&file.metadata);
        let is_below = |folder: &Path| {
            path.strip_prefix(folder)
                .is_ok_and(|rest| rest.components().all(|part| part != Component::ParentDir))
        };
        let ours = move || {
            if self.all_debug_folders().any(is_below) {
                Located::at(path).ok()
            } else if debuginfod_cache().is_some_and(|cache| is_below(&cache)) {
                Located::at(path).ok().filter(is_believed)
            } else {
                Located::within("/".as_ref(), &std::path::absolute(path).ok()?, self.author)
                    .ok()
                    .filter(is_believed)
            }
        };
        let theirs = self.root.as_ref().and_then(|_| self.locate(path)).filter(is_believed);
        theirs.into_iter().chain(ours())
    }

    /// The first of `paths` that `belongs`.
    pub(super) fn find<T>(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        belongs: impl Fn(Binary) -> Option<T>,
    ) -> Option<(T, PathBuf)> {
        paths.into_iter().find_map(|path| {
            let found =
                self.candidates(&path).find_map(|file| belongs(Binary::from_file(&file.open().ok()?)?))?;
            Some((found, path))
        })
    }

    fn all_debug_folders(&self) -> impl Iterator<Item = &Path> {
        self.debug_folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DEBUG_FOLDER)])
    }

    fn by_build_id(&self, build_id: &[u8], also: Vec<PathBuf>) -> Option<(Binary, PathBuf)> {
        let (first, rest) = build_id.split_at_checked(1)?;
        let name = format!(".build-id/{}/{}.debug", hex(first), hex(rest));
        let paths =
            self.all_debug_folders().map(|folder| folder.join(&name)).chain(debuginfod_cache_path(build_id));
        self.find(paths.chain(also), |file| {
            let has_checksum =
                || supplement_link(&file).is_some_and(|(name, sum)| name.is_empty() && sum == build_id);
            (file.build_id() == build_id || has_checksum()).then_some(file)
        })
    }

    /// The separate debug file, by build id or by debug link.
    pub fn debug_file(&self, binary: &Binary) -> Option<(Binary, PathBuf)> {
        self.by_build_id(binary.build_id(), Vec::new()).or_else(|| {
            let (name, checksum) = binary.elf.gnu_debuglink().ok()??;
            let folder = self.binary_path.parent()?;
            let folders = self.all_debug_folders().flat_map(|debug| [below(debug, folder), debug.to_owned()]);
            let paths = [folder.to_owned(), folder.join(".debug")].into_iter().chain(folders);
            let belongs = |file: &Binary| match binary.build_id() {
                [] => crc32fast::hash(file.data()) == checksum,
                // The link may name the stripped binary itself.
                build_id => {
                    file.build_id() == build_id
                        && (file.has_section(".symtab") || file.has_section(".debug_info"))
                }
            };
            self.find(paths.map(|folder| folder.join(path_from(name))), |file| Some(file).filter(belongs))
        })
    }

    /// The file to which dwz moved what `debug_file` shares with others.
    pub(super) fn supplement(&self, debug_file: &Binary, its_path: &Path) -> Option<Binary> {
        let (name, build_id) =
            debug_file.elf.gnu_debugaltlink().ok().flatten().or_else(|| supplement_link(debug_file))?;
        let name = path_from(name);
        // The link is relative to the file itself, which packages reach through symbolic links.
        let real_path = std::fs::canonicalize(its_path).ok();
        let beside = [Some(its_path), real_path.as_deref()]
            .into_iter()
            .flatten()
            .map(|path| path.with_file_name("").join(name));
        let within = name.strip_prefix(SYSTEM_DEBUG_FOLDER).ok().or(name.file_name().map(Path::new))?;
        let moved = self.debug_folders.iter().map(|folder| folder.join(within));
        self.by_build_id(build_id, beside.chain(moved).collect()).map(|(file, _)| file)
    }
}

/// The name and checksum of a supplement, as DWARF 5 records them. The supplement itself has no name there.
fn supplement_link(file: &Binary) -> Option<(&'static [u8], &'static [u8])> {
    // After a version and a flag.
    let link = file.section(".debug_sup")?.get(3..)?;
    let name = c_string_at(link, 0)?;
    let (length, checksum) = link[name.len() + 1..].split_first()?;
    Some((name, checksum.get(..usize::from(*length))?))
}

/// The compressed symbol table that Fedora and Android keep inside a stripped binary.
pub(crate) fn mini_debug_info(binary: &Binary) -> Option<Binary> {
    Binary::parse(expand::xz(binary.section(".gnu_debugdata")?)?.leak())
}

/// The one that gdb and perf use too.
fn debuginfod_cache() -> Option<PathBuf> {
    let folder = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = folder("XDG_CACHE_HOME").or(folder("HOME").map(|home| home.join(".cache")));
    folder("DEBUGINFOD_CACHE_PATH").or(user_cache.map(|cache| cache.join("debuginfod_client")))
}

pub fn debuginfod_cache_path(build_id: &[u8]) -> Option<PathBuf> {
    Some(debuginfod_cache()?.join(hex(build_id)).join("debuginfo"))
}
