//! Finds the loops in a run of instructions.

use std::ops::RangeInclusive;

use whyslow_symbols::disassemble::{Flow, Instruction};

#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// Indexes of instructions, from the target of its backward jumps to the last of them.
    pub span: RangeInclusive<usize>,
    /// Of the function's samples.
    pub share: f64,
}

/// Outer loops come before those inside them. `shares` has one entry for each instruction.
pub(crate) fn loops(instructions: &[Instruction], shares: &[f64]) -> Vec<Loop> {
    let index_of =
        |address: u64| instructions.binary_search_by_key(&address, |instruction| instruction.address).ok();
    let jump_target = |index: usize| match instructions[index].flow {
        Flow::Jump(address) | Flow::Branch(address) => index_of(address),
        _ => None,
    };
    // Compilers also jump back from cold code at a function's end. That closes no loop, since it cannot recur.
    let recurs = |span: &RangeInclusive<usize>| {
        let mut seen = vec![false; span.end() - span.start() + 1];
        let mut to_visit = vec![*span.start()];
        while let Some(index) = to_visit.pop() {
            if span.contains(&index) && !std::mem::replace(&mut seen[index - span.start()], true) {
                match instructions[index].flow {
                    _ if index == *span.end() => return true,
                    Flow::IndirectJump => return true,
                    Flow::Jump(_) | Flow::End => {}
                    _ => to_visit.push(index + 1),
                }
                to_visit.extend(jump_target(index));
            }
        }
        false
    };
    let backward =
        |index: usize| jump_target(index).filter(|target| *target <= index).map(|target| target..=index);
    let mut spans: Vec<_> = (0..instructions.len()).filter_map(backward).filter(recurs).collect();
    spans.sort_by_key(|span| (*span.start(), std::cmp::Reverse(*span.end())));
    spans.dedup_by_key(|span| *span.start());
    spans.into_iter().map(|span| Loop { share: shares[span.clone()].iter().sum(), span }).collect()
}

#[test]
fn a_jump_back_from_cold_code_is_no_loop() {
    use Flow::*;
    let flows = [Branch(7), Next, Next, Branch(2), Branch(1), Next, End, Next, Jump(5)];
    let instructions: Vec<_> =
        (0..).zip(flows).map(|(address, flow)| Instruction { address, text: String::new(), flow }).collect();
    let found = loops(&instructions, &[0.0, 0.25, 0.5, 0.0, 0.0, 0.25, 0.0, 0.0, 0.0]);
    assert_eq!(found, [Loop { span: 1..=4, share: 0.75 }, Loop { span: 2..=3, share: 0.5 }]);
}
