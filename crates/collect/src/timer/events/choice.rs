//! From what the user chose to the events of this machine.

use whyslow_pmu::{Catalog, Counter, Encoder, Event, Files, Machine};

use super::request::{EventRequest, EventsRequest, Group, Plan};
use crate::counting::Access;
use crate::counting::host::{self, Disk};
use crate::{Error, Options, SamplerChoice};

/// Each of a dozen automatic events takes samples this much less often than the timer.
const AUTOMATIC_RATE_DIVISOR: u32 = 3;

#[derive(Clone, Debug, Default)]
pub struct EventChoice {
    /// Each in perf's syntax.
    pub lists: Vec<String>,
    pub period: Option<u64>,
    pub with_branches: bool,
    pub with_memory: bool,
    /// Of sampled loads, in cycles.
    pub least_latency: u16,
    /// Whether to sample the counters that find causes, if nothing else is chosen.
    pub is_automatic: bool,
}

impl EventChoice {
    pub fn is_explicit(&self) -> bool {
        !self.lists.is_empty() || self.period.is_some() || self.with_branches || self.with_memory
    }
}

/// One of the kernel's names for a core's events, as in `cpu/mem-loads,ldlat=30/u`.
fn alias(encoder: Encoder, pmu: &str, name: &str, terms: &str, modifiers: &str) -> Option<Event> {
    let event = encoder.event(&format!("{pmu}/{name}{terms}/{modifiers}"), None).ok()?.pop()?;
    let name = if encoder.machine.is_hybrid() { format!("{pmu}/{name}/") } else { name.into() };
    Some(Event { name, ..event })
}

/// Knows Intel's events for loads and stores by their codes, however they were written. Some cores give a load's
/// source only while `mem-loads-aux` is ahead of it in its group, and the kernel refuses it otherwise.
fn with_accesses(encoder: Encoder, mut group: Group) -> Group {
    let named = |member: &EventRequest, name: &str| {
        let pmu = Some(&member.event.pmu).filter(|_| member.event.counter == Counter::Core)?;
        alias(encoder, pmu, name, "", "")
    };
    let is = |member: &EventRequest, name: &str| {
        let code = |event: &Event| (event.attr.kind, event.attr.config[0]);
        named(member, name).is_some_and(|known| code(&known) == code(&member.event))
    };
    for member in &mut group {
        let event = &member.event;
        member.with_access = is(member, "mem-loads")
            || is(member, "mem-stores")
            || event.pmu == "ibs_op"
            || event.generic_name.is_some_and(|name| name.ends_with("-faults"));
    }
    if let Some(loads) = group.iter().find(|member| is(member, "mem-loads"))
        && let Some(mut helper) = named(loads, "mem-loads-aux")
    {
        helper.attr = whyslow_pmu::Attr { config: helper.attr.config, precise_ip: 0, ..loads.event.attr };
        group.retain(|member| !is(member, "mem-loads-aux"));
        group.insert(0, EventRequest { is_helper: true, ..EventRequest::new(helper) });
    }
    group
}

/// Intel's events for loads and for stores on each kind of core, or else AMD's IBS, which samples any operation.
pub(super) fn memory_groups(encoder: Encoder, least_latency: u16, modifiers: &str) -> Vec<Group> {
    let threshold = format!(",ldlat={least_latency}");
    let on_cores =
        [("mem-loads", threshold.as_str()), ("mem-stores", "")].into_iter().flat_map(|(name, terms)| {
            encoder.machine.cores().filter_map(move |core| alias(encoder, &core.name, name, terms, modifiers))
        });
    let ibs = |terms: &str| encoder.event(&format!("ibs_op/{terms}"), None).ok()?.pop();
    // Without its filter, IBS cannot leave out the kernel.
    let operations = ibs(&format!("swfilt=1/{modifiers}")).or_else(|| ibs("/"));
    let events = on_cores.chain(operations.map(|event| Event { name: "ibs_op".into(), ..event }));
    events.map(|event| with_accesses(encoder, vec![EventRequest::new(event)])).collect()
}

