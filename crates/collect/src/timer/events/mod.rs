//! Opens the events that are sampled besides, or instead of, the timer.
//!
//! That the kernel accepts an event does not mean that it will count, be precise, or fit beside the others. So groups
//! are sized against the counters that are free (`automatic`), precision is asked only of events that can have it
//! (`probe`), and each event is judged by what it did (`outcome`).

mod automatic;
mod choice;
mod outcome;
mod probe;
mod request;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;

pub use choice::EventChoice;
use outcome::{Circumstances, Tally};
pub(crate) use request::EventsRequest;
use request::{EventRequest, Group};
use whyslow_formats::perf::{Attr, Decoder, EventInfo};
use whyslow_isa::Arch;
use whyslow_pmu::{Encoder, Vendor};
use whyslow_profile::EventId;
use whyslow_sys::counting::Kernel;
use whyslow_sys::perf::{Reading, SampledEvent, Sampler, Scope, TimerConfig};

use super::SharedDecoder;
use crate::Error;
use crate::counting::Access;
use crate::events::{EventRecorder, KernelSpace};
use crate::store::Store;

/// Several events fill the buffers several times as fast as the timer, so theirs are shorter copies.
const MAX_STACK_BYTES: u32 = 16 << 10;
/// An automatic event is about its own instruction; the timer's samples have the callers.
const AUTOMATIC_STACK_BYTES: u32 = 512;
/// The kernel copies every event of every CPU for each new thread, which the program waits for.
const MOST_AUTOMATIC_EVENTS: usize = 1024;

/// Where events are opened, and where what they record goes.
pub(super) struct Outlet {
    pub kernel: Rc<dyn Kernel>,
    /// Each CPU, and the event that owns its buffer.
    pub rings: Vec<(u32, RawFd)>,
    /// The timer's.
    pub config: TimerConfig,
    pub decoder: SharedDecoder,
    pub store: Store,
}

struct Member {
    request: EventRequest,
    form: SampledEvent,
    id: Option<EventId>,
    /// In the decoder.
    position: usize,
    /// One for each thread and CPU.
    open: Vec<Sampler>,
}

struct OpenGroup {
    members: Vec<Member>,
    /// Those of the CPUs that have its PMU.
    rings: Vec<(u32, RawFd)>,
}

pub(super) struct LiveEvents {
    pub recorder: EventRecorder,
    outlet: Outlet,
    is_automatic: bool,
    groups: Vec<OpenGroup>,
    /// How many threads have had the events.
    threads: u64,
}

impl LiveEvents {
    /// `room` is how many more events may be open. `None` if there is nothing to sample.
    pub fn open(
        request: &EventsRequest,
        mut outlet: Outlet,
        scope: Scope,
        room: usize,
    ) -> Result<Option<Self>, Error> {
        let (kernel, store, is_automatic) =
            (outlet.kernel.clone(), outlet.store.clone(), request.is_automatic);
        let access = Access::in_user_mode(kernel.as_ref(), Encoder::new(&request.machine, &request.catalog));
        let plan =
            if is_automatic { automatic::plan(&access, request) } else { choice::plan(&access, request) };
        plan.warnings.into_iter().for_each(|warning| store.warn(warning));
        let longest_bytes = if is_automatic { AUTOMATIC_STACK_BYTES } else { MAX_STACK_BYTES };
        outlet.config.stack_bytes = outlet.config.stack_bytes.min(longest_bytes);
        let mut recorder = EventRecorder::new(KernelSpace::Running);
        (recorder.arch, recorder.is_intel) =
            (Some(Arch::HOST), request.machine.cpu_id.vendor() == Vendor::Intel);
        outlet.decoder.read().events.iter().for_each(|timer| _ = recorder.add_event(timer, None, &store));
        let mut events = Self { recorder, outlet, is_automatic, groups: Vec::new(), threads: 0 };
        let size = |events: &Self, group: &Group| group.len() * events.rings_of(group).len();
        let mut room = (room / 2).min(MOST_AUTOMATIC_EVENTS);
        for set in &plan.sets {
            let needed: usize = set.iter().map(|group| size(&events, group)).sum();
            if is_automatic && needed > room {
                continue;
            }
            match set.iter().try_for_each(|group| events.add_group(group, request, scope)) {
                Ok(()) => room = room.saturating_sub(needed),
                // The processor does not have it, or it needs rights that we lack.
                Err(_) if is_automatic => {}
                Err(error) => return Err(error),
            }
        }
        events.cover(scope)?;
        store.pending().facts.metrics = plan.metrics;
        Ok(Some(events).filter(|events| !events.recorder.events.is_empty()))
    }

    fn rings_of(&self, group: &Group) -> Vec<(u32, RawFd)> {
        let cpus = group.iter().find_map(|member| member.event.cpus.as_ref());
        self.outlet
            .rings
            .iter()
            .copied()
            .filter(|(cpu, _)| cpus.is_none_or(|cpus| cpus.contains(cpu)))
            .collect()
    }

