//! A whole profile in memory. Every id in it is known to be in range, and every number within `bounds`.

use std::collections::HashMap;

use crate::*;

/// In frames, the inlined ones too. The unwinder stops at 100,000 calls.
pub(crate) const MAX_DEPTH: usize = 1 << 22;

/// What a recorder gathers between two writes. Each id refers to this batch or an earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub facts: Facts,
    pub samples: Vec<Sample>,
    pub event_samples: Vec<EventSample>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub run: Run,
    pub totals: Totals,
    pub counted: Option<Counted>,
    pub modules: Vec<Module>,
    pub threads: Vec<Thread>,
    pub locations: Vec<Location>,
    /// For each location, its frames, innermost first. Never empty in a profile that was read.
    pub frames: Vec<Vec<Frame>>,
    pub stacks: Vec<StackNode>,
    pub files: Vec<String>,
    pub functions: Vec<Function>,
    pub samples: Vec<Sample>,
    pub events: Vec<Event>,
    pub event_samples: Vec<EventSample>,
    pub activity: Option<Activity>,
    pub data_names: Vec<String>,
    pub metrics: Vec<Metric>,
    pub waits: Vec<Wait>,
    pub code: Vec<Code>,
    pub source: HashMap<(FileId, u32), String>,
    /// Sorted. `source` has none of their text.
    pub edited_files: Vec<FileId>,
    /// Sorted. `source` has none of their text either.
    pub missing_files: Vec<FileId>,
    pub operations: Vec<Operation>,
    pub blocks: Vec<Block>,
    pub bursts: Vec<Burst>,
    pub delays: Vec<Delay>,
    pub data_accesses: Vec<crate::DataAccess>,
    pub data_origins: Vec<DataOrigin>,
    pub allocator_calls: Vec<AllocatorCall>,
    pub heap: Option<HeapUse>,
    pub critical_sections: Vec<CriticalSection>,
    pub intervals: Vec<Interval>,
    pub probes: Option<Probes>,
    pub call_paths: Vec<CallPath>,
    pub regions: Vec<String>,
    pub instances: Vec<RegionInstance>,
    pub region_totals: Vec<RegionTotals>,
    pub unrecorded: Vec<TimeRange>,
    pub warnings: Vec<String>,
}

