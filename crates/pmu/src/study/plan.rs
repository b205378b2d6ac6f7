//! The groups of events to open.

use super::{Availability, Request, Setting, Study};
use crate::{Capacity, Count, Counter, Encoder, Error, Event, Figure, Times};

pub struct Plan {
    pub groups: Vec<Group>,
    pub warnings: Vec<String>,
    studies: Vec<Study>,
    /// By the name of a core PMU.
    capacities: Vec<(String, Capacity)>,
}

/// Events that are counted at the same moments. The first leads.
#[derive(Clone, Debug)]
pub struct Group {
    /// Each with whether it is wanted for itself.
    pub events: Vec<(Event, bool)>,
}

impl Group {
    pub fn events(&self) -> impl Iterator<Item = &Event> + Clone {
        self.events.iter().map(|(event, _)| event)
    }

    /// The event that decides where the group is opened.
    pub fn anchor(&self) -> &Event {
        self.events().find(|event| event.counter != Counter::Kernel).unwrap_or(&self.events[0].0)
    }
}

impl Plan {
    /// `capacities` has one for each core PMU, in the machine's order.
    pub fn new(
        encoder: Encoder,
        request: &Request,
        setting: Setting,
        capacities: Vec<Capacity>,
        available: Availability,
    ) -> Result<Self, Error> {
        request.check(&encoder.catalog.cores)?;
        let adapt = |event: Event| if setting.user_only { event.for_user_only() } else { event };
        let available = |event: &Event| available(&adapt(event.clone()));
        let mut plan = Self {
            groups: Vec::new(),
            warnings: Vec::new(),
            studies: Study::all(encoder, request, setting, &available),
            capacities: encoder.machine.cores().map(|pmu| pmu.name.clone()).zip(capacities).collect(),
        };
        plan.warnings.extend(plan.studies.iter().any(|study| study.has_stand_in).then(|| {
            "On this CPU two threads share each core's slots, so the top-down of one is an estimate; `-a --per-core` measures it.".into()
        }));
        let mut usual = Vec::new();
        for name in &request.usual_events {
            usual.extend(encoder.event(name, None)?);
        }
        for text in &request.events {
            let list = encoder.list(text)?;
            plan.warnings.extend(list.warnings);
            list.groups.into_iter().for_each(|events| plan.add_asked(events));
        }
        plan.reserve_pinned();
        let (shared, apart): (Vec<_>, Vec<_>) =
            usual.into_iter().partition(|event| event.counter == Counter::Core && available(event).is_ok());
        apart.into_iter().for_each(|event| plan.add_asked(vec![event]));
        plan.add_for_formulas(encoder, &shared)?;
        for (event, _) in plan.groups.iter_mut().flat_map(|group| &mut group.events) {
            *event = adapt(std::mem::take(event));
        }
        Ok(plan)
    }

    fn capacity(&self, pmu: &str) -> Option<&Capacity> {
        self.capacities.iter().find(|(name, _)| name == pmu).map(|(_, capacity)| capacity)
    }

    fn add_asked(&mut self, events: Vec<Event>) {
        let group = Group { events: events.into_iter().map(|event| (event, true)).collect() };
        if group.events.len() > 1
            && self.capacity(&group.anchor().pmu).is_some_and(|capacity| !capacity.fits(group.events()))
        {
            self.warnings.push(format!(
                "The group led by {} needs more counters than are free, so its events are counted apart.",
                group.events[0].0.name
            ));
            let (shares, others): (Vec<_>, Vec<_>) = group
                .events
                .into_iter()
                .partition(|(event, _)| event.needs.is_slots || event.needs.is_share_of_slots);
            let sets = others.into_iter().map(|event| vec![event]).chain([shares]);
            return self
                .groups
                .extend(sets.filter(|events| !events.is_empty()).map(|events| Group { events }));
        }
        self.groups.push(group);
    }

    fn reserve_pinned(&mut self) {
        for group in self.groups.iter().filter(|group| group.events[0].0.attr.pinned) {
            for (pmu, capacity) in &mut self.capacities {
                capacity
                    .reserved
                    .extend(group.events().filter(|event| event.pmu == *pmu).map(|event| event.needs));
            }
        }
    }

