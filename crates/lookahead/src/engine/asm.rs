//! Encodes the few instructions that surround the guest's own. A general encoder would double the cost
//! of translation.

/// A general register by its number in the instruction encoding.
pub type Gpr = u8;
pub const RAX: Gpr = 0;
pub const RCX: Gpr = 1;
pub const RSP: Gpr = 4;
pub const RBP: Gpr = 5;
pub const RSI: Gpr = 6;
pub const RDI: Gpr = 7;

pub const IF_NOT_EQUAL: u8 = 0x5;
pub const IF_ABOVE: u8 = 0x7;

#[derive(Clone, Copy)]
pub struct Mem {
    pub base: Option<Gpr>,
    /// The register and the base-2 logarithm of its scale.
    pub index: Option<(Gpr, u8)>,
    pub displacement: i32,
}

/// An address in the arena.
pub fn fixed(address: u32) -> Mem {
    Mem { base: None, index: None, displacement: address as i32 }
}

pub fn at(base: Gpr, displacement: i32) -> Mem {
    Mem { base: Some(base), index: None, displacement }
}

/// The opcode of an instruction whose operands are a register and memory, and whether it is 64 bits wide.
#[derive(Clone, Copy)]
pub struct Op(&'static [u8], bool);
pub const LOAD: Op = Op(&[0x8b], true);
pub const LOAD_BYTE: Op = Op(&[0x0f, 0xb6], false);
pub const LOAD_IF_EQUAL: Op = Op(&[0x0f, 0x44], true);
pub const STORE: Op = Op(&[0x89], true);
/// Bypasses the caches, which the target wants to find as it left them.
pub const STORE_STREAMING: Op = Op(&[0x0f, 0xc3], true);
pub const LEA: Op = Op(&[0x8d], true);
pub const LEA_32: Op = Op(&[0x8d], false);
pub const ADD: Op = Op(&[0x03], true);
pub const SUB: Op = Op(&[0x2b], true);
pub const CMP: Op = Op(&[0x3b], true);

/// The opcode and its extension for an instruction whose operands are a register and a constant.
#[derive(Clone, Copy)]
pub struct ConstantOp(u8, u8);
const SHIFT_GROUP: u8 = 0xc1;
pub const AND_CONSTANT: ConstantOp = ConstantOp(0x81, 4);
pub const CMP_CONSTANT: ConstantOp = ConstantOp(0x81, 7);
pub const SHIFT_LEFT: ConstantOp = ConstantOp(SHIFT_GROUP, 4);
pub const SHIFT_RIGHT: ConstantOp = ConstantOp(SHIFT_GROUP, 5);
pub const SHIFT_RIGHT_SIGNED: ConstantOp = ConstantOp(SHIFT_GROUP, 7);

/// The address of a jump's 32-bit displacement.
#[derive(Clone, Copy, Debug)]
pub struct JumpField(pub u32);

impl JumpField {
    pub fn displacement_to(self, target: u32) -> [u8; 4] {
        target.wrapping_sub(self.0 + 4).to_le_bytes()
    }
}

pub struct Assembler {
    origin: u32,
    code: Vec<u8>,
}

impl Assembler {
    pub fn new(origin: u32) -> Self {
        Assembler { origin, code: Vec::with_capacity(1024) }
    }

    pub fn here(&self) -> u32 {
        self.origin + self.code.len() as u32
    }

    pub fn code(&self) -> &[u8] {
        &self.code
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.code.extend_from_slice(bytes);
    }

    fn rex(&mut self, wide: bool, register: Gpr, index: Gpr, base: Gpr) {
        let bits = u8::from(wide) << 3 | (register >> 3) << 2 | (index >> 3) << 1 | base >> 3;
        if bits != 0 {
            self.code.push(0x40 | bits);
        }
    }

    pub fn op(&mut self, Op(opcode, wide): Op, register: Gpr, mem: Mem) {
        // In an index field, the stack pointer's number means "none"; so does the frame pointer's as a base.
        let (index, scale) = mem.index.unwrap_or((RSP, 0));
        let base = mem.base.unwrap_or(RBP);
        self.rex(wide, register, index, base);
        self.raw(opcode);
        let (mode, displacement_bytes) = match mem.base {
            None => (0x00, 4),
            Some(_) if i8::try_from(mem.displacement).is_ok() => (0x40, 1),
            Some(_) => (0x80, 4),
        };
        let modrm = mode | (register & 7) << 3;
        if mem.base.is_none() || mem.index.is_some() || base & 7 == RSP {
            self.raw(&[modrm | 4, scale << 6 | (index & 7) << 3 | base & 7]);
        } else {
            self.code.push(modrm | base & 7);
        }
        self.raw(&mem.displacement.to_le_bytes()[..displacement_bytes]);
    }

    fn between_registers(&mut self, Op(opcode, wide): Op, to: Gpr, from: Gpr) {
        self.rex(wide, to, 0, from);
        self.raw(opcode);
        self.code.push(0xc0 | (to & 7) << 3 | from & 7);
    }

    pub fn copy(&mut self, to: Gpr, from: Gpr) {
        self.between_registers(LOAD, to, from);
    }

    /// Copies the low `bytes` (2, 4 or 8) of a register as a signed number.
    pub fn sign_extend(&mut self, to: Gpr, from: Gpr, bytes: usize) {
        let op = match bytes {
            2 => Op(&[0x0f, 0xbf], true),
            4 => Op(&[0x63], true),
            _ => LOAD,
        };
        self.between_registers(op, to, from);
    }

    /// Leaves the flags alone.
    pub fn invert(&mut self, register: Gpr) {
        self.between_registers(Op(&[0xf7], true), 2, register);
    }

    pub fn multiply_32(&mut self, to: Gpr, from: Gpr, factor: u32) {
        self.between_registers(Op(&[0x69], false), to, from);
        self.raw(&factor.to_le_bytes());
    }

    pub fn with_constant(&mut self, ConstantOp(opcode, extension): ConstantOp, register: Gpr, value: u32) {
        self.rex(true, 0, 0, register);
        self.raw(&[opcode, 0xc0 | extension << 3 | register & 7]);
        self.raw(&value.to_le_bytes()[..if opcode == SHIFT_GROUP { 1 } else { 4 }]);
    }

    /// Leaves the flags alone.
    pub fn set(&mut self, register: Gpr, value: u64) {
        let wide = value > u64::from(u32::MAX);
        self.rex(wide, 0, 0, register);
        self.code.push(0xb8 | register & 7);
        self.raw(&value.to_le_bytes()[..if wide { 8 } else { 4 }]);
    }

    pub fn store_constant(&mut self, mem: Mem, value: u32) {
        self.op(Op(&[0xc7], true), 0, mem);
        self.raw(&value.to_le_bytes());
    }

    pub fn compare_32(&mut self, mem: Mem, value: u32) {
        self.op(Op(&[0x81], false), 7, mem);
        self.raw(&value.to_le_bytes());
    }

    pub fn jump_through(&mut self, mem: Mem) {
        self.op(Op(&[0xff], false), 4, mem);
    }

    pub fn jump(&mut self) -> JumpField {
        self.raw(&[0xe9, 0, 0, 0, 0]);
        JumpField(self.here() - 4)
    }

    pub fn jump_if(&mut self, condition: u8) -> JumpField {
        self.raw(&[0x0f, 0x80 | condition, 0, 0, 0, 0]);
        JumpField(self.here() - 4)
    }

    /// Points a jump that this assembler emitted at `target`.
    pub fn aim(&mut self, jump: JumpField, target: u32) {
        let offset = (jump.0 - self.origin) as usize;
        self.code[offset..offset + 4].copy_from_slice(&jump.displacement_to(target));
    }
}
