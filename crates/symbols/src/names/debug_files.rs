//! Finds debug information that is kept apart from a binary. A file is used only if it provably belongs to it.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::{Binary, debuginfod, hex};

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";
const MAX_MINI_DEBUG_INFO_BYTES: usize = 256 << 20;

/// Where to look for one binary's debug files.
#[derive(Clone, Debug, Default)]
pub struct SearchPath {
    /// As the process sees it.
    pub binary_path: PathBuf,
    /// The process's root folder, if it is not ours.
    pub root: Option<PathBuf>,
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
    /// Our way to a path of the process's.
    pub fn in_root(&self, path: &Path) -> PathBuf {
        self.root.as_ref().map_or_else(|| path.to_owned(), |root| below(root, path))
    }

    /// The first of `paths` that `belongs`, in the process's file system or in ours.
    pub(super) fn find<T>(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        belongs: impl Fn(Binary) -> Option<T>,
    ) -> Option<(T, PathBuf)> {
        paths.into_iter().find_map(|path| {
            let in_root = self.root.is_some().then(|| self.in_root(&path));
            let found = in_root.iter().chain([&path]).find_map(|place| belongs(Binary::open(place)?))?;
            Some((found, path))
        })
    }

    fn all_debug_folders(&self) -> impl Iterator<Item = &Path> {
        self.debug_folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DEBUG_FOLDER)])
    }

    fn by_build_id(&self, build_id: &[u8], also: Option<PathBuf>) -> Option<(Binary, PathBuf)> {
        let (first, rest) = build_id.split_at_checked(1)?;
        let name = format!(".build-id/{}/{}.debug", hex(first), hex(rest));
        let paths =
            self.all_debug_folders().map(|folder| folder.join(&name)).chain(debuginfod::cache_path(build_id));
        self.find(paths.chain(also), |file| (file.build_id() == build_id).then_some(file))
    }

    /// The separate debug file, by build id or by debug link.
    pub(super) fn debug_file(&self, binary: &Binary) -> Option<(Binary, PathBuf)> {
        self.by_build_id(binary.build_id(), None).or_else(|| {
            let (name, checksum) = binary.elf.gnu_debuglink().ok()??;
            let folder = self.binary_path.parent()?;
            let folders = self.all_debug_folders().flat_map(|debug| [below(debug, folder), debug.to_owned()]);
            let paths = [folder.to_owned(), folder.join(".debug")].into_iter().chain(folders);
            let belongs = |file: &Binary| match binary.build_id() {
                [] => crc32fast::hash(file.data()) == checksum,
                // The link may name the stripped binary itself.
                build_id => file.build_id() == build_id && file.has_section(".symtab"),
            };
            self.find(paths.map(|folder| folder.join(path_from(name))), |file| Some(file).filter(belongs))
        })
    }

    /// The file to which dwz moved what `debug_file` shares with others.
    pub(super) fn supplement(&self, debug_file: &Binary, its_path: &Path) -> Option<Binary> {
        let (name, build_id) = debug_file.elf.gnu_debugaltlink().ok()??;
        let beside = its_path.parent().map(|folder| folder.join(path_from(name)));
        self.by_build_id(build_id, beside).map(|(file, _)| file)
    }
}

/// The compressed symbol table that Fedora and Android keep inside a stripped binary.
pub(super) fn mini_debug_info(binary: &Binary) -> Option<Binary> {
    let mut output = Bounded(Vec::new());
    lzma_rs::xz_decompress(&mut binary.section(".gnu_debugdata")?, &mut output).ok()?;
    Binary::parse(output.0.leak())
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(&bytes[..bytes.len().min(MAX_MINI_DEBUG_INFO_BYTES - self.0.len())])
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
