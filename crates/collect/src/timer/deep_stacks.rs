//! Completes stacks that are deeper than the part that a sample copies.
//!
//! Joining a cut stack to an earlier one at a common frame is not safe: two callers can reach the same depth, and
//! the join would then show one's leaf under the other. Instead, a thread whose samples are cut is now and then
//! stopped, and its whole stack read as a *witness*. A cut stack is completed in one of two cases:
//!
//! 1. A witness from about the same time has the same functions in all of the visible part. The result is then a
//!    stack that really occurred, drawn fairly from those that look alike.
//! 2. Many witnesses, from before and after, pass through its last visible frame at the same stack address, and
//!    no two of them, now or earlier, differ in the callers of that frame.
//!
//! Otherwise it stays cut, and is counted.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{EMPTY_STACK, LocationId, Sample, StackId};
use whyslow_symbols::unwind::StackFrame;
use whyslow_sys::Pid;

use crate::MILLISECOND_NS;
use crate::stacks::Recorder;

/// How far in time a witness may be from the sample, and so how long a sample is held back.
const WINDOW_NS: u64 = 250 * MILLISECOND_NS;
/// How long after its last cut sample a thread is still stopped.
const INTEREST_NS: u64 = 100 * MILLISECOND_NS;
const MIN_AGREEING_WITNESSES: usize = 20;

/// The functions of a stack and the stack pointers in them, innermost first.
struct Shape {
    functions: Vec<u64>,
    sps: Vec<u64>,
}

impl Shape {
    fn of(frames: &[StackFrame]) -> Self {
        Self {
            functions: frames.iter().map(|frame| frame.function).collect(),
            sps: frames.iter().map(|frame| frame.sp).collect(),
        }
    }
}

struct Witness {
    time_ns: u64,
    shape: Shape,
    /// For each frame, the stack of its callers.
    callers: Vec<StackId>,
}

struct Held {
    sample: Sample,
    shape: Shape,
    locations: Vec<LocationId>,
}

#[derive(Default)]
struct DeepThread {
    held: VecDeque<Held>,
    witnesses: VecDeque<Witness>,
    /// The function and stack pointer of frames that were seen under different callers.
    ambiguous: FxHashSet<(u64, u64)>,
}

#[derive(Default)]
pub(crate) struct DeepStacks {
    threads: FxHashMap<Pid, DeepThread>,
}

impl DeepStacks {
    /// `locations` are those of the kernel's frames, if any, and then of `frames`.
    pub fn hold(&mut self, tid: Pid, sample: Sample, frames: &[StackFrame], locations: Vec<LocationId>) {
        self.threads.entry(tid).or_default().held.push_back(Held {
            sample,
            shape: Shape::of(frames),
            locations,
        });
    }

    pub fn wants_witness(&self, tid: Pid, now_ns: u64) -> bool {
        self.threads
            .get(&tid)
            .and_then(|thread| thread.held.back())
            .is_some_and(|last| last.sample.time_ns + INTEREST_NS > now_ns)
    }

    /// `frames` are a whole stack.
    pub fn add_witness(
        &mut self,
        pid: Pid,
        tid: Pid,
        frames: &[StackFrame],
        time_ns: u64,
        recorder: &mut Recorder,
    ) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let mut stack = EMPTY_STACK;
        let locations = recorder.locate(pid, frames, time_ns);
        let descend = |location: &LocationId| {
            let callee = recorder.interner.push(stack, &[*location]);
            std::mem::replace(&mut stack, callee)
        };
        let mut callers: Vec<_> = locations.iter().rev().map(descend).collect();
        callers.reverse();
        thread.witnesses.push_back(Witness { time_ns, shape: Shape::of(frames), callers });
    }

    /// Records the samples whose witnesses are all in by `now_ns`.
    pub fn resolve(&mut self, recorder: &mut Recorder, now_ns: u64) {
        self.threads.values_mut().for_each(|thread| thread.resolve(recorder, now_ns));
    }

    /// The thread has exited, or runs another program.
    pub fn forget(&mut self, tid: Pid, recorder: &mut Recorder) {
        if let Some(mut thread) = self.threads.remove(&tid) {
            thread.resolve(recorder, u64::MAX);
        }
    }
}

