//! Loops, in code and in traces. Each is known by a back edge: a direct jump to its own address or an earlier one.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use crate::Flow;

/// The header that the instruction at `address` can jump back to.
#[inline]
pub fn back_edge(address: u64, flow: Flow) -> Option<u64> {
    match flow {
        Flow::Jump(header) | Flow::Branch(header) if header <= address => Some(header),
        _ => None,
    }
}

/// The indexes of each loop's instructions, from its header to its last back edge. Outer loops come first.
///
/// `code` is each instruction's address and flow, in order.
pub fn in_code(code: &[(u64, Flow)]) -> Vec<RangeInclusive<usize>> {
    let index_of = |target: u64| code.binary_search_by_key(&target, |(address, _)| *address).ok();
    // Compilers also jump back from cold code at a function's end. That closes no loop, since it cannot recur.
    let recurs = |span: &RangeInclusive<usize>| {
        let mut seen = vec![false; span.end() - span.start() + 1];
        let mut to_visit = vec![*span.start()];
        while let Some(index) = to_visit.pop() {
            if span.contains(&index) && !std::mem::replace(&mut seen[index - span.start()], true) {
                let (_, flow) = code[index];
                if index == *span.end() || flow == Flow::IndirectJump {
                    return true;
                }
                to_visit.extend(flow.falls_through().then_some(index + 1));
                if let Flow::Jump(target) | Flow::Branch(target) = flow {
                    to_visit.extend(index_of(target));
                }
            }
        }
        false
    };
    let span = |(index, &(address, flow))| {
        Some(index_of(back_edge(address, flow)?)?..=index).filter(|span| !span.is_empty())
    };
    let mut spans: Vec<_> = code.iter().enumerate().filter_map(span).filter(recurs).collect();
    spans.sort_by_key(|span| (*span.start(), Reverse(*span.end())));
    spans.dedup_by_key(|span| *span.start());
    spans
}

/// The indexes of the instructions in each iteration of the innermost loops, by header.
///
/// `executed` is the address and flow of each instruction that ran.
pub fn innermost_iterations(
    executed: impl Iterator<Item = (u64, Flow)>,
    longest: usize,
) -> FxHashMap<u64, Vec<Range<usize>>> {
    let (mut all, mut arrivals) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
    // An iteration that began before `latest_start` has a whole iteration of another loop in it.
    let (mut latest_start, mut header) = (0, None);
    for (index, (address, flow)) in executed.enumerate() {
        if header == Some(address)
            && let Some(start) = arrivals.insert(address, index)
        {
            if start >= latest_start && index - start <= longest {
                all.entry(address).or_default().push(start..index);
            }
            latest_start = latest_start.max(start);
        }
        header = back_edge(address, flow);
    }
    all
}

#[test]
fn a_jump_back_from_cold_code_is_no_loop() {
    use Flow::*;
    let flows = [Branch(7), Next, Next, Branch(2), Branch(1), Next, Return, Next, Jump(5)];
    assert_eq!(in_code(&Vec::from_iter((0..).zip(flows))), [1..=4, 2..=3]);
}
