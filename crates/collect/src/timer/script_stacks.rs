//! Gives the timer's samples the frames of an interpreter that keeps those off the stack.
//!
//! Only a stopped thread's can be read together with its machine's stack, and stops are several times rarer than samples.
//! So a sample in user code lends its weight to the nearest stop, unless it was in the same native call and can keep its
//! own instruction. One in the kernel takes the frames of the latest stop that went the same way. No stack is made up of
//! parts that were not seen together.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use whyslow_profile::{LocationId, Sample, SampleMode, StackId};
use whyslow_sys::Pid;

use crate::MILLISECOND_NS;
use crate::stacks::Recorder;

/// A sample is matched with the stops within this time of it.
const WINDOW_NS: u64 = 50 * MILLISECOND_NS;
/// Stops come this often at first, and then once in this part of the thread's time so far.
const SHORTEST_REST_NS: u64 = 3 * MILLISECOND_NS;
const LONGEST_REST_NS: u64 = 20 * MILLISECOND_NS;
const REST_RATIO: u64 = 300;
const KEPT_STOPS: usize = 256;

/// A stack as the machine has it, and with the script's frames.
pub(crate) struct ScriptStop {
    pub time_ns: u64,
    /// Outermost first.
    pub native: Vec<LocationId>,
    /// Up to the innermost of the script's frames, and how many of `native` follow that.
    pub script: StackId,
    pub below: usize,
    pub is_cut: bool,
}

#[derive(Default)]
struct ScriptThread {
    /// With their locations, outermost first, and how many of those are in user code.
    held: VecDeque<(Sample, Vec<LocationId>, usize)>,
    stops: VecDeque<(ScriptStop, Option<Sample>)>,
    first_ns: u64,
}

#[derive(Default)]
pub(crate) struct ScriptStacks {
    threads: FxHashMap<Pid, ScriptThread>,
}

impl ScriptStacks {
    pub fn hold(&mut self, tid: Pid, sample: Sample, kernel_frames: usize, recorder: &Recorder) {
        let locations = recorder.interner.locations_of(sample.stack);
        let thread = self
            .threads
            .entry(tid)
            .or_insert_with(|| ScriptThread { first_ns: sample.time_ns, ..ScriptThread::default() });
        let in_user = locations.len().saturating_sub(kernel_frames);
        thread.held.push_back((sample, locations, in_user));
    }

    pub fn wants_stop(&self, tid: Pid, now_ns: u64) -> bool {
        self.threads.get(&tid).is_some_and(|thread| {
            let rest_ns = (now_ns.saturating_sub(thread.first_ns) / REST_RATIO)
                .clamp(SHORTEST_REST_NS, LONGEST_REST_NS);
            !thread.held.is_empty()
                && thread.stops.back().is_none_or(|(stop, _)| now_ns >= stop.time_ns + rest_ns)
        })
    }

    pub fn add_stop(&mut self, tid: Pid, stop: ScriptStop) {
        self.threads
            .get_mut(&tid)
            .into_iter()
            .zip([stop])
            .for_each(|(thread, stop)| thread.stops.push_back((stop, None)));
    }

    /// Records what can no longer change, given that every sample up to `now_ns` is in.
    pub fn resolve(&mut self, recorder: &mut Recorder, now_ns: u64) {
        self.threads.values_mut().for_each(|thread| thread.resolve(recorder, now_ns));
    }

    pub fn forget(&mut self, tid: Pid, recorder: &mut Recorder) {
        self.threads.remove(&tid).into_iter().for_each(|mut thread| thread.resolve(recorder, u64::MAX));
    }
}

impl ScriptStop {
    fn above(&self) -> usize {
        self.native.len() - self.below
    }

    fn shared(&self, locations: &[LocationId]) -> usize {
        self.native.iter().zip(locations).take_while(|(a, b)| a == b).count()
    }

    /// The script's frames, and then those of `locations` that lie below them.
    fn stack_for(&self, locations: &[LocationId], recorder: &mut Recorder) -> StackId {
        locations[self.above()..]
            .iter()
            .fold(self.script, |stack, location| recorder.interner.push(stack, &[*location]))
    }
}

impl ScriptThread {
    fn resolve(&mut self, recorder: &mut Recorder, now_ns: u64) {
        while let Some((sample, locations, in_user)) =
            self.held.pop_front_if(|(sample, ..)| sample.time_ns + WINDOW_NS < now_ns)
        {
            let distance_ns = |stop: &ScriptStop| stop.time_ns.abs_diff(sample.time_ns);
            let alike = if sample.mode == SampleMode::Kernel {
                // Its last frames are in the C library's way into the kernel, where no stop lands.
                let is_alike = |stop: &&ScriptStop| {
                    (in_user.saturating_sub(2).max(stop.above() + 1)..=in_user)
                        .contains(&stop.shared(&locations))
                };
                self.stops.iter().map(|(stop, _)| stop).filter(is_alike).min_by_key(|stop| distance_ns(stop))
            } else {
                match self
                    .stops
                    .iter_mut()
                    .filter(|(stop, _)| distance_ns(stop) <= WINDOW_NS)
                    .min_by_key(|(stop, _)| distance_ns(stop))
                {
                    Some((stop, _))
                        if stop.below > 2
                            && in_user == stop.native.len()
                            && stop.shared(&locations) + 1 >= in_user =>
                    {
                        Some(&*stop)
                    }
                    Some((_, lent)) => {
                        lent.get_or_insert(Sample { weight_ns: 0, ..sample }).weight_ns += sample.weight_ns;
                        continue;
                    }
                    None => None,
                }
            };
            let stack = alike.map_or(sample.stack, |stop| stop.stack_for(&locations, recorder));
            recorder.add(Sample { stack, ..sample });
        }
        for (stop, lent) in self.stops.iter_mut().filter(|(stop, _)| stop.time_ns + 2 * WINDOW_NS < now_ns) {
            if let Some(sample) = lent.take() {
                let stack = stop.stack_for(&stop.native, recorder);
                recorder.add(Sample { time_ns: stop.time_ns, stack, truncated: stop.is_cut, ..sample });
            }
        }
        while self.stops.len() > KEPT_STOPS && self.stops.pop_front_if(|(_, lent)| lent.is_none()).is_some() {
        }
    }
}
