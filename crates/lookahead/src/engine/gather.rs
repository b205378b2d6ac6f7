//! Gathers and scatters. Each lane may lie on another page, so the parent runs them.

use iced_x86::{Instruction, OpKind, Register};
use whyslow_isa::trace::{AccessKind, AccessSite, NO_ACCESS};

use super::guest::Guest;
use super::layout::{FS_BASE, GS_BASE};
use crate::End;

struct Shape {
    data: Register,
    element_bytes: usize,
    index_bytes: usize,
    lanes: usize,
    kind: AccessKind,
}

impl Shape {
    /// `None` for the prefetching forms, which have no data register.
    fn of(instruction: &Instruction) -> Option<Self> {
        let (data, kind) = match instruction.op0_kind() {
            OpKind::Memory => (instruction.op1_register(), AccessKind::Store),
            _ => (instruction.op0_register(), AccessKind::Load),
        };
        let element_bytes = instruction.memory_size().size();
        let index_bytes = if instruction.is_vsib64() { 8 } else { 4 };
        let lanes =
            data.size().checked_div(element_bytes)?.min(instruction.memory_index().size() / index_bytes);
        data.is_vector_register().then_some(Shape { data, element_bytes, index_bytes, lanes, kind })
    }
}

pub fn sites(instruction: &Instruction) -> Option<Vec<AccessSite>> {
    let shape = Shape::of(instruction)?;
    Some(vec![AccessSite { instruction: 0, size: shape.element_bytes as u16, kind: shape.kind }; shape.lanes])
}

fn lane_value(vector: &[u8; 64], lane: usize, bytes: usize) -> u64 {
    let mut value = [0; 8];
    value[..bytes].copy_from_slice(&vector[lane * bytes..][..bytes]);
    u64::from_le_bytes(value)
}

/// Runs the instruction, and appends each lane's address to `record`.
pub fn run(guest: &mut Guest, instruction: &Instruction, record: &mut Vec<u64>) -> Result<(), End> {
    let shape = Shape::of(instruction).ok_or(End::Unsupported(instruction.mnemonic()))?;
    let size = shape.element_bytes;
    let indices = guest.arena.vector(instruction.memory_index().number());
    let mut data = guest.arena.vector(shape.data.number());
    let active = take_mask(guest, instruction, &shape).ok_or(End::Fault(libc::SIGILL))?;
    for lane in 0..shape.lanes {
        let address =
            instruction.virtual_address(u32::from(shape.kind == AccessKind::Load), lane, |register, _, _| {
                Some(match register {
                    Register::FS => guest.arena.get(FS_BASE),
                    Register::GS => guest.arena.get(GS_BASE),
                    _ if register.is_gpr() => guest.arena.gpr(register.number() as u8),
                    _ if register.is_vector_register() => lane_value(&indices, lane, shape.index_bytes),
                    _ => 0,
                })
            });
        let address = address.filter(|_| active >> lane & 1 != 0);
        record.push(address.unwrap_or(NO_ACCESS));
        match address {
            Some(address) if shape.kind.writes() => {
                guest.store(address, size, lane_value(&data, lane, size))?
            }
            Some(address) => {
                data[lane * size..][..size]
                    .copy_from_slice(&guest.load(address, size)?.to_le_bytes()[..size]);
            }
            None => {}
        }
    }
    if !shape.kind.writes() {
        data[shape.lanes * size..].fill(0);
        guest.arena.set_vector(shape.data.number(), &data);
    }
    Ok(())
}

/// A bit for each active lane. Clears the mask, as the finished instruction does.
fn take_mask(guest: &mut Guest, instruction: &Instruction, shape: &Shape) -> Option<u64> {
    if instruction.op_mask() != Register::None {
        return guest.arena.take_mask(instruction.op_mask().number());
    }
    let register = instruction.op2_register().number();
    let mask = guest.arena.vector(register);
    guest.arena.set_vector(register, &[0; 64]);
    let sign = |lane: usize| u64::from(mask[(lane + 1) * shape.element_bytes - 1] >> 7);
    Some((0..shape.lanes).map(|lane| sign(lane) << lane).sum())
}
