//! Cuts guest code into blocks, and decides how each instruction is run.

use std::arch::x86_64::__cpuid;
use std::sync::LazyLock;

use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, InstructionInfo,
    InstructionInfoFactory, Mnemonic, OpKind, RflagsBits,
};
use whyslow_isa::trace::AccessKind;
use whyslow_isa::x86::has_memory_operand;

use super::layout::PAGE;
use super::state::xsave_bytes;

pub const MAX_BLOCK_INSTRUCTIONS: usize = 64;
const STATUS_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;

/// An operand-size prefix cuts a branch's target to 16 bits on AMD's and Hygon's processors, and Intel's ignore it.
static DIALECT: LazyLock<u32> = LazyLock::new(|| match &__cpuid(0).ebx.to_le_bytes() {
    b"Auth" | b"Hygo" => DecoderOptions::AMD,
    _ => DecoderOptions::NONE,
});

/// How the engine runs an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// Touches no memory and does not depend on its address, so its bytes run as they are.
    Verbatim,
    /// A hint about memory, with no effect on the state.
    Hint,
    /// `lea` relative to the instruction pointer.
    AddressConstant,
    /// Has one explicit memory operand.
    Memory {
        size: u16,
        kind: AccessKind,
    },
    Push,
    Pop,
    Leave,
    Jump,
    ConditionalJump,
    Call,
    Return,
    SystemCall,
    /// A string instruction, gather or scatter, which the parent carries out.
    Emulated,
    Unsupported,
}

impl Handling {
    pub fn ends_block(self) -> bool {
        use Handling::*;
        matches!(self, Jump | ConditionalJump | Call | Return | SystemCall | Emulated)
    }
}

pub struct Decoded {
    pub instruction: Instruction,
    pub handling: Handling,
    /// A bit for each general register that it reads or writes.
    pub registers: u16,
}

pub enum Undecodable {
    /// The first instruction continues beyond the bytes given.
    Truncated,
    Unsupported(Mnemonic),
}

/// Decodes one block of instructions that all start on the page of `address`.
pub fn decode_block(
    bytes: &[u8],
    address: u64,
    factory: &mut InstructionInfoFactory,
) -> Result<Vec<Decoded>, Undecodable> {
    let mut decoder = Decoder::with_ip(64, bytes, address, *DIALECT);
    let mut block = Vec::with_capacity(16);
    while block.len() < MAX_BLOCK_INSTRUCTIONS && decoder.ip() / PAGE == address / PAGE {
        let instruction = decoder.decode();
        let info = factory.info(&instruction);
        let handling = handling_of(&instruction, info);
        match handling {
            Handling::Unsupported | Handling::Emulated if !block.is_empty() => break,
            Handling::Unsupported if decoder.last_error() == DecoderError::NoMoreBytes => {
                return Err(Undecodable::Truncated);
            }
            Handling::Unsupported => return Err(Undecodable::Unsupported(instruction.mnemonic())),
            _ => block.push(Decoded { instruction, handling, registers: registers_used(&instruction, info) }),
        }
        if handling.ends_block() {
            break;
        }
    }
    Ok(block)
}

fn registers_used(instruction: &Instruction, info: &InstructionInfo) -> u16 {
    // The named operands add those that only seem unused, such as the register of `rdssp` or a long `nop`.
    let named = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    let registers = info.used_registers().iter().map(|used| used.register()).chain(named);
    registers.filter(|r| r.is_gpr()).fold(0, |mask, r| mask | 1 << r.full_register().number())
}

fn handling_of(instruction: &Instruction, info: &InstructionInfo) -> Handling {
    use Code::*;
    match instruction.code() {
        INVALID => Handling::Unsupported,
        _ if instruction.op0_kind() == OpKind::NearBranch16 => Handling::Unsupported,
        // A prefetch of a register does nothing on Intel's processors, and faults on AMD's.
        Reservednop_rm16_r16_0F0D | Reservednop_rm32_r32_0F0D | Reservednop_rm64_r64_0F0D => {
            Handling::Unsupported
        }
        // With a REX prefix, this can be an exchange with r8 on AMD's.
        Pause if instruction.len() > 2 => Handling::Unsupported,
        Push_r64 | Push_rm64 | Pushq_imm8 | Pushq_imm32 => Handling::Push,
        Pop_r64 | Pop_rm64 => Handling::Pop,
        Leaveq => Handling::Leave,
        Jmp_rel8_64 | Jmp_rel32_64 | Jmp_rm64 => Handling::Jump,
        Call_rel32_64 | Call_rm64 => Handling::Call,
        Retnq | Retnq_imm16 => Handling::Return,
        Syscall => Handling::SystemCall,
        Lea_r64_m | Lea_r32_m if instruction.is_ip_rel_memory_operand() => Handling::AddressConstant,
        Lea_r16_m if instruction.is_ip_rel_memory_operand() => Handling::Unsupported,
        Lea_r64_m | Lea_r32_m | Lea_r16_m => Handling::Verbatim,
        code if code.is_jcc_short_or_near() || code.is_jcx_short() || code.is_loop() || code.is_loopcc() => {
            Handling::ConditionalJump
        }
        _ if is_hint(instruction.mnemonic()) => Handling::Hint,
        _ if is_forbidden(instruction) => Handling::Unsupported,
        _ if instruction.is_string_instruction() || instruction.is_vsib() => Handling::Emulated,
        _ => handling_by_memory(instruction, info),
    }
}

