//! Decides which instructions give way to the jump at the start of a function, and run in its stub instead.
//!
//! Usually they are those that overlap the jump. That is safe if nothing can arrive inside the jump, by a branch or a
//! return. If only the function's own branches do, and it is small and calls nothing, all of it moves.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use whyslow_isa::x86::{branch_target, flow};
use whyslow_symbols::Binary;

use crate::{PATCH_BYTES, Survey, decode};

const LARGEST_MOVED_FUNCTION: u64 = 512;
/// Enough for any instruction that starts in the patch.
const PADDING_BYTES: u64 = 15;

const UNREADABLE: &str = "it holds bytes that are no instructions";
const LOOP_AT_START: &str = "a loop starts at its first instruction, and each turn would count as a call";
const TOO_SHORT: &str = "it is shorter than a jump, with no padding after it";
const ENTERED: &str = "a jump or a return lands in its first five bytes";
const UNMOVABLE: &str = "one of its first instructions cannot run elsewhere";

/// Never empty.
pub struct Displaced(pub(crate) Vec<Instruction>);

impl Displaced {
    pub fn range(&self) -> Range<u64> {
        self.0[0].ip()..self.0[self.0.len() - 1].next_ip()
    }
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn can_move(instruction: &Instruction) -> bool {
    let is_plain_branch = instruction.is_jmp_short_or_near()
        || instruction.is_jcc_short_or_near()
        || instruction.is_call_near();
    let uses_stack =
        instruction.memory_base() == Register::RSP || instruction.op0_register() == Register::RSP;
    match instruction.flow_control() {
        _ if branch_target(instruction).is_some() => is_plain_branch,
        FlowControl::IndirectCall => instruction.is_call_near_indirect() && !uses_stack,
        // A thread that blocks in a system call must be where unwinders know it, to be cancelled.
        FlowControl::Call | FlowControl::Interrupt => instruction.mnemonic() == Mnemonic::Int3,
        _ => instruction.memory_base() != Register::EIP,
    }
}

pub(crate) fn displace(
    survey: &Survey,
    binary: &Binary,
    function: Range<u64>,
) -> Result<Displaced, &'static str> {
    let mut all: Vec<_> = decode(binary, function.clone()).collect();
    let last = all.last().filter(|_| !all.iter().any(Instruction::is_invalid)).ok_or(UNREADABLE)?;
    let (start, patch_end) = (function.start, function.start + PATCH_BYTES);
    let targets = || all.iter().filter(|instruction| !is_call(instruction)).filter_map(branch_target);
    if targets().any(|target| target == start) {
        return Err(LOOP_AT_START);
    }
    if function.end < patch_end {
        let after = decode(binary, function.end..patch_end + PADDING_BYTES)
            .chain(decode(binary, function.end..patch_end));
        let covers = after.take_while(is_padding).any(|padding| padding.next_ip() >= patch_end);
        if flow(last).falls_through() || !covers || survey.has_entrance(function.end..patch_end) {
            return Err(TOO_SHORT);
        }
    }
    let head = &all[..all.partition_point(|instruction| instruction.ip() < patch_end)];
    if survey.has_entrance(start + 1..patch_end) || head[..head.len() - 1].iter().any(is_call) {
        return Err(ENTERED);
    }
    if targets().any(|target| (start..patch_end).contains(&target)) {
        let is_closed = |instruction: &Instruction| {
            let is_computed_jump =
                instruction.is_jmp_near_indirect() && !instruction.is_ip_rel_memory_operand();
            can_move(instruction) && !is_call(instruction) && !is_computed_jump
        };
        let lands_well = |target: u64| {
            !function.contains(&target) || all.binary_search_by_key(&target, Instruction::ip).is_ok()
        };
        let is_small = function.end - start <= LARGEST_MOVED_FUNCTION;
        let can_all_move = is_small
            && all.iter().all(is_closed)
            && targets().all(lands_well)
            && !survey.has_entrance(start + 1..function.end);
        return if can_all_move { Ok(Displaced(all)) } else { Err(ENTERED) };
    }
    // Code after a return that no known jump leads to is there for one that is not known.
    if head
        .iter()
        .skip_while(|instruction| flow(instruction).falls_through())
        .skip(1)
        .any(|instruction| !is_padding(instruction))
    {
        return Err(ENTERED);
    }
    if !head.iter().all(can_move) {
        return Err(UNMOVABLE);
    }
    all.truncate(head.len());
    Ok(Displaced(all))
}
