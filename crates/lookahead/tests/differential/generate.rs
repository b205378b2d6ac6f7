//! Makes snippets of machine code from a seed. Each one ends by running off its own end.
//!
//! Most are random bytes that happen to decode, so they cover whatever the processor has.

use iced_x86::{Decoder, Encoder, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::oracle::is_unrepeatable;

pub const CODE: u64 = 0x1000_0000;
pub const DATA: u64 = 0x2000_0000;
pub const DATA_BYTES: usize = 0x8000;
/// Just above a page boundary, so that pushes cross it.
pub const STACK: u64 = DATA + 0x7014;
pub const SEGMENT_BASE: u64 = 0x1000;

pub struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Random(fastrand::Rng::with_seed(seed))
    }

    pub fn next(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.u64(..bound)
    }

    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.next() as u8).collect()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// Often aligned, and often about to cross into another page.
    pub fn data_address(&mut self) -> u64 {
        let boundary = DATA + 0x1000 * (2 + self.below(3));
        match self.below(3) {
            0 => boundary - self.below(16),
            1 => boundary - 64 * self.below(4),
            _ => boundary - self.below(0x1000),
        }
    }
}

/// `mov register, value`
pub fn set(register: usize, value: u64) -> Vec<u8> {
    [&[0x48 | register as u8 >> 3, 0xb8 | register as u8 & 7][..], &value.to_le_bytes()].concat()
}

pub fn snippet(random: &mut Random, address: u64) -> Vec<u8> {
    match random.below(12) {
        0 | 1 => control_flow(random, address),
        2 => string(random),
        3 if random.below(2) == 0 => gather(random),
        _ => loop {
            if let Some(code) = any_instruction(random, address) {
                break code;
            }
        },
    }
}

fn control_flow(random: &mut Random, address: u64) -> Vec<u8> {
    let register = random.pick(&[0, 1, 2, 3, 5, 6, 7, 8, 11, 12, 13, 15]);
    let (rex, low) = (0x40 | register as u8 >> 3, register as u8 & 7);
    match random.below(10) {
        // jcc over an inc
        0..3 => vec![0x70 | random.below(16) as u8, 3, 0x48, 0xff, 0xc0],
        // push; push imm8; pop; pop
        3 => vec![rex, 0x50 | low, 0x6a, random.next() as u8, 0x5a, rex, 0x58 | low],
        // call over a jmp to a ret
        4 => vec![0xe8, 2, 0, 0, 0, 0xeb, 1, 0xc3],
        // push; call register; jmp; ret 8
        5 => [set(register, address + 16), vec![0x50, rex, 0xff, 0xd0 | low, 0xeb, 3, 0xc2, 8, 0]].concat(),
        // push register; jmp [rsp]; pop [rsp - 40]
        6 => [set(register, address + 15), vec![rex, 0x50 | low, 0xff, 0x24, 0x24, 0x8f, 0x44, 0x24, 0xd8]]
            .concat(),
        // push rbp; mov rbp, rsp; push [rsp]; push rsp; leave
        7 => vec![0x55, 0x48, 0x89, 0xe5, 0xff, 0x34, 0x24, 0x54, 0xc9],
        // jrcxz over the loop; adc rax, [rsp]; loop, loope or loopne
        8 => [
            set(1, random.below(4)),
            vec![0xe3, 6, 0x48, 0x13, 0x04, 0x24, 0xe0 + random.below(3) as u8, 0xfa],
        ]
        .concat(),
        // mov byte [the next block's immediate], imm8; jmp; mov al, imm8
        _ => vec![0xc6, 0x05, 3, 0, 0, 0, random.next() as u8, 0xeb, 0, 0xb0, 0],
    }
}

fn string(random: &mut Random) -> Vec<u8> {
    let from = random.data_address();
    let to = if random.below(2) == 0 { random.data_address() } else { from + random.below(20) - 10 };
    let direction = random.pick(&[0xfc, 0xfc, 0xfd]);
    let opcode = random.pick(&[0xa4, 0xa6, 0xaa, 0xac, 0xae]) + random.below(2) as u8;
    let repeat = random.pick(if matches!(opcode & !1, 0xa6 | 0xae) {
        &[0x90, 0xf2, 0xf3]
    } else {
        &[0x90, 0xf3, 0xf3]
    });
    let width = random.pick(&[0x40, 0x48, 0x66]);
    [set(6, from), set(7, to), set(1, random.below(20)), vec![direction, repeat, width, opcode]].concat()
}

/// An AVX2 gather, or an AVX-512 gather or scatter, from rax with small indices in vector register 2.
fn gather(random: &mut Random) -> Vec<u8> {
    let (wide, long, opcode) = (random.below(2) as u8, random.below(2) as u8, 0x90 + random.below(4) as u8);
    // vpmovsxbd or vpmovsxbq of the bytes at rax
    let extend = 0x21 + (opcode & 1);
    let sib = (random.below(4) as u8) << 6 | 0x10;
    let code = if random.below(2) == 0 {
        let load_mask = [0xc5, 0xfe, 0x6f, 0x58, 0x20];
        [
            &load_mask[..],
            &[0xc4, 0xe2, 0x7d, extend, 0x10, 0xc4, 0xe2, wide << 7 | 0x61 | long << 2, opcode, 0x0c, sib],
        ]
        .concat()
    } else {
        let (load_mask, opcode) = ([0xc5, 0xf8, 0x90, 0x48, 0x20], opcode + random.pick(&[0, 0x10]));
        let gather = [0x62, 0xf2, wide << 7 | 0x7d, 0x09 | (random.below(3) as u8) << 5, opcode, 0x0c, sib];
        [&load_mask[..], &[0x62, 0xf2, 0x7d, 0x48, extend, 0x10], &gather].concat()
    };
    [set(0, random.data_address()), code].concat()
}

