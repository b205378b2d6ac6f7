//! What a block's instructions are for, and digests of the values in one execution of it.

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use whyslow_isa::trace::{AccessKind, Block, Step, ValueRole};
use whyslow_isa::{Flow, InstructionClass as Class, x86};

/// Where Linux and Go put heaps, stacks and libraries. Few numbers are this large.
const POINTERS: Range<u64> = 1 << 39..1 << 47;
/// Go and LLVM's own conventions return in more than the first two.
const RESULT_REGISTERS: [Register; 6] =
    [Register::RAX, Register::ZMM0, Register::RDX, Register::RCX, Register::RDI, Register::RSI];
const LARGEST_PLAIN_EXPONENT: f64 = 1024.0;

#[derive(Clone)]
pub struct Traits {
    pub flow: Flow,
    /// The last instruction.
    pub last: Range<u64>,
    pub linkage: u64,
    pub checks: u64,
    pub products: u64,
    pub computed_stores: u64,
    /// These three leave out the stack frame.
    pub loads: u64,
    pub loaded_bytes: u64,
    pub stored_bytes: u64,
    pub element_bytes: u64,
    /// If a call returns here, its result is used.
    pub reads_result: bool,
    frame_sites: u128,
    /// Of its latest execution.
    pub addresses: Vec<u64>,
    /// The record of the call that it ends in, once it has made that.
    pub call: Option<u32>,
    /// The call that it last ran in.
    pub frame: u64,
    /// For `Spans::innermost`.
    pub span: (usize, Option<u32>),
}

fn is_move(instruction: &Instruction) -> bool {
    x86::mnemonic(instruction).trim_start_matches('v').starts_with("mov")
}

fn uses_frame(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction()
        || instruction.memory_base() == Register::RSP && instruction.memory_index() == Register::None
}

fn is_linkage(instruction: &Instruction) -> bool {
    let passes = is_move(instruction) && (uses_frame(instruction) || !x86::has_memory_operand(instruction));
    passes
        || instruction.is_stack_instruction()
        || instruction.op0_register() == Register::RSP
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Jmp | Mnemonic::Nop | Mnemonic::Endbr64 | Mnemonic::Vzeroupper
        )
}

fn is_product(class: Class) -> bool {
    use Class::*;
    class.divides()
        || matches!(class, Multiply | WideMultiply | BitCount | VectorMultiply | VectorMultiply32 | X87)
        || matches!(class, FloatAdd | FloatMultiply | FusedMultiply)
}

impl Traits {
    pub fn of(block: &Block) -> Self {
        let all = &block.instructions;
        let count = |test: &dyn Fn(&Instruction) -> bool| all.iter().filter(|i| test(i)).count() as u64;
        let instruction_of = |site: usize| &all[usize::from(block.sites[site].instruction)];
        let sites = || (0..block.sites.len()).filter(|site| !uses_frame(instruction_of(*site)));
        let loads = || sites().filter(|site| block.sites[*site].kind.reads());
        let is_computed = |site: &usize| {
            let (store, before) =
                (instruction_of(*site), &all[..usize::from(block.sites[*site].instruction)]);
            let source = store.op1_register().full_register();
            let writes_it = |other: &&Instruction| {
                other.op0_kind() == OpKind::Register
                    && other.op0_register().full_register() == source
                    && !matches!(other.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
            };
            match block.sites[*site].kind {
                AccessKind::Store => before.iter().rfind(writes_it).is_some_and(|writer| !is_move(writer)),
                kind => kind == AccessKind::Modify,
            }
        };
        let last = all.last().copied().unwrap_or_default();
        Traits {
            flow: x86::flow(&last),
            last: last.ip()..last.next_ip(),
            linkage: count(&is_linkage),
            checks: count(&|i| {
                i.is_jcc_short_or_near() || matches!(i.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
            }),
            products: count(&|i| is_product(Class::of(i))),
            computed_stores: sites().filter(is_computed).count() as u64,
            loads: loads().count() as u64,
            loaded_bytes: loads().map(|site| u64::from(block.sites[site].size)).sum(),
            stored_bytes: sites()
                .map(|site| block.sites[site])
                .filter(|site| site.kind.writes())
                .map(|site| u64::from(site.size))
                .sum(),
            call: None,
            addresses: vec![0; block.sites.len()],
            element_bytes: block.sites.first().map_or(0, |site| site.size.into()),
            reads_result: RESULT_REGISTERS.into_iter().any(|register| reads_first(all, register)),
            frame_sites: !sites().fold(0, |bits, site| bits | 1 << (site % 128)),
            frame: u64::MAX,
            span: (usize::MAX, None),
        }
    }

    pub fn is_in_frame(&self, site: usize) -> bool {
        self.frame_sites >> (site % 128) & 1 == 1
    }
}

/// Whether the block reads a register before it writes it.
fn reads_first(instructions: &[Instruction], register: Register) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let first_use = instructions.iter().find_map(|instruction| {
        let uses = factory.info(instruction).used_registers().iter();
        let reads = uses.filter(|used| used.register().full_register() == register);
        reads.map(|used| AccessKind::of(used.access()).reads()).max()
    });
    first_use == Some(true)
}

/// Pointers count as 0 in each, so that the same work on a copy of the data has the same digests.
pub struct Digests {
    /// Of all values, and of which block it is.
    pub inputs: u64,
    /// The same without keys and bounds.
    pub operands: u64,
    /// Of the data that was loaded from other addresses than last time, as items are and variables are not.
    pub items: u64,
    pub has_plain_exponent: bool,
}

pub fn mix(value: u64) -> u64 {
    let product = u128::from(value ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

impl Digests {
    /// `moved` has a bit for each instruction with such an address.
    pub fn of(step: Step, moved: u64) -> Self {
        let mut items = 0;
        let (mut sums, mut has_plain_exponent) = ([0u64; 3], false);
        for (site, word) in step.block.values.iter().zip(step.values) {
            let value = word & u64::MAX >> (64 - 8 * u32::from(site.bytes));
            if site.role == ValueRole::Exponent {
                let is_plain = |exponent: f64| {
                    (0.5..=LARGEST_PLAIN_EXPONENT).contains(&exponent.abs())
                        && (2.0 * exponent).fract() == 0.0
                };
                has_plain_exponent =
                    is_plain(f64::from_bits(value)) || is_plain(f32::from_bits(value as u32).into());
            } else {
                let (sum, value) =
                    (&mut sums[site.role as usize], if POINTERS.contains(&value) { 0 } else { value });
                *sum = mix(*sum ^ value);
                if site.role == ValueRole::Data && moved >> (site.instruction % 64) & 1 == 1 {
                    items = u64::rotate_left(items, 23) ^ value;
                }
            }
        }
        let [data, operands, compared] = sums;
        let operands = mix(data.rotate_left(21) ^ operands ^ step.block.address() ^ step.elements << 48);
        Digests {
            inputs: mix(operands ^ compared),
            operands,
            items: if items == 0 { 0 } else { mix(items) },
            has_plain_exponent,
        }
    }
}
