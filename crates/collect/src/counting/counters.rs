//! A plan's groups, open on some threads or CPUs.
//!
//! When groups take turns, a count is scaled by the time that it should have run over the time that it did. The
//! kernel's "time enabled" is the wrong measure for a thread on a hybrid chip, as it includes the time spent on the other
//! type of core. There a pinned event on each PMU gives the time spent on its cores.

use std::collections::BTreeMap;

use whyslow_pmu::{Count, Counter, Event, Group};
use whyslow_sys::counting::{CounterTarget, Descriptor};

use super::access::{Access, Manner};

/// The words of a read before the counts.
pub(super) const HEADER: usize = 3;
/// A read of an inherited group fails while a thread is part of the way through getting or losing its copy.
const READ_TRIES: usize = 100;

pub(super) struct Counters {
    /// With their positions in the plan.
    groups: Vec<(usize, Group)>,
    scopes: Vec<Scope>,
}

/// What gets counts of its own.
#[derive(Default)]
struct Scope {
    label: Option<String>,
    units: Vec<Unit>,
    /// By the place and the PMU.
    residencies: BTreeMap<(CounterTarget, String), Result<Open, String>>,
    /// By the positions of the group and of its member.
    refusals: BTreeMap<(usize, usize), String>,
}

/// Members of one group, in one place.
struct Unit {
    group: usize,
    members: Vec<usize>,
    place: CounterTarget,
    open: Open,
}

struct Open {
    /// The leader first.
    descriptors: Vec<Box<dyn Descriptor>>,
    needs_enabling: bool,
    latest: Result<Vec<u64>, String>,
    taken: Vec<u64>,
}

impl Open {
    fn new(leader: Box<dyn Descriptor>, manner: Manner) -> Self {
        Self {
            descriptors: vec![leader],
            needs_enabling: !manner.starts_at_exec,
            latest: Ok(Vec::new()),
            taken: Vec::new(),
        }
    }

    fn refresh(&mut self) {
        let mut words = vec![0; HEADER + self.descriptors.len()];
        let mut tries = (0..READ_TRIES)
            .map(|_| self.descriptors[0].read(&mut words).inspect_err(|_| std::thread::yield_now()));
        self.latest = match tries.find_map(Result::ok) {
            Some(filled) if filled == words.len() => Ok(words),
            Some(_) => Err("other programs or the NMI watchdog kept it from its counter".into()),
            None => Err("the kernel would not let it be read".into()),
        };
    }

    /// How much a word has grown since the last take.
    fn gain(&self, word: usize) -> Result<f64, String> {
        let at = |words: &[u64]| words.get(word).copied().unwrap_or(0);
        Ok(at(self.latest.as_ref().map_err(String::clone)?).saturating_sub(at(&self.taken)) as f64)
    }
}

impl Counters {
    pub fn new(groups: impl IntoIterator<Item = (usize, Group)>) -> Self {
        Self { groups: groups.into_iter().collect(), scopes: Vec::new() }
    }

    pub fn has_shares_of_slots(&self) -> bool {
        self.groups.iter().flat_map(|(_, group)| group.events()).any(|event| event.needs.is_share_of_slots)
    }

    /// Opens every group that belongs on a thread or on a CPU.
    pub fn cover(&mut self, access: &Access, label: Option<String>, place: CounterTarget, manner: Manner) {
        let scope = scope(&mut self.scopes, label);
        for (index, (_, group)) in
            self.groups.iter().enumerate().filter(|(_, (_, group))| machine_wide_cpus(group).is_none())
        {
            let anchor = group.anchor();
            match (place, &anchor.cpus) {
                (CounterTarget::Cpu(cpu), Some(cpus)) if !cpus.contains(&cpu) => continue,
                (CounterTarget::Thread(_), _) if anchor.counter == Counter::Core => {
                    scope.watch_residency(access, &anchor.pmu, place, manner)
                }
                _ => {}
            }
            scope.open(access, index, group, place, manner);
        }
    }

    /// Opens the groups that can only count for the whole machine, such as a memory controller's.
    pub fn cover_machine(&mut self, access: &Access, label_of: impl Fn(u32) -> Option<String>) {
        for (index, (_, group)) in self.groups.iter().enumerate() {
            for cpu in machine_wide_cpus(group).unwrap_or_default() {
                scope(&mut self.scopes, label_of(*cpu)).open(
                    access,
                    index,
                    group,
                    CounterTarget::Cpu(*cpu),
                    Manner::default(),
                );
            }
        }
    }

    fn each_open(&mut self) -> impl Iterator<Item = &mut Open> {
        self.scopes.iter_mut().flat_map(|scope| {
            scope.residencies.values_mut().flatten().chain(scope.units.iter_mut().map(|unit| &mut unit.open))
        })
    }

    /// Starts those that are not running, and do not start by themselves at exec.
    pub fn enable(&mut self) {
        for open in self.each_open().filter(|open| open.needs_enabling) {
            // One that stays off shows as never counted.
            open.needs_enabling = open.descriptors[0].enable().is_err();
        }
    }

    pub fn refresh(&mut self) {
        self.each_open().for_each(Open::refresh);
    }

    /// Each scope's counts since the last time.
    pub fn take(&mut self) -> Vec<(Option<String>, Vec<Count>)> {
        self.refresh();
        let counts =
            self.scopes.iter().map(|scope| (scope.label.clone(), scope.counts(&self.groups))).collect();
        for open in self.each_open() {
            open.taken = open.latest.clone().unwrap_or_else(|_| open.taken.clone());
        }
        counts
    }
}

