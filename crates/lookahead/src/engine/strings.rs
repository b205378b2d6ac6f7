//! String instructions. They walk over pages whose copies are not neighbours, so the parent runs them.

use std::time::Instant;

use iced_x86::{Instruction, OpKind};
use whyslow_isa::trace::{AccessKind, AccessSite};

use super::asm::{RAX, RCX, RDI, RSI};
use super::guest::Guest;
use super::layout::{PAGE, RFLAGS};
use crate::End;

const DIRECTION_FLAG: u64 = 1 << 10;
const STATUS_FLAGS: u64 = 0x8d5;
const ROUNDS_PER_CLOCK_READ: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Move,
    Store,
    Load,
    Compare,
    Scan,
}

impl Operation {
    fn of(instruction: &Instruction) -> Self {
        match (instruction.op0_kind(), instruction.op1_kind()) {
            (OpKind::MemoryESRDI, OpKind::MemorySegRSI) => Operation::Move,
            (OpKind::MemoryESRDI, _) => Operation::Store,
            (OpKind::MemorySegRSI, _) => Operation::Compare,
            (_, OpKind::MemorySegRSI) => Operation::Load,
            _ => Operation::Scan,
        }
    }

    /// Its pointer registers, and what it does through each.
    fn pointers(self) -> &'static [(u8, AccessKind)] {
        match self {
            Operation::Move => &[(RSI, AccessKind::Load), (RDI, AccessKind::Store)],
            Operation::Store => &[(RDI, AccessKind::Store)],
            Operation::Load => &[(RSI, AccessKind::Load)],
            Operation::Compare => &[(RSI, AccessKind::Load), (RDI, AccessKind::Load)],
            Operation::Scan => &[(RDI, AccessKind::Load)],
        }
    }
}

pub fn sites(instruction: &Instruction) -> Vec<AccessSite> {
    let size = instruction.memory_size().size() as u16;
    let pointers = Operation::of(instruction).pointers();
    pointers.iter().map(|&(_, kind)| AccessSite { instruction: 0, size, kind }).collect()
}

/// Runs the instruction, and appends to `record` the lowest address of each site and the element count.
pub fn run(
    guest: &mut Guest,
    instruction: &Instruction,
    deadline: Instant,
    record: &mut Vec<u64>,
) -> Result<(), End> {
    let operation = Operation::of(instruction);
    let size = instruction.memory_size().size() as u64;
    let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
    let backwards = guest.arena.get(RFLAGS) & DIRECTION_FLAG != 0;
    let step = if backwards { size.wrapping_neg() } else { size };
    let before = guest.arena.gprs();
    let wanted = if repeats { before[RCX as usize] } else { 1 };

    let (mut done, mut rounds, mut go_on) = (0, 0u64, true);
    while done < wanted && go_on {
        rounds += 1;
        if rounds.is_multiple_of(ROUNDS_PER_CLOCK_READ) && Instant::now() > deadline {
            return Err(End::TimeLimit);
        }
        let mut elements = if backwards { 0 } else { in_bulk(guest, operation, size, wanted - done)? };
        if elements == 0 {
            let equal = one_element(guest, operation, size as usize)?;
            go_on = equal.is_none_or(|equal| equal == instruction.has_repe_prefix());
            elements = 1;
        }
        for &(pointer, _) in operation.pointers() {
            guest.arena.set_gpr(pointer, guest.arena.gpr(pointer).wrapping_add(step.wrapping_mul(elements)));
        }
        done += elements;
    }
    if repeats {
        guest.arena.set_gpr(RCX, wanted - done);
    }
    let descent = if backwards { done.saturating_sub(1) * size } else { 0 };
    record.extend(operation.pointers().iter().map(|&(r, _)| before[r as usize].wrapping_sub(descent)));
    record.push(done);
    Ok(())
}

/// Moves or stores as many of `wanted` elements as fit before a page ends. Returns how many that was.
fn in_bulk(guest: &mut Guest, operation: Operation, size: u64, wanted: u64) -> Result<u64, End> {
    let (from, to) = (guest.arena.gpr(RSI), guest.arena.gpr(RDI));
    let room = |address: u64| PAGE - address % PAGE;
    let bytes = match operation {
        Operation::Store => room(to),
        // A destination just ahead of the source is read again, which repeats a pattern.
        Operation::Move => room(to).min(room(from)).min(to.wrapping_sub(from)),
        _ => 0,
    };
    let elements = wanted.min(bytes / size);
    if elements > 0 {
        let (length, to) = ((elements * size) as usize, guest.locate(to, true)?);
        if operation == Operation::Move {
            let from = guest.locate(from, false)?;
            guest.arena.copy(from, to, length);
        } else {
            let (value, mask) = (guest.arena.gpr(RAX).to_le_bytes(), size as usize - 1);
            let pattern: [u8; 8] = std::array::from_fn(|index| value[index & mask]);
            let (words, rest) = guest.arena.bytes_mut(to, length).as_chunks_mut();
            words.fill(pattern);
            rest.copy_from_slice(&pattern[..rest.len()]);
        }
    }
    Ok(elements)
}

/// Processes one element. For a comparison, says whether it found equality.
fn one_element(guest: &mut Guest, operation: Operation, size: usize) -> Result<Option<bool>, End> {
    let (rax, rsi, rdi) = (guest.arena.gpr(RAX), guest.arena.gpr(RSI), guest.arena.gpr(RDI));
    let mask = u64::MAX >> (64 - 8 * size);
    let value = match operation {
        Operation::Store | Operation::Scan => rax & mask,
        _ => guest.load(rsi, size)?,
    };
    match operation {
        Operation::Move | Operation::Store => guest.store(rdi, size, value)?,
        Operation::Load => guest.arena.set_gpr(RAX, if size < 4 { rax & !mask | value } else { value }),
        Operation::Compare | Operation::Scan => {
            let other = guest.load(rdi, size)?;
            let flags = guest.arena.get(RFLAGS) & !STATUS_FLAGS | comparison_flags(value, other, size);
            guest.arena.set(RFLAGS, flags);
            return Ok(Some(value == other));
        }
    }
    Ok(None)
}

fn comparison_flags(left: u64, right: u64, size: usize) -> u64 {
    let difference = left.wrapping_sub(right);
    let sign = |value: u64| value >> (8 * size - 1) & 1;
    let carry = u64::from(left < right);
    let parity = u64::from((difference as u8).count_ones().is_multiple_of(2));
    let adjust = (left ^ right ^ difference) >> 4 & 1;
    let overflow = sign((left ^ right) & (left ^ difference));
    carry | parity << 2 | adjust << 4 | u64::from(left == right) << 6 | sign(difference) << 7 | overflow << 11
}

/// Whether a thread with registers `sampled` is partway through the instruction that began with `before`.
pub fn is_partway(before: &[u64; 16], after: &[u64; 16], sampled: &[u64; 16]) -> bool {
    let between = |r: usize| (before[r].min(after[r])..=before[r].max(after[r])).contains(&sampled[r]);
    sampled != before && (0..16).all(between)
}
