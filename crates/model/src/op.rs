//! An instruction as the pipeline sees it: what it waits for, what it occupies and what it produces.

use iced_x86::{
    EncodingKind, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, RflagsBits,
};
use whyslow_isa::x86::{self, has_memory_operand};
use whyslow_isa::{Barrier, Flow, InstructionClass};

use crate::core::{Core, TICKS_PER_CYCLE, Ticks, Timing};

/// An index into the pipeline's table of values.
pub type Value = u8;
/// Always ready, and never written.
pub const NO_VALUE: Value = 0;
pub const VALUES: usize = 64;
const FIRST_VECTOR: Value = 17;
const FIRST_MASK: Value = 49;
const CARRY: Value = 57;
const OTHER_FLAGS: Value = 58;
/// The x87 stack and the MMX registers are taken as one value.
const X87_STACK: Value = 59;
/// An instruction with more slots comes from the microcode sequencer.
pub const MOST_DECODED_SLOTS: u16 = 4;

/// What it does to the upper halves of the vector registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upper {
    Ignores,
    Dirties,
    Clears,
    /// An SSE instruction, which has to keep that of its target.
    Keeps,
}

/// Which of the legacy decoders can take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoder {
    /// It is fused with the instruction before.
    None,
    Any,
    First,
    /// It may have to be fused with the next.
    NotLast,
}

#[derive(Clone, Debug)]
pub struct Op {
    pub instruction: Instruction,
    pub class: InstructionClass,
    pub flow: Flow,
    pub barrier: Barrier,
    pub upper: Upper,
    pub timing: Timing,
    pub sources: [Value; 6],
    pub address_sources: [Value; 2],
    /// A value that it waits for only to keep bits that its program hardly needs, or for no reason.
    pub false_source: Value,
    pub targets: [Value; 4],
    pub is_vector: bool,
    pub decoder: Decoder,
    /// What a length-changing prefix adds to its decoding.
    pub prefix_stall: Ticks,
    pub is_microcoded: bool,
}

fn value_of(register: Register) -> Value {
    let number = register.full_register().number() as Value;
    match register {
        _ if register.is_gpr() => 1 + number,
        _ if register.is_vector_register() => FIRST_VECTOR + number,
        _ if register.is_k() => FIRST_MASK + number,
        _ if register.is_st() || register.is_mm() => X87_STACK,
        _ => NO_VALUE,
    }
}

pub fn is_flag(value: Value) -> bool {
    matches!(value, CARRY | OTHER_FLAGS)
}

fn push(values: &mut [Value], value: Value) {
    if let Some(free) = values.iter_mut().find(|slot| **slot == NO_VALUE || **slot == value) {
        *free = value;
    }
}

fn push_flags(values: &mut [Value], bits: u32) {
    const OTHERS: u32 = RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::PF;
    for (_, value) in
        [(RflagsBits::CF, CARRY), (OTHERS, OTHER_FLAGS)].iter().filter(|(mask, _)| bits & mask != 0)
    {
        push(values, *value);
    }
}

impl Op {
    /// The ops of one block, with a comparison and its branch fused.
    pub fn of_block(
        instructions: &[Instruction],
        core: &Core,
        factory: &mut InstructionInfoFactory,
    ) -> Vec<Op> {
        let mut ops: Vec<_> =
            instructions.iter().map(|instruction| Op::new(instruction, core, factory)).collect();
        // The stack engine's pointer has to be brought up to date before anything else can use it.
        let mut is_behind = false;
        for op in ops.iter_mut().filter(|_| core.traits.syncs_stack) {
            let is_named = x86::registers(&op.instruction)
                .chain([op.instruction.memory_base()])
                .any(|one| one == Register::RSP);
            if is_named && std::mem::take(&mut is_behind) {
                op.timing.slots += 1;
                op.timing.latency +=
                    if op.instruction.op0_register() == Register::RSP { TICKS_PER_CYCLE } else { 0 };
            }
            is_behind |= op.instruction.is_stack_instruction();
        }
        if let [.., first, branch] = &mut ops[..]
            && branch.is_conditional()
            && first.fuses(core)
        {
            first.timing.operations = Default::default();
            (branch.timing.latency, branch.timing.slots, branch.decoder) = (0, 0, Decoder::None);
        }
        ops
    }

