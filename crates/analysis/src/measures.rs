//! Everything that a stack can be weighed by, sample by sample, for viewers that do their own adding up.

use rustc_hash::FxHashMap;
use whyslow_profile::{Event, EventRole, LocationId, Profile, Sample, StackId, ThreadId, WaitKind};

use crate::Selection;
use crate::events::scale_of;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MeasureKind<'a> {
    Cpu,
    Waiting,
    Event(&'a Event),
    /// It is of the whole run, so its weights have no time.
    Heap(HeapFigure),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeapFigure {
    Count,
    Bytes,
    Peak,
    Leaked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Measure<'a> {
    pub kind: MeasureKind<'a>,
    /// By thread, then by time. None is 0.
    pub weights: Vec<Weight<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight<'a> {
    pub time_ns: u64,
    /// Nanoseconds, bytes or a count.
    pub amount: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub truncated: bool,
    /// A wait is spread from `time_ns` to its own end.
    pub wait: Option<&'a whyslow_profile::Wait>,
}

impl<'a> Measure<'a> {
    fn new(kind: MeasureKind<'a>, weights: impl Iterator<Item = Weight<'a>>) -> Self {
        let mut weights: Vec<_> = weights.filter(|weight| weight.amount > 0).collect();
        weights.sort_by_key(|weight| (weight.thread, weight.time_ns));
        Self { kind, weights }
    }

    pub fn name(&self) -> &'a str {
        match self.kind {
            MeasureKind::Cpu => "cpu",
            MeasureKind::Waiting => "waiting",
            MeasureKind::Event(event) => &event.name,
            MeasureKind::Heap(HeapFigure::Count) => "allocations",
            MeasureKind::Heap(HeapFigure::Bytes) => "allocated",
            MeasureKind::Heap(HeapFigure::Peak) => "peak",
            MeasureKind::Heap(HeapFigure::Leaked) => "leaked",
        }
    }

    pub fn is_time(&self) -> bool {
        match self.kind {
            MeasureKind::Cpu | MeasureKind::Waiting => true,
            MeasureKind::Event(event) => event.role() == EventRole::Clock,
            MeasureKind::Heap(_) => false,
        }
    }

    pub fn is_bytes(&self) -> bool {
        matches!(self.kind, MeasureKind::Heap(figure) if figure != HeapFigure::Count)
    }

    pub fn total(&self) -> u64 {
        self.weights.iter().fold(0, |sum, weight| sum.saturating_add(weight.amount))
    }

    /// For each call instruction, the weight of the stacks that go through it. Recursion counts once.
    pub fn by_call(&self, profile: &Profile) -> FxHashMap<LocationId, u64> {
        let callers = self.weights.iter().filter_map(|weight| {
            Some((profile.stacks[weight.stack.checked_sub(1)? as usize].caller, weight.amount))
        });
        let sums = crate::stacks::totals(profile, callers, profile.locations.len(), std::iter::once);
        (0..).zip(sums).filter(|(_, sum)| *sum > 0).collect()
    }

    /// Each thread's weights.
    pub fn by_thread(&self) -> impl Iterator<Item = (ThreadId, &[Weight<'a>])> {
        self.weights.chunk_by(|a, b| a.thread == b.thread).map(|weights| (weights[0].thread, weights))
    }
}

impl<'a> Weight<'a> {
    fn of(Sample { time_ns, weight_ns, thread, stack, truncated, .. }: Sample) -> Self {
        Self { time_ns, amount: weight_ns, thread, stack, truncated, wait: None }
    }

    /// What stands as the innermost frame of a wait.
    pub fn wait_label(&self) -> Option<String> {
        self.wait.map(|wait| format!("[waiting for {}]", wait.reason))
    }

    pub fn is_runnable(&self) -> bool {
        self.wait.is_some_and(|wait| wait.kind() == WaitKind::Runnable)
    }
}

impl<'a> Selection<'a> {
    pub fn profile(&self) -> &'a Profile {
        self.profile
    }
}

/// First what a report's shares are of, even if nothing of it is selected; then whatever else has any weight.
pub fn measures<'a>(selection: &Selection<'a>) -> Vec<Measure<'a>> {
    let of_event = |event: &'a Event| {
        let weights = selection.event_samples().filter(|(sample, _)| sample.event == event.id);
        let scaled = weights.map(|(sample, _)| Weight {
            amount: (sample.count as f64 * scale_of(event)).round() as u64,
            ..Weight::of(sample.weighed())
        });
        Measure::new(MeasureKind::Event(event), scaled)
    };
    let primary_event = selection.primary_event.map_or_else(
        || Measure::new(MeasureKind::Cpu, selection.samples.iter().copied().map(Weight::of)),
        of_event,
    );
    let waits = selection.waits().filter(|_| selection.has_all_code()).map(|(wait, amount)| Weight {
        time_ns: wait.start_ns,
        amount,
        thread: wait.thread,
        stack: wait.stack,
        truncated: wait.truncated,
        wait: Some(wait),
    });
    let others =
        selection.profile.events.iter().filter(|event| Some(*event) != selection.primary_event).map(of_event);
    let of_heap = |figure: HeapFigure| {
        let weights = selection.allocations().into_iter().flatten().map(|sum| Weight {
            time_ns: 0,
            amount: [sum.count, sum.bytes, sum.peak_bytes, sum.leaked_bytes][figure as usize],
            thread: sum.thread,
            stack: sum.stack,
            truncated: sum.truncated,
            wait: None,
        });
        Measure::new(MeasureKind::Heap(figure), weights)
    };
    let heap = [HeapFigure::Count, HeapFigure::Bytes, HeapFigure::Peak, HeapFigure::Leaked].map(of_heap);
    let rest = [Measure::new(MeasureKind::Waiting, waits)].into_iter().chain(others).chain(heap);
    [primary_event].into_iter().chain(rest.filter(|measure| !measure.weights.is_empty())).collect()
}
