//! Records what a block's work depends on: the registers that it starts with, and what it loads.
//!
//! Pushes and pops are left out, since they mostly save registers that are the caller's business.

use iced_x86::{
    Code, Encoder, EncodingKind, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, Register,
};
use whyslow_isa::trace::{AccessKind, ValueRole, ValueSite};
use whyslow_isa::x86;

use super::{Translator, number};
use crate::engine::asm::*;
use crate::engine::decode::{Decoded, Handling};
use crate::engine::layout::MOST_VALUES_PER_INSTRUCTION;

const WIDEST_LOAD: u16 = 64;

#[derive(Clone, Copy)]
pub enum Origin {
    Register(Register),
    /// At this offset in the memory operand.
    Memory(u16),
}

/// A register's bit among the general and the vector ones.
fn bit(register: Register) -> Option<u64> {
    let first = if register.is_vector_register() { 16 } else { register.is_gpr().then_some(0)? };
    Some(1 << (first + register.full_register().number()))
}

/// Whether all that it keeps of its first or second operand are the lanes that scalar code has no use for.
fn only_merges(instruction: &Instruction) -> bool {
    let name = x86::mnemonic(instruction).trim_start_matches('v');
    ["cvts", "sqrts", "rounds", "rsqrts", "rcps", "movs"].iter().any(|start| name.starts_with(start))
}

pub fn plan(block: &[Decoded]) -> (Vec<ValueSite>, Vec<Origin>) {
    let (mut factory, mut plan) = (InstructionInfoFactory::new(), (Vec::new(), Vec::new()));
    let mut known = 1 << RSP;
    for (position, Decoded { instruction, handling, .. }) in block.iter().enumerate() {
        let (mut values, site) =
            (Vec::new(), |bytes, role| ValueSite { instruction: position as u8, bytes, role });
        let compares = matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
        let role = if compares { ValueRole::Compared } else { ValueRole::Operand };
        let float_bytes = if x86::mnemonic(instruction).ends_with("ss") { 4 } else { 8 };
        let used = factory.info(instruction).used_registers();
        let accesses = matches!(handling, Handling::Memory { .. });
        if accesses || *handling == Handling::Verbatim {
            let last = instruction.op_register(instruction.op_count().saturating_sub(1));
            for register in used.iter().filter(|used| AccessKind::of(used.access()).reads()) {
                let register = register.register();
                let is_operand = x86::registers(instruction).any(|operand| bit(operand) == bit(register));
                let is_address = accesses
                    && !is_operand
                    && [instruction.memory_base(), instruction.memory_index()].contains(&register);
                let is_merged = register.is_vector_register() && register != last && only_merges(instruction);
                if let Some(bit) = bit(register).filter(|bit| known & bit == 0 && !is_address && !is_merged) {
                    let bytes = match register {
                        _ if register.is_vector_register() => float_bytes,
                        _ if (Register::AH..=Register::BH).contains(&register) => 2,
                        _ => register.size() as u8,
                    };
                    known |= bit;
                    values.push((site(bytes, role), Origin::Register(register)));
                }
            }
        }
        match *handling {
            Handling::Memory { size: size @ ..=WIDEST_LOAD, kind } if kind.reads() => {
                let is_variable = kind.writes() || instruction.memory_base() == Register::RSP;
                let role = if is_variable { role } else { ValueRole::Data };
                let word = |offset: u16| (site((size - offset).min(8) as u8, role), Origin::Memory(offset));
                values.extend((0..size).step_by(8).map(word));
            }
            Handling::Call => {
                values.push((site(8, ValueRole::Exponent), Origin::Register(Register::XMM1)));
            }
            _ => {}
        }
        let written = used.iter().filter(|used| AccessKind::of(used.access()).writes());
        known = written.filter_map(|used| bit(used.register())).fold(known, |all, bit| all | bit);
        values.truncate(MOST_VALUES_PER_INSTRUCTION);
        plan.extend(values);
    }
    plan
}

impl Translator<'_> {
    /// The current instruction's values, each with its offset in the record.
    fn wanted(&self) -> Vec<(i32, Origin)> {
        let all = (1..).zip(self.block.values.iter().zip(&self.origins));
        let here = all.filter(|(_, (site, _))| usize::from(site.instruction) == self.current);
        here.map(|(word, (_, origin))| (8 * word, *origin)).collect()
    }

    pub(super) fn record_registers(&mut self, instruction: &Instruction) -> Option<()> {
        for (offset, origin) in self.wanted() {
            let Origin::Register(register) = origin else { continue };
            let cursor = self.scratch.cursor(&mut self.asm)?;
            if let Some(register) = number(register) {
                self.asm.op(STORE, register, at(cursor, offset));
                continue;
            }
            let code = match instruction.encoding() {
                _ if register.number() >= 16 => Code::EVEX_Vmovq_xmmm64_xmm,
                EncodingKind::Legacy => Code::Movq_xmmm64_xmm,
                _ => Code::VEX_Vmovq_xmmm64_xmm,
            };
            let word = MemoryOperand::with_base_displ(Register::RAX + u32::from(cursor), offset.into());
            let store = Instruction::with2(code, word, Register::XMM0 + register.number() as u32).ok()?;
            let mut encoder = Encoder::new(64);
            encoder.encode(&store, 0).ok()?;
            self.asm.raw(&encoder.take_buffer());
        }
        Some(())
    }

    /// `copy` points to the operand's copy. A word may reach past its end, but not out of the arena.
    pub(super) fn record_memory(&mut self, copy: Gpr) -> Option<()> {
        for (offset, origin) in self.wanted() {
            let Origin::Memory(start) = origin else { continue };
            let (cursor, word) = (self.scratch.cursor(&mut self.asm)?, self.borrow()?);
            self.asm.op(LOAD, word, at(copy, start.into()));
            self.asm.op(STORE, word, at(cursor, offset));
            self.scratch.unpin(word);
        }
        Some(())
    }
}