fn scope(scopes: &mut Vec<Scope>, label: Option<String>) -> &mut Scope {
    let index = scopes.iter().position(|scope| scope.label == label).unwrap_or(scopes.len());
    if index == scopes.len() {
        scopes.push(Scope { label, ..Scope::default() });
    }
    &mut scopes[index]
}

fn machine_wide_cpus(group: &Group) -> Option<&[u32]> {
    group.anchor().cpus.as_deref().filter(|_| group.anchor().counter == Counter::Other)
}

/// What one unit saw of one event.
struct Reading {
    count: f64,
    due_ns: f64,
    running_ns: f64,
}

impl Scope {
    fn watch_residency(&mut self, access: &Access, pmu: &str, place: CounterTarget, manner: Manner) {
        if let Some(event) = access.residency_event(pmu) {
            let open = || {
                access
                    .open(&event, place, manner, None)
                    .map(|leader| Open::new(leader, manner))
                    .map_err(|refusal| refusal.why)
            };
            self.residencies.entry((place, pmu.into())).or_insert_with(open);
        }
    }

    /// A member that the kernel will not have in the group starts another.
    fn open(&mut self, access: &Access, index: usize, group: &Group, place: CounterTarget, manner: Manner) {
        let first = self.units.len();
        for (member, event) in group.events().enumerate() {
            let joined = self.units[first..].iter_mut().find_map(|unit| {
                let descriptor =
                    access.open(event, place, manner, Some(unit.open.descriptors[0].as_ref())).ok()?;
                unit.open.descriptors.push(descriptor);
                unit.members.push(member);
                Some(())
            });
            match joined.is_none().then(|| access.open(event, place, manner, None)) {
                Some(Ok(leader)) => self.units.push(Unit {
                    group: index,
                    members: vec![member],
                    place,
                    open: Open::new(leader, manner),
                }),
                // A thread that has ended has nothing more to count.
                Some(Err(refusal)) if refusal.errno != libc::ESRCH => {
                    drop(self.refusals.insert((index, member), refusal.why))
                }
                _ => {}
            }
        }
    }

    fn counts(&self, groups: &[(usize, Group)]) -> Vec<Count> {
        let mut counts: Vec<Count> = Vec::new();
        for (index, (position, group)) in groups.iter().enumerate() {
            let units: Vec<_> = self.units.iter().filter(|unit| unit.group == index).collect();
            for (member, (event, is_asked)) in group.events.iter().enumerate() {
                let readings = match self.refusals.get(&(index, member)) {
                    Some(why) => Err(why.clone()),
                    None if units.is_empty() => continue,
                    None => {
                        units.iter().filter_map(|unit| self.reading(unit, member, group.anchor())).collect()
                    }
                };
                let count = Count { group: Some(*position), is_asked: *is_asked, ..scaled(event, readings) };
                let is_other_unit = |other: &&mut Count| {
                    event.counter == Counter::Other
                        && other.event.name == event.name
                        && other.event.pmu != event.pmu
                };
                match counts.iter_mut().rev().find(is_other_unit) {
                    Some(sum) => sum.value = sum.value.clone().and_then(|sum| Ok(sum + count.value?)),
                    None => counts.push(count),
                }
            }
        }
        counts
    }

    fn reading(&self, unit: &Unit, member: usize, anchor: &Event) -> Option<Result<Reading, String>> {
        let word = HEADER + unit.members.iter().position(|other| *other == member)?;
        let read = || {
            let due_ns = match self.residencies.get(&(unit.place, anchor.pmu.clone())) {
                Some(residency) => residency.as_ref().map_err(String::clone)?.gain(2)?,
                None => unit.open.gain(1)?,
            };
            let running_ns = unit.open.gain(2)?;
            Ok(Reading { count: unit.open.gain(word)?, due_ns: due_ns.max(running_ns), running_ns })
        };
        Some(read())
    }
}

fn scaled(event: &Event, readings: Result<Vec<Reading>, String>) -> Count {
    let sum = |readings: &[Reading], part: fn(&Reading) -> f64| readings.iter().map(part).sum::<f64>();
    let times =
        readings.as_ref().ok().map(|all| (sum(all, |one| one.due_ns), sum(all, |one| one.running_ns)));
    let (due_ns, running_ns) = times.unwrap_or_default();
    let value = readings.and_then(|mut readings| match event.counter {
        Counter::Kernel if due_ns == 0.0 => Ok(0.0),
        _ if due_ns == 0.0 => Err(super::IDLE.into()),
        _ if running_ns == 0.0 => {
            Err("it never had a turn on a counter; use a longer run, fewer events or --no-multiplex".into())
        }
        _ => {
            // Each place is scaled by its own turns, and together they stand in for the places that had none.
            readings.retain(|reading| reading.running_ns > 0.0);
            let count = sum(&readings, |one| one.count * (one.due_ns / one.running_ns))
                * (due_ns / sum(&readings, |one| one.due_ns));
            Ok(count.round() * event.scale)
        }
    });
    Count {
        event: event.clone(),
        coverage: value.is_ok().then(|| if due_ns > 0.0 { running_ns / due_ns } else { 1.0 }),
        value,
        seconds: times.map(|_| due_ns / 1e9),
        group: None,
        is_asked: false,
    }
}
