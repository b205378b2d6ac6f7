//! Memory operands and the stack.

use iced_x86::{Encoder, Instruction, Mnemonic, OpKind, Register};
use whyslow_isa::trace::{AccessKind, AccessSite};

use super::{Detour, Translator, number};
use crate::engine::asm::*;
use crate::engine::exit::Exit;
use crate::engine::layout::*;
use crate::engine::scratch::EXTENDED;

impl Translator<'_> {
    /// Computes the memory operand's guest address into a borrowed register outside `unfit`.
    pub(super) fn operand_address(&mut self, instruction: &Instruction, unfit: u16) -> Option<Gpr> {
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
    pub(super) fn access(&mut self, address: Gpr, size: u16, kind: AccessKind) -> Option<()> {
        self.borrow_flags();
        let cursor = self.scratch.cursor(&mut self.asm)?;
        let entry = self.borrow()?;
        let masked = is_masked(&self.block.instructions[self.current]);
        let (store, asm) = (self.recording_store(), &mut self.asm);
        asm.op(store, address, at(cursor, 8 * self.block.record_words() as i32));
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

    pub(super) fn with_memory_operand(
        &mut self,
        instruction: &Instruction,
        size: u16,
        kind: AccessKind,
    ) -> Option<()> {
        let high_byte = |operand| (Register::AH..=Register::BH).contains(&instruction.op_register(operand));
        let unfit = if (0..instruction.op_count()).any(high_byte) { EXTENDED } else { 0 };
        let address = self.operand_address(instruction, unfit)?;
        let mut rewritten = *instruction;
        if is_bit_string_test(instruction) {
            rewritten.set_op1_register(self.split_bit_offset(address, instruction.op1_register())?);
        }
        self.access(address, size, kind)?;
        self.record_memory(address)?;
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
    pub(super) fn operand_value(&mut self, instruction: &Instruction) -> Option<Gpr> {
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

    pub(super) fn constant(&mut self, value: u64) -> Option<Gpr> {
        let register = self.borrow()?;
        self.asm.set(register, value);
        Some(register)
    }

    pub(super) fn push(&mut self, value: Gpr) -> Option<()> {
        let address = self.borrow()?;
        self.asm.op(LEA, address, at(RSP, -8));
        self.access(address, 8, AccessKind::Store)?;
        self.asm.op(STORE, value, at(address, 0));
        self.asm.op(LEA, RSP, at(RSP, -8));
        Some(())
    }

    pub(super) fn pop(&mut self, into: Gpr, stack_bytes: i32) -> Option<()> {
        let address = self.borrow()?;
        self.asm.copy(address, RSP);
        self.access(address, 8, AccessKind::Load)?;
        self.asm.op(LEA, RSP, at(RSP, stack_bytes));
        self.asm.op(LOAD, into, at(address, 0));
        self.scratch.unpin(address);
        Some(())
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
