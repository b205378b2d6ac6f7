//! What each instruction does to the pointers in registers and stack slots.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use whyslow_isa::x86;

use super::{Callee, Function, Pointer, STACK_POINTER, State, Value};
use crate::types::variables::{Piece, Place};

/// Where a program that is not position-independent begins. A smaller constant is no address.
const LOWEST_ADDRESS: i64 = 0x20_0000;
/// rbx, rsp, rbp and r12 to r15.
const KEPT_BY_CALLS: u16 = 0xf038;

fn number(register: Register) -> Option<usize> {
    register.is_gpr64().then(|| register.number())
}

impl Function<'_> {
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
    pub(super) fn operand(&self, state: &State, instruction: &Instruction) -> Value {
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

    pub(super) fn run(
        &self,
        state: &mut State,
        instruction: &Instruction,
        factory: &mut InstructionInfoFactory,
    ) {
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
}
