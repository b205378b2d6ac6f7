//! Where the values in one iteration of a loop come from, and what it hands on to the next.

use iced_x86::{ConditionCode, Mnemonic, Register};
use whyslow_isa::{Barrier, InstructionClass, x86};
use whyslow_profile::Obstacle;

use crate::op::{NO_VALUE, Op, VALUES, is_flag};
use crate::window::{Earlier, Event, Window};

/// A loop that reads the clock and does more than this is doing work.
const LONGEST_CLOCK_POLL: usize = 200;
/// In a set of origins, the bits below `VALUES` are the values that an iteration starts with.
const MOVING_LOAD: u128 = 1 << VALUES;
const FIXED_LOAD: u128 = 2 << VALUES;
/// A variable in memory that the loop itself changes.
const OWN_STORE: u128 = 4 << VALUES;

/// One iteration, and where each of its instructions' inputs come from.
pub struct Body<'a> {
    ops: Vec<(&'a Op, u128)>,
    /// The positions of those that load an element.
    element_loads: Vec<usize>,
    /// An element decides where it loads from, and where it stores to. That may be the same place for a while.
    pub gathers: bool,
    pub scatters: bool,
    /// The origins of its addresses.
    addressing: u128,
    /// The values that it both needs and changes, each with the origins of its new value.
    carried: Vec<(usize, u128)>,
}

impl<'a> Body<'a> {
    pub fn new(window: &'a Window, events: &[Event], moves: impl Fn(usize) -> bool) -> Self {
        let mut origins: [u128; VALUES] = std::array::from_fn(|value| u128::from(value != 0) << value);
        let (mut ops, mut needed, mut changed) = (Vec::new(), 0, 0u128);
        let (mut element_loads, mut gathers, mut scatters) = (Vec::new(), false, false);
        let mut addressing = 0;
        for event in events {
            let op = window.op(event);
            let of = |values: &[u8]| values.iter().fold(0, |all, value| all | origins[usize::from(*value)]);
            let mut inputs = of(&op.sources);
            needed |= inputs | of(&op.address_sources);
            addressing |= if event.accesses.is_empty() { 0 } else { of(&op.address_sources) };
            if of(&op.address_sources) & MOVING_LOAD != 0 {
                let accesses = window.accesses_of(event);
                gathers |= accesses.iter().any(|access| access.loads);
                scatters |= accesses.iter().any(|access| access.stores);
            }
            for id in event.accesses.clone().map(|id| id as usize).filter(|id| window.accesses[*id].loads) {
                element_loads.extend(moves(id).then_some(ops.len()));
                inputs |= match window.accesses[id].earlier {
                    _ if moves(id) => MOVING_LOAD,
                    Earlier::Covers(_) | Earlier::Overlaps(_) if op.barrier != Barrier::Locked => OWN_STORE,
                    _ => FIXED_LOAD,
                };
            }
            for target in op.targets.iter().filter(|target| **target != NO_VALUE) {
                origins[usize::from(*target)] = inputs;
                changed |= 1 << target;
            }
            ops.push((op, inputs));
        }
        let carried = (0..VALUES)
            .filter(|value| (needed & changed) >> value & 1 == 1)
            .map(|value| (value, origins[value]));
        Body { ops, element_loads, gathers, scatters, addressing, carried: carried.collect() }
    }

    fn conditions(&self) -> impl Iterator<Item = u128> {
        self.ops.iter().filter(|(op, _)| op.is_conditional()).map(|(_, inputs)| *inputs)
    }

    pub fn polls(&self) -> bool {
        let reads_clock = self
            .ops
            .iter()
            .any(|(op, _)| matches!(op.instruction.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp));
        let evolves = |(value, origins): &&(usize, u128)| origins >> value & 1 == 1;
        let changing =
            self.carried.iter().filter(evolves).fold(OWN_STORE, |all, (value, _)| all | 1 << value);
        if reads_clock {
            return self.ops.len() <= LONGEST_CLOCK_POLL && changing == OWN_STORE;
        }
        self.conditions().all(|inputs| inputs & changing == 0)
            && self.conditions().any(|inputs| inputs & FIXED_LOAD != 0)
    }