impl Profile {
    /// The locations of a stack, innermost first.
    pub fn stack(&self, stack: StackId) -> impl Iterator<Item = LocationId> + Clone + '_ {
        let node = |stack: StackId| stack.checked_sub(1).map(|index| self.stacks[index as usize]);
        std::iter::successors(node(stack), move |callee| node(callee.caller)).map(|node| node.location)
    }

    pub fn module_of(&self, location: LocationId) -> &Module {
        &self.modules[self.locations[location as usize].module as usize]
    }

    /// Adds `facts`, or returns `None` and changes nothing if they refer to something that does not exist.
    pub(crate) fn add_facts(&mut self, facts: Facts) -> Option<()> {
        self.accepts(&facts).then_some(())?;
        if let Some(run) = facts.run {
            self.run = run;
        }
        if let Some(totals) = facts.totals {
            self.totals = totals;
        }
        self.counted = facts.counted.or(self.counted.take());
        for thread in facts.threads {
            match self.threads.get_mut(thread.id as usize) {
                Some(known) => *known = thread,
                None => self.threads.push(thread),
            }
        }
        for event in facts.events {
            match self.events.get_mut(event.id as usize) {
                Some(known) => *known = event,
                None => self.events.push(event),
            }
        }
        self.metrics.extend(facts.metrics);
        self.data_names.extend(facts.data_names);
        self.modules.extend(facts.modules);
        self.locations.extend(facts.locations);
        self.frames.resize(self.locations.len(), Vec::new());
        for symbol in facts.symbols {
            self.frames[symbol.location as usize] = symbol.frames;
        }
        self.stacks.extend(facts.stacks);
        self.files.extend(facts.files);
        self.functions.extend(facts.functions);
        self.waits.extend(facts.waits);
        self.code.extend(facts.code);
        self.source.extend(facts.source.into_iter().map(|line| ((line.file, line.line), line.text)));
        self.edited_files.extend(facts.edited_files);
        self.missing_files.extend(facts.missing_files);
        self.operations.extend(facts.operations);
        self.blocks.extend(facts.blocks);
        self.bursts.extend(facts.bursts);
        self.delays.extend(facts.delays);
        self.data_accesses.extend(facts.data_accesses);
        self.data_origins.extend(facts.data_origins);
        self.allocator_calls.extend(facts.allocator_calls);
        self.heap = facts.heap.or(self.heap.take());
        self.critical_sections.extend(facts.critical_sections);
        self.intervals.extend(facts.intervals);
        self.probes = facts.probes.or(self.probes.take());
        self.call_paths.extend(facts.call_paths);
        self.regions.extend(facts.regions);
        self.instances.extend(facts.instances);
        self.region_totals.extend(facts.region_totals);
        self.unrecorded.extend(facts.unrecorded);
        self.warnings.extend(facts.warnings);
        Some(())
    }

    /// As `add_facts`.
    pub(crate) fn add_samples(&mut self, samples: Vec<Sample>) -> Option<()> {
        let known = |sample: &Sample| {
            (sample.thread as usize) < self.threads.len() && sample.stack as usize <= self.stacks.len()
        };
        samples.iter().all(known).then(|| self.samples.extend(samples))
    }

    /// As `add_facts`.
    pub(crate) fn add_event_samples(&mut self, samples: Vec<EventSample>) -> Option<()> {
        let known = |sample: &EventSample| {
            (sample.thread as usize) < self.threads.len()
                && sample.stack as usize <= self.stacks.len()
                && (sample.event as usize) < self.events.len()
                && sample.access().is_none_or(|access| (access.data as usize) < self.data_names.len())
                && sample
                    .branches()
                    .iter()
                    .all(|branch| (branch.from.max(branch.to) as usize) < self.locations.len())
        };
        samples.iter().all(known).then(|| {
            // An imported file comes in one piece, which is too large to copy.
            if self.event_samples.is_empty() {
                self.event_samples = samples
            } else {
                self.event_samples.extend(samples)
            }
        })
    }

    /// A profile that was gathered in memory. `None` if it refers to something that does not exist.
    pub fn from_batch(batch: Batch) -> Option<Self> {
        Self::from_folded(batch, None)
    }

    /// The same, with the activity that was drawn from its samples before they were folded.
    pub fn from_folded(
        Batch { facts, samples, event_samples }: Batch,
        activity: Option<Activity>,
    ) -> Option<Self> {
        let mut profile = Self { activity, ..Self::default() };
        profile.add_facts(facts)?;
        profile.add_samples(samples)?;
        profile.add_event_samples(event_samples)?;
        profile.finish().map(|()| profile)
    }

    /// Once all is added. `None` if a stack is too deep.
    pub(crate) fn finish(&mut self) -> Option<()> {
        if self.events.iter().any(|event| event.is_dropped) {
            self.event_samples.retain(|sample| !self.events[sample.event as usize].is_dropped);
        }
        self.name_the_unnamed();
        self.bound_numbers();
        crate::upgrade::waits(&mut self.waits);
        // Text that suits one binary may be stored before another turns out to be older than it.
        self.edited_files.sort_unstable();
        self.source.retain(|(file, _), _| self.edited_files.binary_search(file).is_err());
        // Another binary may have led to it.
        let quoted: std::collections::HashSet<_> = self.source.keys().map(|(file, _)| *file).collect();
        self.missing_files.retain(|file| !quoted.contains(file));
        self.missing_files.sort_unstable();
        let mut depths = vec![0];
        for node in &self.stacks {
            let depth = depths[node.caller as usize] as usize + self.frames[node.location as usize].len();
            depths.push((depth <= MAX_DEPTH).then_some(depth as u32)?);
        }
        Some(())
    }

    /// Gives a stand-in function to the locations whose names a cut took.
    fn name_the_unnamed(&mut self) {
        let mut stand_ins = HashMap::new();
        for (frames, location) in
            self.frames.iter_mut().zip(&self.locations).filter(|(frames, _)| frames.is_empty())
        {
            let function = *stand_ins.entry(location.module).or_insert_with(|| {
                self.functions.push(Function {
                    module: location.module,
                    name: "[not yet named]".into(),
                    unnamed: false,
                });
                self.functions.len() as FunctionId - 1
            });
            frames.push(Frame { function, file: None, line: 0 });
        }
    }

    fn accepts(&self, facts: &Facts) -> bool {
        let below = |count: usize| move |id: u32| (id as usize) < count;
        let module = below(self.modules.len() + facts.modules.len());
        let location = below(self.locations.len() + facts.locations.len());
        let stack = below(self.stacks.len() + facts.stacks.len() + 1);
        let file = below(self.files.len() + facts.files.len());
        let function = below(self.functions.len() + facts.functions.len());
        let frames = |frames: &[Frame]| {
            frames.iter().all(|frame| function(frame.function) && frame.file.is_none_or(file))
        };
        let count_thread = |count: usize, thread: &Thread| {
            (thread.id as usize <= count).then_some(count.max(thread.id as usize + 1))
        };
        let Some(thread) = facts.threads.iter().try_fold(self.threads.len(), count_thread).map(below) else {
            return false;
        };
        let count_event = |count: usize, event: &Event| {
            (event.id as usize <= count).then_some(count.max(event.id as usize + 1))
        };
        if facts.events.iter().try_fold(self.events.len(), count_event).is_none() {
            return false;
        }
        // A caller comes before its callee, so no stack is a cycle.
        let node = |(index, node): (usize, &StackNode)| {
            node.caller as usize <= self.stacks.len() + index && location(node.location)
        };
        let operation = below(self.operations.len() + facts.operations.len());
        let block = below(self.blocks.len() + facts.blocks.len());
        let burst = |burst: &Burst| {
            thread(burst.thread)
                && burst.locations().all(location)
                && burst.instructions_used().all(|(_, id)| operation(id))
                && burst.blocks.iter().all(|count| block(count.block))
        };
        let region = below(self.regions.len() + facts.regions.len());
        let probes = |probes: &Probes| {
            probes.times.iter().all(|times| location(times.location))
                && probes.left_alone.iter().all(|left| module(left.module))
        };
        facts.locations.iter().all(|location| module(location.module))
            && facts.probes.iter().all(probes)
            && facts.call_paths.iter().all(|path| thread(path.thread) && stack(path.stack))
            && facts.instances.iter().all(|instance| region(instance.region))
            && facts.region_totals.iter().all(|totals| region(totals.region))
            && facts
                .blocks
                .iter()
                .all(|block| location(block.location) && block.operations.iter().copied().all(operation))
            && facts.bursts.iter().all(burst)
            && facts.data_accesses.iter().all(|access| location(access.location))
            && facts.data_origins.iter().all(|origin| location(origin.location) && stack(origin.stack))
            && facts.allocator_calls.iter().all(|call| location(call.location))
            && facts
                .heap
                .iter()
                .flat_map(|heap| &heap.allocations)
                .all(|sum| thread(sum.thread) && stack(sum.stack))
            && facts.stacks.iter().enumerate().all(node)
            && facts.functions.iter().all(|function| module(function.module))
            && facts.symbols.iter().all(|symbol| location(symbol.location) && frames(&symbol.frames))
            && facts
                .waits
                .iter()
                .all(|wait| thread(wait.thread) && stack(wait.stack) && wait.owner.is_none_or(thread))
            && facts
                .critical_sections
                .iter()
                .all(|section| location(section.location) && location(section.acquired_at))
            && facts
                .code
                .iter()
                .all(|code| function(code.function) && code.spans.iter().all(|span| frames(&span.frames)))
    }
}
