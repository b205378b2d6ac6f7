//! Lines and inlined frames from DWARF, whole or split.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DwarfPackage, SectionId};
use rustc_hash::FxHashMap;

use super::checksums::Checksums;
use super::debug_files::{SearchPath, path_from};
use super::units::{Context, Units};
use super::{FunctionName, SourceFrame};
use crate::Binary;
use crate::binary::{Reader, reader};

pub(super) struct Dwarf {
    units: Units,
    /// Of all units, for the addresses that one alone cannot describe.
    context: OnceCell<Option<Context>>,
    sections: gimli::Dwarf<Reader>,
    checksums: OnceCell<Checksums>,
    search: SearchPath,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
}

/// A missing section is an empty one. Those that describe variables are large, and of no use here.
fn section(file: &Binary, id: SectionId, name: Option<&str>) -> Result<Reader, gimli::Error> {
    use SectionId::*;
    let needed = !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes);
    Ok(reader(name.filter(|_| needed).and_then(|name| file.section(name)).unwrap_or_default()))
}

impl Dwarf {
    /// `None` if `file`, which was found at `path`, has no usable DWARF.
    pub fn load(file: &Binary, path: &Path, search: &SearchPath) -> Option<Self> {
        if !file.has_section(".debug_info") {
            return None;
        }
        let mut loaded = FxHashMap::default();
        let load =
            |id: SectionId| section(file, id, Some(id.name())).inspect(|bytes| _ = loaded.insert(id, *bytes));
        let mut dwarf = gimli::Dwarf::load(load).ok()?;
        if let Some(supplement) = search.supplement(file, path) {
            dwarf.load_sup(|id| section(&supplement, id, Some(id.name()))).ok()?;
        }
        let units = Units::new(&dwarf, loaded);
        dwarf.units().next().ok()??;
        Some(Self {
            units,
            context: OnceCell::new(),
            sections: dwarf,
            checksums: OnceCell::new(),
            search: search.clone(),
            package: OnceCell::new(),
        })
    }

    pub fn checksums(&self) -> &Checksums {
        self.checksums.get_or_init(|| Checksums::new(&self.sections))
    }

    fn context_of_all(&self) -> Option<Context> {
        let mut dwarf = self.units.whole()?;
        dwarf.sup = self.sections.sup.clone();
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Context::from_dwarf(dwarf).ok()
    }

    fn context_of(&self, address: u64) -> Option<&Context> {
        let of_all = || self.context.get_or_init(|| self.context_of_all()).as_ref();
        let one =
            if self.context.get().is_some_and(Option::is_some) { None } else { self.units.context(address) };
        one.or_else(of_all)
    }

    /// Loads the split units that a lookup asks for.
    fn finish<L: LookupContinuation<Buf = Reader>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(found) => return found,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load))
                }
            }
        }
    }

    pub fn producer(&self, address: u64) -> Option<String> {
        let unit = self.finish(self.context_of(address)?.find_dwarf_and_unit(address))?;
        let value = unit.entries().next_dfs().ok()??.1.attr_value(gimli::DW_AT_producer).ok()??;
        Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned())
    }

    /// Innermost first. Empty if the address is not described, or its description is corrupt.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let Some(context) = self.context_of(address) else { return Vec::new() };
        let found = self.finish(context.find_frames(address));
        let mut frames = Vec::new();
        let Ok(mut found) = found else { return frames };
        while let Ok(Some(frame)) = found.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let place = frame.location.as_ref();
            frames.push(SourceFrame {
                function: name.map_or(FunctionName::Unknown, |name| FunctionName::plain(&name)),
                file: place.and_then(|place| place.file).map(str::to_owned),
                line: place.and_then(|place| place.line).unwrap_or(0),
            });
        }
        frames
    }

    /// The rest of a unit built with `-gsplit-dwarf`: from the package beside the binary, or from its own file.
    fn split_unit(&self, load: &SplitDwarfLoad<Reader>) -> Option<Arc<gimli::Dwarf<Reader>>> {
        let package = self.package.get_or_init(|| {
            let parse = |file: Binary| {
                // Its index refers to every section, so none may be left out.
                let whole = |id: SectionId| {
                    Ok::<_, gimli::Error>(reader(
                        id.dwo_name().and_then(|name| file.section(name)).unwrap_or_default(),
                    ))
                };
                DwarfPackage::load(whole, reader(&[])).ok()
            };
            Some(self.search.find([self.search.binary_path.with_added_extension("dwp")], parse)?.0)
        });
        if let Some(Ok(Some(unit))) =
            package.as_ref().map(|package| package.find_cu(load.dwo_id, &load.parent))
        {
            return Some(Arc::new(unit));
        }
        let name = path_from(load.path?.slice());
        let where_built =
            load.comp_dir.map_or(PathBuf::new(), |folder| path_from(folder.slice()).to_owned()).join(name);
        let beside_binary = self.search.binary_path.with_file_name(name.file_name()?);
        let parse = |file: Binary| {
            let mut dwarf = gimli::Dwarf::load(|id| section(&file, id, id.dwo_name())).ok()?;
            dwarf.make_dwo(&load.parent);
            let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
            (id == Some(load.dwo_id)).then(|| Arc::new(dwarf))
        };
        Some(self.search.find([where_built, beside_binary], parse)?.0)
    }
}
