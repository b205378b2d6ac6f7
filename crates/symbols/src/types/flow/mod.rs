//! Follows the types of pointers through a function's registers and stack slots.
//!
//! The function is gone through a few times from top to bottom, and what is known at a jump is merged into what is known at
//! its target. A register that has a type on one way there and none on another keeps the type, since code that uses it as a
//! pointer must do so for both. One that has two types has none.

mod instructions;
mod merging;
mod pointers;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use rustc_hash::FxHashMap;
use whyslow_isa::x86;

use super::catalog::Catalog;
use super::units::{Id, Unit};
use super::variables::{self, Piece, Place};

const PASSES: usize = 4;
const MOST_INSTRUCTIONS: usize = 30_000;
const STACK_POINTER: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Pointer {
    pub target: Id,
    pub offset: i64,
    /// It has been moved by whole objects, so there is an array of them.
    is_in_array: bool,
    /// The variable or field that it came from.
    pub origin: Rc<str>,
    /// The address of the call that returned it.
    call: Option<u64>,
    /// It is to a Rust hash table's control bytes, which its entries lie below.
    pub is_table: bool,
}

/// What is known of one function, by the addresses of its instructions.
#[derive(Default)]
pub struct Typed {
    /// Where each memory operand points.
    pub operands: FxHashMap<u64, Pointer>,
    /// What each call's result is used as.
    pub results: BTreeMap<u64, Vec<Pointer>>,
    /// Where each call goes, or through which slot.
    pub callees: FxHashMap<u64, Callee>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    At(u64),
    InSlot(u64),
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Value {
    #[default]
    Unknown,
    Conflict,
    /// An address in the stack, as `Place::Frame` has it.
    Frame(i64),
    /// A constant, or where a counter starts. A compiler may put the offset of a field in one that goes through an array.
    Number(i64),
    Pointer(Pointer),
    /// The result of the call at this address, whose type is not known yet.
    Returned(u64),
    /// What the slot at this address holds, which may be a function's address.
    InSlot(u64),
}

impl Value {
    /// What it adds to an address, but for whole elements.
    fn start(&self) -> i64 {
        if let Value::Number(start) = self { *start } else { 0 }
    }
}

#[derive(Clone, Default)]
struct State {
    registers: [Value; 16],
    /// The pointers that have been put in the stack.
    slots: BTreeMap<i64, Pointer>,
}

struct Function<'a> {
    catalog: &'a Catalog,
    unit: &'a Unit,
    /// For each instruction, what variables say that registers hold.
    declared: Vec<Vec<(usize, Pointer)>>,
    in_memory: Vec<Piece>,
    typed: RefCell<Typed>,
}

impl Function<'_> {
    /// Notes that `value`, if a call returned it, is used as `pointer`. Returns that call.
    fn use_as(&self, value: &Value, pointer: &Pointer) -> Option<u64> {
        let call = match value {
            Value::Returned(call) => *call,
            Value::Pointer(Pointer { call, .. }) => (*call)?,
            _ => return None,
        };
        let mut typed = self.typed.borrow_mut();
        let uses = typed.results.entry(call).or_default();
        uses.extend((!uses.contains(pointer)).then(|| pointer.clone()));
        Some(call)
    }

    /// Notes for each instruction the registers that variables have, and keeps the others for loads to look up.
    fn place_variables(&mut self, pieces: Vec<Piece>, instructions: &[Instruction]) {
        for piece in pieces {
            let declared = match piece.place {
                Place::Value(register, offset) => self
                    .held_in(piece.type_id, piece.bytes.start, &piece.name)
                    .and_then(|pointer| Some((register, self.moved(pointer, offset.checked_neg()?, true)?))),
                Place::Memory(register, offset)
                    if piece.bytes.start == 0 && !matches!(register, STACK_POINTER | 5) =>
                {
                    offset.checked_neg().and_then(|offset| {
                        Some((register, self.pointer(piece.type_id, offset, &piece.name)?))
                    })
                }
                _ => {
                    self.in_memory.push(piece);
                    continue;
                }
            };
            let [first, end] = [piece.code.start, piece.code.end]
                .map(|address| instructions.partition_point(|one| one.ip() < address));
            for all in self.declared.iter_mut().take(end).skip(first) {
                all.extend(declared.clone());
            }
        }
    }
}

/// For the function that begins with `code` at `start`.
pub fn follow(catalog: &Catalog, start: u64, code: &[u8]) -> Option<Typed> {
    let instructions = Vec::from_iter(x86::decode(start, code).take(MOST_INSTRUCTIONS));
    let (unit, entry) = catalog.units.function(start)?;
    let mut function = Function {
        catalog,
        unit,
        declared: vec![Vec::new(); instructions.len()],
        in_memory: Vec::new(),
        typed: RefCell::default(),
    };
    function.place_variables(variables::of_function(&catalog.units, unit, entry)?, &instructions);
    let (mut at_targets, mut operands) = (FxHashMap::<u64, State>::default(), FxHashMap::default());
    let mut factory = InstructionInfoFactory::new();
    for pass in 1..=PASSES {
        let mut entered = State::default();
        entered.registers[STACK_POINTER] = Value::Frame(-8);
        // Code that no direct jump leads to is reached through a table.
        let (mut falling, mut at_switch) = (Some(entered), None::<State>);
        for (instruction, declared) in instructions.iter().zip(&function.declared) {
            let jumped = at_targets.get(&instruction.ip());
            let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            let mut state = match falling.take() {
                Some(mut state) => {
                    jumped.into_iter().for_each(|jumped| function.merge(&mut state, jumped));
                    state
                }
                None if is_padding && jumped.is_none() => continue,
                None => jumped.or(at_switch.as_ref()).cloned().unwrap_or_default(),
            };
            declared
                .iter()
                .for_each(|(register, pointer)| function.declare(&mut state.registers[*register], pointer));
            if pass == PASSES
                && x86::has_memory_operand(instruction)
                && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
                && let Value::Pointer(pointer) = function.operand(&state, instruction)
            {
                // Control bytes are read sixteen at a time, or one by one, and no offset of a field is added.
                let is_table = pointer.is_table
                    && matches!(
                        (instruction.memory_size().size(), instruction.memory_displacement64()),
                        (1 | 16, 0 | 16)
                    );
                operands.insert(instruction.ip(), Pointer { is_table, ..pointer });
            }
            function.run(&mut state, instruction, &mut factory);
            let flow = instruction.flow_control();
            if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
                at_targets
                    .entry(instruction.near_branch_target())
                    .and_modify(|known| function.merge(known, &state))
                    .or_insert_with(|| state.clone());
            }
            match flow {
                FlowControl::IndirectBranch => at_switch = Some(state),
                FlowControl::UnconditionalBranch | FlowControl::Return | FlowControl::Exception => {}
                _ => falling = Some(state),
            }
        }
    }
    Some(Typed { operands, ..function.typed.into_inner() })
}

/// The place at `data`, if that is in a global of the same unit as the code at `code`.
pub fn in_global(catalog: &Catalog, code: u64, data: u64) -> Option<Pointer> {
    let (unit, _) = catalog.units.function(code)?;
    Function { catalog, unit, declared: Vec::new(), in_memory: Vec::new(), typed: RefCell::default() }
        .global(data)
}
