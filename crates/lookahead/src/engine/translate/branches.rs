//! Jumps, calls and returns. Each goes straight to its target's translation once there is one.

use iced_x86::{ConditionCode, Instruction, OpKind, Register};

use super::{Detour, Translator};
use crate::engine::asm::*;
use crate::engine::exit::Exit;
use crate::engine::layout::*;

impl Translator<'_> {
    pub(super) fn jump_or_call(&mut self, instruction: &Instruction, is_call: bool) -> Option<()> {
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

    pub(super) fn conditional_jump(&mut self, instruction: &Instruction) -> Option<()> {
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

    pub(super) fn jump_to(&mut self, target: u64) {
        let jump = self.asm.jump();
        self.link(jump, target);
    }

    fn link(&mut self, jump: JumpField, target: u64) {
        match (self.source.translated)(target) {
            Some(code) => self.asm.aim(jump, code),
            None => self.detours.push(Detour { jump, undo: None, exit: Exit::Link { target, jump } }),
        }
    }

    pub(super) fn jump_to_register(&mut self, target: Gpr) -> Option<()> {
        self.borrow_flags();
        let (set, code) = (self.borrow()?, self.borrow()?);
        let asm = &mut self.asm;
        asm.op(STORE, target, fixed(BRANCH_TARGET));
        // Translations that record values are in the same table, under the inverse of their addresses.
        let invert = |asm: &mut Assembler| self.source.records_values.then(|| asm.invert(target));
        invert(asm);
        asm.multiply_32(set, target, JUMP_HASH);
        asm.with_constant(SHIFT_RIGHT, set, 32 - JUMP_SET_BITS);
        asm.with_constant(SHIFT_LEFT, set, JUMP_SET_BYTES.ilog2());
        asm.op(LOAD, code, fixed(JUMP_MISS));
        for way in [JUMPS + 16, JUMPS] {
            asm.op(CMP, target, at(set, way as i32));
            asm.op(LOAD_IF_EQUAL, code, at(set, way as i32 + 8));
        }
        invert(asm);
        asm.op(STORE, code, fixed(NEXT_CODE));
        self.finish()?;
        self.asm.jump_through(fixed(NEXT_CODE));
        Some(())
    }
}
