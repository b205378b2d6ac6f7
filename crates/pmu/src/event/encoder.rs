//! Finds what a name means, and on which PMUs.

use super::generic::{self, Generic, SOFTWARE_TYPE, TRACEPOINT_TYPE};
use super::syntax::{self, Spec, bad};
use super::{Attr, Counter, Event, modifiers, terms};
use crate::catalog::{Catalog, EventDefinition};
use crate::device::{Alias, Pmu};
use crate::files::{Files, integer};
use crate::schedule::Needs;
use crate::{Error, Machine, Vendor};

#[derive(Clone, Copy)]
pub struct Encoder<'a> {
    pub machine: &'a Machine,
    pub catalog: &'a Catalog,
    /// Where tracepoints are looked up.
    pub files: Option<&'a dyn Files>,
}

#[derive(Debug, Default)]
pub struct EventList {
    /// Each is led by its first event. An event that several PMUs have is in a group for each.
    pub groups: Vec<Vec<Event>>,
    pub warnings: Vec<String>,
}

/// What a name stands for, before any terms.
enum Meaning<'a> {
    Generic(&'static Generic),
    Raw(u64),
    Alias(&'a Alias),
    Defined(&'a EventDefinition),
}

impl<'a> Encoder<'a> {
    pub fn new(machine: &'a Machine, catalog: &'a Catalog) -> Self {
        Self { machine, catalog, files: None }
    }

    /// Encodes what `-e` was given.
    pub fn list(&self, text: &str) -> Result<EventList, Error> {
        let mut list = EventList::default();
        for specs in syntax::parse_list(text)? {
            let mut events = Vec::new();
            for spec in &specs {
                events.extend(self.encode(spec, None).map_err(|error| self.with_suggestions(error))?);
            }
            list.warnings.extend(events.iter().filter_map(|event| self.undefined_combination(event)));
            list.groups.extend(self.split_by_pmu(events)?);
        }
        Ok(list)
    }

    /// One event, on every PMU that has it. Of the core PMUs, only `core` is considered if it is given.
    pub fn event(&self, text: &str, core: Option<&str>) -> Result<Vec<Event>, Error> {
        self.encode(&syntax::parse(text)?, core)
    }

    /// The kernel takes a group only from one PMU, and top-down shares only behind `slots`.
    fn split_by_pmu(&self, mut events: Vec<Event>) -> Result<Vec<Vec<Event>>, Error> {
        let mut groups = Vec::new();
        while !events.is_empty() {
            let pmu =
                events.iter().find(|event| event.counter != Counter::Kernel).map(|event| event.pmu.clone());
            let takes_software = !self.machine.is_hybrid() || pmu.is_none();
            let belongs = |event: &mut Event| match event.counter {
                Counter::Kernel => takes_software,
                _ => Some(&event.pmu) == pmu.as_ref(),
            };
            let group = events.extract_if(.., belongs).collect();
            groups.push(self.led_by_slots(group)?);
        }
        Ok(groups)
    }

    pub(crate) fn led_by_slots(&self, mut group: Vec<Event>) -> Result<Vec<Event>, Error> {
        if let Some(share) = group.iter().find(|event| event.needs.is_share_of_slots) {
            if !group.iter().any(|event| event.needs.is_slots) {
                let slots = self.event("slots", Some(&share.pmu))?;
                let attr = share.attr;
                group.extend(
                    slots
                        .into_iter()
                        .map(|slots| Event { attr: Attr { config: slots.attr.config, ..attr }, ..slots }),
                );
            }
            group.sort_by_key(|event| !event.needs.is_slots);
        }
        Ok(group)
    }

    fn encode(&self, spec: &Spec, core: Option<&str>) -> Result<Vec<Event>, Error> {
        if let Some(event) = self.kernel_event(spec)? {
            return Ok(vec![event]);
        }
        let in_reach = |pmu: &&Pmu| !pmu.is_core || core.is_none_or(|core| core == pmu.name);
        // `cpu` is what people write for the core PMU, whatever this kernel calls it.
        let is_named = |pmu: &&Pmu| {
            let is_other_arm_name = spec.head.starts_with("armv") && !self.machine.is_hybrid();
            let is_only_core = spec.head == "cpu_core" && pmu.name == "cpu";
            pmu.answers_to(&spec.head)
                || pmu.is_core && (spec.head == "cpu" || is_other_arm_name || is_only_core)
        };
        let names_pmu = spec.has_slashes && self.machine.pmus.iter().any(|pmu| is_named(&pmu));
        let (mut events, mut unknown) = (Vec::new(), None);
        for pmu in self.machine.pmus.iter().filter(in_reach).filter(|pmu| !names_pmu || is_named(pmu)) {
            let bare = spec.terms.iter().find(|(name, value)| value.is_none() && !terms::is_term(name, pmu));
            let name = if names_pmu { bare.map(|(name, _)| name) } else { Some(&spec.head) };
            match name.map(|name| self.meaning(name, pmu)) {
                Some(None) => unknown = name,
                meaning => events.push(self.on_pmu(spec, pmu, name, meaning.flatten())?),
            }
        }
        if events.is_empty() {
            let (name, is_pmu) = (unknown.unwrap_or(&spec.head).clone(), spec.has_slashes && !names_pmu);
            let is_complete = self.catalog.cores.iter().all(|core| core.is_complete);
            return Err(Error::UnknownEvent { name, close: Vec::new(), is_pmu, is_complete });
        }
        // Uncore PMUs reuse names such as `cycles`.
        if events[0].counter == Counter::Core {
            events.retain(|event| event.counter == Counter::Core);
        }
        Ok(events)
    }

    fn kernel_event(&self, spec: &Spec) -> Result<Option<Event>, Error> {
        let software = generic::find(&spec.head).filter(|generic| generic.kind == SOFTWARE_TYPE);
        let (kind, config, identity) = match (software, spec.head.split_once(':')) {
            (Some(generic), _) => (SOFTWARE_TYPE, generic.config, generic.name.clone()),
            (_, Some((system, name))) if !name.contains('=') => {
                let id = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].iter().find_map(|root| {
                    integer(&self.files?.read(&format!("{root}/events/{system}/{name}/id"))?)
                });
                let why = "there is no such tracepoint in /sys/kernel/tracing/events, which often only root may read";
                (TRACEPOINT_TYPE, id.ok_or_else(|| bad(&spec.text, why))?, spec.head.clone())
            }
            _ => return Ok(None),
        };
        let is_clock = identity.ends_with("-clock");
        let mut event = Event {
            name: spec.text.clone(),
            pmu: if kind == SOFTWARE_TYPE { "software" } else { "tracepoint" }.into(),
            attr: Attr { kind, config: [config, 0, 0, 0], ..Attr::default() },
            identity,
            generic_name: software.map(|generic| generic.name.as_str()),
            scale: if is_clock { 1e-6 } else { 1.0 },
            unit: if is_clock { "msec" } else { "" }.into(),
            ..Event::default()
        };
        spec.terms
            .iter()
            .try_for_each(|(name, value)| terms::apply(name, value.as_deref(), None, &mut event))?;
        modifiers::apply(&spec.modifiers, None, &mut event)?;
        Ok(Some(event))
    }

    fn meaning(&self, name: &str, pmu: &'a Pmu) -> Option<Meaning<'a>> {
        let generic = generic::find(name).filter(|generic| pmu.is_core && generic.kind != SOFTWARE_TYPE);
        let raw = || {
            let digits = name.strip_prefix('r').filter(|_| pmu.is_core)?;
            u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok().map(Meaning::Raw)
        };
        // Some events are made up by the kernel, which lists them if it has them.
        let is_offered = |event: &&EventDefinition| !event.is_kernel_made || self.machine.is_elsewhere();
        generic
            .map(Meaning::Generic)
            .or_else(|| pmu.aliases.get(&name.to_lowercase()).map(Meaning::Alias))
            .or_else(|| self.catalog.event(pmu, name).filter(is_offered).map(Meaning::Defined))
            .or_else(raw)
    }

    fn on_pmu(
        &self,
        spec: &Spec,
        pmu: &Pmu,
        name: Option<&String>,
        meaning: Option<Meaning>,
    ) -> Result<Event, Error> {
        let is_ambiguous = pmu.is_core && self.machine.is_hybrid() && !spec.has_slashes;
        let (head, suffixes) = spec.text.split_once(':').unwrap_or((&spec.text, ""));
        let mut event = Event {
            name: if is_ambiguous { format!("{}/{head}/{suffixes}", pmu.name) } else { spec.text.clone() },
            pmu: pmu.name.clone(),
            counter: if pmu.is_core { Counter::Core } else { Counter::Other },
            attr: Attr { kind: pmu.kind, ..Attr::default() },
            cpus: pmu.cpus.clone(),
            scale: 1.0,
            ..Event::default()
        };
        let own_terms: Vec<_> = spec.terms.iter().filter(|(term, _)| Some(term) != name).collect();
        let mut generic = None;
        match meaning {
            Some(Meaning::Generic(found)) => {
                let code = found.raw_code(pmu.cpu_id.vendor());
                let changes_code = own_terms.iter().any(|(term, _)| pmu.formats.contains_key(term));
                if changes_code && code.is_none() {
                    return Err(bad(
                        &spec.text,
                        "this generic event takes no such term; use the vendor's name",
                    ));
                }
                event.attr.config[0] = code.unwrap_or(0);
                generic = (!changes_code).then_some((found, code));
            }
            Some(Meaning::Raw(code)) => event.attr.config[0] = code,
            Some(Meaning::Alias(alias)) => {
                (event.scale, event.unit) = (alias.scale, alias.unit.clone());
                // A `?` is left for the user to fill in.
                for (term, value) in
                    syntax::parse_terms(&alias.terms).iter().filter(|term| term.1.as_deref() != Some("?"))
                {
                    terms::apply(term, value.as_deref(), Some(pmu), &mut event)?;
                }
            }
            Some(Meaning::Defined(definition)) => {
                for (term, value) in &definition.terms {
                    terms::set(term, *value, Some(pmu), &mut event)?;
                }
            }
            None => {}
        }
        // AMD's IBS tells user code from the kernel's only with this, and needs root otherwise.
        if let Some(filter) = pmu.formats.get("swfilt") {
            filter.put(1, &mut event.attr.config);
        }
        for (term, value) in own_terms {
            terms::apply(term, value.as_deref(), Some(pmu), &mut event)?;
        }
        modifiers::apply(&spec.modifiers, Some(pmu), &mut event)?;
        self.describe(pmu, &mut event);
        if let Some((generic, code)) = generic {
            // The kernel knows best how to count it. The upper half picks the type of core.
            let core = if self.machine.is_hybrid() { u64::from(pmu.kind) << 32 } else { 0 };
            (event.attr.kind, event.attr.config[0]) = (generic.kind, generic.config | core);
            (event.always_happens, event.generic_name) =
                (generic.always_happens(), Some(generic.name.as_str()));
            if code.is_none() {
                event.identity = format!("{}/{}", pmu.name, generic.name);
                event.needs = Needs::of_generic(pmu, generic);
            }
        }
        Ok(event)
    }

    /// Adds what follows from the code alone, so that a raw code is treated as its name would be.
    fn describe(&self, pmu: &Pmu, event: &mut Event) {
        let config = event.attr.config;
        event.identity = format!("{}/{config:x?}", pmu.family());
        if let Some(core) = self.catalog.core(&pmu.name) {
            let code = (pmu.term("event", &config), pmu.term("umask", &config));
            let alike: Vec<_> = core.events.values().filter(|known| known.code() == code).collect();
            let is_plain = ["cmask", "inv", "edge"].iter().all(|term| pmu.term(term, &config) == 0);
            event.always_happens = is_plain && alike.iter().any(|known| known.always_happens);
            event.can_be_precise = is_plain
                && match (pmu.cpu_id.vendor(), code) {
                    // The kernel finds a precise stand-in for cycles. On AMD that is IBS, which also counts operations.
                    (Vendor::Intel, (0x3c, 0)) | (Vendor::Amd, (0x76 | 0xc1, 0)) => true,
                    (Vendor::Intel, _) => alike.iter().any(|known| known.is_precise),
                    _ => false,
                };
            event.generic_name =
                generic::with_code(pmu.cpu_id.vendor(), config[0]).map(|generic| generic.name.as_str());
            event.needs = Needs::of_code(pmu, &config, &alike, self.machine.smt);
        }
    }
}
