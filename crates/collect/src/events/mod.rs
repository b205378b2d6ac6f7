//! Samples of events, from the kernel's buffers or from a perf.data file: both take this one way into a profile.

mod kernel_space;
mod recent_addresses;
mod sample_stack;
mod skid;

pub(crate) use kernel_space::{CORE_PREFIX, KernelSpace};
pub(crate) use recent_addresses::RecentAddresses;
use rustc_hash::{FxHashMap, FxHashSet};
use skid::SkidCorrector;
use whyslow_formats::perf::{self, Attr, Body, Decoder, EventInfo, Record};
use whyslow_isa::Arch;
use whyslow_profile::{
    DataNameId, EMPTY_STACK, Event, EventId, EventRole, EventSample, KERNEL_NAME, LocationId, MemoryAccess,
    SampleDetail, SampleMode, Skid, StackId, TakenBranch,
};
use whyslow_symbols::unwind::Registers;
use whyslow_sys::procfs::Mapping;

use crate::stacks::{DataNames, Recorder, UNKNOWN_DATA};
use crate::store::Store;

/// One sample, and where it is from.
struct Raw<'a> {
    pid: i32,
    time_ns: u64,
    attr: &'a Attr,
    sample: &'a perf::Sample<'a>,
}

impl Raw<'_> {
    fn registers(&self, arch: Arch) -> Option<Registers> {
        Registers::sampled(arch, self.attr.user_register_mask, self.sample.user_registers()?)
    }
}

#[derive(Default)]
pub(crate) struct EventRecorder {
    pub kernel: KernelSpace,
    /// `None` if we cannot unwind its stacks.
    pub arch: Option<Arch>,
    /// Whether a precise sample that is not marked exact is one instruction late, as Intel's are.
    pub is_intel: bool,
    /// The positions in the decoder of the events that skid, whatever the kernel says of their samples.
    pub skidding: FxHashSet<usize>,
    pub events: Vec<Event>,
    pub sample_counts: Vec<u64>,
    /// For each of the decoder's events so far, the profile's. `None` if it counts nothing.
    ids: Vec<Option<EventId>>,
    /// By id and thread.
    last_counts: FxHashMap<(u64, i32), u64>,
    skid: SkidCorrector,
    data_names: DataNames,
    data_ids: FxHashMap<String, DataNameId>,
    /// By location.
    hits: Vec<u64>,
    /// By location, the stack that has nothing else, once it has been seen.
    lone_stacks: Vec<StackId>,
    locations: Vec<LocationId>,
    /// Only for a recorder that is told of every change to the address spaces.
    pub recent: Option<RecentAddresses>,
}

pub(crate) fn mapping_from(mapping: &perf::Mapping) -> Mapping {
    let &perf::Mapping { ref addresses, file_offset, inode, executable, ref path, .. } = mapping;
    Mapping { start: addresses.start, end: addresses.end, file_offset, inode, executable, path: path.clone() }
}

impl EventRecorder {
    pub fn new(kernel: KernelSpace) -> Self {
        Self { kernel, ..Self::default() }
    }

    /// Puts the decoder's new events into the profile.
    pub fn describe_events(&mut self, decoder: &Decoder, store: &Store) {
        for info in &decoder.events[self.ids.len()..] {
            self.add_event(info, (!info.attr.is_dummy()).then(|| info.describe()), store);
        }
    }

    /// Says how to show the decoder's next event, if at all. The copies that a hybrid processor needs become one.
    pub fn add_event(&mut self, info: &EventInfo, event: Option<Event>, store: &Store) -> Option<EventId> {
        let id = event.map(|event| {
            let is_twin = |known: &&Event| {
                // Each type of core has its own event for a kind of miss.
                let is_same_choice =
                    event.is_automatic && event.role() != EventRole::Other && known.role == event.role;
                known.term == event.term
                    && (is_same_choice || known.name == event.name && info.is_for_one_kind_of_core())
            };
            self.events.iter().find(is_twin).map(|twin| twin.id).unwrap_or_else(|| {
                let id = self.events.len() as EventId;
                self.events.push(Event { id, ..event });
                self.sample_counts.push(0);
                store.pending().facts.events.extend(self.events.last().cloned());
                id
            })
        });
        self.ids.push(id);
        id
    }

    /// The profile's id for one of the decoder's events.
    pub fn id_of(&self, event: usize) -> Option<EventId> {
        self.ids.get(event).copied().flatten()
    }

