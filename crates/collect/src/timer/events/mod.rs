//! Opens the events that are sampled besides, or instead of, the timer.

mod choice;
mod probe;
mod request;

use std::io;

pub use choice::EventChoice;
use request::EventRequest;
pub(crate) use request::EventsRequest;
use whyslow_formats::perf::{Attr, EventInfo};
use whyslow_isa::Arch;
use whyslow_profile::EventId;
use whyslow_sys::perf::{Event, SampledEvent, Scope, TimerConfig};

use super::SharedDecoder;
use crate::events::{EventRecorder, KernelSpace};
use crate::stacks::Recorder;
use crate::store::Store;
use crate::{Error, capabilities};

/// Several events fill the buffers several times as fast as the timer, so theirs are shorter copies.
const MAX_STACK_BYTES: u32 = 16 << 10;
/// An automatic event is about its own instruction; the timer's samples have the callers.
const AUTOMATIC_STACK_BYTES: u32 = 512;
/// A counter that has counted this many periods has had every chance to take a sample.
const SILENT_PERIODS: u64 = 100;

struct Member {
    form: SampledEvent,
    id: Option<EventId>,
    /// In the decoder.
    position: usize,
}

struct Group {
    members: Vec<Member>,
    cpus: Option<Vec<u32>>,
}

pub(super) struct LiveEvents {
    pub recorder: EventRecorder,
    config: TimerConfig,
    groups: Vec<Group>,
    open: Vec<(Option<EventId>, Event)>,
}

impl LiveEvents {
    /// `owners` are the CPUs, and the events whose buffers they have. `None` if there is nothing to sample.
    pub fn open(
        request: &EventsRequest,
        timer: TimerConfig,
        scope: Scope,
        owners: &[(u32, Event)],
        decoder: &SharedDecoder,
        store: &Store,
    ) -> Result<Option<Self>, Error> {
        if request.groups.is_empty() {
            return Ok(None);
        }
        let stack_bytes =
            timer.stack_bytes.min(if request.is_automatic { AUTOMATIC_STACK_BYTES } else { MAX_STACK_BYTES });
        let mut recorder = EventRecorder::new(KernelSpace::Running);
        (recorder.arch, recorder.is_intel) = (Some(Arch::HOST), capabilities::cpu_model().contains("Intel"));
        decoder.read().events.iter().for_each(|timer| _ = recorder.add_event(timer, None, store));
        request.warnings.iter().for_each(|warning| store.warn(warning.clone()));
        let mut events = Self {
            recorder,
            config: TimerConfig { stack_bytes, ..timer },
            groups: Vec::new(),
            open: Vec::new(),
        };
        for group in &request.groups {
            match events.add_group(group, request, scope, owners, decoder, store) {
                Err(_) if request.is_automatic => {}
                result => result?,
            }
        }
        if events.groups.is_empty() {
            return Ok(None);
        }
        match events.cover(scope, owners, decoder) {
            Err(error) if request.is_automatic => {
                store.warn(format!("The hardware counters could not be sampled: {error}."));
                return Ok(None);
            }
            result => result?,
        }
        store.pending().facts.metrics.clone_from(&request.metrics);
        Ok(Some(events))
    }

