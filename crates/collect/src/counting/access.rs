//! What the kernel lets us count, found by trying.

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroU64;

use whyslow_pmu::{Capacity, Counter, Encoder, Event, Machine, Plan, Request, Setting, Vendor};
use whyslow_sys::access::Obstacle;
use whyslow_sys::counting::{CounterTarget, Descriptor, GROUP_READ_FORMAT, Kernel, Linux, RawAttr};
use whyslow_sys::{known_work, own_process, perf};

use super::counters::HEADER;
use super::{Job, Split, Target};
use crate::capabilities;

const MOST_COUNTERS: usize = 32;
/// About 20 µs of each loop, in which every event that all programs cause happens hundreds of times.
const TRIAL_ROUNDS: NonZeroU64 = NonZeroU64::new(2000).unwrap();

#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub(super) kernel: &'a dyn Kernel,
    pub encoder: Encoder<'a>,
    pub user_only: bool,
    /// Why nothing at all can be counted.
    pub refusal: Option<&'a Obstacle>,
}

/// How an event is opened, besides what it is.
#[derive(Clone, Copy, Default)]
pub(super) struct Manner {
    pub inherits: bool,
    pub starts_at_exec: bool,
}

pub(super) struct Refusal {
    pub errno: i32,
    pub why: String,
}

impl<'a> Access<'a> {
    /// Whether only user code may be counted on `target`, or else what forbids counting it.
    pub fn rights(target: &Target) -> Result<bool, Obstacle> {
        let scope = match target {
            Target::Command => perf::Scope::Thread(own_process::pid()),
            Target::Processes(pids) => perf::Scope::Thread(pids.first().copied().unwrap_or(0)),
            Target::Cpus(_) => perf::Scope::Everything,
        };
        capabilities::timer(scope, true)
            .map(|()| false)
            .or_else(|_| capabilities::timer(scope, false).map(|()| true))
    }

    pub fn new(encoder: Encoder<'a>, rights: &'a Result<bool, Obstacle>) -> Self {
        Self { kernel: &Linux, encoder, user_only: *rights == Ok(true), refusal: rights.as_ref().err() }
    }

    /// For whoever has opened a timer, and so may count user code.
    pub(crate) fn in_user_mode(kernel: &'a dyn Kernel, encoder: Encoder<'a>) -> Self {
        Self { kernel, encoder, user_only: true, refusal: None }
    }

