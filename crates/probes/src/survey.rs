//! One pass over all of a binary's code, for what decides where a patch is safe: the places at which control can arrive.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::x86::{branch_target, has_memory_operand};
use whyslow_symbols::{Binary, FrameTables, Outline, ReturnSlot};

use crate::return_address::STACK_POINTER;
use crate::{Displaced, PATCH_BYTES, decode, displace};

const MOST_TABLE_ENTRIES: usize = 1 << 16;
/// `call *slot(%rip)`.
const CALL_SITE_BYTES: usize = 6;

pub struct Survey {
    pub frames: FrameTables,
    /// Sorted. Every address that can be reached otherwise than by a direct jump from within its own function.
    entrances: Vec<u64>,
    /// The calls and jumps through each slot of the linker's table, in order of address.
    pub sites: Vec<Instruction>,
    /// The slots that are read in some other way.
    pub loaded_slots: FxHashSet<u64>,
    /// The names of the symbols that fill the slots.
    pub imports: FxHashMap<u64, &'static str>,
}

impl Survey {
    pub fn new(binary: &Binary, outline: &Outline) -> Self {
        let imports = binary.imports();
        let pointed_at: FxHashSet<_> =
            imports.iter().filter(|import| import.is_pointer).map(|import| import.name).collect();
        let slots = || imports.iter().filter(|import| !import.is_pointer);
        let mut survey = Self {
            frames: FrameTables::new(binary),
            entrances: outline.labels.clone(),
            sites: Vec::new(),
            loaded_slots: slots()
                .filter(|import| pointed_at.contains(import.name))
                .map(|import| import.slot)
                .collect(),
            imports: slots().map(|import| (import.slot, import.name)).collect(),
        };
        for piece in &outline.pieces {
            survey.entrances.push(piece.start);
            survey.scan(binary, piece.clone(), true);
        }
        // Code that no symbol covers may jump into a function too.
        for section in binary.code_sections() {
            let mut start = section.start;
            for piece in outline
                .pieces
                .iter()
                .filter(|piece| section.contains(&piece.start))
                .chain([&(section.end..section.end)])
            {
                survey.scan(binary, start..piece.start, false);
                start = start.max(piece.end);
            }
        }
        survey.entrances.sort_unstable();
        survey.entrances.dedup();
        survey.sites.sort_by_key(Instruction::ip);
        survey.sites.dedup_by_key(|site| site.ip());
        survey
    }

    fn scan(&mut self, binary: &Binary, range: Range<u64>, is_known_code: bool) {
        // What the entry point calls never returns, and would only stand above `main` in every path.
        let has_sites = is_known_code && !range.contains(&binary.entry_point());
        let (mut tables, mut has_computed_jump) = (Vec::new(), false);
        for instruction in decode(binary, range.clone()) {
            let flow = instruction.flow_control();
            let is_outward = |target: &u64| flow == FlowControl::Call || !range.contains(target);
            self.entrances.extend(branch_target(&instruction).filter(is_outward));
            let address = constant_address(&instruction);
            match address
                .filter(|slot| instruction.is_ip_rel_memory_operand() && self.imports.contains_key(slot))
            {
                Some(_) if has_sites && is_site(&instruction) => self.sites.push(instruction),
                Some(slot) => _ = self.loaded_slots.insert(slot),
                None => {
                    has_computed_jump |= flow == FlowControl::IndirectBranch;
                    tables.extend(address);
                    let is_pointer =
                        instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand();
                    self.entrances.extend(address.filter(|_| is_pointer));
                }
            }
        }
        if has_computed_jump {
            let is_patched = |target: &u64| target.wrapping_sub(range.start) < PATCH_BYTES;
            let targets = tables.into_iter().flat_map(|table| table_targets(binary, table).chain([table]));
            self.entrances.extend(targets.filter(is_patched));
        }
    }

    pub(crate) fn has_entrance(&self, range: Range<u64>) -> bool {
        self.entrances
            .get(self.entrances.partition_point(|address| *address < range.start))
            .is_some_and(|address| range.contains(address))
    }

    /// Whether the stack there is as a call leaves it. It is not in the entry point, or in a part of a function.
    pub fn starts_like_a_function(&self, address: u64) -> bool {
        let slots = self.frames.return_slots(address);
        slots
            .iter()
            .rev()
            .find(|(start, _)| *start <= address)
            .is_none_or(|(_, slot)| *slot == ReturnSlot::At(STACK_POINTER, 0))
    }

    /// The instructions that a patch at the start of a function would replace, or why there must be none.
    pub fn displace(&self, binary: &Binary, function: Range<u64>) -> Result<Displaced, &'static str> {
        displace::displace(self, binary, function)
    }
}

/// The addresses that a binary calls, jumps to, takes or stores, in any order and with repeats.
pub fn references(binary: &Binary) -> impl Iterator<Item = u64> {
    let instructions = binary.code_sections().flat_map(|section| decode(binary, section));
    let named =
        instructions.filter_map(|instruction| branch_target(&instruction).or(constant_address(&instruction)));
    named.chain(binary.own_pointers())
}

fn is_site(instruction: &Instruction) -> bool {
    instruction.is_jmp_near_indirect()
        || instruction.is_call_near_indirect() && instruction.len() == CALL_SITE_BYTES
}

/// The address that an instruction may hold, whether relative or, in code that cannot move, absolute.
fn constant_address(instruction: &Instruction) -> Option<u64> {
    let is_absolute = instruction.memory_base() == Register::None && has_memory_operand(instruction);
    match instruction.op1_kind() {
        _ if instruction.is_ip_rel_memory_operand() || is_absolute => {
            Some(instruction.memory_displacement64())
        }
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
            if instruction.mnemonic() == Mnemonic::Mov =>
        {
            Some(instruction.immediate(1))
        }
        _ => None,
    }
}

/// Where a jump table at that address would lead, if it held offsets from itself, and if it held addresses.
fn table_targets(binary: &Binary, table: u64) -> impl Iterator<Item = u64> {
    let bytes = binary.bytes_from(table).unwrap_or_default();
    let code =
        binary.code_sections().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
    let is_code = move |target: &u64| (code.start..code.end).contains(target);
    let offsets = bytes
        .as_chunks()
        .0
        .iter()
        .map(move |entry| table.wrapping_add_signed(i32::from_le_bytes(*entry).into()));
    let addresses = bytes.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
    offsets
        .take(MOST_TABLE_ENTRIES)
        .take_while(is_code)
        .chain(addresses.take(MOST_TABLE_ENTRIES).take_while(is_code))
}