    pub fn is_conditional(&self) -> bool {
        matches!(self.flow, Flow::Branch(_))
    }

    fn fuses(&self, core: &Core) -> bool {
        use Mnemonic::*;
        let instruction = &self.instruction;
        match instruction.mnemonic() {
            Cmp | Test => !(has_constant(instruction) && has_memory_operand(instruction)),
            Add | Sub | And | Inc | Dec => {
                core.traits.fuses_arithmetic && instruction.op0_kind() == OpKind::Register
            }
            _ => false,
        }
    }

    fn new(instruction: &Instruction, core: &Core, factory: &mut InstructionInfoFactory) -> Op {
        let class = InstructionClass::of(instruction);
        // It reads no register, and so is simple even where a conditional move is not.
        let is_set = class == InstructionClass::Select && instruction.op_count() == 1;
        let vectors = x86::registers(instruction).filter(|register| register.is_vector_register());
        let vector_bytes = vectors.map(Register::size).max();
        let mut op = Op {
            instruction: *instruction,
            class,
            flow: x86::flow(instruction),
            barrier: Barrier::of(instruction),
            upper: upper(instruction, vector_bytes),
            timing: core.timing(if is_set { InstructionClass::Shift } else { class }),
            sources: Default::default(),
            address_sources: Default::default(),
            false_source: NO_VALUE,
            targets: Default::default(),
            is_vector: vector_bytes.is_some(),
            decoder: Decoder::Any,
            prefix_stall: 0,
            is_microcoded: false,
        };
        let (loads, stores) = op.find_values(core, factory);
        op.widen(vector_bytes.unwrap_or(0), core);
        op.timing.slots += op.extra_slots(loads, stores, core);
        op.is_microcoded = op.timing.slots > MOST_DECODED_SLOTS;
        if core.traits.unequal_decoders {
            let pops_r12 =
                instruction.mnemonic() == Mnemonic::Pop && instruction.op0_register() == Register::R12;
            if core.timing(class).slots > 1 && !is_set || loads && stores || pops_r12 {
                op.decoder = Decoder::First;
            } else if op.fuses(core) {
                op.decoder = Decoder::NotLast;
            }
        }
        if instruction.op_kinds().any(|kind| kind == OpKind::Immediate16)
            && matches!(op.flow, Flow::Next | Flow::Trap)
        {
            op.prefix_stall = core.delays.length_prefix;
        }
        op
    }

    /// Returns whether it loads, and whether it stores.
    fn find_values(&mut self, core: &Core, factory: &mut InstructionInfoFactory) -> (bool, bool) {
        let instruction = self.instruction;
        let info = factory.info(&instruction);
        let is_address = |used: &&iced_x86::UsedMemory| used.access() != OpAccess::NoMemAccess;
        let memory = || info.used_memory().iter().filter(is_address);
        for used in memory() {
            [used.base(), used.index()]
                .into_iter()
                .for_each(|part| push(&mut self.address_sources, value_of(part)));
        }
        let is_named = |value: Value| x86::registers(&instruction).any(|named| value_of(named) == value);
        for used in info.used_registers() {
            let (register, access) = (used.register(), used.access());
            let value = value_of(register);
            // The stack engine keeps the stack pointer up to date ahead of the back end.
            if instruction.is_stack_instruction() && register == Register::RSP {
                continue;
            }
            let only_addresses =
                access == OpAccess::Read && self.address_sources.contains(&value) && !is_named(value);
            if access != OpAccess::Write && !only_addresses && self.class != InstructionClass::Zero {
                push(&mut self.sources, value);
            }
            if !matches!(access, OpAccess::Read | OpAccess::CondRead) {
                push(&mut self.targets, value);
            }
            if access == OpAccess::Write && register.is_gpr() && register.size() < 4 {
                self.false_source = value;
            }
        }
        push_flags(&mut self.sources, instruction.rflags_read());
        push_flags(&mut self.targets, instruction.rflags_modified());
        self.find_false_source(core);
        let any = |except: [OpAccess; 2]| memory().any(|used| !except.contains(&used.access()));
        (any([OpAccess::Write, OpAccess::CondWrite]), any([OpAccess::Read, OpAccess::CondRead]))
    }

