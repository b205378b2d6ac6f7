//! Makes the original code stop at the end of a window, at next to no cost before that.
//!
//! A jump to a counter is patched over the instruction that runs least often. In a tight loop even that would add up to half
//! the time, so there the loop's own limit is moved, and the jump is patched over the code that follows the loop.

use std::ops::Range;

use iced_x86::{ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::trace::{Block, Step};
use whyslow_isa::x86;

use super::script::Script;
use crate::engine::CpuState;
use crate::engine::asm::{Assembler, LEA, LOAD, RCX, STORE, at, fixed};
use crate::engine::decode::MAX_BLOCK_INSTRUCTIONS;
use crate::engine::layout::*;

const JUMP_BYTES: u64 = 5;
const LONGEST_BLOCK_BYTES: u64 = 15 * MAX_BLOCK_INSTRUCTIONS as u64;

/// The blocks of some steps in order of address, each with how often it ran.
pub struct Executed<'a>(Vec<(&'a Block, u64)>);

/// What ends a loop.
#[derive(Clone, Copy)]
pub enum Bound {
    /// The counter is compared with another register,
    Register { counter: usize, limit: usize },
    /// or with a variable or a constant of so many bytes,
    Memory { counter: usize, address: u64, bytes: usize },
    /// or is counted to zero.
    Zero { counter: usize },
}

pub enum Ending {
    /// At the start of a block, when that is reached for the last of so many times.
    Counter {
        site: u64,
        displaced: Vec<u8>,
        hits: u64,
        scratch: u64,
    },
    Exit {
        target: u64,
        bound: Bound,
        scratch: u64,
    },
}

pub struct Patches {
    pub writes: Vec<(u64, Vec<u8>)>,
    /// To start with.
    pub registers: [u64; 16],
    /// A bit for each register that must end as it does in the trace.
    pub checked: u16,
}

/// The code that leaves a window.
pub fn leave() -> Vec<u8> {
    let mut code = Assembler::new(0);
    code.jump_through(fixed(COME_BACK));
    code.code().into()
}

fn jump(from: u64, to: u64) -> Option<Vec<u8>> {
    let distance = i32::try_from(to.wrapping_sub(from + JUMP_BYTES) as i64).ok()?;
    Some([&[0xe9][..], &distance.to_le_bytes()].concat())
}

fn gpr(register: Register) -> Option<usize> {
    (register.is_gpr32() || register.is_gpr64()).then(|| register.full_register().number())
}

impl<'a> Executed<'a> {
    pub fn new(steps: &[Step<'a>]) -> Self {
        let mut blocks = FxHashMap::<usize, (&Block, u64)>::default();
        steps.iter().for_each(|step| blocks.entry(step.index).or_insert((step.block, 0)).1 += 1);
        let mut blocks = Vec::from_iter(blocks.into_values());
        blocks.sort_unstable_by_key(|(block, _)| block.address());
        Self(blocks)
    }

    /// Those that have some of these bytes.
    fn overlapping(&self, bytes: Range<u64>) -> impl Iterator<Item = (&'a Block, u64)> {
        let before =
            self.0[..self.0.partition_point(|(block, _)| block.address() < bytes.end)].iter().rev().copied();
        let near = before.take_while(move |(block, _)| block.address() + LONGEST_BLOCK_BYTES > bytes.start);
        near.filter(move |(block, _)| block.end() > bytes.start)
    }

    /// Of the instruction there.
    pub fn count(&self, address: u64) -> u64 {
        self.overlapping(address..address + 1).map(|(_, times)| times).sum()
    }

    pub fn blocks(&self) -> impl Iterator<Item = (&'a Block, u64)> {
        self.0.iter().copied()
    }

    /// The instructions that a jump at the block's start would displace, if they can run elsewhere.
    pub fn displaced<'b>(&self, block: &'b Block) -> Option<&'b [Instruction]> {
        let last = block.instructions.iter().position(|one| one.next_ip() >= block.address() + JUMP_BYTES)?;
        let displaced = &block.instructions[..=last];
        let is_entered = self
            .overlapping(block.address()..displaced[last].next_ip())
            .any(|(other, _)| other.address() > block.address());
        let can_move =
            |one: &Instruction| one.flow_control() == FlowControl::Next && !one.is_ip_rel_memory_operand();
        (!is_entered && displaced.iter().all(can_move)).then_some(displaced)
    }

    /// How many of the instructions use a register, and whether any changes it.
    fn uses(&self, register: usize) -> (usize, bool) {
        let (mut factory, mut users, mut is_changed) = (InstructionInfoFactory::new(), 0, false);
        let is_it = |other: Register| other.is_gpr() && other.full_register().number() == register;
        let mut seen = FxHashSet::default();
        for instruction in
            self.0.iter().flat_map(|(block, _)| &block.instructions).filter(|one| seen.insert(one.ip()))
        {
            let info = factory.info(instruction);
            users += usize::from(info.used_registers().iter().any(|used| is_it(used.register())));
            is_changed |= x86::written_gprs(info).any(is_it);
        }
        (users, is_changed)
    }

    /// How to make the last of `steps` leave its loop. They are followed by the block at `next`.
    pub fn exit(&self, steps: &[Step], next: u64) -> Option<(u64, Bound)> {
        use ConditionCode::*;
        let step = steps.last()?;
        let (branch, before) =
            step.block.instructions.split_last().filter(|(last, _)| last.is_jcc_short_or_near())?;
        let target = if next == branch.next_ip() { branch.near_branch_target() } else { branch.next_ip() };
        let leaves_if_equal =
            matches!(branch.condition_code(), e | ae | be | ge | le) == (next == branch.next_ip());
        let is_free = self.overlapping(target..target + JUMP_BYTES).next().is_none();
        let position = before
            .iter()
            .rposition(|one| one.rflags_modified() != 0)
            .filter(|_| leaves_if_equal && is_free)?;
        let test = &before[position];
        let operands = [0, 1]
            .map(|operand| gpr(test.op_register(operand)).map(|register| (register, self.uses(register))));
        let (counter, (users, _)) =
            operands.into_iter().flatten().find(|(_, (_, is_changed))| *is_changed)?;
        let bound = match test.mnemonic() {
            Mnemonic::Sub | Mnemonic::Add | Mnemonic::Dec
                if users == 1 && matches!(branch.condition_code(), e | ne) =>
            {
                Bound::Zero { counter }
            }
            Mnemonic::Cmp if x86::has_memory_operand(test) => {
                let site =
                    step.block.sites.iter().position(|site| usize::from(site.instruction) == position)?;
                Bound::Memory { counter, address: step.addresses[site], bytes: test.memory_size().size() }
            }
            Mnemonic::Cmp if matches!(test.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64) => {
                Bound::Memory { counter, address: test.next_ip() - 4, bytes: 4 }
            }
            Mnemonic::Cmp => {
                let (limit, _) = operands.into_iter().flatten().find(|(_, uses)| *uses == (1, false))?;
                Bound::Register { counter, limit }
            }
            _ => return Option::None,
        };
        let mut factory = InstructionInfoFactory::new();
        let changes_counter = |one: &Instruction| {
            x86::written_gprs(factory.info(one)).any(|written| written.number() == counter)
        };
        (!before[position + 1..].iter().any(changes_counter)).then_some((target, bound))
    }
}

