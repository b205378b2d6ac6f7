//! Turns a block of guest instructions into host code that also records its addresses.
//!
//! The guest's instructions run natively on the guest's registers. Only addresses change: each goes through
//! a software TLB to a copied page, so the guest can reach nothing else, and a missing page costs no signal.

mod branches;
mod memory;
mod values;

use iced_x86::{Instruction, OpKind, Register};
use whyslow_isa::trace::{AccessKind, Block};

use super::asm::*;
use super::decode::{Decoded, Handling, flags_live, touches_flags};
use super::exit::{self, Exit};
use super::layout::*;
use super::scratch::{ALL, Scratch, spill_slot};
use super::search::Watch;
use super::{gather, strings};

pub struct Source<'a> {
    /// The index that the block's records carry.
    pub index: u32,
    pub instructions: &'a [Decoded],
    pub bytes: &'a [u8],
    /// The gates of the one or two pages that the block lies on.
    pub gates: &'a [u32],
    pub probes: &'a [Watch],
    pub records_values: bool,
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
    let (values, origins) =
        if source.records_values { values::plan(source.instructions) } else { Default::default() };
    let mut translator = Translator {
        source,
        exits,
        asm: Assembler::new(origin),
        scratch: Scratch::default(),
        block: Block { instructions, values, ..Block::default() },
        origins,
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
    /// Where each of the block's values is to be had.
    origins: Vec<values::Origin>,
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
        self.asm.op(self.recording_store(), index, at(cursor, 0));
        for (position, decoded) in instructions.iter().enumerate() {
            self.current = position;
            self.probes(decoded.instruction.ip());
            self.scratch.prepare(&mut self.asm, decoded.registers, wanted_from(position + 1));
            self.record_registers(&decoded.instruction)?;
            self.instruction(decoded)?;
        }
        let last = instructions.last()?;
        if !last.handling.ends_block() {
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

    fn instruction(&mut self, Decoded { instruction, handling, .. }: &Decoded) -> Option<()> {
        match *handling {
            Handling::Hint => {}
            Handling::Verbatim => {
                self.flags_for(instruction);
                let offset = (instruction.ip() - self.block.address()) as usize;
                self.asm.raw(self.source.bytes.get(offset..offset + instruction.len())?);
            }
            Handling::AddressConstant => {
                let unused_bits = 64 - 8 * instruction.op0_register().size();
                let value = instruction.ip_rel_memory_address() & u64::MAX >> unused_bits;
                self.asm.set(number(instruction.op0_register())?, value);
            }
            Handling::Memory { size, kind } => self.with_memory_operand(instruction, size, kind)?,
            Handling::Push => {
                let value = self.operand_value(instruction)?;
                self.push(value)?;
            }
            Handling::Pop if instruction.op0_kind() == OpKind::Register => {
                self.pop(number(instruction.op0_register())?, 8)?;
            }
            Handling::Pop => {
                let value = self.borrow()?;
                self.pop(value, 8)?;
                let address = self.operand_address(instruction, 0)?;
                self.access(address, 8, AccessKind::Store)?;
                self.asm.op(STORE, value, at(address, 0));
            }
            Handling::Leave => {
                self.asm.copy(RSP, RBP);
                self.pop(RBP, 8)?;
            }
            Handling::Jump | Handling::Call => self.jump_or_call(instruction, *handling == Handling::Call)?,
            Handling::ConditionalJump => self.conditional_jump(instruction)?,
            Handling::Return => {
                let target = self.borrow()?;
                self.pop(target, instruction.stack_pointer_increment())?;
                self.jump_to_register(target)?;
            }
            Handling::SystemCall => {
                self.finish()?;
                exit::emit(&mut self.asm, self.exits, Exit::SystemCall { address: instruction.ip() });
            }
            Handling::Emulated => {
                self.block.is_string = instruction.is_string_instruction();
                self.block.sites = if self.block.is_string {
                    strings::sites(instruction)
                } else {
                    gather::sites(instruction)?
                };
                self.give_everything_back();
                exit::emit(&mut self.asm, self.exits, Exit::Emulate { block: self.source.index });
            }
            Handling::Unsupported => return None,
        }
        Some(())
    }

    /// A retrace's records are read at once, so those are better kept in the caches.
    fn recording_store(&self) -> Op {
        if self.source.records_values { STORE } else { STORE_STREAMING }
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

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, InstructionInfoFactory};

    use super::*;
    use crate::engine::decode::decode_block;

    fn translated(bytes: &[u8]) -> Translation {
        let instructions = &decode_block(bytes, 0x1000, &mut InstructionInfoFactory::new()).ok().unwrap();
        let source = Source {
            index: 0,
            instructions,
            bytes,
            gates: &[GATES],
            probes: &[],
            records_values: false,
            translated: &|_| None,
        };
        translate(&source, CODE, &mut Vec::new()).unwrap()
    }

    /// The differential test covers these only on a processor that has them.
    #[test]
    fn avx512_keeps_its_masks_and_gets_the_right_sizes() {
        let cases: [(&[u8], u16); 3] = [
            (&[0x62, 0xe1, 0x7f, 0xc9, 0x6f, 0x46, 0x01], 64), // vmovdqu8 zmm16{k1}{z}, [rsi + 64]
            (&[0x62, 0xf1, 0x74, 0x5a, 0x59, 0x44, 0x88, 0x02], 4), // vmulps zmm0{k2}, zmm1, [rax + rcx * 4 + 8]{1to16}
            (&[0x62, 0xf2, 0x7d, 0x49, 0x8b, 0x07], 64),            // vpcompressd [rdi]{k1}, zmm0
        ];
        for (bytes, size) in cases {
            let Translation { asm, block, .. } = translated(bytes);
            let guest = block.instructions[0];
            let host =
                Decoder::new(64, asm.code(), 0).into_iter().find(|host| host.code() == guest.code()).unwrap();
            let decorations =
                |i: Instruction| (i.op_mask(), i.zeroing_masking(), i.is_broadcast(), i.op0_register());
            assert_eq!(decorations(host), decorations(guest));
            assert_eq!(
                (host.memory_displacement64(), host.memory_index(), block.sites[0].size),
                (0, Register::None, size)
            );
        }
        // vpscatterqd [rax + zmm2 * 4]{k1}, ymm1
        let scatter = translated(&[0x62, 0xf2, 0x7d, 0x49, 0xa1, 0x0c, 0x90]).block;
        assert_eq!(
            scatter.sites,
            [whyslow_isa::trace::AccessSite { instruction: 0, size: 4, kind: AccessKind::Store }; 8]
        );
    }
}