    fn find_false_source(&mut self, core: &Core) {
        use Mnemonic::*;
        let instruction = &self.instruction;
        let kept = match instruction.mnemonic() {
            Cvtsi2sd | Cvtsi2ss | Cvtss2sd | Cvtsd2ss | Sqrtsd | Sqrtss | Roundsd | Roundss | Rcpss
            | Rsqrtss => 0,
            Vcvtsi2sd | Vcvtsi2ss | Vcvtss2sd | Vcvtsd2ss | Vsqrtsd | Vsqrtss | Vroundsd | Vroundss => 1,
            Popcnt if core.traits.bit_count_waits => 0,
            _ => return,
        };
        let value = value_of(instruction.op_register(kept));
        if value_of(instruction.op_register(kept + 1)) != value {
            self.sources.iter_mut().filter(|source| **source == value).for_each(|source| *source = NO_VALUE);
            self.false_source = value;
        }
    }

    /// Some cores run a wide vector as two halves, and dividers are narrower than the other units.
    fn widen(&mut self, vector_bytes: usize, core: &Core) {
        let timing = &mut self.timing;
        if vector_bytes == 32 && core.traits.splits_256 || vector_bytes == 64 && core.traits.splits_512 {
            timing.operations = [0, 0, 1, 1].map(|index| timing.operations[index]);
            timing.slots *= if vector_bytes == 32 { 2 } else { 1 };
            timing.busy *= vector_bytes as Ticks / 16;
        } else if vector_bytes >= 32 && core.traits.narrow_divider {
            timing.busy *= vector_bytes as Ticks / 16;
        }
    }

    fn extra_slots(&self, loads: bool, stores: bool, core: &Core) -> u16 {
        if !core.traits.splits_memory {
            return 0;
        }
        let instruction = &self.instruction;
        let computes = self.class != InstructionClass::Nop;
        let is_indexed = instruction.memory_index() != Register::None;
        let comes_apart = is_indexed && (stores || instruction.encoding() != EncodingKind::Legacy)
            || instruction.is_ip_rel_memory_operand() && has_constant(instruction);
        u16::from(stores && (loads || computes)) + u16::from(loads && computes && comes_apart)
    }
}

impl Core {
    /// Of a load that hits L1.
    pub fn load_delay(&self, load: &Op, follows_pointer: bool) -> Ticks {
        let is_simple = load.instruction.memory_index() == Register::None
            && load.instruction.memory_displacement64() < 2048;
        if load.is_vector {
            self.delays.vector_load
        } else if follows_pointer && is_simple {
            self.delays.chase.min(self.delays.l1)
        } else {
            self.delays.l1 + if load.instruction.memory_index_scale() > 1 { self.delays.index } else { 0 }
        }
    }

    /// Some cores see from the operands alone that a load reads what a store wrote, and pass the register on.
    pub fn forward_delay(&self, store: &Op, load: &Op) -> Ticks {
        let operand = |op: &Op| {
            (
                op.instruction.memory_base(),
                op.instruction.memory_index(),
                op.instruction.memory_displacement64(),
            )
        };
        let is_on_stack =
            |op: &Op| op.instruction.is_stack_instruction() || op.instruction.memory_base() == Register::RSP;
        let is_alike = operand(store) == operand(load)
            && !load.instruction.is_ip_rel_memory_operand()
            && load.instruction.memory_size().size() >= 4;
        if store.is_vector || load.is_vector {
            self.delays.vector_forward
        } else if is_alike || is_on_stack(store) && is_on_stack(load) {
            self.delays.renamed_forward
        } else {
            self.delays.forward
        }
    }
}

fn has_constant(instruction: &Instruction) -> bool {
    instruction.op_count() == 2 && !matches!(instruction.op1_kind(), OpKind::Register | OpKind::Memory)
}

fn upper(instruction: &Instruction, vector_bytes: Option<usize>) -> Upper {
    let target = instruction.op0_register();
    match instruction.mnemonic() {
        Mnemonic::Vzeroupper | Mnemonic::Vzeroall => Upper::Clears,
        _ if vector_bytes.is_none() || !target.is_vector_register() => Upper::Ignores,
        _ if instruction.encoding() == EncodingKind::Legacy => Upper::Keeps,
        // SSE cannot reach the registers from 16 up.
        _ if target.size() > 16 && target.number() < 16 => Upper::Dirties,
        _ => Upper::Ignores,
    }
}