impl EventsRequest {
    pub(crate) fn new(options: &Options) -> Result<Self, Error> {
        let is_automatic = options.events.is_automatic && options.sampler != SamplerChoice::Ptrace;
        let choice = EventChoice { is_automatic, ..options.events.clone() };
        Self::on(&Disk, host::installed_catalog, &choice, options.frequency_hz)
    }

    /// Opens nothing, so that a mistake shows before the command starts.
    pub(super) fn on(
        files: &dyn Files,
        full_catalog: fn(&Machine) -> Catalog,
        choice: &EventChoice,
        rate_hz: u32,
    ) -> Result<Self, Error> {
        if choice.is_explicit() {
            let machine = Machine::read(files);
            let catalog = full_catalog(&machine);
            let (groups, warnings) =
                explicit(choice, Encoder { machine: &machine, catalog: &catalog, files: Some(files) })?;
            return Ok(Self { machine, catalog, groups, warnings, rate_hz, ..Self::default() });
        }
        let machine = choice.is_automatic.then(|| Machine::read_cores(files));
        let Some(machine) = machine.filter(|machine| machine.has_core_pmu) else {
            return Ok(Self::default());
        };
        Ok(Self {
            catalog: Catalog::builtin(&machine),
            machine: machine.with_pmu(files, "ibs_op"),
            is_automatic: true,
            rate_hz: rate_hz.div_ceil(AUTOMATIC_RATE_DIVISOR),
            least_latency: choice.least_latency,
            ..Self::default()
        })
    }
}

/// With warnings.
fn explicit(choice: &EventChoice, encoder: Encoder) -> Result<(Vec<Group>, Vec<String>), Error> {
    let (mut groups, mut warnings) = (Vec::new(), Vec::new());
    let usual = if encoder.machine.has_core_pmu || choice.with_branches { "cycles" } else { "cpu-clock" };
    let usual = (choice.lists.is_empty() && !choice.with_memory).then_some(usual);
    for text in choice.lists.iter().map(String::as_str).chain(usual) {
        let list = encoder.list(text).map_err(Error::BadEvent)?;
        warnings.extend(list.warnings);
        let requested =
            |group: Vec<Event>| with_accesses(encoder, group.into_iter().map(EventRequest::new).collect());
        groups.extend(list.groups.into_iter().map(requested));
    }
    if choice.with_memory {
        let accesses = memory_groups(encoder, choice.least_latency, "");
        if accesses.is_empty() {
            let why = "it needs Intel's PEBS or AMD's IBS, which this machine does not offer. Without options, lookahead shows access patterns";
            return Err(Error::EventRefused { event: "--mem".into(), why: why.into() });
        }
        groups.extend(accesses);
    }
    for member in groups.iter_mut().flatten() {
        let event = &mut member.event;
        event.period = event.period.or(choice.period.filter(|_| event.frequency_hz.is_none()));
        member.with_branches = choice.with_branches && event.counter == Counter::Core && !member.is_helper;
    }
    if choice.with_branches && !groups.iter().flatten().any(|member| member.with_branches) {
        let why = "branch records come only with the processor's own events, such as cycles";
        return Err(Error::EventRefused { event: "-b".into(), why: why.into() });
    }
    Ok((groups, warnings))
}

/// The user's groups. The kernel would accept one that fits only an empty PMU, and never run it.
pub(super) fn plan(access: &Access, request: &EventsRequest) -> Plan {
    let mut plan = Plan { warnings: request.warnings.clone(), ..Plan::default() };
    for group in &request.groups {
        let on_core = Vec::from_iter(
            group.iter().map(|member| &member.event).filter(|event| event.counter == Counter::Core),
        );
        if on_core.len() < 2
            || group[0].is_helper
            || access.capacity(&on_core[0].pmu).fits(on_core.iter().copied())
        {
            plan.sets.push(vec![group.clone()]);
            continue;
        }
        plan.warnings.push(format!(
            "The group led by {} needs more counters than are free, so its events are sampled apart.",
            group[0].event.name
        ));
        plan.sets.push(group.iter().map(|member| vec![member.clone()]).collect());
    }
    plan
}
