//! From what the user chose, or did not, to the events of this machine.

use whyslow_pmu::{Catalog, Counter, Encoder, Event, Machine, SampledTree};
use whyslow_profile::Metric;

use super::request::{EventRequest, EventsRequest};
use crate::counting::host::{self, Disk};
use crate::{Error, Options, SamplerChoice};

/// Each of a dozen automatic events takes samples this much less often than the timer.
const AUTOMATIC_RATE_DIVISOR: u32 = 3;
/// With the timer, these say how well each function runs, and where its misses are.
const AUTOMATIC_EVENTS: [&str; 5] = [
    "{cycles,instructions}:u",
    "branch-misses:u",
    // On Arm, `cache-misses` are those of L1.
    if cfg!(target_arch = "aarch64") { "LLC-load-misses:u" } else { "cache-misses:u" },
    "dTLB-load-misses:u",
    "L1-icache-load-misses:u",
];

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

fn plain(event: Event) -> EventRequest {
    EventRequest { event, ..EventRequest::default() }
}

/// Intel's events for loads and for stores on each kind of core, or else AMD's IBS, which samples any operation.
fn memory_groups(encoder: Encoder, least_latency: u16, modifiers: &str) -> Vec<Vec<EventRequest>> {
    let encode = |text: String, name: &str| {
        let event = encoder.event(&text, None).ok()?.pop()?;
        let name = if encoder.machine.is_hybrid() { format!("{}/{name}/", event.pmu) } else { name.into() };
        Some(EventRequest { with_access: true, ..plain(Event { name, ..event }) })
    };
    let mut groups = Vec::new();
    for core in encoder.machine.cores() {
        let on_core =
            |name: &str, terms: &str| encode(format!("{}/{name}{terms}/{modifiers}", core.name), name);
        // Some cores give a load's source only while this other event leads its group.
        let helper = on_core("mem-loads-aux", "").map(|helper| EventRequest { is_helper: true, ..helper });
        groups.extend(
            on_core("mem-loads", &format!(",ldlat={least_latency}"))
                .map(|loads| helper.into_iter().chain([loads]).collect()),
        );
        groups.extend(on_core("mem-stores", "").map(|stores| vec![stores]));
    }
    groups.extend(encode("ibs_op//".into(), "ibs_op").map(|operations| vec![operations]));
    groups
}

impl EventsRequest {
    pub(crate) fn new(options: &Options) -> Result<Self, Error> {
        let choice = &options.events;
        if choice.is_explicit() {
            let machine = Machine::read(&Disk);
            let encoder = Encoder {
                machine: &machine,
                catalog: &host::installed_catalog(&machine),
                files: Some(&Disk),
            };
            return Self::explicit(choice, encoder, options.frequency_hz);
        }
        let is_wanted = choice.is_automatic && options.sampler != SamplerChoice::Ptrace;
        let Some(mut machine) =
            is_wanted.then(|| Machine::read_cores(&Disk)).filter(|machine| machine.has_core_pmu)
        else {
            return Ok(Self::default());
        };
        // IBS is a PMU of its own, and reading all of those takes long on a large server.
        if std::path::Path::new("/sys/bus/event_source/devices/ibs_op").exists() {
            machine = Machine::read(&Disk);
        }
        Ok(Self::automatic(
            Encoder::new(&machine, &Catalog::builtin(&machine)),
            choice.least_latency,
            options.frequency_hz,
        ))
    }

