//! Finds the functions that look at their own return address, as `dlsym`, `setjmp` and unwinders do.
//!
//! A thunk would give them its own, so their calls are counted and not timed.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use whyslow_symbols::{Binary, FrameTables, ReturnSlot};

use crate::decode;

/// As DWARF numbers them.
pub(crate) const STACK_POINTER: u16 = 7;
const FRAME_POINTER: u16 = 6;

pub fn reads_return_address(binary: &Binary, frames: &FrameTables, function: Range<u64>) -> bool {
    let slots = frames.return_slots(function.start);
    let mut guessed = ReturnSlot::At(STACK_POINTER, 0);
    decode(binary, function).any(|instruction| {
        let known = slots[..slots.partition_point(|(start, _)| *start <= instruction.ip())].last();
        let slot = known.map_or(guessed, |(_, slot)| *slot);
        guessed = slot_after(guessed, &instruction);
        touches(&instruction, slot)
    })
}

fn touches(instruction: &Instruction, slot: ReturnSlot) -> bool {
    let (register, offset) = match slot {
        ReturnSlot::At(STACK_POINTER, 0) if instruction.mnemonic() == Mnemonic::Pop => return true,
        ReturnSlot::At(STACK_POINTER, offset) => (Register::RSP, offset),
        ReturnSlot::At(FRAME_POINTER, offset) => (Register::RBP, offset),
        _ => return false,
    };
    // A locked operation on the top of the stack is a fence, and changes nothing.
    instruction.memory_base() == register
        && instruction.memory_index() == Register::None
        && instruction.memory_displacement64() as i64 == offset
        && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
        && !instruction.has_lock_prefix()
}

/// For code with no unwind table. It follows a prologue, and takes the frame to stay as that leaves it.
fn slot_after(slot: ReturnSlot, instruction: &Instruction) -> ReturnSlot {
    let ReturnSlot::At(STACK_POINTER, offset) = slot else { return slot };
    let has_constant = matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    match (instruction.mnemonic(), instruction.op0_register()) {
        (Mnemonic::Push, _) => ReturnSlot::At(STACK_POINTER, offset + 8),
        (Mnemonic::Sub, Register::RSP) if has_constant => {
            ReturnSlot::At(STACK_POINTER, offset + instruction.immediate(1) as i64)
        }
        (Mnemonic::Mov, Register::RBP) if instruction.op1_register() == Register::RSP => {
            ReturnSlot::At(FRAME_POINTER, offset)
        }
        (_, Register::RSP) if instruction.flow_control() == FlowControl::Next && offset == 0 => {
            ReturnSlot::Elsewhere
        }
        _ => slot,
    }
}