/// Random bytes behind the start of one of the opcode maps, so that they often decode.
pub fn any_encoding(random: &mut Random) -> Vec<u8> {
    let [a, b, c, ..] = random.next().to_le_bytes();
    let (rex, simd) = (0x40 | a & 15, random.pick(&[0x3e, 0x66, 0xf2, 0xf3]));
    let mut bytes = match random.below(12) {
        0 => vec![],
        1 | 2 => vec![rex],
        3 => vec![random.pick(&[0x64, 0x65, 0x66, 0x67, 0xf0]), rex],
        4 => vec![rex, 0x0f],
        5 => vec![simd, rex, 0x0f],
        6 => vec![0x66, rex, 0x0f, random.pick(&[0x38, 0x3a])],
        7 => vec![0xd8 | a & 7],
        8 => vec![0xc5, a | random.pick(&[0, 0x78])],
        9 => vec![0xc4, a & 0xe0 | (1 + b % 3), c | random.pick(&[0, 0x78])],
        10 => vec![0x62, a & 0xf0 | (1 + a % 3), b | 4 | random.pick(&[0, 0x78]), c],
        _ => vec![rex, 0x0f, random.pick(&[0xa3, 0xab, 0xb3, 0xbb, 0xb1, 0xc1, 0xc7, 0xae])],
    };
    bytes.extend(random.bytes(15));
    bytes
}

fn any_instruction(random: &mut Random, address: u64) -> Option<Vec<u8>> {
    let mut instruction = Decoder::new(64, &any_encoding(random), 0).decode();
    if !is_wanted(&instruction) {
        return None;
    }
    let mut code = Vec::new();
    if instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
        code = aim_at_data(random, &mut instruction)?;
    }
    let mut encoder = Encoder::new(64);
    encoder.encode(&instruction, address + code.len() as u64).ok()?;
    Some([code, encoder.take_buffer()].concat())
}

/// Points the memory operand into the data, and returns the code that sets up its registers.
fn aim_at_data(random: &mut Random, instruction: &mut Instruction) -> Option<Vec<u8>> {
    let segmented = matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    let mut rest = random.data_address() - if segmented { SEGMENT_BASE } else { 0 };
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    let mut code = Vec::new();
    if matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && instruction.op1_kind() == OpKind::Register
    {
        code = set(instruction.op1_register().number(), random.below(4000).wrapping_sub(2000));
    }
    if index.is_gpr() {
        let value = random.below(100);
        code.extend(set(index.number(), value));
        rest -= value * u64::from(instruction.memory_index_scale());
    }
    if base.full_register() == Register::RSP {
        instruction.set_memory_displacement64(rest.wrapping_sub(STACK));
        instruction.set_memory_displ_size(base.size() as u32);
    } else if base.is_gpr() {
        code.extend(set(base.number(), rest.wrapping_sub(instruction.memory_displacement64())));
    } else {
        instruction.set_memory_displacement64(rest);
    }
    (base != index || base == Register::None).then_some(code)
}

/// Whether its result differs between two runs, or tells of the process or the place that it runs in.
pub fn sees_its_host(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let mnemonic = instruction.mnemonic();
    is_unrepeatable(instruction)
        || instruction.is_save_restore_instruction()
        || matches!(mnemonic, Fnsave | Fnstenv | Xgetbv | Sgdt | Sidt | Sldt | Str | Smsw | Lar | Verr | Verw)
}

/// Leaves out what the other snippets cover, what differs between any two runs, and what the engine refuses.
fn is_wanted(instruction: &Instruction) -> bool {
    const LEFT_OUT: [&str; 31] = [
        "Rdfs",
        "Rdgs",
        "Wrfs",
        "Wrgs",
        "Lfs",
        "Lgs",
        "Lss",
        "Rdpkru",
        "Wrpkru",
        "Rdpmc",
        "Xlat",
        "Clzero",
        "Monitor",
        "Mwait",
        "Umonitor",
        "Umwait",
        "Tpause",
        "Tile",
        "Maskmov",
        "Vmaskmovdqu",
        "Sttilecfg",
        "Movdir64b",
        "Ldtilecfg",
        "Vmfunc",
        "Getsec",
        "Enqcmd",
        "Senduipi",
        "Clui",
        "Stui",
        "Ptwrite",
        "Mcommit",
    ];
    let name = format!("{:?}", instruction.mnemonic());
    let mut registers = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    !(instruction.is_invalid()
        || instruction.flow_control() != FlowControl::Next
        || instruction.is_privileged()
        || instruction.is_stack_instruction()
        || instruction.is_string_instruction()
        || instruction.is_vsib()
        || sees_its_host(instruction)
        || format!("{:?}", instruction.code()).contains("moffs")
        || instruction.mnemonic() == Mnemonic::Lea && instruction.op0_register().is_gpr16()
        || registers.any(|r| r.is_segment_register() || r.is_tmm() || r.full_register() == Register::RSP)
        || LEFT_OUT.iter().any(|prefix| name.starts_with(prefix)))
}
