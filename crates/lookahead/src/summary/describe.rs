//! What kind of work an instruction does.

use std::sync::{LazyLock, OnceLock};

use iced_x86::{Code, CpuidFeature, FlowControl, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// A move from memory. Arithmetic with a memory operand counts as arithmetic.
    Load,
    Store,
    /// A move between registers, or of a constant.
    Move,
    Integer,
    IntegerMultiply,
    IntegerDivide,
    Float,
    /// Division or square root.
    FloatDivide,
    /// Integer arithmetic, logic, comparison, conversion or shuffling in vector or mask registers.
    Vector,
    GatherScatter,
    X87,
    Branch,
    Call,
    Return,
    String,
    /// A locked instruction or a fence.
    Atomic,
    /// Does nothing but take a slot, or hints.
    Nop,
    System,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Load => "load",
            Kind::Store => "store",
            Kind::Move => "move",
            Kind::Integer => "integer",
            Kind::IntegerMultiply => "integer-multiply",
            Kind::IntegerDivide => "integer-divide",
            Kind::Float => "float",
            Kind::FloatDivide => "float-divide",
            Kind::Vector => "vector",
            Kind::GatherScatter => "gather-scatter",
            Kind::X87 => "x87",
            Kind::Branch => "branch",
            Kind::Call => "call",
            Kind::Return => "return",
            Kind::String => "string",
            Kind::Atomic => "atomic",
            Kind::Nop => "nop",
            Kind::System => "system",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Description {
    pub mnemonic: &'static str,
    pub kind: Kind,
    /// The width of the vector that it works on; 0 for scalar work, even in a vector register.
    pub vector_bits: u16,
    /// Per execution. A fused multiply-add counts twice, and masked-off lanes count too.
    pub flops: u16,
}

/// Lower case, in Intel's spelling, with no prefix.
pub fn mnemonic_name(mnemonic: Mnemonic) -> &'static str {
    static NAMES: LazyLock<Vec<OnceLock<String>>> =
        LazyLock::new(|| Mnemonic::values().map(|_| OnceLock::new()).collect());
    NAMES[mnemonic as usize].get_or_init(|| format!("{mnemonic:?}").to_lowercase())
}

pub fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Describes each form of instruction once, since that takes a search through its name.
#[derive(Default)]
pub(super) struct Descriptions(FxHashMap<(Code, bool, bool), Description>);

impl Descriptions {
    pub fn of(&mut self, instruction: &Instruction) -> Description {
        let form = (instruction.code(), has_memory_operand(instruction), instruction.has_lock_prefix());
        *self.0.entry(form).or_insert_with(|| describe(instruction))
    }
}

