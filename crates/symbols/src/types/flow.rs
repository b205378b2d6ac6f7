//! Follows the types of pointers through a function's registers and stack slots.
//!
//! The function is gone through a few times from top to bottom, and what is known at a jump is merged into what is known at
//! its target. A register that has a type on one way there and none on another keeps the type, since code that uses it as a
//! pointer must do so for both. One that has two types has none.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;
use whyslow_isa::x86;

use super::catalog::{Catalog, Kind};
use super::fields::Path;
use super::units::{Id, Unit};
use super::variables::{self, Piece, Place};

const PASSES: usize = 4;
const MOST_INSTRUCTIONS: usize = 30_000;
/// Where a program that is not position-independent begins. A smaller constant is no address.
const LOWEST_ADDRESS: i64 = 0x20_0000;
const STACK_POINTER: usize = 4;
/// rbx, rsp, rbp and r12 to r15.
const KEPT_BY_CALLS: u16 = 0xf038;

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

fn number(register: Register) -> Option<usize> {
    register.is_gpr64().then(|| register.number())
}

impl Function<'_> {
    /// A pointer to an array is one to its first element. The names that a library or a language gives say nothing.
    fn pointer(&self, target: Id, offset: i64, origin: &Rc<str>) -> Option<Pointer> {
        let (target, origin) = (
            self.catalog.get(target)?,
            if origin.starts_with("__") || matches!(&**origin, "this" | "self") {
                "".into()
            } else {
                origin.clone()
            },
        );
        match target.kind {
            Kind::Array(element) => self.moved(
                Pointer {
                    target: self.catalog.get(element)?.id,
                    offset: 0,
                    is_in_array: true,
                    origin,
                    call: None,
                    is_table: false,
                },
                offset,
                true,
            ),
            _ => Some(Pointer {
                target: target.id,
                offset,
                is_in_array: false,
                origin,
                call: None,
                is_table: false,
            }),
        }
    }

    /// What a pointer at `offset` in a type points to.
    fn held_in(&self, holder: Id, offset: u64, origin: &Rc<str>) -> Option<Pointer> {
        let path = Path::to(self.catalog, holder, offset)?;
        let (origin, entry) =
            (path.qualified_field().map_or_else(|| origin.clone(), Rc::from), path.table_entry());
        let pointer = self.pointer(entry.or(path.pointee())?, 0, &origin)?;
        Some(Pointer {
            is_table: entry.is_some(),
            is_in_array: pointer.is_in_array || entry.is_some(),
            ..pointer
        })
    }

    /// Beyond its object there is the next one only in an array. Elsewhere the code knows of a larger type than we do.
    fn moved(&self, pointer: Pointer, bytes: i64, is_step: bool) -> Option<Pointer> {
        let target = self.catalog.get(pointer.target)?;
        let (size, offset) = (target.bytes as i64, pointer.offset.checked_add(bytes)?);
        let is_in_array = pointer.is_in_array
            || !matches!(target.kind, Kind::Record(..))
            || is_step && !target.is_library && bytes.checked_rem(size)? == 0;
        let offset = if is_in_array { offset.checked_rem_euclid(size)? } else { offset };
        Some(Pointer { offset, is_in_array, ..pointer })
    }

    fn global(&self, address: u64) -> Option<Pointer> {
        let (start, id) = self.catalog.global(self.unit, address)?;
        let (name, type_id) = self.catalog.units.variable(id)?;
        let bytes = self.catalog.get(type_id)?.bytes;
        (address - start < bytes || bytes == 0 && self.catalog.is_in_symbol(start, address))
            .then(|| self.pointer(type_id, (address - start) as i64, &name.into()))?
    }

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

    /// What a call leaves in rax: a pointer, if its callee is declared to return one, or else a value to watch.
    fn returned(&self, call: &Instruction) -> Value {
        let declared = || {
            let functions = &self.catalog.units.contents(self.unit).functions;
            let (_, callee) = functions
                .iter()
                .find(|(range, _)| range.start == call.near_branch_target() && call.is_call_near())?;
            let (_, type_id) = self.catalog.units.variable(self.unit.start + callee.0)?;
            self.catalog.get(type_id).filter(|returned| returned.bytes == 8)?;
            self.held_in(type_id, 0, &"".into())
                .filter(|pointer| self.catalog.get(pointer.target).is_some_and(|target| target.bytes > 1))
        };
        declared().map_or(Value::Returned(call.ip()), Value::Pointer)
    }

    /// The address of an instruction's memory operand.
    fn operand(&self, state: &State, instruction: &Instruction) -> Value {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let (displacement, is_indexed) = (instruction.memory_displacement64(), index != Register::None);
        let value = |register| number(register).map_or(&Value::Unknown, |number| &state.registers[number]);
        let unscaled = if instruction.memory_index_scale() == 1 { value(index) } else { &Value::Unknown };
        let moved = |pointer: &Pointer, by: &Value, scale: i64| {
            let start = if scale == 1 || pointer.is_in_array { by.start().wrapping_mul(scale) } else { 0 };
            let pointer = if is_indexed { self.moved(pointer.clone(), 0, true)? } else { pointer.clone() };
            self.moved(pointer, start.wrapping_add(displacement as i64), false)
        };
        let pointer = match (value(base), unscaled) {
            _ if instruction.has_segment_prefix()
                && matches!(instruction.segment_prefix(), Register::FS | Register::GS) =>
            {
                None
            }
            _ if matches!(base, Register::RIP | Register::None) && !matches!(unscaled, Value::Pointer(_)) => {
                self.global(displacement)
            }
            (Value::Frame(offset), _) if !is_indexed => {
                return Value::Frame(offset.wrapping_add(displacement as i64));
            }
            (Value::Pointer(_), Value::Pointer(_)) => None,
            (Value::Pointer(pointer), _) => {
                moved(pointer, value(index), instruction.memory_index_scale().into())
            }
            (other, Value::Pointer(pointer)) => moved(pointer, other, 1),
            (other, _) if displacement as i64 >= LOWEST_ADDRESS => {
                self.global(displacement.wrapping_add_signed(other.start()))
            }
            _ => None,
        };
        pointer.map_or(Value::Unknown, Value::Pointer)
    }

    fn load(&self, state: &State, instruction: &Instruction) -> Option<Pointer> {
        let address = match self.operand(state, instruction) {
            Value::Pointer(from) => {
                return self.held_in(from.target, from.offset.try_into().ok()?, &from.origin);
            }
            Value::Frame(address) => address,
            _ => return None,
        };
        let of_variable = |piece: &Piece| {
            let start = match piece.place {
                Place::Frame(start) => start,
                Place::Memory(register, offset) => match state.registers[register] {
                    Value::Frame(base) => base.wrapping_add(offset),
                    _ => return None,
                },
                Place::Value(..) => return None,
            };
            let offset = piece.bytes.start.checked_add(address.wrapping_sub(start).try_into().ok()?)?;
            (offset < piece.bytes.end.min(self.catalog.get(piece.type_id)?.bytes))
                .then(|| self.held_in(piece.type_id, offset, &piece.name))?
        };
        let mut here = self.in_memory.iter().filter(|piece| piece.code.contains(&instruction.ip()));
        state.slots.get(&address).cloned().or_else(|| here.find_map(of_variable))
    }

    fn is_same(&self, a: &Pointer, b: &Pointer) -> bool {
        let path =
            |pointer: &Pointer| Path::to(self.catalog, pointer.target, pointer.offset.try_into().ok()?);
        a.target == b.target
            && (a.offset == b.offset || path(a).zip(path(b)).is_some_and(|(a, b)| a.is_same_field(&b)))
    }

    fn merge_value(&self, into: &mut Value, other: &Value) {
        match (&mut *into, other) {
            (_, Value::Unknown)
            | (
                Value::Number(_) | Value::Pointer(_) | Value::Returned(_),
                Value::Number(_) | Value::InSlot(_),
            )
            | (Value::Pointer(_) | Value::Returned(_), Value::Returned(_)) => {}
            (Value::Unknown | Value::Number(_) | Value::Returned(_) | Value::InSlot(_), _) => {
                *into = other.clone()
            }
            (Value::Pointer(a), Value::Pointer(b)) if self.is_same(a, b) => a.is_in_array |= b.is_in_array,
            (a, b) if a == b => {}
            _ => *into = Value::Conflict,
        }
    }

    fn merge(&self, into: &mut State, other: &State) {
        into.registers
            .iter_mut()
            .zip(&other.registers)
            .for_each(|(into, other)| self.merge_value(into, other));
        into.slots
            .retain(|slot, pointer| other.slots.get(slot).is_some_and(|other| self.is_same(pointer, other)));
    }

    /// What was followed here stays if it says more: that the variable's object is a part of a larger one.
    fn declare(&self, value: &mut Value, declared: &Pointer) {
        let says_more = |known: &Pointer| {
            let start =
                known.offset.checked_sub(declared.offset).and_then(|offset| u64::try_from(offset).ok());
            let is_part = start
                .and_then(|start| Path::to(self.catalog, known.target, start))
                .is_some_and(|path| path.starts(declared.target));
            // Bytes and a library's nodes are ways of looking at other things.
            is_part
                || self
                    .catalog
                    .get(declared.target)
                    .is_none_or(|target| target.bytes <= 1 || target.is_library)
        };
        let call = self.use_as(value, declared);
        match value {
            Value::Pointer(known) if says_more(known) => {
                known.origin =
                    if known.origin.is_empty() { declared.origin.clone() } else { known.origin.clone() }
            }
            Value::Frame(_) => {}
            _ => *value = Value::Pointer(Pointer { call, ..declared.clone() }),
        }
    }

    fn plus(&self, value: &Value, bytes: i64) -> Value {
        match value {
            Value::Frame(offset) => Value::Frame(offset.wrapping_add(bytes)),
            Value::Number(start) => Value::Number(start.wrapping_add(bytes)),
            Value::Pointer(pointer) => {
                self.moved(pointer.clone(), bytes, true).map_or(Value::Unknown, Value::Pointer)
            }
            _ => Value::Unknown,
        }
    }

    /// What an instruction leaves in its first operand, which is a register of 32 or 64 bits.
    fn result(&self, state: &State, instruction: &Instruction, before: &Value) -> Value {
        let source = || match instruction.op1_kind() {
            OpKind::Register => number(instruction.op1_register())
                .map_or(Value::Unknown, |number| state.registers[number].clone()),
            OpKind::Memory => match self.load(state, instruction) {
                Some(pointer) => Value::Pointer(pointer),
                None if instruction.is_ip_rel_memory_operand() => {
                    Value::InSlot(instruction.ip_rel_memory_address())
                }
                None => Value::Unknown,
            },
            _ => Value::Unknown,
        };
        let constant = (instruction.op_count() == 2)
            .then(|| instruction.try_immediate(1).ok())
            .flatten()
            .map(|constant| constant as i64);
        match (instruction.mnemonic(), constant) {
            (Mnemonic::Mov, Some(constant)) => {
                let global = (constant >= LOWEST_ADDRESS).then(|| self.global(constant as u64)).flatten();
                global.map_or(Value::Number(constant), Value::Pointer)
            }
            _ if !instruction.op0_register().is_gpr64() => Value::Unknown,
            (Mnemonic::Mov, _) => source(),
            (Mnemonic::Lea, _) => self.operand(state, instruction),
            (Mnemonic::Add, Some(bytes)) => self.plus(before, bytes),
            (Mnemonic::Sub, Some(bytes)) => self.plus(before, bytes.wrapping_neg()),
            (Mnemonic::Sub, None) if matches!(before, Value::Pointer(Pointer { is_table: true, .. })) => {
                before.clone()
            }
            (Mnemonic::Inc, _) => self.plus(before, 1),
            (Mnemonic::Dec, _) => self.plus(before, -1),
            (Mnemonic::Add, None) => match (before, &source()) {
                (Value::Pointer(_), Value::Pointer(_)) => Value::Unknown,
                (pointer @ Value::Pointer(_), other) | (other, pointer @ Value::Pointer(_)) => {
                    self.plus(&self.plus(pointer, 0), other.start())
                }
                _ => Value::Unknown,
            },
            _ if x86::mnemonic(instruction).starts_with("cmov") => {
                let mut merged = before.clone();
                self.merge_value(&mut merged, &source());
                merged
            }
            _ => Value::Unknown,
        }
    }

    fn run(&self, state: &mut State, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            let callee = match number(instruction.op0_register()).map(|number| &state.registers[number]) {
                Some(Value::InSlot(slot)) => Some(Callee::InSlot(*slot)),
                _ if instruction.is_ip_rel_memory_operand() => {
                    Some(Callee::InSlot(instruction.ip_rel_memory_address()))
                }
                _ => instruction.is_call_near().then(|| Callee::At(instruction.near_branch_target())),
            };
            self.typed.borrow_mut().callees.extend(callee.map(|callee| (instruction.ip(), callee)));
            (0..16)
                .filter(|number| KEPT_BY_CALLS >> number & 1 == 0)
                .for_each(|number| state.registers[number] = Value::Unknown);
            state.registers[0] = self.returned(instruction);
            return;
        }
        let stored = number(instruction.op1_register())
            .filter(|_| instruction.mnemonic() == Mnemonic::Mov && instruction.op0_kind() == OpKind::Memory);
        if instruction.op0_kind() == OpKind::Memory
            && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Add)
            && let Value::Frame(slot) = self.operand(state, instruction)
        {
            state.slots.retain(|other, _| {
                other.wrapping_sub(slot) as u64 >= instruction.memory_size().size() as u64
            });
            if let Some(Value::Pointer(pointer)) = stored.map(|number| &state.registers[number]) {
                state.slots.insert(slot, pointer.clone());
            }
        }
        if let Some((stored, place)) =
            stored.and_then(|stored| Some((stored, self.load(state, instruction)?)))
        {
            self.use_as(&state.registers[stored], &place);
        }
        let target = Some(instruction.op0_register())
            .filter(|register| register.is_gpr() && register.size() >= 4)
            .map(|register| register.number());
        let result = target.map(|target| self.result(state, instruction, &state.registers[target]));
        let stack = self.plus(&state.registers[STACK_POINTER], instruction.stack_pointer_increment().into());
        for written in
            x86::written_gprs(factory.info(instruction)).map(|register| register.full_register().number())
        {
            state.registers[written] = match &result {
                Some(result) if Some(written) == target => result.clone(),
                _ if written == STACK_POINTER && instruction.stack_pointer_increment() != 0 => stack.clone(),
                _ => Value::Unknown,
            };
        }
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