    /// Why no vector could do its work, whatever its accesses are.
    pub fn obstacle(&self) -> Option<Obstacle> {
        use InstructionClass::*;
        // That is also how narrow elements are divided by a constant, which vectors do in other ways.
        let divides_by_constant = self.element_bytes() <= 4
            && self.ops.iter().any(|(op, _)| {
                op.class == Shift && op.instruction.try_immediate(1).is_ok_and(|bits| bits >= 32)
            });
        let has_long_product = |op: &Op| {
            let is_long =
                op.instruction.op0_register().is_gpr64() || op.instruction.memory_size().size() == 8;
            is_long && (op.class == WideMultiply || !divides_by_constant)
        };
        let lacks_vector_form = |(op, _): &(&Op, u128)| {
            op.barrier != Barrier::None
                || matches!(op.class, Multiply | WideMultiply) && has_long_product(op)
                || matches!(op.class, Divide32 | Divide64 | Crc | Deposit | BitScan | BitCount | X87)
                || matches!(
                    op.class,
                    X87Function | Serializing | String | Gather | Aes | Carryless | DoubleShift
                )
        };
        let in_memory = (!self.counts_in_memory()).then_some(OWN_STORE);
        let follows_pointer = |(value, origins): &(usize, u128)| {
            origins & MOVING_LOAD != 0 && self.addressing >> value & 1 == 1
        };
        if self.carried.iter().any(follows_pointer)
            || !self.state().chain(in_memory).all(|origin| self.only_accumulates(origin))
        {
            Some(Obstacle::Recurrence)
        } else {
            self.ops.iter().any(lacks_vector_form).then_some(Obstacle::Instruction)
        }
    }

    /// Of the widest that it loads.
    fn element_bytes(&self) -> usize {
        let sizes =
            self.element_loads.iter().map(|position| self.ops[*position].0.instruction.memory_size().size());
        sizes.max().unwrap_or(8)
    }

    /// Whether its variables in memory are only counters, such as the length of a vector that it appends to.
    pub fn counts_in_memory(&self) -> bool {
        use InstructionClass::*;
        let mut users = self.ops.iter().filter(|(_, inputs)| inputs & OWN_STORE != 0).peekable();
        users.peek().is_some()
            && users.all(|(op, inputs)| {
                inputs & MOVING_LOAD == 0 && matches!(op.class, Nop | Move | Alu | Lea | Select | Branch)
            })
    }

    /// The origins of the values that it hands on, other than counters.
    fn state(&self) -> impl Iterator<Item = u128> {
        let carried = self.carried.iter().fold(0u128, |all, (value, _)| all | 1 << value);
        let is_counter = move |(value, origins): &&(usize, u128)| {
            let steps = |op: &Op| {
                matches!(
                    op.instruction.mnemonic(),
                    Mnemonic::Add
                        | Mnemonic::Sub
                        | Mnemonic::Inc
                        | Mnemonic::Dec
                        | Mnemonic::Lea
                        | Mnemonic::Mov
                )
            };
            let mut writers = self
                .ops
                .iter()
                .filter(|(op, inputs)| op.targets.contains(&(*value as u8)) && inputs >> value & 1 == 1);
            origins & (MOVING_LOAD | OWN_STORE | carried) == 1 << value && writers.all(|(op, _)| steps(op))
        };
        let copies_counter =
            move |(_, origins): &&(usize, u128)| origins & OWN_STORE != 0 && self.counts_in_memory();
        // An element that is kept for the next iteration depends on no earlier one.
        let changing = self
            .carried
            .iter()
            .filter(move |value| !is_counter(value))
            .fold(OWN_STORE, |all, (value, _)| all | 1 << value);
        self.carried
            .iter()
            .filter(move |value| value.1 & changing != 0 && !is_counter(value) && !copies_counter(value))
            .map(|(value, _)| 1u128 << value)
    }

