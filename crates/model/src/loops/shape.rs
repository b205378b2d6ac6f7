//! Tells whether a loop could be done with vectors, or is only waiting.

use std::ops::Range;

use iced_x86::Mnemonic;
use whyslow_isa::{Barrier, Flow, InstructionClass, x86};
use whyslow_profile::LoopShape;

use crate::op::{NO_VALUE, Op, VALUES, is_flag};
use crate::window::{Access, Earlier, Event, Window};

const FEWEST_ITERATIONS: usize = 6;
/// A loop that reads the clock and does more than this is doing work.
const LONGEST_CLOCK_POLL: usize = 200;
/// In a set of origins, the bits below `VALUES` are the values that an iteration starts with.
const MOVING_LOAD: u128 = 1 << VALUES;
const FIXED_LOAD: u128 = 2 << VALUES;
/// A variable in memory that the loop itself changes.
const OWN_STORE: u128 = 4 << VALUES;

/// One iteration, and where each of its instructions' inputs come from.
struct Body<'a> {
    ops: Vec<(&'a Op, u128)>,
    /// The values that it both needs and changes, each with the origins of its new value.
    carried: Vec<(usize, u128)>,
}

/// `iterations` follow each other. Also returns the size of the elements.
pub fn of(window: &Window, iterations: &[Range<usize>]) -> (LoopShape, u32) {
    let events = |iteration: &Range<usize>| &window.events[iteration.clone()];
    let is_like = |one: &[Event], other: &[Event]| {
        one.iter()
            .map(|event| (event.op, event.accesses.len()))
            .eq(other.iter().map(|event| (event.op, event.accesses.len())))
    };
    if iterations.len() < FEWEST_ITERATIONS {
        return (LoopShape::Other, 0);
    }
    let last = events(&iterations[iterations.len() - 1]);
    if last.iter().any(|event| window.op(event).barrier == Barrier::Pause) {
        return (LoopShape::Polling, 0);
    }
    if !iterations.iter().all(|iteration| is_like(events(iteration), last)) {
        return (LoopShape::Other, 0);
    }
    let first_access = |iteration: &Range<usize>| window.events[iteration.start].accesses.start as usize;
    let start = first_access(&iterations[iterations.len() - 1]);
    let accesses = &window.accesses[start..last[last.len() - 1].accesses.end as usize];
    let stride = |site: usize| {
        let address = |iteration: &Range<usize>| window.accesses[first_access(iteration) + site].address;
        let mut steps =
            iterations.windows(2).map(|pair| address(&pair[1]).wrapping_sub(address(&pair[0])) as i64);
        steps.next().filter(|first| steps.all(|step| step == *first))
    };
    let Some(strides) = (0..accesses.len()).map(stride).collect::<Option<Vec<_>>>() else {
        return (LoopShape::Other, 0);
    };
    let body = Body::new(window, last, |access| strides[access - start] != 0);
    let moving: Vec<_> = accesses.iter().zip(strides).filter(|(_, stride)| *stride != 0).collect();
    if moving.is_empty() {
        return (if body.polls() { LoopShape::Polling } else { LoopShape::Other }, 0);
    }
    let recent_accesses = accesses.len() * (iterations.len() - 1);
    let reads_earlier_iteration = |access: &Access| match access.earlier {
        Earlier::Covers(store) | Earlier::Overlaps(store) => {
            (start - recent_accesses..start).contains(&(store as usize))
        }
        _ => false,
    };
    let is_dense = |(access, stride): &(&Access, i64)| {
        let is_beside = |other: &&(&Access, i64)| {
            other.1 == *stride && other.0.address.abs_diff(access.address) < stride.unsigned_abs()
        };
        moving.iter().filter(is_beside).map(|(other, _)| u64::from(other.size)).sum::<u64>()
            >= stride.unsigned_abs()
    };
    let is_scalar_stream =
        |site: &(&Access, i64)| site.0.size <= 8 && is_dense(site) && !reads_earlier_iteration(site.0);
    if moving.iter().all(is_scalar_stream) {
        (body.shape(), moving.iter().map(|(access, _)| u32::from(access.size)).max().unwrap_or(0))
    } else {
        (LoopShape::Other, 0)
    }
}

impl<'a> Body<'a> {
    fn new(window: &'a Window, events: &[Event], moves: impl Fn(usize) -> bool) -> Self {
        let mut origins: [u128; VALUES] = std::array::from_fn(|value| u128::from(value != 0) << value);
        let (mut ops, mut needed, mut changed) = (Vec::new(), 0, 0u128);
        for event in events {
            let op = window.op(event);
            let of = |values: &[u8]| values.iter().fold(0, |all, value| all | origins[usize::from(*value)]);
            let mut inputs = of(&op.sources);
            needed |= inputs | of(&op.address_sources);
            for id in event.accesses.clone().map(|id| id as usize).filter(|id| window.accesses[*id].loads) {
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
        Body { ops, carried: carried.collect() }
    }

    fn conditions(&self) -> impl Iterator<Item = u128> {
        self.ops.iter().filter(|(op, _)| op.is_conditional()).map(|(_, inputs)| *inputs)
    }

    fn polls(&self) -> bool {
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

    fn shape(&self) -> LoopShape {
        use InstructionClass::*;
        let has_vector_form = |(op, _): &(&Op, u128)| {
            matches!(op.flow, Flow::Next | Flow::Trap | Flow::Branch(_) | Flow::Jump(_))
                && op.barrier == Barrier::None
                && !(op.class == Multiply && op.instruction.op0_register().is_gpr64())
                && !matches!(
                    op.class,
                    Divide32 | Divide64 | WideMultiply | Crc | Deposit | BitScan | BitCount | X87
                )
                && !matches!(
                    op.class,
                    X87Function | Serializing | String | Gather | Aes | Carryless | DoubleShift
                )
        };
        let carried = self.carried.iter().fold(0u128, |all, (value, _)| all | 1 << value);
        let is_counter = |(value, origins): &&(usize, u128)| {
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
        let mut state = self
            .carried
            .iter()
            .filter(|value| !is_counter(value))
            .map(|(value, _)| 1u128 << value)
            .peekable();
        let has_state = state.peek().is_some();
        if !self.ops.iter().all(has_vector_form)
            || !state.chain([OWN_STORE]).all(|bit| self.only_accumulates(bit))
        {
            LoopShape::Other
        } else if self.conditions().any(|inputs| inputs & MOVING_LOAD != 0) {
            LoopShape::Search
        } else if has_state {
            LoopShape::Reduction
        } else {
            LoopShape::Elementwise
        }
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