fn handling_by_memory(instruction: &Instruction, info: &InstructionInfo) -> Handling {
    let explicit = has_memory_operand(instruction);
    match (explicit, info.used_memory()) {
        (false, []) => Handling::Verbatim,
        (true, [memory]) => {
            let kind = AccessKind::of(memory.access());
            match memory.memory_size().size() {
                0 if instruction.is_save_restore_instruction() => {
                    Handling::Memory { size: xsave_bytes(), kind }
                }
                0 => Handling::Unsupported,
                size => Handling::Memory { size: size as u16, kind },
            }
        }
        _ => Handling::Unsupported,
    }
}

fn is_hint(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Nop | Reservednop
            | Endbr64
            | Pause
            | Prefetch
            | Prefetchw
            | Prefetchwt1
            | Prefetchnta
            | Prefetcht0
            | Prefetcht1
            | Prefetcht2
            | Prefetchit0
            | Prefetchit1
            | Cldemote
            | Clflush
            | Clflushopt
            | Clwb
    )
}

/// Whether the instruction would read or change the worker's own state, wait, speak to a hypervisor, a device or
/// another thread, or reach memory in a way that its operands do not show.
fn is_forbidden(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let narrow_string = |kind| matches!(kind, OpKind::MemorySegESI | OpKind::MemoryESEDI);
    instruction.flow_control() != FlowControl::Next
        || instruction.is_privileged()
        || instruction.is_stack_instruction()
        || instruction.op_kinds().any(narrow_string)
        || (instruction.is_string_instruction()
            && matches!(instruction.segment_prefix(), iced_x86::Register::FS | iced_x86::Register::GS))
        || (0..instruction.op_count()).any(|operand| {
            let register = instruction.op_register(operand);
            register.is_segment_register() || register.is_tmm()
        })
        || matches!(
            instruction.mnemonic(),
            Rdfsbase
                | Rdgsbase
                | Wrfsbase
                | Wrgsbase
                | Lfs
                | Lgs
                | Lss
                | Rdpkru
                | Wrpkru
                | Rdpmc
                | Xlatb
                | Clzero
                | Monitor
                | Monitorx
                | Mwait
                | Mwaitx
                | Umonitor
                | Umwait
                | Tpause
                | Ldtilecfg
                | Sttilecfg
                | Tilerelease
                | Enclu
                | Vmfunc
                | Getsec
                | Enqcmd
                | Senduipi
                | Clui
                | Stui
                | Ptwrite
                | Mcommit
        )
}

/// Whether the instruction reads or changes a status flag.
pub fn touches_flags(instruction: &Instruction) -> bool {
    (instruction.rflags_read() | instruction.rflags_modified()) & STATUS_FLAGS != 0 || is_shift(instruction)
}

/// These may or may not change flags: a count of zero changes none, and a full turn through the carry, which
/// the decoder takes to change none, changes the overflow flag on some processors.
fn is_shift(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd)
}

/// For each instruction, and then for the block's end, whether the status flags matter just before it.
pub fn flags_live(block: &[Decoded]) -> Vec<bool> {
    let mut live = STATUS_FLAGS;
    let mut result = vec![true; block.len() + 1];
    for (index, Decoded { instruction, .. }) in block.iter().enumerate().rev() {
        live = (live & !flags_overwritten(instruction) | instruction.rflags_read()) & STATUS_FLAGS;
        result[index] = live != 0;
    }
    result
}

fn flags_overwritten(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    match instruction.mnemonic() {
        // The one "undefined" flag that every processor overwrites, and the commonest.
        And | Or | Xor | Test => STATUS_FLAGS,
        _ if is_shift(instruction) => 0,
        _ => instruction.rflags_modified() & !instruction.rflags_undefined(),
    }
}