impl Ending {
    pub fn counter(displaced: &[Instruction], hits: u64, scratch: u64) -> Option<Self> {
        let mut encoder = iced_x86::Encoder::new(64);
        displaced.iter().try_for_each(|one| {
            encoder.encode(one, 0).ok().filter(|length| *length <= one.len()).map(drop)
        })?;
        let mut code = encoder.take_buffer();
        // The encoder leaves out needless prefixes, and the way back is found by this length.
        code.resize(displaced.iter().map(Instruction::len).sum(), 0x90);
        Some(Ending::Counter { site: displaced.first()?.ip(), displaced: code, hits, scratch })
    }

    /// How often a run goes through a counter.
    pub fn counted(&self) -> u64 {
        if let Ending::Counter { hits, .. } = self { *hits } else { 0 }
    }

    pub fn rearm(&self, script: &mut Script) {
        script.write(COUNTDOWN.into(), &self.counted().to_le_bytes());
    }

    /// For a run between these two states. `None` if the scratch page is out of a jump's reach.
    pub fn patches(&self, start: &CpuState, end: &CpuState) -> Option<Patches> {
        let mut patches = Patches { writes: Vec::new(), registers: start.gprs, checked: u16::MAX };
        match *self {
            Ending::Counter { site, ref displaced, hits, scratch } => {
                // None of this changes the flags.
                let mut counting = Assembler::new(0);
                counting.op(STORE, RCX, fixed(SPILLS));
                counting.op(LOAD, RCX, fixed(COUNTDOWN));
                counting.op(LEA, RCX, at(RCX, -1));
                counting.op(STORE, RCX, fixed(COUNTDOWN));
                let mut reload = Assembler::new(0);
                reload.op(LOAD, RCX, fixed(SPILLS));
                let skipped = (reload.code().len() + displaced.len()) as u8 + JUMP_BYTES as u8;
                let mut code = [counting.code(), &[0xe3, skipped], reload.code(), displaced].concat();
                code.extend(jump(scratch + code.len() as u64, site + displaced.len() as u64)?);
                code.extend([reload.code(), &leave()].concat());
                patches.writes = vec![
                    (scratch, code),
                    (site, jump(site, scratch)?),
                    (COUNTDOWN.into(), hits.to_le_bytes().into()),
                ];
            }
            Ending::Exit { target, bound, scratch } => {
                patches.writes = vec![(scratch, leave()), (target, jump(target, scratch)?)];
                let mut set = |register: usize, value: u64| {
                    patches.registers[register] = value;
                    patches.checked &= !(1 << register);
                };
                match bound {
                    Bound::Register { counter, limit } => set(limit, end.gprs[counter]),
                    Bound::Zero { counter } => {
                        set(counter, start.gprs[counter].wrapping_sub(end.gprs[counter]))
                    }
                    Bound::Memory { counter, address, bytes } => {
                        patches.writes.push((address, end.gprs[counter].to_le_bytes().get(..bytes)?.into()))
                    }
                }
            }
        }
        Some(patches)
    }
}
