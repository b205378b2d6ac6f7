//! Follows Go code from the system stack back to its goroutine's, on x86-64.
//!
//! The runtime moves to the thread's own stack for cgo calls, the vDSO and much of its own work. It leaves the frame
//! pointer alone, so that still leads to the goroutine. A sample's copy holds only one of the two stacks, but the kernel
//! follows frame pointers too, at the same instant: where its walk passes through the frame that ours has reached, the
//! rest of it is our callers.
//!
//! A frame pointer skips the caller of a function that keeps no frame record. The call instruction before the next return
//! address says which function that was.

use super::rule::{Rule, Step};
use super::{Code, CodeAddress, CodeMap, Ending, Memory, Registers, StackFrame, convention};

/// Steps out of a function that may have moved to another stack.
pub(super) fn leave_stack(
    registers: &Registers,
    address: CodeAddress,
    code_map: &impl CodeMap,
    memory: &mut impl Memory,
    frames: &mut Vec<StackFrame>,
) -> Result<Step, Ending> {
    let convention = convention(registers.arch);
    let record = registers.get(convention.fp).ok_or(Ending::MissingRegister)?;
    if record == 0 {
        return Err(Ending::NoRule);
    }
    let mut word = |offset: u64| memory.read_u64(record.wrapping_add(offset)).ok_or(Ending::OutOfStack);
    let (fp, return_address) = (word(0)?, word(8)?);
    add_skipped_caller(address, return_address, code_map, frames).ok_or(Ending::NoRule)?;
    let mut caller = Registers::sp_and_pc(registers.arch, record.wrapping_add(16), return_address);
    caller.set(convention.fp, Some(fp));
    Ok(Step { caller, return_to: CodeAddress::Return(return_address) })
}

/// Adds the callers that the kernel found, if they are all Go's and reach the goroutine's first frame.
pub(super) fn complete_from_kernel(
    registers: &Registers,
    mut address: CodeAddress,
    code_map: &impl CodeMap,
    memory: &mut impl Memory,
    frames: &mut Vec<StackFrame>,
) -> Ending {
    let known = frames.len();
    let mut follow = || {
        for &return_address in memory.return_addresses(registers.get(convention(registers.arch).fp)?)? {
            add_skipped_caller(address, return_address, code_map, frames)?;
            address = CodeAddress::Return(return_address);
            let Code::Binary { tables, bias } = code_map.code_at(address.for_lookup())? else { return None };
            let (rule, function) = tables.rule(address.less(bias))?;
            frames.push(StackFrame {
                address: address.for_lookup(),
                function: function.wrapping_add(bias),
                sp: 0,
            });
            if matches!(*rule, Rule::Root) {
                return Some(Ending::Complete);
            }
        }
        None
    };
    follow().unwrap_or_else(|| {
        frames.truncate(known);
        Ending::OutOfStack
    })
}

/// `return_address` is from the frame record that is current at `address`. `None` if what lies between is unknown.
fn add_skipped_caller(
    address: CodeAddress,
    return_address: u64,
    code_map: &impl CodeMap,
    frames: &mut Vec<StackFrame>,
) -> Option<()> {
    let Code::Binary { tables, bias } = code_map.code_at(address.for_lookup())? else { return None };
    let skipped = tables.skipped_go_caller(address.less(bias), return_address.wrapping_sub(bias))?;
    frames.extend(skipped.map(|(address, function)| StackFrame {
        address: address.wrapping_add(bias),
        function: function.wrapping_add(bias),
        sp: 0,
    }));
    Some(())
}
