//! Sorts x86-64 instructions by the work that they do. A core's table has a timing for each class.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use self::InstructionClass as Class;
use crate::x86::{has_memory_operand, is_x87, mnemonic, registers, starts_with_any};

macro_rules! classes {
    ($($class:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum InstructionClass {
            $($class),*
        }

        impl InstructionClass {
            /// Each class, with its key in a table.
            pub const ALL: &[(Self, &str)] = &[$((Class::$class, $name)),*];
        }
    };
}

classes! {
    Nop "nop" Move "move" Zero "zero" Alu "alu" Shift "shift" ShiftByCl "shift-by-cl" RotateCarry "rotate-carry"
    DoubleShift "double-shift" Lea "lea" ComplexLea "complex-lea" Select "select" AddCarry "add-carry"
    Exchange "exchange" Multiply "multiply" WideMultiply "wide-multiply" Divide32 "divide32" Divide64 "divide64"
    BitCount "bit-count" BitScan "bit-scan" BitString "bit-string" Deposit "deposit" Crc "crc" Branch "branch"
    VectorMove "vector-move" VectorLogic "vector-logic" VectorAdd "vector-add" VectorShift "vector-shift"
    VectorMultiply "vector-multiply" VectorMultiply32 "vector-multiply32" Shuffle "shuffle"
    LaneShuffle "lane-shuffle" Permute "permute" Blend "blend" ToInteger "to-integer" FromInteger "from-integer"
    Extract "extract" Insert "insert" FloatAdd "float-add" FloatMultiply "float-multiply"
    FusedMultiply "fused-multiply" FloatCompare "float-compare" FloatFlags "float-flags"
    DivideSingle "divide-single" DivideDouble "divide-double" RootSingle "root-single" RootDouble "root-double"
    Convert "convert" ConvertFromInteger "convert-from-integer" ConvertToInteger "convert-to-integer"
    Round "round" Horizontal "horizontal" Aes "aes" Carryless "carryless" TextCompare "text-compare"
    X87 "x87" X87Function "x87-function" Gather "gather" String "string" Serializing "serializing"
}

impl InstructionClass {
    pub fn divides(self) -> bool {
        use Class::*;
        matches!(self, Divide32 | Divide64 | DivideSingle | DivideDouble | RootSingle | RootDouble)
    }

    /// What the instruction does once any memory operand is loaded. A plain load or store is a `Nop`.
    pub fn of(instruction: &Instruction) -> Self {
        let is_vector =
            |register: Register| register.is_vector_register() || register.is_mm() || register.is_k();
        match instruction {
            _ if instruction.mnemonic() == Mnemonic::Syscall => Class::Serializing,
            _ if instruction.flow_control() != FlowControl::Next => Class::Branch,
            _ if instruction.is_string_instruction() => Class::String,
            _ if instruction.is_vsib() => Class::Gather,
            _ if instruction.is_save_restore_instruction() => Class::Serializing,
            _ if is_x87(instruction) => x87(instruction),
            _ if registers(instruction).any(is_vector) => vector(instruction),
            _ => integer(instruction),
        }
    }
}

/// How an instruction holds up those around it, whatever its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    None,
    /// An atomic operation or a full fence.
    Locked,
    Pause,
}

impl Barrier {
    pub fn of(instruction: &Instruction) -> Self {
        match instruction.mnemonic() {
            Mnemonic::Pause => Self::Pause,
            Mnemonic::Mfence => Self::Locked,
            Mnemonic::Xchg if has_memory_operand(instruction) => Self::Locked,
            _ if instruction.has_lock_prefix() => Self::Locked,
            _ => Self::None,
        }
    }
}

/// Whether its last two operands are one register, as in `xor eax, eax`.
fn has_twin_sources(instruction: &Instruction) -> bool {
    let twins = |last: u32| {
        [last - 1, last].iter().all(|operand| instruction.op_kind(*operand) == OpKind::Register)
            && instruction.op_register(last - 1) == instruction.op_register(last)
    };
    instruction.op_count() >= 2 && twins(instruction.op_count() - 1)
}