fn describe(instruction: &Instruction) -> Description {
    let mnemonic = mnemonic_name(instruction.mnemonic());
    let register_bits = (0..instruction.op_count())
        .map(|operand| instruction.op_register(operand))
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

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

pub fn is_x87(instruction: &Instruction) -> bool {
    let is_fpu = |feature| matches!(feature, CpuidFeature::FPU | CpuidFeature::FPU287 | CpuidFeature::FPU387);
    instruction.cpuid_features().iter().copied().any(is_fpu)
}

fn is_scalar(name: &str) -> bool {
    let one_lane = ["ss", "sd", "sh"].iter().any(|suffix| name.ends_with(suffix));
    one_lane && !starts_with_any(name, &["p", "broadcast"])
        || matches!(name, "movd" | "movq" | "movw")
        || starts_with_any(name, &["cvtss", "cvtsd", "cvttss", "cvttsd"])
}

fn flops(name: &str, vector_bits: u16) -> u16 {
    let per_lane = match name {
        _ if starts_with_any(name, &["fmadd", "fmsub", "fnmadd", "fnmsub", "dpp"]) => 2,
        _ if starts_with_any(
            name,
            &["add", "sub", "mul", "div", "sqrt", "min", "max", "hadd", "hsub", "rcp", "rsqrt"],
        ) =>
        {
            1
        }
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
    starts_with_any(name, &["fadd", "fiadd", "fsub", "fisub", "fmul", "fimul", "fdiv", "fidiv", "fsqrt"])
        .into()
}

fn kind(instruction: &Instruction, name: &str, uses_vectors: bool, flops: u16) -> Kind {
    use Mnemonic::*;
    let has_memory = has_memory_operand(instruction);
    let is_move = starts_with_any(name, &["mov", "kmov", "lddqu", "maskmov", "pmaskmov"])
        && !name.starts_with("movmsk")
        || has_memory && name.contains("broadcast");
    match (instruction.mnemonic(), instruction.flow_control()) {
        (Syscall | Cpuid | Rdtsc | Rdtscp | Rdpid | Rdrand | Rdseed | Xgetbv, _) => Kind::System,
        (_, FlowControl::Call | FlowControl::IndirectCall) => Kind::Call,
        (_, FlowControl::Return) => Kind::Return,
        (_, flow) if flow != FlowControl::Next => Kind::Branch,
        (Mfence | Lfence | Sfence, _) => Kind::Atomic,
        (Xchg, _) if has_memory => Kind::Atomic,
        _ if instruction.has_lock_prefix() => Kind::Atomic,
        _ if instruction.is_string_instruction() => Kind::String,
        _ if instruction.is_vsib() => Kind::GatherScatter,
        _ if instruction.is_save_restore_instruction() => Kind::System,
        _ if is_x87(instruction) => Kind::X87,
        (Nop | Reservednop | Endbr64 | Pause | Vzeroupper, _) => Kind::Nop,
        _ if name.starts_with("prefetch") => Kind::Nop,
        (Push, _) => Kind::Store,
        (Pop | Leave, _) => Kind::Load,
        _ if is_move && instruction.op0_kind() == OpKind::Memory => Kind::Store,
        _ if is_move && has_memory => Kind::Load,
        _ if is_move => Kind::Move,
        (Div | Idiv, _) => Kind::IntegerDivide,
        (Mul | Imul | Mulx, _) => Kind::IntegerMultiply,
        _ if flops > 0 && starts_with_any(name, &["div", "sqrt"]) => Kind::FloatDivide,
        _ if flops > 0 || uses_vectors && is_scalar(name) => Kind::Float,
        _ if uses_vectors || name.starts_with('k') => Kind::Vector,
        _ => Kind::Integer,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bytes: &[u8], mnemonic: &'static str, kind: Kind, vector_bits: u16, flops: u16) {
        let expected = Description { mnemonic, kind, vector_bits, flops };
        assert_eq!(describe(&iced_x86::Decoder::new(64, bytes, 0).decode()), expected);
    }

    #[test]
    fn floating_point_work_is_counted_by_lane() {
        check(&[0xf2, 0x0f, 0x58, 0xc1], "addsd", Kind::Float, 0, 1);
        check(&[0x0f, 0x5e, 0xc1], "divps", Kind::FloatDivide, 128, 4);
        check(&[0xc4, 0xe2, 0xf5, 0xb8, 0x00], "vfmadd231pd", Kind::Float, 256, 8);
        check(&[0x62, 0xf1, 0x74, 0x48, 0x59, 0xc2], "vmulps", Kind::Float, 512, 16);
        check(&[0xde, 0xc9], "fmulp", Kind::X87, 0, 1);
    }

    #[test]
    fn lookalike_names_are_told_apart() {
        check(&[0x66, 0x0f, 0x38, 0x3d, 0xc1], "pmaxsd", Kind::Vector, 128, 0);
        check(&[0xf3, 0xa5], "movsd", Kind::String, 0, 0);
        check(&[0xf2, 0x0f, 0x11, 0x00], "movsd", Kind::Store, 0, 0);
        check(&[0x48, 0x03, 0x00], "add", Kind::Integer, 0, 0);
        check(&[0xf0, 0x48, 0x01, 0x00], "add", Kind::Atomic, 0, 0);
    }
}
