//! Turns a block of guest instructions into host code that also records its addresses.
//!
//! The guest's instructions run natively on the guest's registers. Only addresses change: each goes through
//! a software TLB to a copied page, so the guest can reach nothing else, and a missing page costs no signal.

use iced_x86::{ConditionCode, Encoder, Instruction, Mnemonic, OpKind, Register};

use super::asm::*;
use super::decode::{Class, Decoded, flags_live, touches_flags};
use super::exit::{self, Exit};
use super::layout::*;
use super::scratch::{ALL, EXTENDED, Scratch, spill_slot};
use super::search::Watch;
use super::{gather, strings};
use crate::trace::{AccessKind, AccessSite, Block};

pub struct Source<'a> {
    /// The index that the block's records carry.
    pub index: u32,
    pub instructions: &'a [Decoded],
    pub bytes: &'a [u8],
    /// The gates of the one or two pages that the block lies on.
    pub gates: &'a [u32],
    pub probes: &'a [Watch],
    /// The translation of a guest address, if there is one already.
    pub translated: &'a dyn Fn(u64) -> Option<u32>,
}

pub struct Translation {
    pub asm: Assembler,
    pub entry: u32,
    pub block: Block,
}

/// Translates to code for `origin`, or names the first instruction that cannot be translated.
pub fn translate(source: &Source, origin: u32, exits: &mut Vec<Exit>) -> Result<Translation, usize> {
    let instructions = source.instructions.iter().map(|decoded| decoded.instruction).collect();
    let mut translator = Translator {
        source,
        exits,
        asm: Assembler::new(origin),
        scratch: Scratch::default(),
        block: Block { instructions, ..Block::default() },
        flags_live: flags_live(source.instructions),
        current: 0,
        detours: Vec::new(),
    };
    let entry = translator.gate();
    translator.body().ok_or(translator.current)?;
    translator.emit_detours();
    Ok(Translation { asm: translator.asm, entry, block: translator.block })
}

/// A rarely taken jump to an exit, whose code goes after the block's.
struct Detour {
    jump: JumpField,
    /// An address register, and the TLB tag that has to be added back to it.
    undo: Option<(Gpr, Mem)>,
    exit: Exit,
}

/// Methods return `None` for an instruction that cannot be translated.
struct Translator<'a> {
    source: &'a Source<'a>,
    exits: &'a mut Vec<Exit>,
    asm: Assembler,
    scratch: Scratch,
    block: Block,
    flags_live: Vec<bool>,
    current: usize,
    detours: Vec<Detour>,
}

fn number(register: Register) -> Option<Gpr> {
    register.is_gpr().then(|| register.full_register().number() as Gpr)
}

