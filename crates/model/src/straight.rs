//! Makes up a trace of straight-line code that repeats, for comparing the core with measured throughputs.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use whyslow_isa::trace::{AccessKind, AccessSite, Block};
use whyslow_isa::x86;

/// What every register and every word of memory holds at first, as in BHive's harness.
const POINTER: u64 = 0x1234_5600;
/// The stack pointer is the exception.
const STACK: u64 = POINTER - 0x200;
const CODE: u64 = 0x40_0000;
const BLOCK_INSTRUCTIONS: usize = 64;

/// The blocks and words of a trace of `copies` of `code`, one behind the other.
pub fn unrolled(code: &[u8], copies: usize) -> (Vec<Block>, Vec<u64>) {
    let instructions: Vec<_> = x86::decode(CODE, &code.repeat(copies)).collect();
    let (mut blocks, mut words) = (Vec::new(), Vec::new());
    let (mut factory, mut registers) = (InstructionInfoFactory::new(), [POINTER; 16]);
    registers[Register::RSP.number()] = STACK;
    for instructions in instructions.chunks(BLOCK_INSTRUCTIONS) {
        words.push(blocks.len() as u64);
        let mut block = Block { instructions: instructions.to_vec(), ..Block::default() };
        for (index, instruction) in (0..).zip(instructions) {
            let info = factory.info(instruction);
            for memory in info.used_memory().iter().filter(|memory| memory.access() != OpAccess::NoMemAccess)
            {
                block.sites.push(AccessSite {
                    instruction: index,
                    size: memory.memory_size().size().max(1) as u16,
                    kind: AccessKind::of(memory.access()),
                });
                words.push(
                    memory
                        .virtual_address(0, |register, _, _| Some(value(&registers, register)))
                        .unwrap_or(POINTER),
                );
            }
            let result = result(instruction, &registers);
            for register in x86::written_gprs(info) {
                registers[register.number()] = match instruction.stack_pointer_increment() {
                    step if step != 0 && register == Register::RSP => {
                        value(&registers, register).wrapping_add_signed(step.into())
                    }
                    _ => result,
                };
            }
        }
        blocks.push(block);
    }
    (blocks, words)
}

fn value(registers: &[u64; 16], register: Register) -> u64 {
    if register.is_gpr() { registers[register.full_register().number()] } else { 0 }
}

/// Only what goes into addresses is followed. Anything else gives a value that no other instruction does.
fn result(instruction: &Instruction, registers: &[u64; 16]) -> u64 {
    let operand = |index: u32| match instruction.op_kind(index) {
        OpKind::Register => value(registers, instruction.op_register(index)),
        OpKind::Memory => POINTER,
        _ => instruction.try_immediate(index).unwrap_or(0),
    };
    match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movsxd => operand(1),
        Mnemonic::Pop => POINTER,
        Mnemonic::Add => operand(0).wrapping_add(operand(1)),
        Mnemonic::Sub => operand(0).wrapping_sub(operand(1)),
        Mnemonic::Xor => operand(0) ^ operand(1),
        Mnemonic::Lea => {
            instruction.virtual_address(1, 0, |register, _, _| Some(value(registers, register))).unwrap_or(0)
        }
        _ => instruction.ip().wrapping_mul(0x9e37_79b9) & 0xffff_ffc0,
    }
}
