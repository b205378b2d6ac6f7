//! Which part of the kernel an address is in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use whyslow_formats::perf::Mapping;
use whyslow_profile::{KERNEL_NAME, LocationId, Module, ModuleId, ModuleKind};
use whyslow_symbols::{FunctionName, SourceFrame};

use crate::naming::{NameSource, RecordedKernel};
use crate::stacks::Interner;

/// perf's name for the core of the kernel. That of a symbol follows it, whose address is the mapping's offset.
pub(crate) const CORE_PREFIX: &str = "[kernel.kallsyms]";
const UPPER_HALF: u64 = 1 << 63;

#[derive(Default)]
pub(crate) enum KernelSpace {
    #[default]
    Running,
    Recorded(Box<RecordedSpace>),
}

enum Part {
    Module(ModuleId),
    /// All of a BPF program or the like is one place.
    Generated(String, Option<LocationId>),
}

#[derive(Default)]
pub(crate) struct RecordedSpace {
    /// Its addresses, its module, and what its offsets count from.
    core: Option<(Range<u64>, ModuleId, u64)>,
    names: Option<Arc<RecordedKernel>>,
    /// End and part, by start. These may lie inside the range that is given for the core.
    parts: BTreeMap<u64, (u64, Part)>,
    /// Of a 32-bit kernel, which is not in the upper half.
    lowest: Option<u64>,
}

impl KernelSpace {
    pub fn may_hold(&self, address: u64) -> bool {
        address >= UPPER_HALF
            || matches!(self, Self::Recorded(space) if space.lowest.is_some_and(|lowest| address >= lowest))
    }

    pub fn locate(&mut self, address: u64, interner: &mut Interner) -> LocationId {
        let Self::Recorded(space) = self else { return interner.in_kernel(address) };
        let part = space.parts.range_mut(..=address).next_back().filter(|(_, (end, _))| address < *end);
        let (module, offset) = match (part, &space.core) {
            (Some((start, (_, Part::Module(module)))), _) => (*module, address - start),
            (Some((_, (_, Part::Generated(name, location)))), _) => {
                return *location.get_or_insert_with(|| {
                    let module = interner.special_module("[bpf]", ModuleKind::Kernel, NameSource::None);
                    let location = interner.add_location(module, 0);
                    interner.name(location, module, SourceFrame::without_line(FunctionName::plain(name)));
                    location
                });
            }
            (None, Some((addresses, module, start))) if addresses.contains(&address) => {
                (*module, address.wrapping_sub(*start))
            }
            _ => (interner.special_module("[unknown]", ModuleKind::Kernel, NameSource::Addresses), address),
        };
        interner.in_binary(module, offset)
    }

    /// `table` finds the symbol table of the recorded kernel, if there is one here.
    pub fn mapped(
        &mut self,
        mapping: &Mapping,
        table: impl FnOnce() -> Option<PathBuf>,
        interner: &mut Interner,
    ) {
        let Self::Recorded(space) = self else { return };
        let (path, Range { start, end }) = (mapping.path.to_string_lossy(), mapping.addresses.clone());
        let anchor = path.strip_prefix(CORE_PREFIX);
        if let Some(symbol) = anchor {
            space.names = Some(Arc::new(RecordedKernel::new(table(), (symbol.into(), mapping.file_offset))));
        }
        // Old versions of perf start the core far too low.
        let base = if anchor.is_some() && mapping.file_offset != 0 { mapping.file_offset } else { start };
        let name = if anchor.is_some() || !path.starts_with(['/', '[']) {
            KERNEL_NAME.into()
        } else {
            module_name(&path)
        };
        let source = space.names.clone().map_or(NameSource::Addresses, |kernel| NameSource::RecordedKernel {
            kernel,
            start: base,
            is_core: anchor.is_some(),
        });
        let module = interner
            .add_module(Module { name, kind: ModuleKind::Kernel.into(), ..Module::default() }, source);
        space.lowest = space.lowest.into_iter().chain((base != 0).then_some(base)).min();
        if anchor.is_some() {
            // Both are 0 if the kernel hid its addresses from perf.
            space.core = Some((start..if end == 0 { u64::MAX } else { end }, module, base));
        } else {
            space.parts.insert(start, (end, Part::Module(module)));
        }
    }

    pub fn generated(&mut self, addresses: Range<u64>, name: String) {
        if let Self::Recorded(space) = self {
            space.parts.insert(addresses.start, (addresses.end, Part::Generated(name, None)));
        }
    }
}

/// `[snd_pcm]` for `/lib/modules/…/snd-pcm.ko.xz`, as the kernel and perf call it.
fn module_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or_default();
    file.split_once(".ko").map_or_else(|| file.into(), |(name, _)| format!("[{}]", name.replace('-', "_")))
}
