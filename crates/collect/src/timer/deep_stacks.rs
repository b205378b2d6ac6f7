//! Gets whole stacks for threads whose stacks are deeper than the part that a sample copies.
//!
//! A cut stack is never joined to another: two callers can reach the same depth, and however often one of them is seen,
//! the next sample may be the other's. Instead, such a thread is now and then stopped by a timer, and its whole stack is
//! read. That is a sample in its own right, and it takes over the weight of the cut samples around it that show the same
//! functions. So every stack in the profile was really seen, and each function keeps its time. The rest stay cut.
//!
//! A copy also ends at a page that the thread has never touched, as in a large buffer. That needs no stop: reading the
//! page once from outside maps the kernel's page of zeros there, and later copies go past it.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{EMPTY_STACK, Sample, StackId};
use whyslow_symbols::unwind::StackFrame;
use whyslow_sys::{Pid, memory};

use crate::MILLISECOND_NS;
use crate::stacks::Recorder;

/// How far in time a whole stack may be from a sample that it stands for, and so how long both are held back.
const WINDOW_NS: u64 = 50 * MILLISECOND_NS;
/// How long after its last cut sample a thread is still stopped.
const INTEREST_NS: u64 = 100 * MILLISECOND_NS;

/// The function and stack pointer of each frame, innermost first. The first has none, since it may be in its prologue.
type Shape = Vec<(u64, u64)>;

fn shape(frames: &[StackFrame]) -> Shape {
    frames
        .iter()
        .enumerate()
        .map(|(depth, frame)| (frame.function, if depth == 0 { 0 } else { frame.sp }))
        .collect()
}

struct WholeStack {
    time_ns: u64,
    shape: Shape,
    stack: StackId,
    /// A cut sample that it stands for, with the weight of them all.
    stands_for: Option<Sample>,
}

#[derive(Default)]
struct DeepThread {
    cut: VecDeque<(Sample, Shape)>,
    latest_cut_ns: u64,
    whole: VecDeque<WholeStack>,
    /// The addresses at which copies have ended early.
    gaps: FxHashSet<u64>,
}

#[derive(Default)]
pub(crate) struct DeepStacks {
    threads: FxHashMap<Pid, DeepThread>,
}

impl DeepStacks {
    /// `sample` is in user code, and `frames` are as much of its stack as was copied.
    pub fn hold(&mut self, tid: Pid, sample: Sample, frames: &[StackFrame]) {
        let thread = self.threads.entry(tid).or_default();
        thread.latest_cut_ns = sample.time_ns;
        thread.cut.push_back((sample, shape(frames)));
    }

    /// A copy of the thread's stack ended at `address`, with room for `missing_bytes` more.
    pub fn fill_gap(&mut self, tid: Pid, address: u64, missing_bytes: usize) {
        if self.threads.entry(tid).or_default().gaps.insert(address) {
            // It fails if the thread is gone, or is not ours to read. Its stacks then stay cut.
            let _ = memory::read(tid, address, &mut vec![0; missing_bytes]);
        }
    }

    pub fn wants_whole_stack(&self, tid: Pid, now_ns: u64) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.latest_cut_ns + INTEREST_NS > now_ns)
    }

    pub fn add_whole_stack(
        &mut self,
        pid: Pid,
        tid: Pid,
        frames: &[StackFrame],
        time_ns: u64,
        recorder: &mut Recorder,
    ) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let locations = recorder.locate(pid, frames, time_ns);
        let stack = recorder.interner.push(EMPTY_STACK, &locations);
        thread.whole.push_back(WholeStack { time_ns, shape: shape(frames), stack, stands_for: None });
    }

    /// Records what can no longer change, given that every sample up to `now_ns` is in.
    pub fn resolve(&mut self, recorder: &mut Recorder, now_ns: u64) {
        self.threads
            .values_mut()
            .flat_map(|thread| thread.resolve(now_ns))
            .for_each(|sample| recorder.add(sample));
    }

    /// The thread has exited, or runs another program.
    pub fn forget(&mut self, tid: Pid, recorder: &mut Recorder) {
        let samples = self.threads.remove(&tid).into_iter().flat_map(|mut thread| thread.resolve(u64::MAX));
        samples.for_each(|sample| recorder.add(sample));
    }
}

impl DeepThread {
    fn resolve(&mut self, now_ns: u64) -> Vec<Sample> {
        let mut samples = Vec::new();
        while let Some((cut, visible)) = self.cut.pop_front_if(|(cut, _)| cut.time_ns + WINDOW_NS < now_ns) {
            let distance_ns = |whole: &&mut WholeStack| whole.time_ns.abs_diff(cut.time_ns);
            let alike = self
                .whole
                .iter_mut()
                .filter(|whole| distance_ns(whole) <= WINDOW_NS && whole.shape.starts_with(&visible));
            match alike.min_by_key(distance_ns) {
                Some(whole) => {
                    whole.stands_for.get_or_insert(Sample { weight_ns: 0, ..cut }).weight_ns += cut.weight_ns
                }
                None => samples.push(cut),
            }
        }
        while let Some(whole) = self.whole.pop_front_if(|whole| whole.time_ns + 2 * WINDOW_NS < now_ns) {
            let WholeStack { time_ns, stack, .. } = whole;
            samples.extend(whole.stands_for.map(|cut| Sample { time_ns, stack, truncated: false, ..cut }));
        }
        samples
    }
}

#[test]
fn a_whole_stack_stands_only_for_cut_samples_that_look_like_it() {
    let (common, rare) = (vec![(1, 0), (100, 8)], vec![(2, 0), (100, 8)]);
    let mut thread = DeepThread::default();
    for time_ms in 0..30 {
        let shape = [&common[..], &[(11, 99)]].concat();
        thread.whole.push_back(WholeStack {
            time_ns: time_ms * 4 * MILLISECOND_NS,
            shape,
            stack: 7,
            stands_for: None,
        });
    }
    for (time_ms, shape) in [(39, &common), (40, &rare), (41, &common), (900, &common)] {
        let (time_ns, mode) = (time_ms * MILLISECOND_NS, whyslow_profile::SampleMode::User);
        let cut = Sample {
            time_ns,
            weight_ns: 5,
            thread: 0,
            stack: 1,
            cpu: 0,
            mode,
            truncated: true,
            inferred: false,
        };
        thread.cut.push_back((cut, shape.clone()));
    }
    let describe =
        |sample: Sample| (sample.time_ns / MILLISECOND_NS, sample.weight_ns, sample.stack, sample.truncated);
    assert_eq!(
        Vec::from_iter(thread.resolve(u64::MAX).into_iter().map(describe)),
        [(40, 5, 1, true), (900, 5, 1, true), (40, 10, 7, false)]
    );
}
