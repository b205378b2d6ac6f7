//! Walks a stack from a set of registers.
//!
//! Each step uses the best rule that the code has: DWARF call frame information, Go's table, the known shape of a
//! PLT stub or signal trampoline, the function's way to its
//! return, and last the frame pointer. A return address is accepted only if it lies in
//! code, and a guessed one only if a fitting call precedes it: a cut stack is better than a wrong caller.

mod aarch64;
mod cfi;
mod go;
mod rule;
mod simulation;
mod tables;
mod x86_64;

pub(crate) use cfi::Cfi;
use rule::{Rule, Step};

pub use tables::{UnwindTables, is_signal_return};
use whyslow_isa::{Arch, Flow};

/// Bounds the work spent on one stack.
const MAX_FRAMES: usize = 100_000;

/// A thread's stack, or a copy of part of it.
pub trait Memory {
    fn read_u64(&mut self, process_address: u64) -> Option<u64>;

    /// The return addresses along the frame pointers, from the record at `frame_pointer` on, if the kernel saved them.
    fn return_addresses(&mut self, _frame_pointer: u64) -> Option<&[u64]> {
        None
    }
}

/// The bytes from a stack pointer up.
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    fn read_u64(&mut self, process_address: u64) -> Option<u64> {
        crate::u64_at(self.bytes, process_address.checked_sub(self.start)? as usize)
    }
}

/// A copy of the stack, with what the kernel found along the frame pointers at the same instant.
pub struct SampledStack<'a> {
    pub copy: StackCopy<'a>,
    pub registers: Registers,
    pub return_addresses: &'a [u64],
}

impl Memory for SampledStack<'_> {
    fn read_u64(&mut self, process_address: u64) -> Option<u64> {
        self.copy.read_u64(process_address)
    }

    fn return_addresses(&mut self, frame_pointer: u64) -> Option<&[u64]> {
        let first = self.registers.get(convention(self.registers.arch).fp);
        let records = std::iter::successors(first, |record| self.copy.read_u64(*record));
        let depth = records.take(self.return_addresses.len()).position(|record| record == frame_pointer)?;
        Some(&self.return_addresses[depth..])
    }
}

/// What is at an executable address.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// `bias` is the process address less the file's own.
    Binary {
        tables: &'a UnwindTables,
        bias: u64,
    },
    Generated,
}

pub trait CodeMap {
    /// `None` if the address is not executable.
    fn code_at(&self, process_address: u64) -> Option<Code<'_>>;

    /// The caller of a frame in generated code, if its runtime can tell.
    fn leave_generated(&self, _frame: Frame, _memory: &mut dyn Memory) -> Option<Frame> {
        None
    }
}

/// The registers that a runtime steps by.
#[derive(Clone, Copy)]
pub struct Frame {
    pub pc: u64,
    pub sp: u64,
    pub fp: Option<u64>,
    pub is_return: bool,
}

/// Where a frame is executing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CodeAddress {
    /// The instruction that is about to run.
    Exact(u64),
    /// The instruction after a call, which may belong to another line or function.
    Return(u64),
}

impl CodeAddress {
    fn raw(self) -> u64 {
        let (Self::Exact(address) | Self::Return(address)) = self;
        address
    }

    /// An address inside the instruction that the frame is executing.
    fn for_lookup(self) -> u64 {
        match self {
            Self::Exact(address) => address,
            Self::Return(address) => address.wrapping_sub(1),
        }
    }

    fn less(self, bias: u64) -> Self {
        match self {
            Self::Exact(address) => Self::Exact(address.wrapping_sub(bias)),
            Self::Return(address) => Self::Return(address.wrapping_sub(bias)),
        }
    }
}

/// An architecture's DWARF register numbers and calling convention.
pub(crate) struct Convention {
    sp: u16,
    fp: u16,
    /// Ours: one past the general registers.
    pc: u16,
    /// Where a call leaves the return address, if not on the stack.
    link: Option<u16>,
    /// Clears pointer authentication bits.
    address_mask: u64,
}