fn integer(instruction: &Instruction) -> Class {
    use Mnemonic::*;
    let has_memory = has_memory_operand(instruction);
    let bytes = match instruction.op0_kind() {
        OpKind::Register => instruction.op0_register().size(),
        _ => instruction.memory_size().size(),
    };
    let copies_register = instruction.op_count() == 2 && instruction.op1_kind() == OpKind::Register;
    match instruction.mnemonic() {
        Nop | Reservednop | Endbr64 | Pause | Push | Pop | Vzeroupper | Mfence | Sfence => Class::Nop,
        Mov | Movzx | Movsx | Movsxd | Movnti
            if has_memory && (bytes >= 4 || instruction.op0_kind() == OpKind::Memory) =>
        {
            Class::Nop
        }
        Mov if copies_register && bytes >= 4 && !has_twin_sources(instruction) => Class::Move,
        Xor | Sub if bytes >= 4 && has_twin_sources(instruction) => Class::Zero,
        Lea => {
            let has_index = instruction.memory_index() != Register::None;
            let has_base = instruction.memory_base() != Register::None;
            let three_parts = has_base && has_index && instruction.memory_displ_size() > 0;
            if three_parts { Class::ComplexLea } else { Class::Lea }
        }
        Bt | Bts | Btr | Btc if has_memory && copies_register => Class::BitString,
        Shl | Sal | Shr | Sar | Rol | Ror if copies_register => Class::ShiftByCl,
        Shl | Sal | Shr | Sar | Rol | Ror | Shlx | Shrx | Sarx | Rorx | Bt | Bts | Btr | Btc | Cdq | Cqo => {
            Class::Shift
        }
        Rcl | Rcr => Class::RotateCarry,
        Shld | Shrd => Class::DoubleShift,
        Adc | Sbb | Adcx | Adox => Class::AddCarry,
        Xchg | Xadd | Cmpxchg | Cmpxchg8b | Cmpxchg16b => Class::Exchange,
        Imul if instruction.op_count() > 1 => Class::Multiply,
        Imul | Mul | Mulx => Class::WideMultiply,
        Div | Idiv if bytes == 8 => Class::Divide64,
        Div | Idiv => Class::Divide32,
        Popcnt | Lzcnt | Tzcnt => Class::BitCount,
        Bsf | Bsr => Class::BitScan,
        Pdep | Pext => Class::Deposit,
        Crc32 => Class::Crc,
        Cpuid | Rdtsc | Rdtscp | Rdrand | Rdseed | Xgetbv | Lfence | Ldmxcsr | Vldmxcsr | Vzeroall => {
            Class::Serializing
        }
        _ if instruction.condition_code() != iced_x86::ConditionCode::None => Class::Select,
        _ if has_memory && mnemonic(instruction).starts_with("prefetch") => Class::Nop,
        _ => Class::Alu,
    }
}

fn x87(instruction: &Instruction) -> Class {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Fdiv | Fdivp | Fdivr | Fdivrp | Fidiv | Fidivr => Class::DivideDouble,
        Fsqrt => Class::RootDouble,
        Fsin | Fcos | Fsincos | Fptan | Fpatan | F2xm1 | Fyl2x | Fyl2xp1 | Fprem | Fprem1 | Fscale => {
            Class::X87Function
        }
        Fxch | Fld | Fst | Fstp => Class::VectorMove,
        _ => Class::X87,
    }
}