    fn users(&self, origins: u128) -> impl Iterator<Item = &'a Op> {
        self.ops.iter().filter(move |(_, inputs)| inputs & origins != 0).map(|(op, _)| *op)
    }

    pub fn has_state(&self) -> bool {
        self.state().next().is_some()
    }

    pub fn has_float_order(&self) -> bool {
        use InstructionClass::*;
        self.users(self.state().fold(OWN_STORE, |all, origin| all | origin)).any(|op| {
            matches!(op.class, FloatAdd | FloatMultiply | FusedMultiply | FloatCompare | FloatFlags)
        })
    }

    /// The size of the elements, if it adds a vector's lanes to its sum one by one, to keep their order.
    pub fn sums_lanes_in_order(&self) -> Option<u32> {
        let sums = self.users(self.state().fold(0, |all, origin| all | origin));
        let names = Vec::from_iter(sums.map(|op| x86::mnemonic(&op.instruction).trim_start_matches('v')));
        let has = |name: &str| names.iter().filter(|other| **other == name).count() >= 2;
        let bytes = [("addss", 4), ("addsd", 8)].into_iter().find(|(name, _)| has(name));
        bytes.map(|(_, bytes)| bytes).filter(|_| self.obstacle().is_none())
    }

    /// The address of a branch that an element decides.
    pub fn element_branch(&self) -> Option<u64> {
        self.users(MOVING_LOAD).find(|op| op.is_conditional()).map(|op| op.instruction.ip())
    }

    pub fn checks_bounds(&self) -> bool {
        self.conditions().filter(|inputs| inputs & MOVING_LOAD == 0).count() > 1
    }

    pub fn needs_avx2(&self) -> bool {
        self.users(MOVING_LOAD).any(|op| {
            let compares_words = op.instruction.mnemonic() == Mnemonic::Cmp
                && x86::registers(&op.instruction).any(Register::is_gpr64);
            compares_words
                || op.class == InstructionClass::ShiftByCl
                || op.class == InstructionClass::Multiply && self.element_bytes() > 2
        })
    }

    /// Whether all that it does with its elements is to ask if they are equal to something.
    pub fn only_compares_elements(&self) -> bool {
        let (mut elements, mut is_comparing) = (0u64, false);
        for (position, (op, _)) in self.ops.iter().enumerate() {
            let holds = |values: &[u8]| values.iter().any(|value| elements >> value & 1 == 1);
            let has_element = self.element_loads.contains(&position) || holds(&op.sources);
            let compares = matches!(op.instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
            let copies = x86::mnemonic(&op.instruction).starts_with("mov");
            let condition = op.instruction.condition_code();
            if has_element && !compares && !copies
                || holds(&op.address_sources)
                || is_comparing
                    && !matches!(condition, ConditionCode::None | ConditionCode::e | ConditionCode::ne)
            {
                return false;
            }
            for target in op.targets.iter().filter(|target| **target != NO_VALUE) {
                elements = elements & !(1 << target) | u64::from(has_element && copies) << target;
                is_comparing = if is_flag(*target) { has_element } else { is_comparing };
            }
        }
        true
    }

    /// Whether everything that depends on `origin` is one and the same operation, whose order does not matter.
    fn only_accumulates(&self, origin: u128) -> bool {
        let is_copy = |op: &&Op| {
            matches!(op.class, InstructionClass::Move | InstructionClass::VectorMove)
                || op.class == InstructionClass::Nop && origin == OWN_STORE
        };
        let users = self
            .ops
            .iter()
            .filter(|(_, inputs)| inputs & origin != 0)
            .map(|(op, _)| *op)
            .filter(|op| !is_copy(op));
        let mut families = users.map(|op| {
            let name = x86::mnemonic(&op.instruction);
            match name.trim_start_matches('v').trim_end_matches("sd").trim_end_matches("ss") {
                _ if op.class == InstructionClass::FusedMultiply && name.contains("231") => Some("add"),
                "add" | "sub" | "adc" | "sbb" | "inc" => Some("add"),
                "lea" if op.instruction.memory_index_scale() == 1 => Some("add"),
                _ if op.class == InstructionClass::Select
                    || op.targets.iter().all(|target| *target == NO_VALUE || is_flag(*target))
                        && op.class == InstructionClass::Alu =>
                {
                    Some("min")
                }
                "min" | "max" => Some("min"),
                other => ["or", "xor", "and", "mul", "imul"].into_iter().find(|known| *known == other),
            }
        });
        families.next().is_none_or(|first| first.is_some() && families.all(|family| family == first))
    }
}
