//! The one thing about each x86-64 instruction that matters most to a finding.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    Atomic,
    Pause,
    /// `rep movs` or `rep stos`.
    BlockMove,
    Call,
    /// Loads or stores a variable in the stack frame.
    FrameAccess,
    /// A multiplication or division of floating-point numbers.
    FloatMultiply,
    VectorMove,
    VectorWork,
    Other,
}

/// Each instruction's address and trait.
pub fn traits(address: u64, code: &[u8]) -> Vec<(u64, Trait)> {
    let instructions: Vec<_> =
        Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().collect();
    let sets_frame_pointer = |own: &Instruction| {
        own.mnemonic() == Mnemonic::Mov
            && own.op0_register() == Register::RBP
            && own.op1_register() == Register::RSP
    };
    let frame =
        if instructions.iter().take(4).any(sets_frame_pointer) { Register::RBP } else { Register::RSP };
    instructions.iter().map(|instruction| (instruction.ip(), trait_of(instruction, frame))).collect()
}

/// How many instructions use r12 to r15, or a vector register past the eighth. A compiler reaches for those only
/// when it keeps variables in registers.
pub fn late_register_uses(code: &[u8]) -> usize {
    let is_late = |register: Register| match register.full_register() {
        full if full.is_gpr() => full.number() >= 12,
        full => full.is_vector_register() && full.number() >= 8,
    };
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().filter(|own| registers(own).any(is_late)).count()
}

fn registers(instruction: &Instruction) -> impl Iterator<Item = Register> {
    (0..instruction.op_count())
        .map(|operand| instruction.op_register(operand))
        .chain([instruction.memory_base()])
}

fn trait_of(instruction: &Instruction, frame: Register) -> Trait {
    let has_memory =
        instruction.op_kinds().any(|kind| kind == OpKind::Memory) && instruction.mnemonic() != Mnemonic::Lea;
    let name_has = |parts: &[&str]| {
        let name = format!("{:?}", instruction.mnemonic()).to_ascii_lowercase();
        parts.iter().any(|part| name.trim_start_matches('v').starts_with(part))
    };
    let is_vector = registers(instruction).any(Register::is_vector_register);
    match instruction.mnemonic() {
        Mnemonic::Pause => Trait::Pause,
        Mnemonic::Mfence => Trait::Atomic,
        Mnemonic::Xchg if has_memory => Trait::Atomic,
        _ if instruction.has_lock_prefix() => Trait::Atomic,
        _ if instruction.is_string_instruction()
            && instruction.has_rep_prefix()
            && name_has(&["movs", "stos"]) =>
        {
            Trait::BlockMove
        }
        _ if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) => {
            Trait::Call
        }
        _ if is_vector && name_has(&["mul", "div", "sqrt", "fm", "fnm"]) => Trait::FloatMultiply,
        _ if has_memory
            && [frame, Register::RSP].contains(&instruction.memory_base())
            && instruction.memory_index() == Register::None =>
        {
            Trait::FrameAccess
        }
        _ if is_vector && name_has(&["mov", "pbroadcast", "punpck", "pshuf", "palignr"]) => Trait::VectorMove,
        _ if is_vector => Trait::VectorWork,
        _ => Trait::Other,
    }
}

#[test]
fn rbp_is_a_frame_only_once_it_is_set_up() {
    let kinds = |code: &[u8]| Vec::from_iter(traits(0, code).into_iter().map(|(_, own)| own));
    // mov rbp, rsp; mov eax, [rbp - 4]; lock inc dword [rdi]; rep movsb
    assert_eq!(
        kinds(b"\x48\x89\xe5\x8b\x45\xfc\xf0\xff\x07\xf3\xa4"),
        [Trait::Other, Trait::FrameAccess, Trait::Atomic, Trait::BlockMove]
    );
    assert_eq!(kinds(b"\x8b\x45\xfc"), [Trait::Other]);
}

#[test]
fn a_spill_from_a_late_vector_register_shows_optimized_code() {
    // vmovdqa [rsp], ymm9; vmovdqa [rsp], ymm1; mov r13b, al; mov r11b, al
    let code = b"\xc5\x7d\x7f\x0c\x24\xc5\xfd\x7f\x0c\x24\x41\x88\xc5\x41\x88\xc3";
    assert_eq!([&code[..5], &code[5..10], &code[10..13], &code[13..]].map(late_register_uses), [1, 0, 1, 0]);
}