    /// Does nothing unless the record is a sample.
    pub fn add(&mut self, decoder: &Decoder, record: &Record, recorder: &mut Recorder) {
        let &Record { time_ns, pid, tid, body: Body::Sample(ref sample) } = record else { return };
        self.describe_events(decoder, &recorder.store);
        let Some(event) = self.id_of(sample.event) else { return };
        let raw = Raw { pid, time_ns, attr: &decoder.events[sample.event].attr, sample };
        let truncated = self.locate_stack(&raw, recorder);
        let branches = self.branches(&raw, recorder);
        let skid = self.correct_skid(&raw, event, &branches, recorder);
        self.count_hit(self.locations[0]);
        let access = sample
            .access()
            .map(|access| MemoryAccess { data: self.data_name(&raw, access.address, recorder), ..access });
        if let Some(access) = access.filter(|_| skid != Skid::Unbounded && skid != Skid::OneInstruction) {
            recorder.name_data(pid, self.locations[0], Some(access.address));
        }
        let mut recorded = EventSample {
            time_ns: time_ns.saturating_sub(recorder.origin_ns),
            count: sample.period,
            samples: 1,
            event,
            thread: recorder.tasks.thread_id(pid, tid, &mut recorder.interner),
            stack: self.stack(recorder),
            cpu: sample.cpu.unwrap_or(EventSample::UNKNOWN_CPU),
            mode: if sample.mode == perf::Mode::User { SampleMode::User } else { SampleMode::Kernel },
            truncated,
            skid,
            detail: None,
        };
        let mut pending = recorder.store.pending();
        for (id, total) in sample.group_counts() {
            // An inherited event counts anew in each thread.
            let last = self.last_counts.insert((id, if raw.attr.is_inherited() { tid } else { 0 }), total);
            let count = total.saturating_sub(last.unwrap_or(0)).min(EventSample::MAX_COUNT);
            match decoder.event_with_id(id).and_then(|member| self.id_of(member)) {
                Some(member) if member == event => recorded.count = count,
                Some(member) if count > 0 => pending.event_samples.push(EventSample {
                    event: member,
                    count,
                    skid: Skid::ReadAlong,
                    ..recorded.clone()
                }),
                _ => {}
            }
        }
        recorded.detail =
            (access.is_some() || !branches.is_empty()).then(|| Box::new(SampleDetail { access, branches }));
        pending.event_samples.push(recorded);
        self.sample_counts[event as usize] += 1;
        recorder.sample_count += 1;
    }

    /// That of `locations`.
    fn stack(&mut self, recorder: &mut Recorder) -> StackId {
        let [location] = self.locations[..] else {
            return recorder.interner.push(EMPTY_STACK, &self.locations);
        };
        self.lone_stacks.resize(self.lone_stacks.len().max(location as usize + 1), EMPTY_STACK);
        let stack = &mut self.lone_stacks[location as usize];
        if *stack == EMPTY_STACK {
            *stack = recorder.interner.push(EMPTY_STACK, &[location]);
        }
        *stack
    }

    fn data_name(&mut self, raw: &Raw, address: u64, recorder: &mut Recorder) -> DataNameId {
        let space = &recorder.tasks.process(raw.pid, &mut recorder.interner).space;
        let sp = self.arch.and_then(|arch| raw.registers(arch)).map(|registers| registers.sp());
        let is_kernel = space.backing(address).is_none() && self.kernel.may_hold(address);
        let name = self.data_names.name(&(address..address.saturating_add(1)), space, space, sp);
        let name = name.as_deref().unwrap_or(if is_kernel { KERNEL_NAME } else { UNKNOWN_DATA });
        self.data_ids.get(name).copied().unwrap_or_else(|| {
            let id = self.data_ids.len() as DataNameId;
            self.data_ids.insert(name.into(), id);
            recorder.store.pending().facts.data_names.push(name.into());
            id
        })
    }

    fn branches(&mut self, raw: &Raw, recorder: &mut Recorder) -> Box<[TakenBranch]> {
        // A record does not say in which mode either end of a branch was.
        let mut locate = |address: u64| {
            self.locate_code(raw, address, recorder).unwrap_or_else(|| {
                if self.kernel.may_hold(address) {
                    self.kernel.locate(address, &mut recorder.interner)
                } else {
                    recorder.interner.in_unknown_code(address)
                }
            })
        };
        let entries = raw.sample.branches().rev().filter(|_| !raw.attr.has_call_stack_in_branches());
        let taken = |perf::BranchEntry { from, to, mispredicted, cycles, wrong_path }| TakenBranch {
            from: locate(from),
            to: locate(to),
            cycles,
            mispredicted,
            wrong_path,
        };
        entries.map(taken).collect()
    }

    /// Moves the innermost location back to the instruction that caused the event, if that is certain.
    fn correct_skid(
        &mut self,
        raw: &Raw,
        event: EventId,
        branches: &[TakenBranch],
        recorder: &mut Recorder,
    ) -> Skid {
        let event = &self.events[event as usize];
        if self.is_intel && raw.attr.counts_speculative_misses() || self.skidding.contains(&raw.sample.event)
        {
            return Skid::Unbounded;
        } else if raw.sample.is_exact || raw.attr.is_raised_by_kernel() {
            return Skid::None;
        } else if !self.is_intel || raw.attr.precision() == 0 || event.role() == EventRole::Clock {
            return Skid::Unbounded;
        }
        let last_branch = branches.last().filter(|_| event.has_all_branches);
        match self.skid.cause(raw, event.role(), self.locations[0], last_branch, recorder) {
            Some(cause) => {
                self.locations[0] = cause;
                Skid::Corrected
            }
            None => Skid::OneInstruction,
        }
    }

    fn count_hit(&mut self, location: LocationId) {
        self.hits.resize(self.hits.len().max(location as usize + 1), 0);
        self.hits[location as usize] += 1;
    }

    /// Has the code kept in which the samples so far fell, hottest first.
    pub fn report_hits(&mut self, recorder: &mut Recorder) {
        let mut hits: Vec<_> = (0..).zip(self.hits.drain(..)).filter(|(_, hits)| *hits > 0).collect();
        hits.sort_by_key(|(_, hits)| std::cmp::Reverse(*hits));
        hits.into_iter().for_each(|(location, hits)| recorder.interner.count_hits(location, hits));
    }
}
