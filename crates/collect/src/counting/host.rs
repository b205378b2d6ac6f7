//! This machine's PMUs, and the catalogs that its user has installed.

use std::path::{Path, PathBuf};
use std::{env, fs};

use whyslow_pmu::catalog::Source;
use whyslow_pmu::{Catalog, Files, Machine};
use whyslow_sys::bounded;

/// Of one file of a catalog.
pub(super) const LARGEST_FILE_BYTES: u64 = 64 << 20;

/// The real file system.
pub struct Disk;

impl Files for Disk {
    fn read(&self, path: &str) -> Option<String> {
        // Reading a pipe or a device that a folder happens to hold might never end.
        fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        let bytes = bounded::read_file(path.as_ref(), LARGEST_FILE_BYTES).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }
}

/// `whyslow` in the folder that an XDG variable names, or else in its usual place under the home folder.
pub fn user_folder(variable: &str, usual: &str) -> Option<PathBuf> {
    let folder = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    Some(folder(variable).or(folder("HOME").map(|home| home.join(usual)))?.join("whyslow"))
}

/// Where `events fetch` and `events import` put catalogs.
pub fn installed_catalogs() -> Option<PathBuf> {
    Some(user_folder("XDG_DATA_HOME", ".local/share")?.join("catalogs"))
}

pub fn sources_in(folder: &Path) -> Vec<Source> {
    Source::find(&Disk, &folder.to_string_lossy())
}

/// The built-in tables, with the installed catalogs on top.
pub fn installed_catalog(machine: &Machine) -> Catalog {
    Catalog::load(machine, &Disk, &installed_catalogs().map(|folder| sources_in(&folder)).unwrap_or_default())
}
