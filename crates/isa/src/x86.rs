//! Decoding x86-64, and the simplest questions about an instruction.

use std::sync::{LazyLock, OnceLock};

use iced_x86::{
    CpuidFeature, Decoder, DecoderIntoIter, DecoderOptions, FlowControl, Formatter, Instruction,
    InstructionInfo, IntelFormatter, Mnemonic, OpKind, Register,
};

use crate::Flow;
use crate::trace::AccessKind;

pub fn decode(address: u64, code: &[u8]) -> DecoderIntoIter<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

#[inline]
pub fn flow(instruction: &Instruction) -> Flow {
    match (instruction.flow_control(), branch_target(instruction)) {
        (FlowControl::Call, Some(target)) => Flow::Call(target),
        (FlowControl::UnconditionalBranch, Some(target)) => Flow::Jump(target),
        (_, Some(target)) => Flow::Branch(target),
        (FlowControl::IndirectCall, _) => Flow::IndirectCall,
        (FlowControl::IndirectBranch, _) => Flow::IndirectJump,
        (FlowControl::Return, _) => Flow::Return,
        (FlowControl::Exception, _) => Flow::Trap,
        _ => Flow::Next,
    }
}

/// Where a direct jump or call leads.
#[inline]
pub fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub(crate) fn text(instruction: &Instruction) -> String {
    let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    formatter.format(instruction, &mut text);
    text
}

/// Lower case, in Intel's spelling, with no prefix.
pub fn mnemonic(instruction: &Instruction) -> &'static str {
    static NAMES: LazyLock<Vec<OnceLock<String>>> =
        LazyLock::new(|| Mnemonic::values().map(|_| OnceLock::new()).collect());
    let mnemonic = instruction.mnemonic();
    NAMES[mnemonic as usize].get_or_init(|| format!("{mnemonic:?}").to_lowercase())
}

/// `prefixes` are separated by spaces.
pub(crate) fn starts_with_any(name: &str, prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| name.starts_with(prefix))
}

/// Those that are operands, and not only parts of an address.
pub fn registers(instruction: &Instruction) -> impl Iterator<Item = Register> {
    let is_register = |operand: &u32| instruction.op_kind(*operand) == OpKind::Register;
    (0..instruction.op_count()).filter(is_register).map(|operand| instruction.op_register(operand))
}

/// The full general registers that it may change.
pub fn written_gprs(info: &InstructionInfo) -> impl Iterator<Item = Register> {
    let written = info.used_registers().iter().filter(|used| AccessKind::of(used.access()).writes());
    written.map(|used| used.register().full_register()).filter(|register| register.is_gpr())
}

pub fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

pub fn sets_frame_pointer(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov && registers(instruction).eq([Register::RBP, Register::RSP])
}

pub(crate) fn is_x87(instruction: &Instruction) -> bool {
    let is_fpu = |feature| matches!(feature, CpuidFeature::FPU | CpuidFeature::FPU287 | CpuidFeature::FPU387);
    instruction.cpuid_features().iter().copied().any(is_fpu)
}
