//! The part of a profile that a report is about.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{
    Burst, EMPTY_STACK, Event, EventSample, Function, FunctionId, LocationId, Operation, OperationId,
    Profile, Sample, StackId, Thread, ThreadId, Wait, WaitKind,
};

use crate::events::{self, Pool};
use crate::filter::{Filter, matches};
use crate::hot_code::HotCode;
use crate::ownership::Ownership;
use crate::stacks::{ByStack, Path};
use crate::windows::Windows;
use crate::{Error, pauses};

#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadTimes {
    pub cpu_ns: u64,
    pub blocked_ns: u64,
    pub runnable_ns: u64,
}

/// Where a walk up a stack first meets something. Each is a stack, which is empty if the walk meets none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Landmarks {
    /// Code that is known to be the user's.
    pub own: StackId,
    /// Code with no lines: generated and unnamed, or in the program.
    pub generated: StackId,
    pub program: StackId,
    /// The last function with a role before `own`.
    pub service: StackId,
}

/// How far a stack has gone into an async executor.
#[derive(Clone, Copy, Default)]
pub(crate) enum Polling {
    #[default]
    Nothing,
    Executor,
    /// The outermost function that is not the executor's.
    Task(FunctionId),
}

/// What all selections of one profile have in common. The tables by stack are filled on first use.
pub(crate) struct Shared<'a> {
    pub ownership: Ownership,
    pub code: HotCode<'a>,
    /// By location.
    compiled: Vec<FunctionId>,
    pub landmarks: OnceLock<Vec<Landmarks>>,
    /// The outermost function in a stack's kernel part whose name tells what entered the kernel.
    pub kernel_entries: OnceLock<Vec<Option<FunctionId>>>,
    pub polling: OnceLock<Vec<Polling>>,
    /// The stack of the script whose runtime a stack ends in. Both are empty in a profile with no such code.
    pub scripts: OnceLock<Vec<StackId>>,
}

impl<'a> Shared<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self {
            ownership: Ownership::new(profile),
            code: HotCode::new(profile),
            compiled: profile
                .frames
                .iter()
                .map(|frames| frames.last().map_or(0, |frame| frame.function))
                .collect(),
            landmarks: OnceLock::new(),
            kernel_entries: OnceLock::new(),
            polling: OnceLock::new(),
            scripts: OnceLock::new(),
        }
    }
}

pub struct Selection<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) filter: Cow<'a, Filter>,
    pub(crate) windows: Windows,
    /// The event whose samples these are, unless they are the timer's. Every weight is then a count of that event,
    /// which is nanoseconds only for a clock.
    pub(crate) primary_event: Option<&'a Event>,
    /// In the whole profile.
    pub(crate) samples_by_event: Vec<u64>,
    pools: OnceLock<Vec<Pool>>,
    thread_times: OnceLock<Vec<ThreadTimes>>,
    pub(crate) shared: Arc<Shared<'a>>,
    /// In order of time, if they are the timer's.
    pub(crate) samples: Arc<Vec<Sample>>,
    /// How many were folded into each. Empty if they are the timer's.
    folded: Arc<Vec<u32>>,
    /// The two above with those that are not selected. Each phase and region draws on them again.
    all_samples: Arc<Vec<Sample>>,
    all_folded: Arc<Vec<u32>>,
    /// The weight of the selected samples and the others.
    pub(crate) all_ns: u64,
    /// The weight of each stack, and whether it is cut. In order of stack.
    pub(crate) stacks: Vec<((StackId, bool), u64)>,
    pub(crate) total_ns: u64,
    threads: Vec<bool>,
    functions: Vec<bool>,
    locations: Vec<bool>,
    operations: Vec<bool>,
}

