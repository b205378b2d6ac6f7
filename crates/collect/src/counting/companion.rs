//! Counts instructions and the top-down tree while a profile is recorded, where there are counters that work.

use whyslow_pmu::{
    Capacity, Catalog, Encoder, Label, Machine, Plan, Request, Run, SampledTree, Times, Vetter,
};
use whyslow_profile::{CoreCounts, Counted, CountedNode};
use whyslow_sys::counting::CounterTarget;
use whyslow_sys::{Pid, own_process};

use super::access::{Access, Manner};
use super::counters::Counters;
use super::host::Disk;
use super::{IDLE, Job, SHARE_READ_NS, Target, totals};

/// Each event is a descriptor for each thread that is already running, and the recorder needs most of those.
const MOST_THREADS_FOR_A_TREE: usize = 64;
const MOST_THREADS: usize = 512;
/// With fewer, its groups would halve the turns of level 1 and of every sampled event.
const FEWEST_COUNTERS_FOR_LEVEL_2: u32 = 5;
/// Under a lower limit on open files, both numbers shrink with it.
const AMPLE_FILE_LIMIT: u64 = 8192;

fn are_few(threads: &[Pid], most: usize) -> bool {
    let share = own_process::raise_file_limit().min(AMPLE_FILE_LIMIT) as usize;
    threads.len() <= (most * share).div_ceil(AMPLE_FILE_LIMIT as usize)
}

/// Pinned, the instructions are exact however many groups the tree takes.
const INSTRUCTIONS: &str = "instructions:uD";

/// What the companion's pinned events leave of a core PMU.
pub(crate) fn capacity_beside_companion(access: &Access, pmu: &str) -> Capacity {
    let mut capacity = access.capacity(pmu);
    let pinned = access.user_event(INSTRUCTIONS, pmu).into_iter().chain(access.residency_event(pmu));
    capacity.reserved.extend(pinned.map(|event| event.needs));
    capacity
}

/// Level 1 from plain events, if the core has them, or why they cannot be believed. Hypervisors let events open that
/// they never count, and those would only take turns from the others.
pub(crate) fn working_tree(access: &Access, capacity: &Capacity) -> Result<Option<SampledTree>, String> {
    let tree = SampledTree::plan(access.encoder, capacity);
    for group in tree.iter().flat_map(|tree| &tree.groups) {
        let events = Vec::from_iter(group.iter().map(|(_, event)| event));
        let mut counts = events.iter().zip(access.trial(&events).unwrap_or_default());
        if let Some((dead, _)) = counts.find(|(event, count)| event.always_happens && *count == 0) {
            return Err(format!("{} read 0, so this machine does not really count it", dead.name));
        }
    }
    Ok(tree)
}

pub(crate) struct Companion {
    plan: Plan,
    counters: Counters,
    next_read_ns: u64,
    facts: Counted,
}

impl Companion {
    /// On `threads` and all that they start, in user mode. With `starts_at_exec` they have not called it yet.
    pub fn open(threads: &[Pid], starts_at_exec: bool) -> Option<Self> {
        let machine = Machine::read_cores(&Disk);
        let first = *threads.first().filter(|_| machine.has_core_pmu && are_few(threads, MOST_THREADS))?;
        let catalog = Catalog::builtin(&machine);
        let rights = Access::rights(&Target::Processes(vec![first])).map(|_| true);
        Self::with(&Access::new(Encoder::new(&machine, &catalog), &rights), threads, starts_at_exec)
    }

    pub(crate) fn with(access: &Access, threads: &[Pid], starts_at_exec: bool) -> Option<Self> {
        access.counts_instructions().ok()?;
        let first = &access.machine().cores().next()?.name;
        let capacity = access.capacity(first);
        let without_tree = working_tree(access, &capacity).err();
        let level = if capacity.general < FEWEST_COUNTERS_FOR_LEVEL_2 { 1 } else { 2 };
        let has_tree = without_tree.is_none() && are_few(threads, MOST_THREADS_FOR_A_TREE);
        let request = Request {
            events: vec![INSTRUCTIONS.into()],
            usual_events: vec!["cycles".into()],
            level: if has_tree { level } else { 0 },
            ..Request::default()
        };
        let plan = access.plan(&request, &Job::new(Target::Command, Vec::new())).ok()?;
        let mut counters = Counters::new(plan.groups.iter().cloned().enumerate());
        let manner = Manner { inherits: true, starts_at_exec };
        for tid in threads {
            counters.cover(access, None, CounterTarget::Thread(*tid), manner);
        }
        let core = |core: &whyslow_pmu::catalog::Core| CoreCounts {
            pmu: core.pmu.clone(),
            name: core.name.clone(),
            without_tree: without_tree.clone().unwrap_or_default(),
            ..CoreCounts::default()
        };
        let facts = Counted { cores: access.encoder.catalog.cores.iter().map(core).collect() };
        Some(Self { plan, counters, next_read_ns: 0, facts })
    }

    /// Call it often, from when recording begins.
    pub fn tend(&mut self, now_ns: u64) {
        if now_ns >= self.next_read_ns {
            self.next_read_ns =
                if self.counters.has_shares_of_slots() { now_ns + SHARE_READ_NS } else { u64::MAX };
            self.counters.enable();
            self.counters.refresh();
        }
    }

    pub fn finish(mut self) -> Counted {
        let runs = totals::runs(
            &self.plan,
            &mut Vetter::default(),
            self.counters.take(),
            &Label::default(),
            Times::default(),
        );
        let is_hybrid = self.facts.cores.len() > 1;
        self.facts.cores.retain_mut(|core| runs.first().is_some_and(|run| fill(core, run, is_hybrid)));
        self.facts
    }
}

/// Returns false if the program never ran on this type of core.
fn fill(core: &mut CoreCounts, run: &Run, is_hybrid: bool) -> bool {
    let count_of = |name| run.generic(name).find(|count| count.event.pmu == core.pmu);
    let Some(instructions) = count_of("instructions").filter(|count| count.value != Err(IDLE.into())) else {
        return false;
    };
    (core.instructions, core.cycles) =
        (instructions.value.clone().ok(), count_of("cycles").and_then(|count| count.value.clone().ok()));
    core.cpu_ns = (instructions.seconds.unwrap_or(0.0) * 1e9) as u64;
    let nodes = run
        .figures
        .iter()
        .filter(|figure| figure.level > 0 && (!is_hybrid || figure.pmu.as_ref() == Some(&core.pmu)));
    for node in nodes {
        let is_rough = node.coverage.is_some_and(|share| totals::is_brief(share, core.cpu_ns as f64 / 1e9));
        let too_brief = || "its events took turns on the counters, and the run was too short for that".into();
        match node.value.clone().and_then(|percent| if is_rough { Err(too_brief()) } else { Ok(percent) }) {
            Ok(percent) => core.nodes.push(CountedNode {
                name: node.name.clone(),
                parent: node.parent.clone().unwrap_or_default(),
                share: percent / 100.0,
                coverage: node.coverage.unwrap_or(1.0),
            }),
            Err(why) if node.level == 1 && core.without_tree.is_empty() => core.without_tree = why,
            Err(_) => {}
        }
    }
    true
}