    fn explicit(choice: &EventChoice, encoder: Encoder, rate_hz: u32) -> Result<Self, Error> {
        let mut request = Self { rate_hz, ..Self::default() };
        let usual = if encoder.machine.has_core_pmu || choice.with_branches { "cycles" } else { "cpu-clock" };
        let usual = (choice.lists.is_empty() && !choice.with_memory).then_some(usual);
        for text in choice.lists.iter().map(String::as_str).chain(usual) {
            let list = encoder.list(text).map_err(Error::BadEvent)?;
            request.warnings.extend(list.warnings);
            request
                .groups
                .extend(list.groups.into_iter().map(|group| group.into_iter().map(plain).collect()));
        }
        if choice.with_memory {
            let groups = memory_groups(encoder, choice.least_latency, "");
            if groups.is_empty() {
                let why = "it needs Intel's PEBS or AMD's IBS, which this machine does not offer. Without options, lookahead shows access patterns";
                return Err(Error::EventRefused { event: "--mem".into(), why: why.into() });
            }
            request.groups.extend(groups);
        }
        for member in request.groups.iter_mut().flatten() {
            let event = &mut member.event;
            event.period = event.period.or(choice.period.filter(|_| event.frequency_hz.is_none()));
            member.with_branches =
                choice.with_branches && event.counter == Counter::Core && !member.is_helper;
            member.with_access |= event.generic_name.is_some_and(|name| name.ends_with("-faults"))
                || ["mem-loads", "mem-stores", "ibs_op"].iter().any(|name| event.name.contains(name));
        }
        if choice.with_branches && !request.groups.iter().flatten().any(|member| member.with_branches) {
            let why = "branch records come only with the processor's own events, such as cycles";
            return Err(Error::EventRefused { event: "-b".into(), why: why.into() });
        }
        Ok(request)
    }

    fn automatic(encoder: Encoder, least_latency: u16, timer_hz: u32) -> Self {
        let listed =
            AUTOMATIC_EVENTS.iter().filter_map(|text| encoder.list(text).ok()).flat_map(|list| list.groups);
        let usual = |event: Event| EventRequest {
            with_branches: event.generic_name == Some("branch-misses"),
            ..plain(event)
        };
        let mut groups: Vec<Vec<_>> = listed.map(|group| group.into_iter().map(usual).collect()).collect();
        groups.extend(memory_groups(encoder, least_latency, "u"));
        let tree = SampledTree::plan(encoder).unwrap_or_default();
        let term = |(term, event): (u32, Event)| EventRequest { term: Some(term), ..plain(event) };
        groups.extend(tree.groups.into_iter().map(|group| group.into_iter().map(term).collect()));
        let metrics = tree.formulas.into_iter().map(|(name, formula)| Metric { name, formula }).collect();
        Self {
            groups,
            is_automatic: true,
            rate_hz: timer_hz.div_ceil(AUTOMATIC_RATE_DIVISOR),
            metrics,
            warnings: Vec::new(),
        }
    }
}

#[test]
fn loads_are_sampled_behind_their_helper_and_above_the_threshold() {
    let mut files = whyslow_testkit::sysfs("GenuineIntel-6-8F-8", &["cpu"], false);
    let aliases = [
        ("mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
        ("mem-loads-aux", "event=0x03,umask=0x82"),
        ("mem-stores", "event=0xcd,umask=0x2"),
    ];
    files.extend(
        aliases.map(|(name, terms)| {
            (format!("/sys/bus/event_source/devices/cpu/events/{name}"), terms.to_owned())
        }),
    );
    let machine = Machine::read(&files);
    let catalog = Catalog::builtin(&machine);
    let choice =
        EventChoice { with_memory: true, least_latency: 64, period: Some(50), ..EventChoice::default() };
    let request = EventsRequest::explicit(&choice, Encoder::new(&machine, &catalog), 1000).unwrap();
    let gist = |member: &EventRequest| {
        (member.event.attr.config[0], member.event.attr.config[1], member.is_helper, member.event.period)
    };
    let groups: Vec<Vec<_>> = request.groups.iter().map(|group| group.iter().map(gist).collect()).collect();
    assert_eq!(
        groups,
        [vec![(0x8203, 0, true, Some(50)), (0x1cd, 64, false, Some(50))], vec![(0x2cd, 0, false, Some(50))]]
    );

    let automatic = EventsRequest::automatic(Encoder::new(&machine, &catalog), 30, 1000);
    let members = || automatic.groups.iter().flatten();
    assert!(members().all(|member| member.event.attr.exclude_kernel) && automatic.metrics.len() == 4);
    assert!(
        members().any(|member| member.with_access)
            && members().filter(|member| member.with_branches).count() == 1
    );
}