fn convention(arch: Arch) -> &'static Convention {
    match arch {
        Arch::X86_64 => &x86_64::CONVENTION,
        Arch::Aarch64 => &aarch64::CONVENTION,
    }
}

/// The general registers by DWARF number, any of which may be unknown.
#[derive(Clone, Copy)]
pub struct Registers {
    arch: Arch,
    values: [u64; 33],
    known: u64,
}

impl Registers {
    /// From every general register in DWARF order, then the program counter.
    pub fn all(arch: Arch, values: &[u64]) -> Self {
        let mut registers = Self { arch, values: [0; 33], known: 0 };
        (0..).zip(values).for_each(|(number, value)| registers.set(number, Some(*value)));
        registers
    }

    /// From the two registers that the kernel shows of a blocked thread.
    pub fn sp_and_pc(arch: Arch, sp: u64, pc: u64) -> Self {
        let mut registers = Self::all(arch, &[]);
        registers.set(convention(arch).sp, Some(sp));
        registers.set(convention(arch).pc, Some(pc));
        registers
    }

    /// From the registers in `mask`, which is in perf_event's numbering. `None` without the two that a walk needs.
    pub fn sampled(arch: Arch, mask: u64, values: impl Iterator<Item = u64>) -> Option<Self> {
        /// After ax, bx, cx, dx, si, di, bp, sp and ip come the flags and segments, and then r8 to r15.
        const X86_64_FIRST: [u16; 9] = [0, 3, 2, 1, 4, 5, 6, 7, 16];
        let mut registers = Self::all(arch, &[]);
        for (bit, value) in (0..64u16).filter(|bit| mask >> bit & 1 == 1).zip(values) {
            match (arch, bit) {
                (Arch::Aarch64, _) => registers.set(bit, Some(value)),
                (Arch::X86_64, 0..9) => registers.set(X86_64_FIRST[usize::from(bit)], Some(value)),
                (Arch::X86_64, 16..24) => registers.set(bit - 8, Some(value)),
                (Arch::X86_64, _) => {}
            }
        }
        registers.get(convention(arch).sp).and(registers.get(convention(arch).pc)).map(|_| registers)
    }

    fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 == 1)
    }

    fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(convention(self.arch).sp)]
    }

    pub fn pc(&self) -> u64 {
        self.values[usize::from(convention(self.arch).pc)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    /// A process address inside the instruction that the frame is executing.
    pub address: u64,
    /// The process address at which its function starts; `address` if that is unknown.
    pub function: u64,
    /// 0 for a frame that was found by frame pointers alone.
    pub sp: u64,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// At the thread's first frame.
    Complete,
    /// The next frame lies outside the memory that we have.
    OutOfStack,
    /// The rule needs a register that we were not given.
    MissingRegister,
    /// The next frame is not in any code that we know of.
    UnknownCode,
    /// Nothing says where the caller is.
    NoRule,
}

/// Replaces `frames` with the stack, innermost first. It always has the first frame.
pub fn unwind(
    registers: Registers,
    code_map: &impl CodeMap,
    memory: &mut impl Memory,
    frames: &mut Vec<StackFrame>,
) -> Ending {
    let ending = walk(registers, code_map, memory, frames);
    while let Some(count) = unstarted_frames(frames, code_map) {
        frames.drain(..count);
    }
    ending
}

/// How many of the innermost frames a signal has made for code that has yet to run. A signal that is raised at the same
/// moment as a sample can be delivered first, and the time is still that of the code which it interrupted.
fn unstarted_frames(frames: &[StackFrame], code_map: &impl CodeMap) -> Option<usize> {
    let [first, second, rest @ ..] = frames else { return None };
    (first.address == first.function).then_some(())?;
    let Code::Binary { tables, bias } = code_map.code_at(first.address)? else { return None };
    let entry = first.address.wrapping_sub(bias);
    tables.rule(CodeAddress::Exact(entry)).filter(|(_, function)| *function == entry)?;
    if !rest.is_empty() && returns_from_signal(CodeAddress::Exact(second.address), code_map) {
        return Some(2);
    }
    // Go's handler has the goroutine call this.
    (tables.go_function_name(entry)? == "runtime.asyncPreempt").then_some(1)
}

fn walk(
    mut registers: Registers,
    code_map: &impl CodeMap,
    memory: &mut impl Memory,
    frames: &mut Vec<StackFrame>,
) -> Ending {
    frames.clear();
    let mut address = CodeAddress::Exact(registers.pc());
    while frames.len() < MAX_FRAMES {
        let lookup = address.for_lookup();
        let frame = StackFrame { address: lookup, function: lookup, sp: registers.sp() };
        let step = match code_map.code_at(lookup) {
            None if frames.is_empty() => {
                frames.push(frame);
                Err(Ending::UnknownCode)
            }
            None => Err(Ending::UnknownCode),
            Some(Code::Generated) => {
                frames.push(frame);
                ask_runtime(&registers, address, code_map, memory)
                    .map_or_else(|| guess(&registers, address, Code::Generated, code_map, memory), Ok)
            }
            Some(code @ Code::Binary { tables, bias }) => match tables.rule(address.less(bias)) {
                Some((rule, function)) => {
                    // A signal handler returns to the very start of a function.
                    let function = function.wrapping_add(bias);
                    frames.push(StackFrame { address: lookup.max(function), function, ..frame });
                    let step = match *rule {
                        Rule::GoSwitch => go::leave_stack(&registers, address, code_map, memory, frames),
                        _ => rule.apply(&registers, address, memory),
                    };
                    if matches!(step, Err(Ending::OutOfStack)) {
                        return go::complete_from_kernel(&registers, address, code_map, memory, frames);
                    }
                    step
                }
                None => {
                    frames.push(frame);
                    guess(&registers, address, code, code_map, memory)
                }
            },
        };
        match step {
            Ok(Step { caller, return_to }) => (registers, address) = (caller, return_to),
            Err(ending) => return ending,
        }
    }
    Ending::NoRule
}

fn ask_runtime(
    registers: &Registers,
    address: CodeAddress,
    code_map: &impl CodeMap,
    memory: &mut impl Memory,
) -> Option<Step> {
    let (fp, is_return) = (convention(registers.arch).fp, matches!(address, CodeAddress::Return(_)));
    let frame = Frame { pc: address.raw(), sp: registers.sp(), fp: registers.get(fp), is_return };
    let found = code_map.leave_generated(frame, memory).filter(|caller| caller.sp > frame.sp)?;
    let mut caller = Registers::sp_and_pc(registers.arch, found.sp, found.pc);
    caller.set(fp, found.fp);
    Some(Step { caller, return_to: CodeAddress::Return(found.pc) })
}

/// A frame pointer that leads nowhere was probably no frame pointer, so more stack would not help.
fn guess_failed(ending: Ending) -> Ending {
    if ending == Ending::MissingRegister { ending } else { Ending::NoRule }
}

fn returns_from_signal(address: CodeAddress, code_map: &impl CodeMap) -> bool {
    let Some(Code::Binary { tables, bias }) = code_map.code_at(address.for_lookup()) else { return false };
    tables
        .rule(address.less(bias))
        .is_some_and(|(rule, _)| matches!(&*rule, Rule::Frame(frame) if frame.is_signal))
}

/// Steps out of code that has no unwind tables.
fn guess(
    registers: &Registers,
    address: CodeAddress,
    own_code: Code,
    code_map: &impl CodeMap,
    memory: &mut impl Memory,
) -> Result<Step, Ending> {
    let call_of = |step: &Step| match code_map.code_at(step.return_to.for_lookup())? {
        Code::Binary { tables, bias } => tables.call_before(step.return_to.raw(), bias),
        Code::Generated => Some(Flow::IndirectCall),
    };
    // A call to a function that has tables, or that starts after us, was not the call to this one.
    let leads_here = |target: u64| {
        match (code_map.code_at(target), own_code) {
            (Some(Code::Binary { tables, bias }), Code::Binary { bias: own_bias, .. }) => {
                let own_target = target.wrapping_sub(bias);
                tables.is_plt(own_target)
                    || (bias == own_bias
                        && target <= address.raw()
                        && tables.rule(CodeAddress::Exact(own_target)).is_none())
            }
            // A runtime's own stubs jump on into generated code.
            (Some(Code::Binary { tables, bias }), Code::Generated) => {
                tables.rule(CodeAddress::Exact(target.wrapping_sub(bias))).is_none()
            }
            _ => false,
        }
    };
    if let Code::Binary { tables, bias } = own_code
        && let Some(rule) = tables.simulated_rule(address.less(bias))
    {
        match rule.apply(registers, address, memory) {
            Ok(step) if call_of(&step).is_some() => return Ok(step),
            // A signal handler returns to the kernel's frame, and no call precedes that.
            Ok(step) if returns_from_signal(step.return_to, code_map) => return Ok(step),
            Err(Ending::Complete) if matches!(*rule, Rule::Root) => return Err(Ending::Complete),
            Err(Ending::OutOfStack) => return Err(Ending::OutOfStack),
            _ => {}
        }
    }
    if let (CodeAddress::Exact(_), Code::Binary { .. }) = (address, own_code)
        && let Ok(step) = Rule::at_entry(registers.arch).apply(registers, address, memory)
        && matches!(call_of(&step), Some(Flow::Call(target)) if leads_here(target))
    {
        return Ok(step);
    }
    let step = Rule::frame_pointer(registers.arch).apply(registers, address, memory).map_err(guess_failed)?;
    match call_of(&step) {
        Some(Flow::Call(target)) if leads_here(target) => Ok(step),
        Some(Flow::IndirectCall) => Ok(step),
        // The runtime may have generated the caller since the mappings were read.
        None if matches!(own_code, Code::Generated)
            && code_map.code_at(step.return_to.for_lookup()).is_none() =>
        {
            Err(Ending::UnknownCode)
        }
        _ => Err(Ending::NoRule),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Jit;

    impl CodeMap for Jit {
        fn code_at(&self, address: u64) -> Option<Code<'_>> {
            (0x100..0x200).contains(&address).then_some(Code::Generated)
        }
    }

    /// Walks `stack`, which starts at 0x1000, with the frame pointer at its third word.
    fn check(stack: &[u64], expected: &[u64], expected_ending: Ending) {
        for arch in [Arch::X86_64, Arch::Aarch64] {
            let mut registers = Registers::sp_and_pc(arch, 0x1000, 0x110);
            registers.set(convention(arch).fp, Some(0x1010));
            let bytes: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
            let mut frames = Vec::new();
            let ending =
                unwind(registers, &Jit, &mut StackCopy { start: 0x1000, bytes: &bytes }, &mut frames);
            assert_eq!(frames.iter().map(|frame| frame.address).collect::<Vec<_>>(), expected);
            assert_eq!(ending, expected_ending);
        }
    }

    #[test]
    fn callers_are_placed_inside_their_calls() {
        check(&[0, 0, 0x1020, 0x121, 0, 0x131], &[0x110, 0x120, 0x130], Ending::NoRule);
    }

    #[test]
    fn a_return_address_outside_code_is_not_shown() {
        check(&[0, 0, 0x1020, 0x999], &[0x110], Ending::UnknownCode);
    }

    #[test]
    fn a_loop_of_frame_pointers_ends() {
        check(&[0, 0, 0x1010, 0x121], &[0x110, 0x120], Ending::NoRule);
    }
}
