//! What the instruction mix says of an x86-64 instruction.

use iced_x86::{Code, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashMap;

use crate::x86::{self, has_memory_operand, is_x87, starts_with_any};
use crate::{Barrier, InstructionClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Description {
    pub mnemonic: &'static str,
    /// A coarser view of its class, by the name that profiles and `--kind` use, such as `load` or `float-divide`.
    pub kind: &'static str,
    /// The width of the vector that it works on; 0 for scalar work, even in a vector register.
    pub vector_bits: u16,
    /// Per execution. A fused multiply-add counts twice, and masked-off lanes count too.
    pub flops: u16,
}

/// Describes each form of instruction once, since that takes a search through its name.
#[derive(Default)]
pub struct Descriptions(FxHashMap<(Code, bool, bool), Description>);

impl Descriptions {
    pub fn of(&mut self, instruction: &Instruction) -> Description {
        let form = (instruction.code(), has_memory_operand(instruction), instruction.has_lock_prefix());
        *self.0.entry(form).or_insert_with(|| describe(instruction))
    }
}

fn describe(instruction: &Instruction) -> Description {
    let mnemonic = x86::mnemonic(instruction);
    let register_bits = x86::registers(instruction)
        .filter(|register| register.is_vector_register() || register.is_mm())
        .map(|register| 8 * register.size() as u16)
        .max();
    let name = if register_bits.is_some() { mnemonic.trim_start_matches('v') } else { mnemonic };
    let vector_bits = register_bits.filter(|_| !is_scalar(name)).unwrap_or(0);
    let flops = if is_x87(instruction) {
        x87_flops(name)
    } else {
        register_bits.map_or(0, |_| flops(name, vector_bits))
    };
    let kind = kind(instruction, name, register_bits.is_some(), flops);
    Description { mnemonic, kind, vector_bits, flops }
}

fn is_scalar(name: &str) -> bool {
    let one_lane = ["ss", "sd", "sh"].iter().any(|suffix| name.ends_with(suffix));
    one_lane && !starts_with_any(name, "p broadcast")
        || matches!(name, "movd" | "movq" | "movw")
        || starts_with_any(name, "cvtss cvtsd cvttss cvttsd")
}

fn flops(name: &str, vector_bits: u16) -> u16 {
    let per_lane = match name {
        _ if starts_with_any(name, "fmadd fmsub fnmadd fnmsub dpp") => 2,
        _ if starts_with_any(name, "add sub mul div sqrt min max hadd hsub rcp rsqrt") => 1,
        _ => 0,
    };
    let lane_bits = match name.as_bytes().last() {
        Some(b'd') => 64,
        Some(b'h') => 16,
        _ => 32,
    };
    per_lane * (vector_bits / lane_bits).max(1)
}

fn x87_flops(name: &str) -> u16 {
    starts_with_any(name, "fadd fiadd fsub fisub fmul fimul fdiv fidiv fsqrt").into()
}

fn kind(instruction: &Instruction, name: &str, uses_vectors: bool, flops: u16) -> &'static str {
    use InstructionClass as Class;
    use Mnemonic::*;
    let has_memory = has_memory_operand(instruction);
    // Arithmetic with a memory operand counts as arithmetic.
    let is_move = starts_with_any(name, "mov kmov lddqu maskmov pmaskmov") && !name.starts_with("movmsk")
        || has_memory && name.contains("broadcast");
    match (Class::of(instruction), instruction.mnemonic()) {
        (Class::Branch, _) => x86::flow(instruction).kind(),
        (_, Lfence | Sfence) => "atomic",
        _ if Barrier::of(instruction) == Barrier::Locked => "atomic",
        (_, Ldmxcsr | Vldmxcsr | Vzeroall) => "integer",
        (Class::Serializing, _) | (_, Rdpid) => "system",
        (Class::String, _) => "string",
        (Class::Gather, _) => "gather-scatter",
        _ if is_x87(instruction) => "x87",
        (_, Push) => "store",
        (_, Pop | Leave) => "load",
        _ if is_move && instruction.op0_kind() == OpKind::Memory => "store",
        _ if is_move && has_memory => "load",
        _ if is_move => "move",
        (Class::Nop, _) if !uses_vectors => "nop",
        (Class::Divide32 | Class::Divide64, _) => "integer-divide",
        (Class::Multiply | Class::WideMultiply, _) => "integer-multiply",
        (class, _) if class.divides() => "float-divide",
        _ if flops > 0 || uses_vectors && is_scalar(name) => "float",
        _ if uses_vectors || name.starts_with('k') => "vector",
        _ => "integer",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bytes: &[u8], mnemonic: &'static str, kind: &'static str, vector_bits: u16, flops: u16) {
        let expected = Description { mnemonic, kind, vector_bits, flops };
        assert_eq!(describe(&iced_x86::Decoder::new(64, bytes, 0).decode()), expected);
    }

    #[test]
    fn floating_point_work_is_counted_by_lane() {
        check(&[0xf2, 0x0f, 0x58, 0xc1], "addsd", "float", 0, 1);
        check(&[0x0f, 0x5e, 0xc1], "divps", "float-divide", 128, 4);
        check(&[0xc4, 0xe2, 0xf5, 0xb8, 0x00], "vfmadd231pd", "float", 256, 8);
        check(&[0x62, 0xf1, 0x74, 0x48, 0x59, 0xc2], "vmulps", "float", 512, 16);
        check(&[0xde, 0xc9], "fmulp", "x87", 0, 1);
    }

    #[test]
    fn lookalike_names_are_told_apart() {
        check(&[0x66, 0x0f, 0x38, 0x3d, 0xc1], "pmaxsd", "vector", 128, 0);
        check(&[0xf3, 0xa5], "movsd", "string", 0, 0);
        check(&[0xf2, 0x0f, 0x11, 0x00], "movsd", "store", 0, 0);
        check(&[0x48, 0x03, 0x00], "add", "integer", 0, 0);
        check(&[0xf0, 0x48, 0x01, 0x00], "add", "atomic", 0, 0);
    }
}