impl DeepThread {
    fn resolve(&mut self, recorder: &mut Recorder, now_ns: u64) {
        while let Some(held) = self.held.pop_front_if(|held| held.sample.time_ns + WINDOW_NS < now_ns) {
            let callers = self.callers(&held.shape, held.sample.time_ns);
            let stack = recorder.interner.push(callers.unwrap_or(EMPTY_STACK), &held.locations);
            recorder.add(Sample { stack, truncated: callers.is_none(), ..held.sample });
        }
        self.witnesses.retain(|witness| witness.time_ns + 3 * WINDOW_NS > now_ns);
    }

    /// The callers of the last visible frame.
    fn callers(&mut self, visible: &Shape, time_ns: u64) -> Option<StackId> {
        let last = visible.functions.len().checked_sub(1)?;
        let anchor = (visible.functions[last], visible.sps[last]);
        let near = || self.witnesses.iter().filter(|witness| witness.time_ns.abs_diff(time_ns) <= WINDOW_NS);
        let through_anchor = |witness: &Witness| {
            let depth = witness.shape.sps.partition_point(|sp| *sp < anchor.1);
            ((*witness.shape.functions.get(depth)?, witness.shape.sps[depth]) == anchor)
                .then(|| (witness.time_ns, witness.callers[depth]))
        };
        let passing: Vec<_> = near().filter_map(through_anchor).collect();
        if passing.windows(2).any(|pair| pair[0].1 != pair[1].1) {
            self.ambiguous.insert(anchor);
        }
        let alike = near().filter(|witness| witness.shape.functions.starts_with(&visible.functions));
        if let Some(witness) = alike.min_by_key(|witness| witness.time_ns.abs_diff(time_ns)) {
            return Some(witness.callers[last]);
        }
        let (&(first_ns, callers), &(last_ns, _)) = (passing.first()?, passing.last()?);
        let is_certain = passing.len() >= MIN_AGREEING_WITNESSES
            && (first_ns..=last_ns).contains(&time_ns)
            && !self.ambiguous.contains(&anchor);
        is_certain.then_some(callers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BIG: u64 = 100;

    fn shape(functions: &[u64]) -> Shape {
        Shape { functions: functions.to_vec(), sps: (0..functions.len() as u64).collect() }
    }

    /// Witnesses a millisecond apart, each a leaf under `BIG` under a caller, whose stack id is its number.
    fn thread(leaves_and_callers: impl IntoIterator<Item = (u64, u32)>) -> DeepThread {
        let witness = |(index, (leaf, caller)): (u64, (u64, u32))| Witness {
            time_ns: index * MILLISECOND_NS,
            shape: shape(&[leaf, BIG, caller.into()]),
            callers: vec![0, caller, EMPTY_STACK],
        };
        DeepThread {
            witnesses: (0..).zip(leaves_and_callers).map(witness).collect(),
            ..DeepThread::default()
        }
    }

    #[test]
    fn a_leaf_goes_under_the_caller_that_it_was_seen_under() {
        let mut thread = thread([(1, 11), (2, 22)].repeat(20));
        for time_ms in 0..40 {
            assert_eq!(thread.callers(&shape(&[1, BIG]), time_ms * MILLISECOND_NS), Some(11));
            assert_eq!(thread.callers(&shape(&[2, BIG]), time_ms * MILLISECOND_NS), Some(22));
            assert_eq!(thread.callers(&shape(&[3, BIG]), time_ms * MILLISECOND_NS), None);
        }
        assert_eq!(thread.callers(&shape(&[1, BIG]), 900 * MILLISECOND_NS), None, "too long ago");
    }

    #[test]
    fn an_unseen_leaf_needs_many_witnesses_on_both_sides() {
        let unseen = shape(&[3, BIG]);
        assert_eq!(thread([(1, 11)].repeat(30)).callers(&unseen, 15 * MILLISECOND_NS), Some(11));
        assert_eq!(thread([(1, 11)].repeat(30)).callers(&unseen, 40 * MILLISECOND_NS), None);
        assert_eq!(thread([(1, 11)].repeat(10)).callers(&unseen, 5 * MILLISECOND_NS), None);
    }
}
