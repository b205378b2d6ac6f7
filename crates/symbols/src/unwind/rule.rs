//! How to get from one frame's registers to its caller's.

use gimli::{EvaluationResult, Expression, Value};
use whyslow_isa::Arch;

use super::{CodeAddress, Ending, Memory, Registers, convention};
use crate::binary::Reader;

/// Stops a corrupt expression from looping.
const MAX_EXPRESSION_STEPS: u32 = 1000;

/// The canonical frame address: the stack pointer at the call.
#[derive(Clone, Debug)]
pub(super) enum Cfa {
    Register { number: u16, offset: i64 },
    Expression(Expression<Reader>),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug)]
pub(super) enum Saved {
    AtOffset(i64),
    /// For a frame pointer that may not be saved yet, or any more: at this offset if it points there, or else unchanged.
    InOwnRecord(i64),
    IsOffset(i64),
    InRegister(u16),
    AtExpression(Expression<Reader>),
    IsExpression(Expression<Reader>),
}

#[derive(Clone, Debug)]
pub(super) enum Rule {
    /// The thread's first frame.
    Root,
    /// The code moves to another stack, and the way back is not recorded.
    Lost,
    /// Go code that may have moved to another stack. The frame pointer leads back.
    GoSwitch,
    Frame(Frame),
}

#[derive(Clone, Debug)]
pub(super) struct Frame {
    pub cfa: Cfa,
    pub saved: Vec<(u16, Saved)>,
    pub return_register: u16,
    /// The caller was interrupted by a signal, and made no call.
    pub is_signal: bool,
    /// The frame pointer less the stack pointer during calls, where that is fixed.
    pub fp_above_sp: Option<u64>,
}

pub(super) struct Step {
    pub caller: Registers,
    pub return_to: CodeAddress,
}

impl Rule {
    pub fn simple(base: u16, offset: i64, saved: Vec<(u16, Saved)>, return_register: u16) -> Frame {
        Frame {
            cfa: Cfa::Register { number: base, offset },
            saved,
            return_register,
            is_signal: false,
            fp_above_sp: None,
        }
    }

    /// For a function that has pushed `bytes` since it was entered, and has not saved a link register.
    pub fn after_pushing(arch: Arch, bytes: i64) -> Self {
        let convention = convention(arch);
        Self::Frame(match convention.link {
            Some(link) => Self::simple(convention.sp, bytes, Vec::new(), link),
            None => Self::simple(
                convention.sp,
                bytes + 8,
                vec![(convention.pc, Saved::AtOffset(-8))],
                convention.pc,
            ),
        })
    }

    pub fn at_entry(arch: Arch) -> Self {
        Self::after_pushing(arch, 0)
    }

    /// Both architectures keep the caller's frame pointer, then the return address, at the frame pointer.
    pub fn frame_pointer(arch: Arch) -> Self {
        let convention = convention(arch);
        let saved = vec![(convention.fp, Saved::AtOffset(-16)), (convention.pc, Saved::AtOffset(-8))];
        Self::Frame(Self::simple(convention.fp, 16, saved, convention.pc))
    }

    /// For the kernel's signal frame, which holds `registers` in order, `offset` bytes above the stack pointer.
    pub fn signal_frame(arch: Arch, offset: i64, registers: impl IntoIterator<Item = u16>) -> Self {
        let saved = registers
            .into_iter()
            .zip(0..)
            .map(|(number, slot)| (number, Saved::AtOffset(slot * 8)))
            .collect();
        Self::Frame(Frame {
            is_signal: true,
            ..Self::simple(convention(arch).sp, offset, saved, convention(arch).pc)
        })
    }

    pub fn apply(
        &self,
        regs: &Registers,
        address: CodeAddress,
        memory: &mut impl Memory,
    ) -> Result<Step, Ending> {
        match self {
            Self::Root => Err(Ending::Complete),
            Self::Lost | Self::GoSwitch => Err(Ending::NoRule),
            Self::Frame(frame) => frame.apply(regs, address, memory),
        }
    }
}

impl Frame {
    fn apply(
        &self,
        regs: &Registers,
        address: CodeAddress,
        memory: &mut impl Memory,
    ) -> Result<Step, Ending> {
        let convention = convention(regs.arch);
        let cfa = match self.cfa {
            Cfa::Register { number, offset } => {
                let worked_out = || regs.sp().checked_add(self.fp_above_sp?);
                regs.get(number)
                    .or_else(worked_out)
                    .ok_or(Ending::MissingRegister)?
                    .wrapping_add_signed(offset)
            }
            Cfa::Expression(expression) => evaluate(expression, None, regs, memory)?,
        };
        let mut caller = *regs;
        caller.set(convention.sp, Some(cfa));
        let mut return_address = match address {
            CodeAddress::Exact(_) => regs.get(self.return_register).ok_or(Ending::MissingRegister),
            // A frame that has made a call and did not save its return address has no caller.
            CodeAddress::Return(_) => Err(Ending::Complete),
        };
        for (number, saved) in &self.saved {
            let value = match *saved {
                // In an epilogue the rule still names slots that were popped; the register has the value again.
                Saved::AtOffset(offset) if cfa.wrapping_add_signed(offset) < regs.sp() => {
                    regs.get(*number).filter(|_| *number != convention.pc).ok_or(Ending::NoRule)
                }
                Saved::AtOffset(offset) => {
                    memory.read_u64(cfa.wrapping_add_signed(offset)).ok_or(Ending::OutOfStack)
                }
                Saved::InOwnRecord(offset) => match (regs.get(*number), cfa.wrapping_add_signed(offset)) {
                    (Some(value), record) if value != record => Ok(value),
                    (_, record) => memory.read_u64(record).ok_or(Ending::OutOfStack),
                },
                Saved::IsOffset(offset) => Ok(cfa.wrapping_add_signed(offset)),
                Saved::InRegister(other) => regs.get(other).ok_or(Ending::MissingRegister),
                Saved::AtExpression(expression) => evaluate(expression, Some(cfa), regs, memory)
                    .and_then(|place| memory.read_u64(place).ok_or(Ending::OutOfStack)),
                Saved::IsExpression(expression) => evaluate(expression, Some(cfa), regs, memory),
            };
            caller.set(*number, value.ok());
            if *number == self.return_register {
                return_address = value;
            }
        }
        let return_address = return_address? & convention.address_mask;
        if return_address == 0 {
            return Err(Ending::Complete);
        }
        // Only a leaf may share its caller's stack pointer, and only a signal may change stacks.
        let climbs =
            caller.sp() > regs.sp() || (caller.sp() == regs.sp() && matches!(address, CodeAddress::Exact(_)));
        if !climbs && !self.is_signal {
            return Err(Ending::NoRule);
        }
        caller.set(convention.pc, Some(return_address));
        let return_to = if self.is_signal {
            CodeAddress::Exact(return_address)
        } else {
            CodeAddress::Return(return_address)
        };
        Ok(Step { caller, return_to })
    }
}

fn evaluate(
    expression: Expression<Reader>,
    cfa: Option<u64>,
    registers: &Registers,
    memory: &mut impl Memory,
) -> Result<u64, Ending> {
    let mut evaluation = expression.evaluation(gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    });
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Ending::NoRule)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => evaluation.resume_with_register(
                Value::Generic(registers.get(register.0).ok_or(Ending::MissingRegister)?),
            ),
            EvaluationResult::RequiresMemory { address, size: 8, .. } => evaluation
                .resume_with_memory(Value::Generic(memory.read_u64(address).ok_or(Ending::OutOfStack)?)),
            _ => return Err(Ending::NoRule),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Ending::NoRule),
    }
}
