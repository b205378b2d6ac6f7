//! Writes the code that patched functions jump to. All addresses are the binary's own.
//!
//! ```text
//! lea  -128(%rsp), %rsp    step over the red zone
//! push $word
//! call *enter_hook         which replaces the word with the address of a thunk, or of the next line but one
//! jmp  *(%rsp)
//! lea  136(%rsp), %rsp
//! …                        the displaced instructions, which a thunk calls
//! jmp  back
//! ```

use iced_x86::{ConditionCode, Decoder, DecoderOptions, Instruction};
use rustc_hash::FxHashMap;
use whyslow_isa::x86::{branch_target, flow};
use whyslow_symbols::Binary;

use crate::{Displaced, PATCH_BYTES};

const JUMP: u8 = 0xe9;
const TRAP: u8 = 0xcc;

/// What a stub tells the runtime.
#[derive(Clone, Copy, Debug)]
pub enum Probe {
    /// With the function's number.
    Timed(u32),
    Untimed(u32),
    /// The loader has changed the list of modules.
    Loader,
}

impl Probe {
    fn word(self) -> u32 {
        match self {
            Self::Timed(function) => function,
            Self::Untimed(function) => function | 1 << 30,
            Self::Loader => 1 << 29,
        }
    }
}

pub struct Stubs<'a> {
    binary: &'a Binary,
    start: u64,
    pub(crate) code: Vec<u8>,
    /// The bytes to write over the binary's, and where.
    pub(crate) patches: Vec<(u64, Vec<u8>)>,
    by_slot: FxHashMap<u64, u64>,
}

fn distance(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}

impl<'a> Stubs<'a> {
    /// Their size does not depend on `start`. `enter_hook` is a process address.
    pub(crate) fn new(binary: &'a Binary, start: u64, enter_hook: u64) -> Self {
        Self {
            binary,
            start,
            code: enter_hook.to_le_bytes().into(),
            patches: Vec::new(),
            by_slot: FxHashMap::default(),
        }
    }

    fn here(&self) -> u64 {
        self.start.wrapping_add(self.code.len() as u64)
    }

    /// An instruction that ends in the distance to `target`.
    fn relative(&mut self, opcode: &[u8], target: u64) {
        self.code.extend(opcode);
        self.code.extend(distance(self.here().wrapping_add(4), target));
    }

    fn begin(&mut self, probe: Probe) -> u64 {
        self.code.resize(self.code.len().next_multiple_of(16), TRAP);
        let stub = self.here();
        self.code.extend([0x48, 0x8d, 0x64, 0x24, 0x80, 0x68]);
        self.code.extend(probe.word().to_le_bytes());
        self.relative(&[0xff, 0x15], self.start);
        self.code.extend([0xff, 0x24, 0x24, 0x48, 0x8d, 0xa4, 0x24, 136, 0, 0, 0]);
        stub
    }

    fn patch(&mut self, address: u64, opcode: &[u8], target: u64) {
        self.patches.push((address, [opcode, &distance(address + opcode.len() as u64 + 4, target)].concat()));
    }

    /// For the calls through a slot of the linker's table, which stays as it is. Imports come before all else.
    pub fn add_import(&mut self, slot: u64, probe: Probe) {
        let stub = self.begin(probe);
        self.relative(&[0xff, 0x25], slot);
        self.by_slot.insert(slot, stub);
    }

    fn import_stub(&self, instruction: &Instruction) -> Option<u64> {
        let is_transfer = instruction.is_call_near_indirect() || instruction.is_jmp_near_indirect();
        self.by_slot
            .get(&instruction.ip_rel_memory_address())
            .copied()
            .filter(|_| is_transfer && instruction.is_ip_rel_memory_operand())
    }

    /// Sends one of a survey's sites to its import's stub, if that has one. It must not be among displaced instructions.
    pub fn redirect(&mut self, site: &Instruction) {
        // The prefix does nothing, and keeps the return address as it was.
        let opcode: &[u8] = if site.is_call_near_indirect() { &[0x67, 0xe8] } else { &[JUMP] };
        if let Some(stub) = self.import_stub(site) {
            self.patch(site.ip(), opcode, stub);
        }
    }

    pub fn add_function(&mut self, displaced: &Displaced, probe: Probe) {
        let (stub, range) = (self.begin(probe), displaced.range());
        // The first pass finds where each instruction goes, for the branches among them.
        let (length, mut moved) = (self.code.len(), FxHashMap::default());
        for _ in 0..2 {
            self.code.truncate(length);
            for instruction in &displaced.0 {
                moved.insert(instruction.ip(), self.here());
                let is_inner = |target: &u64| *target != range.start && !instruction.is_call_near();
                let inner_target = branch_target(instruction)
                    .filter(is_inner)
                    .and_then(|target| moved.get(&target).copied());
                self.relocate(instruction, inner_target.or(branch_target(instruction)));
            }
        }
        if displaced.0.last().is_some_and(|last| flow(last).falls_through())
            && range.end >= range.start + PATCH_BYTES
        {
            self.relative(&[JUMP], range.end);
        }
        self.patch(range.start, &[JUMP], stub);
    }

    fn relocate(&mut self, instruction: &Instruction, target: Option<u64>) {
        let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
        if is_call {
            // The callee must return into the function itself, where unwinders know their way:
            // push %rax; push %rax; lea next(%rip), %rax; mov %rax, 8(%rsp); pop %rax.
            self.relative(&[0x50, 0x50, 0x48, 0x8d, 0x05], instruction.next_ip());
            self.code.extend([0x48, 0x89, 0x44, 0x24, 0x08, 0x58]);
        }
        match target.or(self.import_stub(instruction)) {
            Some(target) if instruction.is_jcc_short_or_near() => self.relative(
                &[0x0f, 0x80 + (instruction.condition_code() as u8 - ConditionCode::o as u8)],
                target,
            ),
            Some(target) => self.relative(&[JUMP], target),
            None => self.copy(instruction, is_call),
        }
    }

    fn copy(&mut self, instruction: &Instruction, turns_into_jump: bool) {
        let mut bytes =
            self.binary.bytes(instruction.ip()..instruction.next_ip()).unwrap_or_default().to_vec();
        if instruction.is_ip_rel_memory_operand() {
            let mut decoder = Decoder::new(64, &bytes, DecoderOptions::NONE);
            let decoded = decoder.decode();
            let offset = decoder.get_constant_offsets(&decoded).displacement_offset();
            let end = self.here().wrapping_add(bytes.len() as u64);
            bytes[offset..offset + 4].copy_from_slice(&distance(end, instruction.ip_rel_memory_address()));
        }
        // An indirect call is `ff /2`, and the same jump `ff /4`.
        if let Some(opcode) = bytes.iter().position(|byte| *byte == 0xff).filter(|_| turns_into_jump) {
            bytes[opcode + 1] ^= (2 ^ 4) << 3;
        }
        self.code.extend(bytes);
    }
}