    /// Finds a form of each member that works, and describes them.
    fn add_group(
        &mut self,
        group: &[EventRequest],
        request: &EventsRequest,
        scope: Scope,
        owners: &[(u32, Event)],
        decoder: &SharedDecoder,
        store: &Store,
    ) -> Result<(), Error> {
        let cpus = group.iter().find_map(|member| member.event.cpus.clone());
        let is_own = |cpu: &u32| cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu));
        let Some(cpu) = owners.iter().map(|(cpu, _)| *cpu).find(is_own) else { return Ok(()) };
        let mut opened: Vec<(SampledEvent, Event)> = Vec::new();
        for member in group {
            let leader = opened.first().map(|(_, event)| event);
            let open = |form: &SampledEvent| Event::open_sampled(form, &self.config, scope, cpu, leader);
            let refused = |error| Error::EventRefused {
                event: member.event.name.clone(),
                why: probe::explain(&error, member, leader.is_some()),
            };
            opened.push(probe::open_best(member, request, self.config.sample_kernel, open).map_err(refused)?);
        }
        let mut members = Vec::new();
        for (member, (form, event)) in group.iter().zip(opened) {
            let info =
                EventInfo { attr: Attr::parse(event.attr_bytes()), name: Some(member.event.name.clone()) };
            let described = whyslow_profile::Event {
                is_automatic: request.is_automatic,
                term: member.term,
                ..info.describe()
            };
            let position = decoder.add(&event, None)?;
            members.push(Member {
                form,
                position,
                id: self.recorder.add_event(&info, (!member.is_helper).then_some(described), store),
            });
            if !form.in_kernel && member.event.clone().for_user_only().needs_kernel_mode() {
                store.warn(format!(
                    "{} happens in the kernel, which may not be sampled here; run with sudo.",
                    member.event.name
                ));
            }
        }
        self.groups.push(Group { members, cpus });
        Ok(())
    }

    /// Starts every group on `scope`, on each of its CPUs.
    pub fn cover(
        &mut self,
        scope: Scope,
        owners: &[(u32, Event)],
        decoder: &SharedDecoder,
    ) -> io::Result<()> {
        for group in &self.groups {
            for (cpu, owner) in
                owners.iter().filter(|(cpu, _)| group.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)))
            {
                let first = self.open.len();
                for member in &group.members {
                    let leader = self.open.get(first).map(|(_, event)| event);
                    let event = Event::open_sampled(&member.form, &self.config, scope, *cpu, leader)?;
                    decoder.add(&event, Some(member.position))?;
                    event.share_ring(owner)?;
                    self.open.push((member.id, event));
                }
                self.open
                    .get(first)
                    .filter(|_| !self.config.enable_on_exec)
                    .map_or(Ok(()), |(_, leader)| leader.enable())?;
            }
        }
        Ok(())
    }

    pub fn open_events(&self) -> impl ExactSizeIterator<Item = &Event> {
        self.open.iter().map(|(_, event)| event)
    }

    pub fn samples_data_addresses(&self) -> bool {
        self.groups.iter().flat_map(|group| &group.members).any(|member| member.form.with_access)
    }

    /// Says for how much of `cpu_ns` each event had a counter, and which of them turned out not to work.
    pub fn finish(&mut self, cpu_ns: u64, recorder: &Recorder) {
        for (event, samples) in self.recorder.events.iter().zip(&self.recorder.sample_counts) {
            let readings = self
                .open
                .iter()
                .filter(|(id, _)| *id == Some(event.id))
                .filter_map(|(_, open)| open.reading().ok());
            let (count, running_ns) = readings.fold((0u64, 0), |(count, ns), reading| {
                (count.saturating_add(reading.count), ns + reading.running_ns)
            });
            let coverage = (cpu_ns > 0).then(|| (running_ns as f64 / cpu_ns as f64).min(1.0));
            recorder.store.pending().facts.events.push(whyslow_profile::Event { coverage, ..event.clone() });
            let why = match (samples, count) {
                (1.., _) => continue,
                _ if cpu_ns > 0 && running_ns == 0 => {
                    "never had a counter: something else holds them, or its group is too large".into()
                }
                _ if count / SILENT_PERIODS > event.period.unwrap_or(1) => {
                    format!(
                        "counted {count} and took no sample: this machine's counters cannot interrupt; use `whyslow stat`"
                    )
                }
                _ if event.is_automatic => continue,
                (_, 0) => {
                    "counted nothing: either it never happened, or this machine only pretends to have it"
                        .into()
                }
                _ => format!("happened {count} times, too few for a sample; use a lower -c"),
            };
            recorder.store.warn(format!("{} {why}.", event.name));
        }
    }
}
