//! DWARF call frame information, from `.eh_frame` or `.debug_frame`.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, ParsedEhFrameHdr, RegisterRule,
    UnwindSection,
};
use object::LittleEndian as LE;
use object::read::elf::ProgramHeader;
use whyslow_isa::Arch;

use super::convention;
use super::rule::{Cfa, Frame, Rule, Saved};
use crate::binary::{Reader, reader};
use crate::names::debug_files::mini_debug_info;
use crate::{Binary, FrameStep, ReturnSlot, SearchPath};

type Fde = gimli::FrameDescriptionEntry<Reader>;

pub(crate) struct Cfi {
    arch: Arch,
    header: Option<ParsedEhFrameHdr<Reader>>,
    eh_frame: Section<EhFrame<Reader>>,
    debug_frame: OnceCell<Section<DebugFrame<Reader>>>,
    /// Leads to the debug file, which has `.debug_frame` once the binary is stripped.
    search: Option<SearchPath>,
}

struct Section<S> {
    section: S,
    bases: BaseAddresses,
    /// Sorted by address. Built only if there is no ready-made search table.
    index: OnceCell<Vec<Fde>>,
}

impl Cfi {
    pub fn new(binary: &Binary) -> Self {
        let header_address =
            binary.segments(object::elf::PT_GNU_EH_FRAME).next().map(|segment| segment.p_vaddr(LE));
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_address.unwrap_or(0));
        let header = header_address
            .and_then(|address| EhFrameHdr::from(reader(binary.bytes_from(address)?)).parse(&bases, 8).ok());
        let (address, bytes) = match binary.section_range(".eh_frame") {
            Some(range) => (range.start, binary.bytes(range)),
            None => {
                let address = header.as_ref().and_then(|header| header.eh_frame_ptr().direct().ok());
                (address.unwrap_or(0), address.and_then(|address| binary.bytes_from(address)))
            }
        };
        let mut section = EhFrame::from(reader(bytes.unwrap_or_default()));
        section.set_vendor(vendor(binary.arch));
        let eh_frame = Section { section, bases: bases.set_eh_frame(address), index: OnceCell::new() };
        Self { arch: binary.arch, header, eh_frame, debug_frame: OnceCell::new(), search: None }
    }

    pub fn with_debug_files(binary: &Binary, search: &SearchPath) -> Self {
        Self { search: Some(search.clone()), ..Self::new(binary) }
    }

    fn eh_frame_entry(&self, address: u64) -> Option<Fde> {
        let Section { section, bases, .. } = &self.eh_frame;
        match self.header.as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(section, bases, address, EhFrame::cie_from_offset).ok(),
            None => self.eh_frame.entry(address),
        }
    }

    fn debug_frame(&self, binary: &Binary) -> &Section<DebugFrame<Reader>> {
        self.debug_frame.get_or_init(|| {
            let of = |file: &Binary| file.section(".debug_frame").filter(|bytes| !bytes.is_empty());
            let separate = || {
                let in_debug_file = self.search.as_ref()?.debug_file(binary).and_then(|(file, _)| of(&file));
                in_debug_file.or_else(|| of(&mini_debug_info(binary)?))
            };
            let mut section = DebugFrame::from(reader(of(binary).or_else(separate).unwrap_or_default()));
            section.set_vendor(vendor(self.arch));
            Section { section, bases: BaseAddresses::default(), index: OnceCell::new() }
        })
    }

    /// The extent of the function, or piece of one, that holds `address`.
    pub fn function_range(&self, binary: &Binary, address: u64) -> Option<Range<u64>> {
        let entry = self.eh_frame_entry(address).or_else(|| self.debug_frame(binary).entry(address))?;
        Some(entry.initial_address()..entry.end_address())
    }

    /// The extents of all the functions, and pieces of them, in `.eh_frame`.
    pub fn function_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.eh_frame.index().iter().map(|entry| entry.initial_address()..entry.end_address())
    }

    pub fn eh_frame_address(&self) -> u64 {
        self.eh_frame.bases.eh_frame.section.unwrap_or(0)
    }

    /// The start of each function, and the address of its entry.
    pub fn eh_frame_entries(&self) -> impl Iterator<Item = [u64; 2]> {
        let address = |entry: &Fde| self.eh_frame_address().wrapping_add(entry.offset() as u64);
        self.eh_frame.index().iter().map(move |entry| [entry.initial_address(), address(entry)])
    }

    /// From `.eh_frame`, for the function that holds `address`.
    pub fn return_slots(&self, address: u64) -> Option<Vec<(u64, ReturnSlot)>> {
        let (entry, mut context) = (self.eh_frame_entry(address)?, gimli::UnwindContext::new());
        let mut rows = entry.rows(&self.eh_frame.section, &self.eh_frame.bases, &mut context).ok()?;
        let mut slots = Vec::new();
        while let Ok(Some(row)) = rows.next_row() {
            let slot = match (row.cfa(), row.register(entry.cie().return_address_register())) {
                (CfaRule::RegisterAndOffset { register, offset }, RegisterRule::Offset(saved)) => {
                    ReturnSlot::At(register.0, offset.wrapping_add(saved))
                }
                _ => ReturnSlot::Elsewhere,
            };
            slots.push((row.start_address(), slot));
        }
        Some(slots)
    }

    /// From `.eh_frame`.
    pub fn steps(&self, frame_pointer: gimli::Register) -> Vec<(u64, FrameStep)> {
        let (mut steps, mut context) = (Vec::new(), gimli::UnwindContext::new());
        for entry in self.eh_frame.index() {
            let Ok(mut rows) = entry.rows(&self.eh_frame.section, &self.eh_frame.bases, &mut context) else {
                continue;
            };
            steps.pop_if(|(end, _)| *end >= entry.initial_address());
            while let Ok(Some(row)) = rows.next_row() {
                let saved_fp = match row.register(frame_pointer) {
                    RegisterRule::Offset(offset) => Some(offset),
                    RegisterRule::Undefined | RegisterRule::SameValue => Some(0),
                    _ => None,
                };
                let step = match (row.cfa(), row.register(entry.cie().return_address_register()), saved_fp) {
                    (_, RegisterRule::Undefined, _) => FrameStep::Outermost,
                    (
                        &CfaRule::RegisterAndOffset { register, offset },
                        RegisterRule::Offset(-8),
                        Some(saved_fp),
                    ) => FrameStep::Plain { base: register.0, offset, saved_fp },
                    _ => FrameStep::Other,
                };
                steps.push((row.start_address(), step));
            }
            steps.push((entry.end_address(), FrameStep::Other));
        }
        steps
    }

    pub(super) fn rule(&self, binary: &Binary, address: u64) -> Option<(Rule, Range<u64>)> {
        let (rule, entry) = match self.eh_frame_entry(address) {
            Some(entry) => (self.eh_frame.rule(&entry, address, self.arch), entry),
            None => {
                let section = self.debug_frame(binary);
                let entry = section.entry(address)?;
                (section.rule(&entry, address, self.arch), entry)
            }
        };
        Some((rule.unwrap_or(Rule::Lost), entry.initial_address()..entry.end_address()))
    }
}