    /// `usual` are core events, which go wherever there is room.
    fn add_for_formulas(&mut self, encoder: Encoder, usual: &[Event]) -> Result<(), Error> {
        let first = self.groups.len();
        for (study, (pmu, capacity)) in self.studies.iter_mut().zip(&self.capacities) {
            let with_slots =
                |events: &[Event]| encoder.led_by_slots(events.to_vec()).unwrap_or(events.to_vec());
            let mut sets = study.divide(&|events| capacity.fits(&with_slots(events)));
            sets.extend(usual.iter().filter(|event| event.pmu == *pmu).map(|event| vec![event.clone()]));
            for set in &mut sets {
                for event in set.extract_if(.., |event| event.counter != Counter::Core) {
                    let is_same = |other: &Event| other.identity == event.identity && other.pmu == event.pmu;
                    if !self.groups.iter().flat_map(Group::events).any(is_same) {
                        self.groups.push(Group { events: vec![(event, false)] });
                    }
                }
                *set = with_slots(set);
            }
            sets.retain(|set| !set.is_empty());
            for events in capacity.pack(sets) {
                let events = encoder.led_by_slots(events)?.into_iter().map(|event| (event, false)).collect();
                self.groups.push(Group { events });
            }
        }
        for event in usual {
            let mut members = self.groups[first..].iter_mut().flat_map(|group| &mut group.events);
            let is_same =
                |other: &Event| other.identity == event.identity && other.attr.mode() == event.attr.mode();
            if let Some(member) = members.find(|(other, _)| is_same(other)) {
                *member = (event.clone(), true);
            }
        }
        Ok(())
    }

    /// Splits the groups into as few runs as need no multiplexing. Each run lists positions in `groups`.
    pub fn passes(&self) -> Vec<Vec<usize>> {
        let mut passes: Vec<Vec<usize>> = vec![Vec::new()];
        for (index, group) in self.groups.iter().enumerate() {
            let pmu = &group.anchor().pmu;
            let has_room = |pass: &&mut Vec<usize>| {
                let others = pass
                    .iter()
                    .flat_map(|other| self.groups[*other].events())
                    .filter(|event| event.pmu == *pmu);
                self.capacity(pmu).is_none_or(|capacity| capacity.fits(others.chain(group.events())))
            };
            match passes.iter_mut().find(has_room) {
                Some(pass) => pass.push(index),
                None => passes.push(vec![index]),
            }
        }
        passes.retain(|pass| !pass.is_empty());
        passes
    }

    /// Whether every group can be on the counters by itself.
    pub fn is_schedulable(&self) -> bool {
        self.groups.iter().all(|group| {
            self.capacity(&group.anchor().pmu).is_none_or(|capacity| capacity.fits(group.events()))
        })
    }

    /// The metrics that are wanted and cannot be had, each with the reason.
    pub fn gaps(&self) -> impl Iterator<Item = (&str, &str)> {
        self.studies.iter().flat_map(|study| &study.recipes).filter_map(|recipe| match &recipe.step {
            super::Step::Missing(why) => Some((recipe.metric.name.as_str(), why.as_str())),
            _ => None,
        })
    }

    pub fn has_metric(&self, name: &str) -> bool {
        let mut recipes = self.studies.iter().flat_map(|study| &study.recipes);
        recipes.any(|recipe| recipe.metric.name == name && !matches!(recipe.step, super::Step::Missing(_)))
    }

    /// Whether some part of a top-down tree is to be counted.
    pub fn has_tree(&self) -> bool {
        let mut recipes = self.studies.iter().flat_map(|study| &study.recipes);
        recipes.any(|recipe| recipe.metric.level > 0 && !matches!(recipe.step, super::Step::Missing(_)))
    }

    pub fn figures(&self, counts: &[Count], times: Times) -> Vec<Figure> {
        self.studies.iter().flat_map(|study| study.evaluate(counts, times)).collect()
    }
}