fn any_or_all(patterns: &[String], test: impl Fn(&str) -> bool) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| test(pattern))
}

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, filter: &'a Filter) -> Self {
        Self::build(profile, Cow::Borrowed(filter), Windows::new(profile, filter), None)
    }

    /// Another part of the same profile, within the same regions.
    pub(crate) fn with(&self, filter: Filter) -> Self {
        self.with_windows(filter, self.windows.clone())
    }

    pub(crate) fn with_windows(&self, filter: Filter, windows: Windows) -> Self {
        Self::build(self.profile, Cow::Owned(filter), windows, Some(self))
    }

    fn build(profile: &'a Profile, filter: Cow<'a, Filter>, windows: Windows, other: Option<&Self>) -> Self {
        let thread = |thread: &Thread| {
            any_or_all(&filter.threads, |pattern| {
                pattern.parse() == Ok(thread.tid) || matches(pattern, &thread.name)
            }) && any_or_all(&filter.processes, |pattern| {
                pattern.parse() == Ok(thread.pid) || matches(pattern, &thread.process_name)
            })
        };
        let threads: Vec<_> = profile.threads.iter().map(thread).collect();
        let function = |function: &Function| {
            let module = &profile.modules[function.module as usize];
            let is_module = |pattern: &str| {
                matches(pattern, &module.name)
                    || module.name.starts_with(&format!("{pattern}."))
                    || matches(pattern, &module.path)
            };
            any_or_all(&filter.modules, is_module)
                && any_or_all(&filter.names, |pattern| matches(&format!("*{pattern}*"), &function.name))
        };
        let functions: Vec<_> = profile.functions.iter().map(function).collect();
        let operation = |operation: &Operation| {
            any_or_all(&filter.kinds, |kind| kind == operation.kind)
                && any_or_all(&filter.opcodes, |pattern| matches(&pattern.to_lowercase(), &operation.opcode))
        };
        let operations = profile.operations.iter().map(operation).collect();
        let mut samples_by_event = vec![0; profile.events.len()];
        profile
            .event_samples
            .iter()
            .for_each(|sample| samples_by_event[sample.event as usize] += u64::from(sample.samples));
        let primary_event = events::primary_event(profile, &filter, &samples_by_event);
        let of_event = |primary_event: &Event| {
            let samples = profile.event_samples.iter().filter(|sample| sample.event == primary_event.id);
            let mut columns = (Vec::with_capacity(samples.clone().count()), Vec::new());
            columns.extend(samples.map(|sample| (sample.weighed(), sample.samples)));
            columns
        };
        let id = |primary_event: Option<&Event>| primary_event.map(|primary_event| primary_event.id);
        let (all_samples, all_folded) =
            match other.filter(|other| id(other.primary_event) == id(primary_event)) {
                Some(other) => (other.all_samples.clone(), other.all_folded.clone()),
                None => {
                    let (samples, folded) =
                        primary_event.map_or_else(|| (pauses::discount(profile), Vec::new()), of_event);
                    (Arc::new(samples), Arc::new(folded))
                }
            };
        let all_ns = all_samples.iter().map(|sample| sample.weight_ns).sum();
        let mut selection = Self {
            profile,
            filter,
            windows,
            primary_event,
            samples_by_event,
            pools: OnceLock::new(),
            thread_times: OnceLock::new(),
            shared: other.map_or_else(|| Arc::new(Shared::new(profile)), |other| other.shared.clone()),
            samples: all_samples.clone(),
            folded: all_folded.clone(),
            all_samples,
            all_folded,
            all_ns,
            stacks: Vec::new(),
            total_ns: 0,
            threads,
            functions,
            locations: Vec::new(),
            operations,
        };
        let has_all_code = selection.has_all_code();
        let has_location = |(id, location): (LocationId, &whyslow_profile::Location)| {
            has_all_code || selection.has_code(id, location.address)
        };
        selection.locations = (0..).zip(&profile.locations).map(has_location).collect();
        let is_selected = |sample: &Sample| {
            // Time whose thread is unknown has no time of day either.
            let has_time = !sample.inferred || selection.thread(sample.thread).tid != 0;
            selection.has_moment(sample.thread, sample.time_ns)
                && sample.stack != EMPTY_STACK
                && (has_all_code
                    || profile.stack(sample.stack).take(1).all(|leaf| selection.has_location(leaf)))
                && (has_time || selection.filter.time_ns.is_none() && profile.unrecorded.is_empty())
        };
        if !selection.all_samples.iter().all(is_selected) {
            let folded = selection.all_folded.iter().zip(&*selection.all_samples);
            let folded = folded.filter(|(_, sample)| is_selected(sample)).map(|(count, _)| *count).collect();
            let samples = selection.all_samples.iter().copied().filter(is_selected).collect();
            (selection.samples, selection.folded) = (Arc::new(samples), Arc::new(folded));
        }
        selection.fit_threads_into_range();
        let mut stacks = ByStack::<u64, 1>::new(profile);
        for sample in selection.samples.iter().filter(|sample| sample.weight_ns > 0) {
            *stacks.entry(sample.stack, [sample.truncated]) += sample.weight_ns;
        }
        selection.stacks = stacks.iter().map(|(stack, [is_cut], ns)| ((stack, is_cut), ns)).collect();
        selection.total_ns = selection.stacks.iter().map(|(_, ns)| ns).sum();
        selection
    }

    /// One sample can stand for a long time, and that of the first reaches back before the range.
    fn fit_threads_into_range(&mut self) {
        let wall_ns = self.profile.totals.wall_ns;
        let range = self.filter.time_ns.clone().unwrap_or(0..wall_ns);
        let length_ns = range.end.min(wall_ns).saturating_sub(range.start);
        // An exec makes two threads of one.
        let ids = |sample: &Sample| (self.thread(sample.thread).pid, self.thread(sample.thread).tid);
        let mut by_thread = FxHashMap::<_, u64>::default();
        for run in self
            .samples
            .chunk_by(|a, b| a.thread == b.thread)
            .filter(|_| self.weighs_time() && self.profile.probes.is_none())
        {
            *by_thread.entry(ids(&run[0])).or_default() +=
                run.iter().map(|sample| sample.weight_ns).sum::<u64>();
        }
        // Thread 0 stands for many, and a recording that was cut short may not know its length.
        by_thread.retain(|(_, tid), cpu_ns| *tid != 0 && wall_ns > 0 && *cpu_ns > length_ns);
        let fit = |sample: &Sample| {
            let factor = by_thread.get(&ids(sample)).map_or(1.0, |cpu_ns| crate::share(length_ns, *cpu_ns));
            Sample { weight_ns: (sample.weight_ns as f64 * factor) as u64, ..*sample }
        };
        if !by_thread.is_empty() {
            self.samples = Arc::new(self.samples.iter().map(fit).collect());
        }
    }

    /// `samples`, each with the number of recorded ones that it is.
    pub(crate) fn counted_samples(&self) -> impl Iterator<Item = (&Sample, u64)> {
        self.samples.iter().zip(self.folded.iter().map(|count| u64::from(*count)).chain(std::iter::repeat(1)))
    }

    /// Where the samples were folded, sums of the selected ones that tell better when each thread ran, and the length
    /// of their bins.
    pub(crate) fn activity(&self) -> Option<(Vec<Sample>, u64)> {
        let (activity, event) =
            self.profile.activity.as_ref().zip(self.primary_event).filter(|_| self.has_all_code())?;
        let is_selected = |sample: &&EventSample| {
            sample.event == event.id && self.has_moment(sample.thread, sample.time_ns)
        };
        Some((
            activity.samples.iter().filter(is_selected).map(EventSample::weighed).collect(),
            activity.bin_ns,
        ))
    }

    /// By thread.
    pub(crate) fn thread_times(&self) -> &[ThreadTimes] {
        self.thread_times.get_or_init(|| {
            let mut times = vec![ThreadTimes::default(); self.profile.threads.len()];
            self.samples.iter().for_each(|sample| times[sample.thread as usize].cpu_ns += sample.weight_ns);
            for (wait, waited_ns) in self.waits() {
                let thread = &mut times[wait.thread as usize];
                match wait.kind() {
                    WaitKind::Blocked => thread.blocked_ns += waited_ns,
                    WaitKind::Runnable => thread.runnable_ns += waited_ns,
                }
            }
            times
        })
    }

    /// The time in the queue for a CPU, summed over threads.
    pub(crate) fn queued_ns(&self) -> f64 {
        self.thread_times().iter().map(|times| times.runnable_ns as f64).sum()
    }

    pub(crate) fn pools(&self) -> &[Pool] {
        self.pools.get_or_init(|| events::pools(self.event_samples()))
    }

    /// Whether code at `address`, in the same function as `location`, is selected.
    fn has_code(&self, location: LocationId, address: u64) -> bool {
        self.profile.frames[location as usize].iter().any(|frame| self.functions[frame.function as usize])
            && self.filter.code_addresses.as_ref().is_none_or(|range| range.contains(&address))
    }

    pub(crate) fn has_location(&self, location: LocationId) -> bool {
        self.locations[location as usize]
    }

    pub(crate) fn has_moment(&self, thread: ThreadId, time_ns: u64) -> bool {
        self.threads[thread as usize]
            && self.filter.time_ns.as_ref().is_none_or(|range| range.contains(&time_ns))
            && self.windows.has(self.thread(thread).tid, time_ns)
    }

    pub(crate) fn has_thread(&self, thread: ThreadId) -> bool {
        self.threads[thread as usize]
    }

    /// Tells whether the thread with a kernel's id is selected, even if it has no samples.
    pub(crate) fn tid_test(&self) -> impl Fn(i32) -> bool + use<> {
        let has_all = self.filter.threads.is_empty() && self.filter.processes.is_empty();
        let selected =
            self.profile.threads.iter().zip(&self.threads).filter(|(_, is_selected)| **is_selected);
        let tids: FxHashSet<_> = selected.map(|(thread, _)| thread.tid).collect();
        move |tid| has_all || tids.contains(&tid)
    }

    /// The selected samples of every event, each with its instruction.
    pub(crate) fn event_samples(&self) -> impl Iterator<Item = (&'a EventSample, LocationId)> {
        let with_leaf = |sample: &'a EventSample| Some((sample, self.profile.stack(sample.stack).next()?));
        let in_time =
            self.profile.event_samples.iter().filter(|sample| self.has_moment(sample.thread, sample.time_ns));
        in_time.filter_map(with_leaf).filter(|(_, leaf)| self.has_location(*leaf))
    }

    /// The samples that a view of branch records or accesses draws on: of any code, and any event unless one is chosen.
    pub(crate) fn detailed_samples(&self) -> impl Iterator<Item = &'a EventSample> {
        let is_chosen = |sample: &EventSample| self.filter.event.is_none_or(|event| event == sample.event);
        let with_detail = self.profile.event_samples.iter().filter(|sample| sample.detail.is_some());
        with_detail.filter(move |sample| is_chosen(sample) && self.has_moment(sample.thread, sample.time_ns))
    }

    pub(crate) fn leaf(&self, sample: &EventSample) -> Option<LocationId> {
        self.profile.stack(sample.stack).next()
    }

    /// Only perf samples the idle task.
    pub(crate) fn is_idle(&self, sample: &Sample) -> bool {
        !sample.inferred && self.thread(sample.thread).tid == 0
    }

    /// Whether the weights are nanoseconds.
    pub(crate) fn weighs_time(&self) -> bool {
        self.primary_event
            .is_none_or(|primary_event| primary_event.role() == whyslow_profile::EventRole::Clock)
    }

    pub(crate) fn has_instruction(&self, near: LocationId, address: u64, operation: OperationId) -> bool {
        self.operations[operation as usize] && self.has_code(near, address)
    }

    /// The bursts of the selected threads and times.
    pub(crate) fn bursts(&self) -> impl Iterator<Item = &'a Burst> {
        self.profile.bursts.iter().filter(move |burst| self.has_moment(burst.thread, burst.paused.end_ns))
    }

    pub(crate) fn is_everything(&self) -> bool {
        *self.filter == Filter { event: self.filter.event, ..Filter::default() }
    }

    /// Whether the selection is of threads and times alone, so that waiting has a meaning in it.
    pub(crate) fn has_all_code(&self) -> bool {
        self.filter.modules.is_empty() && self.filter.names.is_empty() && self.filter.code_addresses.is_none()
    }

    /// The selected waits, each with its time inside the selected range.
    pub(crate) fn waits(&self) -> impl Iterator<Item = (&'a Wait, u64)> {
        let inside = |wait: &Wait| match &self.filter.time_ns {
            Some(range) => {
                let overlap_ns = wait.end_ns.min(range.end).saturating_sub(wait.start_ns.max(range.start));
                (wait.waited_ns as f64 * crate::share(overlap_ns, wait.end_ns.saturating_sub(wait.start_ns)))
                    as u64
            }
            None => wait.waited_ns,
        };
        let selected = self.profile.waits.iter().filter(|wait| self.threads[wait.thread as usize]);
        let in_windows = |wait: &Wait| self.windows.share_of(self.thread(wait.thread).tid, wait);
        selected
            .map(move |wait| (wait, (inside(wait) as f64 * in_windows(wait)) as u64))
            .filter(|(_, waited_ns)| *waited_ns > 0)
    }

    pub(crate) fn thread(&self, id: ThreadId) -> &'a Thread {
        &self.profile.threads[id as usize]
    }

    pub(crate) fn function(&self, id: FunctionId) -> &'a Function {
        &self.profile.functions[id as usize]
    }

    /// As it was compiled.
    pub(crate) fn function_at(&self, location: LocationId) -> FunctionId {
        self.shared.compiled[location as usize]
    }

    pub(crate) fn module_name(&self, function: FunctionId) -> &'a str {
        &self.profile.modules[self.function(function).module as usize].name
    }

    pub(crate) fn is_kernel(&self, function: FunctionId) -> bool {
        self.shared.ownership.is_kernel(function)
    }

    pub(crate) fn locations(&self, stack: StackId) -> Path<'a> {
        Path { profile: self.profile, leaf: None, stack }
    }

    /// The functions of a stack as they were compiled, innermost first.
    pub(crate) fn compiled(&self, stack: StackId) -> impl Iterator<Item = FunctionId> {
        self.profile.stack(stack).map(|location| self.function_at(location))
    }

    /// The functions that a user means by `name`: the whole name if any has it, else its last part, else any part.
    pub(crate) fn find_functions(&self, name: &str) -> Result<Vec<FunctionId>, Error> {
        let last_part = |full: &str| {
            full.split('<').next().into_iter().chain([full]).any(|plain| {
                plain.strip_suffix(name).is_some_and(|scope| scope.is_empty() || scope.ends_with([':', '.']))
            })
        };
        let tests: [&dyn Fn(&str) -> bool; 3] =
            [&|full| matches(name, full), &last_part, &|full| full.contains(name)];
        let found = |test: &&dyn Fn(&str) -> bool| {
            (0..)
                .zip(&self.profile.functions)
                .filter(|(_, function)| test(&function.name))
                .map(|(id, _)| id)
                .collect::<Vec<_>>()
        };
        tests.iter().map(found).find(|ids| !ids.is_empty()).ok_or_else(|| Error::NoSuchFunction(name.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_profile::profile;

    #[test]
    fn filters_combine() {
        let profile = profile(&[("main parse", 10), ("main libc.so.6:memcpy", 20), ("main db::probe", 30)]);
        let check = |filter: Filter, expected_ms: u64| {
            assert_eq!(Selection::new(&profile, &filter).total_ns, expected_ms * 1_000_000, "{filter:?}")
        };
        let list = |text: &str| vec![text.to_owned()];
        check(Filter::default(), 60);
        check(Filter { modules: list("libc"), ..Filter::default() }, 20);
        check(Filter { names: list("probe"), threads: list("7"), ..Filter::default() }, 30);
        check(Filter { threads: list("other*"), ..Filter::default() }, 0);
        check(Filter { modules: list("app"), time_ns: Some(5_000_000..35_000_000), ..Filter::default() }, 10);
    }

    #[test]
    fn the_closest_kind_of_name_wins() {
        let profile = profile(&[("probe_all db::probe sum<int>", 1)]);
        let filter = Filter::default();
        let selection = Selection::new(&profile, &filter);
        let find = |name: &str| {
            selection
                .find_functions(name)
                .unwrap_or_default()
                .iter()
                .map(|id| &*selection.function(*id).name)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            [find("probe"), find("rob"), find("sum"), find("x")],
            [vec!["db::probe"], vec!["probe_all", "db::probe"], vec!["sum<int>"], vec![]]
        );
    }
}