fn vendor(arch: Arch) -> gimli::Vendor {
    if arch == Arch::Aarch64 { gimli::Vendor::AArch64 } else { gimli::Vendor::Default }
}

impl<S: UnwindSection<Reader>> Section<S> {
    fn index(&self) -> &[Fde] {
        self.index.get_or_init(|| {
            let mut index = Vec::new();
            let mut entries = self.section.entries(&self.bases);
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry {
                    // A linker leaves the functions that it has dropped at 0.
                    let is_linked = |entry: &Fde| (1..entry.end_address()).contains(&entry.initial_address());
                    index.extend(partial.parse(S::cie_from_offset).ok().filter(is_linked));
                }
            }
            index.sort_by_key(Fde::initial_address);
            index
        })
    }

    fn entry(&self, address: u64) -> Option<Fde> {
        let index = self.index();
        let after = index.partition_point(|entry| entry.initial_address() <= address);
        index[..after].last().filter(|entry| entry.contains(address)).cloned()
    }

    fn rule(&self, entry: &Fde, address: u64, arch: Arch) -> Option<Rule> {
        let mut context = gimli::UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.section, &self.bases, &mut context, address).ok()?;
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register { number: register.0, offset: *offset }
            }
            CfaRule::Expression(expression) => Cfa::Expression(expression.get(&self.section).ok()?),
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers().filter(|(register, _)| register.0 <= convention(arch).pc) {
            let place = match rule {
                RegisterRule::Offset(offset) => Saved::AtOffset(*offset),
                RegisterRule::ValOffset(offset) => Saved::IsOffset(*offset),
                RegisterRule::Register(other) => Saved::InRegister(other.0),
                RegisterRule::Expression(expression) => {
                    Saved::AtExpression(expression.get(&self.section).ok()?)
                }
                RegisterRule::ValExpression(expression) => {
                    Saved::IsExpression(expression.get(&self.section).ok()?)
                }
                _ => continue,
            };
            saved.push((register.0, place));
        }
        let return_register = entry.cie().return_address_register().0;
        if convention(arch).link.is_none() && saved.iter().all(|(number, _)| *number != return_register) {
            return Some(Rule::Root);
        }
        Some(Rule::Frame(Frame {
            cfa,
            saved,
            return_register,
            is_signal: entry.is_signal_trampoline(),
            fp_above_sp: None,
        }))
    }
}
