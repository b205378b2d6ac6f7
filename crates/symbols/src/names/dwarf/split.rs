//! Finds the rest of a unit that was built with `-gsplit-dwarf`.

use std::cell::OnceCell;
use std::path::PathBuf;

use gimli::{DwarfPackage, SectionId};

use super::section;
use super::units::{Unit, Units};
use crate::Binary;
use crate::binary::{Reader, reader};
use crate::names::debug_files::{SearchPath, path_from};

pub(super) struct SplitFiles {
    search: SearchPath,
    /// The file that has the skeletons, which may be a separate debug file.
    debug_path: PathBuf,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
}

impl SplitFiles {
    pub fn new(search: SearchPath, debug_path: PathBuf) -> Self {
        Self { search, debug_path, package: OnceCell::new() }
    }

    pub fn find(&self, skeleton: Unit) -> Option<Units> {
        let packaged = || self.package()?.find_cu(skeleton.dwo_id?, skeleton.dwarf).ok()?;
        packaged()
            .and_then(|sections| Units::of_split(sections, &skeleton))
            .or_else(|| self.own_file(skeleton))
    }

    fn package(&self) -> Option<&DwarfPackage<Reader>> {
        let parse = |file: Binary| {
            // Its index refers to every section, so none may be left out.
            let whole = |id: SectionId| {
                Ok::<_, gimli::Error>(reader(
                    id.dwo_name().and_then(|name| file.section(name)).unwrap_or_default(),
                ))
            };
            DwarfPackage::load(whole, reader(&[])).ok()
        };
        let paths =
            || [&self.search.binary_path, &self.debug_path].map(|path| path.with_added_extension("dwp"));
        self.package.get_or_init(|| Some(self.search.find(paths(), parse)?.0)).as_ref()
    }

    fn own_file(&self, skeleton: Unit) -> Option<Units> {
        let name = path_from(skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?.slice());
        let where_built = skeleton
            .comp_dir
            .map_or(PathBuf::new(), |folder| path_from(folder.slice()).to_owned())
            .join(name);
        let beside_binary = [name, name.file_name()?.as_ref()]
            .map(|name| self.search.binary_path.with_file_name("").join(name));
        let parse = |file: Binary| {
            let with_units = |units: Option<&'static [u8]>| {
                let load = |id: SectionId| match units.filter(|_| id == SectionId::DebugInfo) {
                    Some(units) => Ok(reader(units)),
                    None => section(&file, id, id.dwo_name()),
                };
                let mut sections = gimli::Dwarf::load(load).ok()?;
                sections.make_dwo(skeleton.dwarf);
                Units::of_split(sections, &skeleton)
            };
            // GCC gives each type unit a section of its own, ahead of the compilation unit's.
            with_units(None).or_else(|| with_units(file.last_section(".debug_info.dwo")))
        };
        Some(self.search.find([where_built].into_iter().chain(beside_binary), parse)?.0)
    }
}