    pub(super) fn machine(&self) -> &'a Machine {
        self.encoder.machine
    }

    pub(super) fn open(
        &self,
        event: &Event,
        place: CounterTarget,
        manner: Manner,
        leader: Option<&dyn Descriptor>,
    ) -> Result<Box<dyn Descriptor>, Refusal> {
        if let Some(obstacle) = self.refusal {
            return Err(Refusal { errno: libc::EACCES, why: format!("{obstacle}; {}", obstacle.remedy()) });
        }
        self.kernel.open(raw_attr(event, manner, leader.is_none()), place, leader).map_err(|error| {
            let errno = error.raw_os_error().unwrap_or(0);
            Refusal {
                errno,
                why: self.explain(event, place, errno).unwrap_or(format!("the kernel says: {error}")),
            }
        })
    }

    fn explain(&self, event: &Event, place: CounterTarget, errno: i32) -> Option<String> {
        let is_per_thread = matches!(place, CounterTarget::Thread(_));
        let counts_sibling = event.counter == Counter::Core && event.attr.config[0] >> 21 & 1 == 1;
        Some(match errno {
            _ if event.counter == Counter::Core && !self.machine().has_core_pmu => {
                "this machine has no hardware counters".into()
            }
            libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::ENXIO => {
                "this processor or kernel does not have it".into()
            }
            libc::EINVAL => "the kernel rejects it on this processor".into(),
            libc::EBUSY => "another program has the counters to itself".into(),
            libc::EMFILE => format!("{}; {}", Obstacle::TooManyFiles, Obstacle::TooManyFiles.remedy()),
            libc::EACCES | libc::EPERM => {
                let level = if is_per_thread && !counts_sibling { 1 } else { 0 };
                format!("it needs root, or `sudo sysctl kernel.perf_event_paranoid={level}`")
            }
            _ => return None,
        })
    }

    /// One generic or raw event on a core PMU, in user mode, which is always allowed if anything is.
    pub(super) fn user_event(&self, name: &str, pmu: &str) -> Option<Event> {
        self.encoder.event(name, Some(pmu)).ok()?.pop().map(Event::for_user_only)
    }

    /// Whether the instruction counter really counts, or why not.
    pub fn counts_instructions(&self) -> Result<(), String> {
        let mut leaders = Vec::new();
        for event in self.machine().cores().filter_map(|pmu| self.user_event("instructions", &pmu.name)) {
            leaders.push(
                self.open(&event, CounterTarget::Thread(0), Manner::default(), None)
                    .map_err(|refusal| refusal.why)?,
            );
        }
        leaders.retain(|leader| leader.enable().is_ok());
        known_work::add(TRIAL_ROUNDS);
        let has_counted = leaders.iter().any(|leader| {
            let mut words = [0; 4];
            leader.read(&mut words).is_ok() && words[3] > 0
        });
        if has_counted { Ok(()) } else { Err("the hardware counters open, but read 0".into()) }
    }

    /// As many of `events` as the kernel takes into one group on our own thread.
    fn open_group<'e>(&self, events: impl IntoIterator<Item = &'e Event>) -> Vec<Box<dyn Descriptor>> {
        // Arm's driver leaves a disabled leader out of its check, unless it is to start at exec.
        let manner = Manner { starts_at_exec: true, ..Manner::default() };
        let mut group: Vec<Box<dyn Descriptor>> = Vec::new();
        for event in events {
            match self.open(event, CounterTarget::Thread(0), manner, group.first().map(AsRef::as_ref)) {
                Ok(member) => group.push(member),
                Err(_) => break,
            }
        }
        group
    }

    /// The counts of a group over a little work. `None` if it did not open, or was not given counters.
    pub(crate) fn trial(&self, events: &[&Event]) -> Option<Vec<u64>> {
        let group =
            Some(self.open_group(events.iter().copied())).filter(|group| group.len() == events.len())?;
        group.first()?.enable().ok()?;
        known_work::add(TRIAL_ROUNDS);
        known_work::flip_coins(TRIAL_ROUNDS);
        let mut words = vec![0; HEADER + group.len()];
        group[0].read(&mut words).ok()?;
        (words[2] > 0).then(|| words.split_off(HEADER))
    }

    /// The counters of a core PMU that are ours.
    ///
    /// The kernel refuses a group that cannot fit an empty PMU, so the largest that it takes tells how many there are:
    /// a virtual machine often has fewer than its processor. The largest that then runs tells how many of those are free.
    pub(crate) fn capacity(&self, pmu: &str) -> Capacity {
        let watchdog = self.user_event("cycles", pmu).filter(|_| self.machine().nmi_watchdog);
        let reserved = Vec::from_iter(watchdog.map(|event| event.needs));
        let held = reserved.iter().filter(|needs| !needs.has_fixed_counter()).count();
        let never_on_a_fixed_counter = match self.machine().cpu_id.vendor() {
            Vendor::Arm => "r1b",
            _ => "branches",
        };
        let measured = self.user_event(never_on_a_fixed_counter, pmu).and_then(|event| {
            let present = self.open_group([&event; MOST_COUNTERS]).len();
            (1..MOST_COUNTERS).contains(&present).then_some(())?;
            let runs = |size: &usize| self.trial(&vec![&event; *size]).is_some();
            // Nothing runs while our thread is on another type of core.
            let free = Some(1).filter(runs).and_then(|_| (1..=present - held).rev().find(runs));
            Some(free.map_or(present, |free| free + held) as u32)
        });
        let listed =
            || self.encoder.catalog.core(pmu).map_or(0, |core| core.general_counters(self.machine().smt));
        Capacity { general: measured.unwrap_or_else(listed), reserved }
    }

    /// A thread's time on one type of core is known only from an event that is always on there.
    pub(super) fn residency_event(&self, pmu: &str) -> Option<Event> {
        self.user_event("instructions:D", pmu).filter(|_| self.machine().is_hybrid())
    }

    pub fn plan(&self, request: &Request, job: &Job) -> Result<Plan, whyslow_pmu::Error> {
        let machine = self.machine();
        let per_task = !matches!(job.target, Target::Cpus(_));
        let has_whole_cores = |cpus: &[u32]| {
            let is_touched = |seat| cpus.iter().any(|cpu| machine.cpus.get(cpu) == Some(seat));
            job.split != Split::Cpu
                && machine.cpus.iter().all(|(cpu, seat)| cpus.contains(cpu) || !is_touched(seat))
        };
        let whole_cores = matches!(&job.target, Target::Cpus(cpus) if has_whole_cores(cpus));
        let capacity = |pmu: &whyslow_pmu::Pmu| {
            let mut capacity = self.capacity(&pmu.name);
            capacity
                .reserved
                .extend(self.residency_event(&pmu.name).filter(|_| per_task).map(|event| event.needs));
            capacity
        };
        let tried = RefCell::new(HashMap::new());
        let available = |event: &Event| {
            let key = (event.identity.clone(), event.attr.kind, event.attr.exclude_kernel);
            tried.borrow_mut().entry(key).or_insert_with(|| self.try_alone(event)).clone()
        };
        let setting = Setting { per_task, whole_cores, smt: machine.smt, user_only: self.user_only };
        Plan::new(self.encoder, request, setting, machine.cores().map(capacity).collect(), &available)
    }

    fn try_alone(&self, event: &Event) -> Result<(), String> {
        let first_cpu =
            event.cpus.as_ref().and_then(|cpus| cpus.first()).filter(|_| event.counter == Counter::Other);
        let place = first_cpu.map_or(CounterTarget::Thread(0), |cpu| CounterTarget::Cpu(*cpu));
        let open = |event: &Event, leader: Option<&dyn Descriptor>| {
            self.open(event, place, Manner::default(), leader).map_err(|refusal| refusal.why)
        };
        let slots = self.user_event("slots", &event.pmu).filter(|_| event.needs.is_share_of_slots);
        let leader = slots.map(|slots| open(&slots, None)).transpose()?;
        open(event, leader.as_deref()).map(drop)
    }
}

/// Precise levels are left out: they are about samples, and the kernel refuses them on an event that takes none.
fn raw_attr(event: &Event, manner: Manner, is_leader: bool) -> RawAttr {
    let wanted = event.attr;
    let [config, config1, config2, config3] = wanted.config;
    let mut attr =
        RawAttr { type_: wanted.kind, config, config3, read_format: GROUP_READ_FORMAT, ..RawAttr::default() };
    (attr.__bindgen_anon_3.config1, attr.__bindgen_anon_4.config2) = (config1, config2);
    attr.set_exclude_user(wanted.exclude_user.into());
    attr.set_exclude_kernel(wanted.exclude_kernel.into());
    attr.set_exclude_hv(wanted.exclude_hv.into());
    attr.set_exclude_idle(wanted.exclude_idle.into());
    attr.set_exclude_host(wanted.exclude_host.into());
    attr.set_exclude_guest(wanted.exclude_guest.into());
    attr.set_inherit(manner.inherits.into());
    if is_leader {
        attr.set_disabled(1);
        attr.set_enable_on_exec(manner.starts_at_exec.into());
        attr.set_pinned(wanted.pinned.into());
        attr.set_exclusive(wanted.exclusive.into());
    }
    attr
}