    /// Finds a form of each member that works, and describes them.
    fn add_group(&mut self, group: &Group, request: &EventsRequest, scope: Scope) -> Result<(), Error> {
        let rings = self.rings_of(group);
        let Some(&(cpu, _)) = rings.first() else { return Ok(()) };
        let Outlet { kernel, config, decoder, store, .. } = &self.outlet;
        let open = |form: &SampledEvent, leader: Option<&Sampler>| {
            Sampler::open(kernel.as_ref(), form, config, scope, cpu, leader)
        };
        let opened = probe::open_group(group, request, config.sample_kernel, open)?;
        let mut members = Vec::new();
        for (member, (form, sampler)) in group.iter().zip(opened) {
            let info =
                EventInfo { attr: Attr::parse(sampler.attr_bytes()), name: Some(member.event.name.clone()) };
            let described = whyslow_profile::Event {
                is_automatic: self.is_automatic,
                term: member.term,
                ..info.describe()
            };
            let position = decoder.add_sampler(&sampler, None)?;
            let id = self.recorder.add_event(&info, (!member.is_helper).then_some(described), store);
            self.recorder.skidding.extend(member.skids().then_some(position));
            members.push(Member { request: member.clone(), form, id, position, open: Vec::new() });
            if !form.in_kernel && member.event.clone().for_user_only().needs_kernel_mode() {
                store.warn(format!(
                    "{} happens in the kernel, which may not be sampled here; run with sudo.",
                    member.event.name
                ));
            }
        }
        self.groups.push(OpenGroup { members, rings });
        Ok(())
    }

    /// Starts every group on `scope`, on each of its CPUs. The timer never suffers for automatic events.
    pub fn cover(&mut self, scope: Scope) -> io::Result<()> {
        self.count_birth();
        match self.groups.iter_mut().try_for_each(|group| group.cover(&self.outlet, scope)) {
            Err(error) if self.is_automatic && error.raw_os_error() != Some(libc::ESRCH) => {
                self.give_up(&error.to_string());
                Ok(())
            }
            result => result,
        }
    }

    /// Closes automatic events, if `room` is too little for another thread's and for many more timers.
    pub fn give_way(&mut self, room: usize) {
        if self.is_automatic && !self.groups.is_empty() && room < 2 * self.open_count() {
            self.give_up("so many threads need more open files than `ulimit -n` allows");
        }
    }

    /// Samples of some threads only would pass for all of them, so those so far are dropped too.
    fn give_up(&mut self, why: &str) {
        self.groups.clear();
        self.outlet.store.warn(format!("The hardware counters could not be sampled: {why}."));
        let dropped =
            |event: &whyslow_profile::Event| whyslow_profile::Event { is_dropped: true, ..event.clone() };
        self.outlet.store.pending().facts.events.extend(self.recorder.events.iter().map(dropped));
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.groups.iter().flat_map(|group| &group.members)
    }

    pub fn open_count(&self) -> usize {
        self.members().map(|member| member.open.len()).sum()
    }

    pub fn readings(&self) -> impl Iterator<Item = Reading> {
        self.members().flat_map(Member::readings)
    }

    pub fn count_birth(&mut self) {
        self.threads += 1;
    }

    /// Whether whyslow chose the event whose records have this id.
    pub fn is_automatic(&self, decoder: &Decoder, id: u64) -> bool {
        let position = decoder.event_with_id(id);
        self.is_automatic && self.members().any(|member| Some(member.position) == position)
    }

    pub fn samples_data_addresses(&self) -> bool {
        self.members().any(|member| member.form.with_access)
    }

    /// Says for how much of the time each event had a counter, and which of them turned out not to work. `cpu_ns` is
    /// the time that the program spent on each CPU, in any number of parts.
    pub fn finish(self, cpu_ns: &[(u32, u64)]) {
        let tallies = |id: EventId| {
            let copies = self.groups.iter().flat_map(|group| {
                let is_own = |(cpu, _): &&(u32, u64)| group.rings.iter().any(|(own, _)| own == cpu);
                let due_ns = cpu_ns.iter().filter(is_own).map(|(_, ns)| ns).sum();
                let members = group.members.iter().filter(move |member| member.id == Some(id));
                members.map(move |member| {
                    Tally::new(&member.request, member.form.interval, due_ns, member.readings())
                })
            });
            Vec::from_iter(copies)
        };
        let samples = |id: EventId| self.recorder.sample_counts[id as usize];
        let circumstances = Circumstances {
            threads: self.threads,
            has_interrupted: self
                .members()
                .any(|member| member.request.is_hardware() && member.id.is_some_and(|id| samples(id) > 0)),
        };
        let events = self.recorder.events.iter().filter(|_| !self.groups.is_empty());
        let judged =
            events.map(|event| outcome::judge(event, samples(event.id), &tallies(event.id), circumstances));
        let (events, faults): (Vec<_>, Vec<_>) = judged.unzip();
        outcome::warnings(&events, faults).into_iter().for_each(|warning| self.outlet.store.warn(warning));
        self.outlet.store.pending().facts.events.extend(events);
    }
}

impl Member {
    fn readings(&self) -> impl Iterator<Item = Reading> {
        self.open.iter().filter_map(|sampler| sampler.reading().ok())
    }
}

impl OpenGroup {
    fn cover(&mut self, outlet: &Outlet, scope: Scope) -> io::Result<()> {
        for &(cpu, ring) in &self.rings {
            let mut opened = Vec::new();
            for member in &self.members {
                let sampler = Sampler::open(
                    outlet.kernel.as_ref(),
                    &member.form,
                    &outlet.config,
                    scope,
                    cpu,
                    opened.first(),
                )?;
                outlet.decoder.add_sampler(&sampler, Some(member.position))?;
                sampler.descriptor.share_ring(ring)?;
                opened.push(sampler);
            }
            if !outlet.config.enable_on_exec {
                opened[0].descriptor.enable()?;
            }
            self.members.iter_mut().zip(opened).for_each(|(member, sampler)| member.open.push(sampler));
        }
        Ok(())
    }
}
