//! Finds a frame's return address in x86-64 code that has no unwind tables, such as musl and most assembly.
//!
//! The code is followed from where the frame stands to a `ret`, adding up what it does to the stack pointer. That needs
//! neither symbols nor the function's start. Any way out gives the same answer, unless it passes a call that never returns
//! and so runs on into other code. Hence the ways with the fewest calls are tried first, and one that would make a call
//! with nothing on the stack is dropped: it has run into the start of the next function.

use std::collections::VecDeque;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;
use whyslow_isa::x86::decode;

use super::CodeAddress;
use super::rule::{Rule, Saved};
use super::x86_64::CONVENTION;
use crate::Binary;

const MAX_INSTRUCTIONS: usize = 4000;
/// The registers that a callee saves, with their DWARF numbers.
const SAVED: [(Register, u16); 6] = [
    (Register::RBX, 3),
    (Register::RBP, 6),
    (Register::R12, 12),
    (Register::R13, 13),
    (Register::R14, 14),
    (Register::R15, 15),
];

/// An offset from the value that a register has where the frame stands.
type Value = (u16, i64);

/// One way through the code.
#[derive(Clone)]
struct Way {
    address: u64,
    sp: Option<Value>,
    fp: Option<Value>,
    /// The stack pointer at the latest call.
    at_call: Option<Value>,
    /// The slots that are filled only on the way, and the frame pointer of that time.
    pushed: Vec<(Value, Option<Value>)>,
    /// Where the registers of `SAVED` are restored from.
    restored: [Option<Value>; 6],
}

fn moved(value: Option<Value>, bytes: i64) -> Option<Value> {
    value.and_then(|(base, offset)| Some((base, offset.checked_add(bytes)?)))
}

pub(super) fn rule(binary: &Binary, address: CodeAddress) -> Option<Rule> {
    let sp = Some((CONVENTION.sp, 0));
    let at_call = sp.filter(|_| matches!(address, CodeAddress::Return(_)));
    let first = Way {
        address: address.raw(),
        sp,
        fp: Some((CONVENTION.fp, 0)),
        at_call,
        pushed: Vec::new(),
        restored: [None; 6],
    };
    let (mut ways, mut seen) = (VecDeque::from([first]), FxHashSet::default());
    while let Some(mut way) = ways.pop_front().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        for instruction in decode(way.address, binary.bytes_from(way.address).unwrap_or_default()) {
            if seen.len() >= MAX_INSTRUCTIONS || !seen.insert(instruction.ip()) {
                break;
            }
            way.address = instruction.next_ip();
            let is_tail_call = instruction.is_jmp_near_indirect() && instruction.is_ip_rel_memory_operand();
            match instruction.flow_control() {
                _ if matches!(instruction.mnemonic(), Mnemonic::Syscall) => continue,
                _ if matches!(instruction.mnemonic(), Mnemonic::Hlt) => {}
                FlowControl::Next => {
                    way.execute(&instruction);
                    continue;
                }
                FlowControl::ConditionalBranch => {
                    ways.push_front(Way { address: instruction.near_branch_target(), ..way.clone() });
                    continue;
                }
                FlowControl::UnconditionalBranch => {
                    ways.push_front(Way { address: instruction.near_branch_target(), ..way })
                }
                FlowControl::Call | FlowControl::IndirectCall => {
                    ways.push_back(Way { at_call: way.sp, ..way })
                }
                flow if is_tail_call || flow == FlowControl::Return && instruction.op_count() == 0 => {
                    if let Some(rule) = way.rule() {
                        return Some(rule);
                    }
                }
                _ => {}
            }
            break;
        }
    }
    ends_thread(binary, address).then_some(Rule::Root)
}

/// For code that never returns: whether it has called a function pointer, and hands the result to a call. A C library does
/// so with `main` and `exit`, and with a thread's function.
fn ends_thread(binary: &Binary, address: CodeAddress) -> bool {
    let CodeAddress::Return(address) = address else { return false };
    let code: Vec<_> = decode(address, binary.bytes_from(address).unwrap_or_default()).take(4).collect();
    let passes_result = |step: &Instruction| {
        step.mnemonic() == Mnemonic::Mov
            && matches!(
                (step.op0_register(), step.op1_register()),
                (Register::EDI, Register::EAX) | (Register::RDI, Register::RAX)
            )
    };
    let before = address.checked_sub(8).and_then(|start| binary.bytes(start..address));
    before.and_then(|before| whyslow_isa::call_before(binary.arch, address, before))
        == Some(whyslow_isa::Flow::IndirectCall)
        && code.first().is_some_and(passes_result)
        && code.iter().any(|step| step.is_call_near() || step.mnemonic() == Mnemonic::Syscall)
}

impl Way {
    fn execute(&mut self, instruction: &Instruction) {
        let target = instruction.op0_register();
        let immediate = || instruction.try_immediate(1).ok().map(|bytes| bytes as i64);
        let value_of = |register: Register| match register {
            Register::RSP => self.sp,
            Register::RBP => self.fp,
            _ => None,
        };
        let result = match instruction.mnemonic() {
            Mnemonic::Push | Mnemonic::Pushfq => {
                self.sp = moved(self.sp, -8);
                return self.pushed.extend(self.sp.map(|slot| (slot, self.fp)));
            }
            Mnemonic::Pop | Mnemonic::Popfq => return self.pop(target),
            Mnemonic::Leave => {
                self.sp = self.fp;
                return self.pop(Register::RBP);
            }
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt => return,
            Mnemonic::Add => immediate().and_then(|bytes| moved(value_of(target), bytes)),
            Mnemonic::Sub => immediate().and_then(|bytes| moved(value_of(target), bytes.checked_neg()?)),
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => {
                value_of(instruction.op1_register())
            }
            Mnemonic::Lea if instruction.memory_index() == Register::None => {
                moved(value_of(instruction.memory_base()), instruction.memory_displacement64() as i64)
            }
            _ => None,
        };
        match target.full_register() {
            Register::RSP => self.sp = result,
            Register::RBP => self.fp = result,
            _ => {}
        }
    }

    fn pop(&mut self, register: Register) {
        let own = self.pushed.iter().rfind(|(slot, _)| Some(*slot) == self.sp);
        if let Some(index) = SAVED.iter().position(|(saved, _)| *saved == register) {
            self.restored[index] = self.sp.filter(|_| own.is_none());
        }
        if register == Register::RBP {
            self.fp = own.and_then(|(_, fp)| *fp);
        }
        self.sp = moved(self.sp, 8).filter(|_| register != Register::RSP);
    }

    /// Given that it now returns.
    fn rule(&self) -> Option<Rule> {
        let (base, offset) = self.sp.filter(|_| self.sp != self.at_call)?;
        let cfa = offset.checked_add(8).filter(|cfa| *cfa >= 8 && cfa % 8 == 0)?;
        if self.pushed.iter().any(|(slot, _)| *slot == (base, offset)) {
            return None;
        }
        let restored = SAVED.iter().zip(self.restored).filter_map(|((_, number), slot)| {
            let (_, offset) = slot.filter(|(own, _)| *own == base)?;
            Some((*number, Saved::AtOffset(offset.checked_sub(cfa)?)))
        });
        let saved = restored.chain([(CONVENTION.pc, Saved::AtOffset(-8))]).collect();
        Some(Rule::Frame(Rule::simple(base, cfa, saved, CONVENTION.pc)))
    }
}