/// There are a thousand vector mnemonics, and their names follow patterns.
fn vector(instruction: &Instruction) -> Class {
    let name = mnemonic(instruction).trim_start_matches('v');
    let is = |prefixes: &str| starts_with_any(name, prefixes);
    let has_memory = has_memory_operand(instruction);
    let to_integer = instruction.op0_kind() == OpKind::Register && instruction.op0_register().is_gpr();
    let from_integer = !to_integer && registers(instruction).any(Register::is_gpr);
    let is_wide = registers(instruction).any(|register| register.size() > 16);
    let is_double = name.ends_with('d');
    match name {
        _ if is("pxor xorp psub") && has_twin_sources(instruction) => Class::Zero,
        _ if is("cvt") && to_integer => Class::ConvertToInteger,
        _ if is("cvtsi cvtusi") => Class::ConvertFromInteger,
        _ if is("cvt rcp rsqrt") => Class::Convert,
        _ if is("pextr extractps") => Class::Extract,
        _ if is("pinsr") => Class::Insert,
        _ if to_integer => Class::ToInteger,
        _ if from_integer => Class::FromInteger,
        _ if is("movhp movlp") && instruction.op0_kind() == OpKind::Register => Class::Shuffle,
        _ if has_memory && is("mov lddqu broadcast pbroadcast extract kmov") => Class::Nop,
        _ if is("mova movu movdq") => Class::VectorMove,
        _ if is("pblendv blendv maskmov pmaskmov") => Class::Blend,
        _ if is("pand por pxor and or xor pternlog blend pblend movq movs k") => Class::VectorLogic,
        _ if is("fm fnm") => Class::FusedMultiply,
        _ if is("add sub") => Class::FloatAdd,
        _ if is("mul") => Class::FloatMultiply,
        _ if is("min max cmp") => Class::FloatCompare,
        _ if is("comi ucomi ptest test") => Class::FloatFlags,
        _ if is("div") && is_double => Class::DivideDouble,
        _ if is("div") => Class::DivideSingle,
        _ if is("sqrt") && is_double => Class::RootDouble,
        _ if is("sqrt") => Class::RootSingle,
        _ if is("round rndscale") => Class::Round,
        _ if is("hadd hsub phadd phsub dpp mpsadbw") => Class::Horizontal,
        _ if is("aes sha gf2") => Class::Aes,
        _ if is("pclmul") => Class::Carryless,
        _ if is("pcmpestr pcmpistr") => Class::TextCompare,
        _ if is("pmulld pmullq") => Class::VectorMultiply32,
        _ if is("pmul pmadd psadbw pdp phminpos") => Class::VectorMultiply,
        _ if is("pslldq psrldq permil") => Class::Shuffle,
        _ if is("psll psrl psra prol pror") => Class::VectorShift,
        _ if is("perm2 insertf inserti extract") => Class::LaneShuffle,
        _ if is("perm align compress pcompress expand pexpand") => Class::Permute,
        _ if is("broadcast pbroadcast pmov") && is_wide => Class::LaneShuffle,
        _ if is("broadcast pbroadcast pmov mov pshuf shuf punpck unpck pack palignr insertps") => {
            Class::Shuffle
        }
        _ => Class::VectorAdd,
    }
}

#[test]
fn instructions_fall_into_their_classes() {
    let check = |bytes: &[u8], expected: Class| {
        assert_eq!(Class::of(&iced_x86::Decoder::new(64, bytes, 0).decode()), expected, "{bytes:x?}")
    };
    check(&[0x31, 0xc0], Class::Zero); // xor eax, eax
    check(&[0x31, 0xc8], Class::Alu); // xor eax, ecx
    check(&[0x48, 0x8b, 0x00], Class::Nop); // mov rax, [rax]
    check(&[0x48, 0xf7, 0xf1], Class::Divide64); // div rcx
    check(&[0x48, 0x0f, 0x44, 0xc1], Class::Select); // cmove rax, rcx
    check(&[0x48, 0x0f, 0xa3, 0x07], Class::BitString); // bt [rdi], rax
    check(&[0xf2, 0x0f, 0x5e, 0xc1], Class::DivideDouble); // divsd xmm0, xmm1
    check(&[0xf3, 0x0f, 0x2a, 0xc0], Class::ConvertFromInteger); // cvtsi2ss xmm0, eax
    check(&[0x66, 0x0f, 0x38, 0x3d, 0xc1], Class::VectorAdd); // pmaxsd xmm0, xmm1
    check(&[0xc4, 0xe2, 0xf5, 0xb8, 0x00], Class::FusedMultiply); // vfmadd231pd ymm0, ymm1, [rax]
}