impl Translator<'_> {
    /// Takes the block's fuel and checks its gates without touching the flags. Returns the entry point.
    fn gate(&mut self) -> u32 {
        let asm = &mut self.asm;
        let refused = asm.here();
        asm.op(LOAD, RCX, fixed(spill_slot(RCX)));
        exit::emit(asm, self.exits, Exit::Gate { block: self.source.index });
        let entry = asm.here();
        self.scratch.borrow_exactly(asm, RCX);
        asm.op(LOAD, RCX, fixed(FUEL));
        asm.op(LEA, RCX, at(RCX, -(self.source.instructions.len() as i32)));
        asm.op(STORE, RCX, fixed(FUEL));
        asm.raw(&[0x48, 0x0f, 0xc9, 0x0f, 0xb6, 0xc9]); // bswap rcx; movzx ecx, cl
        for &gate in self.source.gates {
            asm.op(LOAD_BYTE, RCX, at(RCX, gate as i32));
        }
        asm.raw(&[0xe3, refused.wrapping_sub(asm.here() + 2) as u8]); // jrcxz
        entry
    }

    fn body(&mut self) -> Option<()> {
        let instructions = self.source.instructions;
        let wanted_from = |start: usize| instructions[start..].iter().fold(0, |mask, d| mask | d.registers);
        self.scratch.prepare(&mut self.asm, 0, wanted_from(0));
        let index = self.borrow()?;
        let cursor = self.scratch.cursor(&mut self.asm)?;
        self.asm.set(index, self.source.index.into());
        self.asm.op(STORE_STREAMING, index, at(cursor, 0));
        for (position, decoded) in instructions.iter().enumerate() {
            self.current = position;
            self.probes(decoded.instruction.ip());
            self.scratch.prepare(&mut self.asm, decoded.registers, wanted_from(position + 1));
            self.instruction(decoded)?;
        }
        let last = instructions.last()?;
        if !last.class.ends_block() {
            self.finish()?;
            self.jump_to(last.instruction.next_ip());
        }
        Some(())
    }

    fn probes(&mut self, address: u64) {
        for (probe, watch) in self.source.probes.iter().enumerate().filter(|(_, watch)| watch.rip == address)
        {
            self.borrow_flags();
            self.scratch.give_back(&mut self.asm, ALL);
            let mut differences = Vec::new();
            if let Some((address, value)) = watch.word {
                self.asm.compare_32(fixed(address), value);
                differences.push(self.asm.jump_if(IF_NOT_EQUAL));
            }
            for register in 0..16 {
                self.asm.op(
                    CMP,
                    register,
                    fixed(PROBES + probe as u32 * PROBE_BYTES + u32::from(register) * 8),
                );
                differences.push(self.asm.jump_if(IF_NOT_EQUAL));
            }
            let jump = self.asm.jump();
            let resume = self.asm.here();
            differences.into_iter().for_each(|difference| self.asm.aim(difference, resume));
            let unexecuted = (self.source.instructions.len() - self.current) as u8;
            let exit = Exit::Probe { probe: probe as u8, unexecuted, resume };
            self.detours.push(Detour { jump, undo: None, exit });
        }
    }

    fn instruction(&mut self, Decoded { instruction, class, .. }: &Decoded) -> Option<()> {
        match *class {
            Class::Hint => {}
            Class::Verbatim => {
                self.flags_for(instruction);
                let offset = (instruction.ip() - self.block.address()) as usize;
                self.asm.raw(self.source.bytes.get(offset..offset + instruction.len())?);
            }
            Class::AddressConstant => {
                let unused_bits = 64 - 8 * instruction.op0_register().size();
                let value = instruction.ip_rel_memory_address() & u64::MAX >> unused_bits;
                self.asm.set(number(instruction.op0_register())?, value);
            }
            Class::Memory { size, kind } => self.with_memory_operand(instruction, size, kind)?,
            Class::Push => {
                let value = self.operand_value(instruction)?;
                self.push(value)?;
            }
            Class::Pop if instruction.op0_kind() == OpKind::Register => {
                self.pop(number(instruction.op0_register())?, 8)?;
            }
            Class::Pop => {
                let value = self.borrow()?;
                self.pop(value, 8)?;
                let address = self.operand_address(instruction, 0)?;
                self.access(address, 8, AccessKind::Store)?;
                self.asm.op(STORE, value, at(address, 0));
            }
            Class::Leave => {
                self.asm.copy(RSP, RBP);
                self.pop(RBP, 8)?;
            }
            Class::Jump | Class::Call => self.jump_or_call(instruction, *class == Class::Call)?,
            Class::ConditionalJump => self.conditional_jump(instruction)?,
            Class::Return => {
                let target = self.borrow()?;
                self.pop(target, instruction.stack_pointer_increment())?;
                self.jump_to_register(target)?;
            }
            Class::SystemCall => {
                self.finish()?;
                exit::emit(&mut self.asm, self.exits, Exit::SystemCall { address: instruction.ip() });
            }
            Class::Emulated => {
                self.block.is_string = instruction.is_string_instruction();
                self.block.sites = if self.block.is_string {
                    strings::sites(instruction)
                } else {
                    gather::sites(instruction)?
                };
                self.give_everything_back();
                exit::emit(&mut self.asm, self.exits, Exit::Emulate { block: self.source.index });
            }
            Class::Unsupported => return None,
        }
        Some(())
    }

    fn borrow(&mut self) -> Option<Gpr> {
        self.scratch.borrow(&mut self.asm, 0)
    }

    fn borrow_flags(&mut self) {
        self.scratch.borrow_flags(&mut self.asm, self.flags_live[self.current]);
    }

    fn flags_for(&mut self, instruction: &Instruction) {
        if touches_flags(instruction) {
            self.scratch.give_back_flags(&mut self.asm, self.flags_live[self.current]);
        }
    }

    /// Computes the memory operand's guest address into a borrowed register outside `unfit`.
    fn operand_address(&mut self, instruction: &Instruction, unfit: u16) -> Option<Gpr> {
        let address = self.scratch.borrow(&mut self.asm, unfit)?;
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        if number(base).or(number(index)).is_none() {
            self.asm.set(address, instruction.memory_displacement64());
        } else {
            let scale = instruction.memory_index_scale().ilog2() as u8;
            let mem = Mem {
                base: number(base),
                index: number(index).map(|index| (index, scale)),
                displacement: instruction.memory_displacement32() as i32,
            };
            self.asm.op(if base.is_gpr32() || index.is_gpr32() { LEA_32 } else { LEA }, address, mem);
        }
        self.borrow_flags();
        match instruction.segment_prefix() {
            Register::FS => self.asm.op(ADD, address, fixed(FS_BASE)),
            Register::GS => self.asm.op(ADD, address, fixed(GS_BASE)),
            _ => {}
        }
        Some(address)
    }

    /// Records the guest address in `address`, and replaces it with the address of its copy.
    fn access(&mut self, address: Gpr, size: u16, kind: AccessKind) -> Option<()> {
        self.borrow_flags();
        let cursor = self.scratch.cursor(&mut self.asm)?;
        let entry = self.borrow()?;
        let masked = is_masked(&self.block.instructions[self.current]);
        let asm = &mut self.asm;
        asm.op(STORE_STREAMING, address, at(cursor, 8 * self.block.record_words() as i32));
        self.block.sites.push(AccessSite { instruction: self.current as u8, size, kind });

        asm.copy(entry, address);
        asm.with_constant(SHIFT_RIGHT, entry, PAGE.ilog2() - TLB_ENTRY_BYTES.ilog2());
        asm.with_constant(AND_CONSTANT, entry, (TLB_ENTRIES - 1) * TLB_ENTRY_BYTES);
        let tag = at(entry, (TLB + if kind.writes() { TLB_WRITE_TAG } else { TLB_READ_TAG }) as i32);
        // One comparison catches both another page's entry and an access that runs over the page's end.
        asm.op(SUB, address, tag);
        asm.with_constant(CMP_CONSTANT, address, (PAGE as u32).checked_sub(size.into())?);
        let jump = asm.jump_if(IF_ABOVE);
        asm.op(ADD, address, at(entry, (TLB + TLB_COPY) as i32));
        let exit =
            Exit::Access { register: address, size, writes: kind.writes(), masked, resume: asm.here() };
        self.detours.push(Detour { jump, undo: Some((address, tag)), exit });
        self.scratch.unpin(entry);
        Some(())
    }

    fn with_memory_operand(&mut self, instruction: &Instruction, size: u16, kind: AccessKind) -> Option<()> {
        let high_byte = |operand| (Register::AH..=Register::BH).contains(&instruction.op_register(operand));
        let unfit = if (0..instruction.op_count()).any(high_byte) { EXTENDED } else { 0 };
        let address = self.operand_address(instruction, unfit)?;
        let mut rewritten = *instruction;
        if is_bit_string_test(instruction) {
            rewritten.set_op1_register(self.split_bit_offset(address, instruction.op1_register())?);
        }
        self.access(address, size, kind)?;
        self.flags_for(instruction);
        rewritten.set_memory_base(Register::RAX + u32::from(address));
        rewritten.set_memory_index(Register::None);
        rewritten.set_memory_index_scale(1);
        rewritten.set_memory_displacement64(0);
        rewritten.set_memory_displ_size(0);
        rewritten.set_segment_prefix(Register::None);
        let mut encoder = Encoder::new(64);
        encoder.encode(&rewritten, 0).ok()?;
        self.asm.raw(&encoder.take_buffer());
        Some(())
    }

    /// A bit offset in a register can reach far beyond the operand. Moves its whole words into `address`,
    /// and returns a register with the rest.
    fn split_bit_offset(&mut self, address: Gpr, offset: Register) -> Option<Register> {
        let (part, bytes, source) = (self.borrow()?, offset.size(), number(offset)?);
        self.asm.sign_extend(part, source, bytes);
        self.asm.with_constant(SHIFT_RIGHT_SIGNED, part, (8 * bytes).ilog2());
        let words = Mem { index: Some((part, bytes.ilog2() as u8)), ..at(address, 0) };
        self.asm.op(LEA, address, words);
        self.asm.copy(part, source);
        self.asm.with_constant(AND_CONSTANT, part, 8 * bytes as u32 - 1);
        Some(offset.base() + u32::from(part))
    }

    /// A register that holds the instruction's one 64-bit operand.
    fn operand_value(&mut self, instruction: &Instruction) -> Option<Gpr> {
        match instruction.op0_kind() {
            OpKind::Register => number(instruction.op0_register()),
            OpKind::Memory => {
                let address = self.operand_address(instruction, 0)?;
                self.access(address, 8, AccessKind::Load)?;
                self.asm.op(LOAD, address, at(address, 0));
                Some(address)
            }
            _ => self.constant(instruction.try_immediate(0).ok()?),
        }
    }

    fn constant(&mut self, value: u64) -> Option<Gpr> {
        let register = self.borrow()?;
        self.asm.set(register, value);
        Some(register)
    }

    fn push(&mut self, value: Gpr) -> Option<()> {
        let address = self.borrow()?;
        self.asm.op(LEA, address, at(RSP, -8));
        self.access(address, 8, AccessKind::Store)?;
        self.asm.op(STORE, value, at(address, 0));
        self.asm.op(LEA, RSP, at(RSP, -8));
        Some(())
    }

    fn pop(&mut self, into: Gpr, stack_bytes: i32) -> Option<()> {
        let address = self.borrow()?;
        self.asm.copy(address, RSP);
        self.access(address, 8, AccessKind::Load)?;
        self.asm.op(LEA, RSP, at(RSP, stack_bytes));
        self.asm.op(LOAD, into, at(address, 0));
        self.scratch.unpin(address);
        Some(())
    }

    fn jump_or_call(&mut self, instruction: &Instruction, is_call: bool) -> Option<()> {
        let target = match instruction.op0_kind() {
            OpKind::NearBranch64 => None,
            OpKind::Register if instruction.op0_register() == Register::RSP => return None,
            _ => Some(self.operand_value(instruction)?),
        };
        if is_call {
            let return_address = self.constant(instruction.next_ip())?;
            self.push(return_address)?;
            self.scratch.unpin(return_address);
        }
        if let Some(target) = target {
            return self.jump_to_register(target);
        }
        self.finish()?;
        self.jump_to(instruction.near_branch64());
        Some(())
    }

    fn conditional_jump(&mut self, instruction: &Instruction) -> Option<()> {
        self.finish()?;
        if instruction.is_jcc_short_or_near() {
            let jump = self.asm.jump_if(instruction.condition_code() as u8 - ConditionCode::o as u8);
            self.link(jump, instruction.near_branch64());
            self.jump_to(instruction.next_ip());
        } else {
            // `loop` and `jrcxz` only have a short form, which here hops over the jump for "not taken".
            let offset = (instruction.ip() - self.block.address()) as usize;
            self.asm.raw(self.source.bytes.get(offset..offset + instruction.len() - 1)?);
            self.asm.raw(&[5]);
            self.jump_to(instruction.next_ip());
            self.jump_to(instruction.near_branch64());
        }
        Some(())
    }

    fn jump_to(&mut self, target: u64) {
        let jump = self.asm.jump();
        self.link(jump, target);
    }

    fn link(&mut self, jump: JumpField, target: u64) {
        match (self.source.translated)(target) {
            Some(code) => self.asm.aim(jump, code),
            None => self.detours.push(Detour { jump, undo: None, exit: Exit::Link { target, jump } }),
        }
    }

    fn jump_to_register(&mut self, target: Gpr) -> Option<()> {
        self.borrow_flags();
        let (set, code) = (self.borrow()?, self.borrow()?);
        let asm = &mut self.asm;
        asm.op(STORE, target, fixed(BRANCH_TARGET));
        asm.multiply_32(set, target, JUMP_HASH);
        asm.with_constant(SHIFT_RIGHT, set, 32 - JUMP_SET_BITS);
        asm.with_constant(SHIFT_LEFT, set, JUMP_SET_BYTES.ilog2());
        asm.op(LOAD, code, fixed(JUMP_MISS));
        for way in [JUMPS + 16, JUMPS] {
            asm.op(CMP, target, at(set, way as i32));
            asm.op(LOAD_IF_EQUAL, code, at(set, way as i32 + 8));
        }
        asm.op(STORE, code, fixed(NEXT_CODE));
        self.finish()?;
        self.asm.jump_through(fixed(NEXT_CODE));
        Some(())
    }

    /// Completes the block's record, and puts all of the guest's state back in the host's registers.
    fn finish(&mut self) -> Option<()> {
        let cursor = self.scratch.cursor(&mut self.asm)?;
        self.asm.op(LEA, cursor, at(cursor, 8 * self.block.record_words() as i32));
        self.asm.op(STORE, cursor, fixed(CURSOR));
        self.give_everything_back();
        Some(())
    }

    fn give_everything_back(&mut self) {
        self.scratch.give_back_flags(&mut self.asm, true);
        self.scratch.give_back(&mut self.asm, ALL);
    }

    fn emit_detours(&mut self) {
        for Detour { jump, undo, exit } in self.detours.drain(..) {
            self.asm.aim(jump, self.asm.here());
            if let Some((address, tag)) = undo {
                self.asm.op(ADD, address, tag);
            }
            exit::emit(&mut self.asm, self.exits, exit);
        }
    }
}

/// Whether a mask may switch off part of the access, which then need not be mapped.
fn is_masked(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    instruction.op_mask() != Register::None
        || matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
}

fn is_bit_string_test(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Bt | Bts | Btr | Btc) && instruction.op1_kind() == OpKind::Register
}
